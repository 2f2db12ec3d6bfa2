"""Mocks that answer with each provider's reported error."""

import gzip
import json
import re

import brotli
import pytest

from proxy.apis import APIS
from proxy.learning import memory
from proxy.learning.notes import Lesson, Scope
from proxy.learning.recognise import recognise
from proxy.repair.plan import check_overrides
from tests.support.messages import IMAGE, assistant, call, calls, chat, cut_off, result, roles, say, system, user
from tests.support.mock import OK

LOOP = [user(), calls(call("call_abc.123")), result("call_abc.123")]
NINE = "Tool call id was call_abc.123 but must be a-z, A-Z, 0-9, with a length of 9."
LLAMA = [("Server", "llama.cpp")]


def first_call(request):
    return request["messages"][1]["tool_calls"][0]


def has_long_id(request):
    return len(first_call(request)["id"]) != 9


def mentions(word):
    return lambda request: word in json.dumps(request)


def lacks(word):
    return lambda request: word not in json.dumps(request)


def refusing(*checks, status=400):
    def handler(request):
        error = next((text for is_bad, text in checks if is_bad(request.json)), None)
        request.refuse(error, status) if error else request.reply()

    return handler


# fmt: off
REPORTS = {
    "openai id": ([user(), calls(call("x" * 46)), result("x" * 46)], mentions("x" * 41), "Invalid 'messages[1].tool_calls[0].id': string too long. Expected a string with maximum length 40, but got a string with length 46 instead."),
    "openai image": ([user(), calls(), result(content=[IMAGE])], lambda r: roles(r) == "uat", "Invalid 'messages[2]'. Image URLs are only allowed for messages with role 'user', but this message with role 'tool' contains an image URL."),
    "claude id": (LOOP, mentions("abc.123"), "messages.1.content.0.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"),
    "claude prefill": ([user(), assistant()], lambda r: roles(r) == "ua", "This model does not support assistant message prefill. The conversation must end with a user message."),
    "claude empty text": ([user(), calls(content=""), result()], mentions('""'), "messages: text content blocks must be non-empty"),
    "bedrock name": ([user(), calls(call(name="a.b")), result()], mentions("a.b"), "Member must satisfy regular expression pattern: [a-zA-Z0-9_-]+"),
    "mistral id": (LOOP, has_long_id, NINE),
    "mistral order": ([*LOOP, user()], lambda r: "tu" in roles(r), "Unexpected role 'user' after role 'tool'"),
    "deepseek reasoning": (LOOP, lacks("reasoning_content"), "The `reasoning_content` in the thinking mode must be passed back to the API."),
    "deepseek developer": ([say("developer", "a"), user()], mentions("developer"), "messages[0].role: unknown variant `developer`, expected one of `system`, `user`"),
    "deepseek r1": ([user(), user()], lambda r: roles(r) == "uu", "deepseek-reasoner does not support successive user or assistant messages"),
    "kimi reasoning": (LOOP, lacks("reasoning_content"), "thinking is enabled but reasoning_content is missing in assistant tool call message at index 1"),
    "kimi empty": ([user(), assistant("", reasoning="hm"), user()], mentions('""'), "Invalid request: the message at position 1 with role 'assistant' must not be empty"),
    "gemini signature": (LOOP, lacks("thought_signature"), "Function call is missing a thought_signature in functionCall parts."),
    "gemini opening": (LOOP[1:], lambda r: roles(r) == "at", "Please ensure that function call turn comes immediately after a user turn or after a function response turn."),
    "groq": ([user(), assistant(reasoning_content="hm"), user()], mentions("reasoning_content"), "'messages.1' : for 'role:assistant' the following must be satisfied[('messages.1' : property 'reasoning_content' is unsupported)]"),
    "cerebras": ([user(), assistant(reasoning_content="hm"), user()], mentions("reasoning_content"), "property 'messages.1.assistant.reasoning_content' is unsupported"),
    "fireworks": ([user(), assistant(thinking_blocks=[{}]), user()], mentions("thinking_blocks"), "Extra inputs are not permitted, field: 'messages[1].thinking_blocks'"),
    "opencode go": ([user(), calls(), result(name="who")], mentions("who"), 'messages[2]: "name" is not supported by this endpoint'),
    "xai name": ([system(name="who"), user()], mentions("who"), "Only messages of role 'user' can have a name."),
    "vertex signature": (LOOP, lacks("thought_signature"), "Unable to submit request because function call `default_api:read` in the 2. content block is missing a `thought_signature`."),
    "groq reasoning": ([user(), assistant(reasoning="hm"), user()], mentions("hm"), "messages[1].reasoning: reasoning is not supported with this model"),
    "ollama null": (LOOP, mentions("null"), "invalid message content type: <nil>"),
    "minimax": ([user(), system()], mentions("\"system\""), "invalid params, chat content has invalid message role: system (2013)"),
    "dashscope": ([say("developer", "a"), user()], mentions("developer"), "<400> InternalError.Algo.InvalidParameter: developer is not one of ['system', 'assistant', 'user', 'tool', 'function']"),
    "glm": ([system()], lambda r: roles(r) == "s", "The messages parameter is illegal. Please check the documentation."),
}
# fmt: on


@pytest.mark.parametrize("name", REPORTS)
def test_a_reported_error_is_cured_and_remembered_for_that_model_alone(proxy, upstream, name):
    messages, is_bad, error = REPORTS[name]
    upstream.handler = refusing((is_bad, error))
    attempts = []
    for model in (name.upper(), name.upper(), name.upper() + " 2"):
        assert proxy.chat(chat(*messages, model=model)).json() == OK
        attempts.append(len(upstream.requests) - sum(attempts))
    assert attempts == [2, 1, 2]


ENVELOPES = {
    "array": (json.dumps([{"error": {"code": 400, "message": NINE}}]).encode(), []),
    "flat": (json.dumps({"object": "error", "message": NINE}).encode(), []),
    "string": (json.dumps({"code": "x", "error": NINE}).encode(), []),
    "quoted": (json.dumps({"error": {"metadata": {"raw": json.dumps({"message": NINE})}}}).encode(), []),
    "plain": (NINE.encode(), [("Content-Type", "text/plain")]),
    "gzip": (gzip.compress(NINE.encode()), [("Content-Encoding", "gzip")]),
    "brotli": (brotli.compress(NINE.encode()), [("Content-Encoding", "br")]),
}


@pytest.mark.parametrize("name", ENVELOPES)
def test_envelopes(proxy, upstream, name):
    body, headers = ENVELOPES[name]
    upstream.handler = lambda request: (
        request.reply(body, 422, headers) if has_long_id(request.json) else request.reply()
    )
    assert proxy.chat(chat(*LOOP, model=name)).status_code == 200


def test_mistrals_list_of_extra_keys():
    places = [["user", "name"], ["assistant", "tool_calls", 0, "name"], ["user", "content", 0, "cache_control"]]
    detail = [
        {"loc": ["body", "messages", 1, *place], "msg": "Extra inputs are not permitted", "input": NINE}
        for place in places
    ]
    detail.append({"loc": ["body", "store"], "msg": "Extra inputs are not permitted"})
    assert recognise(json.dumps({"message": {"detail": detail}}), APIS["chat"]) == {
        "unsupported-field": {"remove": ["user.name", "call.name", "part.cache_control"]}
    }


@pytest.mark.parametrize(
    ("rule", "cure"), [(name, cure) for name, rule in APIS["chat"].rules.items() for cure in rule.cures]
)
def test_each_error_in_the_manual_leads_to_its_rule(rule, cure):
    found = recognise(json.dumps({"error": {"message": re.sub(r"\bN\b", "3", cure.error)}}), APIS["chat"])
    assert found[rule]
    check_overrides(found)


def test_several_cures_in_turn_are_counted_once(serve, mock):
    proxy = serve()
    mock.handler = refusing((has_long_id, NINE), REPORTS["mistral order"][1:], REPORTS["kimi reasoning"][1:])
    reply = proxy.chat(cut_off())
    counts = "call-id-format=1, invalid-arguments=1, missing-reasoning=2, role-alternation=1"
    assert (reply.headers["x-chatmend-repairs"], len(mock.requests)) == (counts, 4)
    assert proxy.metric("repairs_total", rule="invalid-arguments") == proxy.metric("requests_total") == 1
    assert (proxy.metric("cures_total"), proxy.metric("refusals_total", result="cured")) == (3, 1)
    assert proxy.metric("upstream_responses_total", status="400") == 3
    assert proxy.logs("refusal cured")[0]["learned"]["call-id-format"] == {"format": "nine"}


@pytest.mark.parametrize("status", [200, 403, 429, 502, 503])
def test_no_other_status_is_resent(proxy, upstream, status):
    upstream.handler = lambda request: request.refuse(NINE, status)
    assert (proxy.chat(chat(*LOOP, model=str(status))).status_code, len(upstream.requests)) == (status, 1)


@pytest.mark.parametrize("status", [401, 404, 413, 500])
def test_a_known_text_is_cured_under_these_statuses_too(proxy, upstream, status):
    upstream.handler = refusing((has_long_id, NINE), status=status)
    assert (proxy.chat(chat(*LOOP, model=str(status))).status_code, len(upstream.requests)) == (200, 2)


@pytest.mark.parametrize("status", [401, 404, 500])
def test_an_unknown_text_is_not_resent_under_them(proxy, upstream, status):
    upstream.handler = lambda request: request.refuse("No.", status)
    assert (proxy.chat(chat(*LOOP, model="unknown")).status_code, len(upstream.requests)) == (status, 1)


EXTRA_NAME = {"detail": [{"loc": ["body", "messages", 0, "user", "name"], "msg": "Extra inputs are not permitted"}]}


@pytest.mark.parametrize("inner", [EXTRA_NAME, {"error": {"message": "property 'name' is unsupported"}}])
@pytest.mark.parametrize("spell", [json.dumps, lambda inner: repr(json.dumps(inner).encode())])
def test_a_text_behind_a_gateways_prefix(inner, spell):
    error = f"litellm.BadRequestError: MistralException - {spell(inner)}. Received Model Group=m"
    (removed,) = recognise(json.dumps({"error": {"message": error}}), APIS["chat"])["unsupported-field"]["remove"]
    assert removed in ("name", "user.name")


@pytest.mark.parametrize(
    "settings",
    [
        {"mode": "observe"},
        {"learn": False},
        {"rules": {"call-id-format": False}},
        {"profile": "mine", "profiles": {"mine": {"extends": "mistral", "rules": {"call-id-format": False}}}},
    ],
)
def test_what_the_user_switched_off_stays_off(serve, mock, settings):
    mock.handler = refusing((has_long_id, NINE))
    assert serve(**settings).chat(chat(*LOOP)).status_code == 400
    assert len(mock.requests) == 1 or ("mode" not in settings and "learn" not in settings)


def test_when_nothing_works_the_upstreams_error_comes_back_and_nothing_is_remembered(serve, mock):
    proxy = serve(guess=False)
    for error, attempts in ((NINE, 2), (NINE, 2), ("Your secret text is too long", 1)):
        mock.reset()
        mock.handler = lambda request, error=error: request.reply(f" {error} ".encode(), 400, [("X-Trace", "7")])
        reply = proxy.chat(chat(*LOOP))
        assert (reply.text, reply.headers["x-trace"], len(mock.requests)) == (f" {error} ", "7", attempts)
    assert [proxy.metric("refusals_total", result=name) for name in ("uncured", "unrecognised")] == [2, 1]
    assert len(proxy.logs("not recognised")) == 1
    assert "secret" not in proxy.log_text


def test_resending_is_bounded(proxy, upstream):
    upstream.handler = lambda r: r.refuse(f"property 'k{len(upstream.requests)}' is unsupported")
    assert proxy.chat(chat(user(**{f"k{n}": 1 for n in range(30)}))).status_code == 400
    assert len(upstream.requests) == 12


def test_an_error_cannot_have_the_content_removed(proxy, upstream):
    upstream.handler = lambda request: request.refuse("property 'content' is unsupported")
    assert proxy.chat(request := chat(user())).status_code == 400
    assert [each.json for each in upstream.requests] == [request] * 2


def test_cures_are_forgotten_when_another_model_answers(proxy, upstream):
    request = chat(*LOOP, model="swapped")
    upstream.handler = refusing((has_long_id, NINE))
    proxy.chat(request)
    upstream.handler = lambda request: request.reply({**OK, "model": "another"})
    assert ["x-chatmend-repairs" in proxy.chat(request).headers for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("headers", "probe_status", "probes"), [([], 500, 0), (LLAMA, 404, 1), (LLAMA, 200, 1), (LLAMA, 500, 2)]
)
def test_a_failed_probe_teaches_nothing(serve, mock, headers, probe_status, probes):
    mock.handler = lambda r: r.refuse("no cause", probe_status if r.target == "/apply-template" else 500, headers)
    proxy = serve()
    assert proxy.chat(chat(*LOOP)).status_code == 500
    assert [r.target for r in mock.requests] == ["/v1/chat/completions"] + ["/apply-template"] * probes
    assert proxy.client.get("/_chatmend/status.json").json()["upstreams"][0]["learned"] == {}


def test_the_memory_is_bounded_and_renewed_by_use(monkeypatch):
    now, cure = [0], {"late-system": True}
    monkeypatch.setattr(memory, "monotonic", lambda: now[0])
    cures, lesson = memory.CureMemory(), Lesson(added=cure, basis="cure")
    cures.save(Scope("live"), lesson)
    for number in range(1000):
        now[0] += 100
        cures.save(Scope(str(number)), lesson)
        assert cures.recall(Scope("live")) == cure
    assert len(cures.everything()) == memory.MAX_MODELS
    now[0] += memory.MAX_IDLE_SECONDS + 1
    assert cures.recall(Scope("live")) == {}
