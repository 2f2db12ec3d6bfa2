"""Harm that a search must never do, each through the running proxy and against a mock."""

import json

import httpx
import pytest

from proxy.pipeline import sender
from proxy.rules import schemas
from tests.support import wire
from tests.support.fake import Fake
from tests.support.growing import Growing
from tests.support.marked import PATHS, written_in
from tests.support.messages import assistant, call, calls, chat, result, roles, user
from tests.support.mock import completion, event
from tests.support.running import eventually

in_every_api = pytest.mark.parametrize("api", PATHS)
NAMES = {
    "user": lambda who: {"user": who},
    "safety_identifier": lambda who: {"safety_identifier": who},
    "metadata": lambda who: {"metadata": {"user_id": who}},
}
BANS = [
    (400, "User blocked from making LLM API Calls. User=mallory"),
    (422, "ExceededBudget: End User=mallory over budget. Spend=11, Budget=10"),
    (400, "Bad Request"),
    (400, "Unknown user 'mallory'"),
    (400, "Unrecognized extra things"),
    (400, "This '{}' has been blocked."),
    (400, "Access for '{}' was revoked."),
    (400, "Unknown '{}': mallory is not supported here"),
    (400, "{}: unexpected value, not permitted"),
]


def with_key(name):
    return {"headers": {"authorization": f"Bearer {name}"}}


@in_every_api
@pytest.mark.parametrize("field", NAMES)
@pytest.mark.parametrize(("status", "error"), BANS)
def test_a_ban_is_never_got_round_however_often_the_agent_asks(proxy, upstream, api, field, status, error):
    upstream.handler = lambda sent: (
        sent.refuse(error.format(field), status) if b"mallory" in sent.body else sent.reply()
    )
    request = {**written_in(api, [user(error + field)]), **NAMES[field]("mallory"), "prompt_cache_retention": "24h"}
    assert [proxy.chat(request, PATHS[api]).status_code for _ in range(4)] == [status] * 4
    assert all(b"mallory" in each.body for each in upstream.requests)


def too_long_or_banned(sent):
    who = sent.json.get("safety_identifier", "")
    if len(who) > 64:
        sent.refuse("Invalid 'safety_identifier': string too long. Expected a string with maximum length 64.")
    else:
        sent.refuse("This user is not welcome") if who == "mallory" else sent.reply()


@pytest.mark.parametrize("key", ["the same", "another"])
def test_a_name_that_is_too_long_goes_for_that_very_person_alone(serve, mock, key):
    mock.handler, proxy = too_long_or_banned, serve()
    for _ in range(2):
        assert proxy.chat(chat(user(), safety_identifier="x" * 65), **with_key("the same")).status_code == 200
    assert len(mock.requests) == 3
    assert proxy.insist(chat(user(), safety_identifier="mallory"), **with_key(key)).status_code == 400


STRICT = [{"name": "read", "strict": True, "input_schema": {"type": "object"}}]


@pytest.mark.parametrize(
    ("api", "keys", "word", "error"),
    [
        ("chat", {"prompt_cache_key": "s"}, "prompt_cache_key", "Unsupported parameter: 'prompt_cache_key'"),
        (
            "messages",
            {"context_management": {}},
            "context_management",
            "context_management: Extra inputs are not permitted",
        ),
        ("messages", {"tools": STRICT}, "strict", "Too many strict tools (21)."),
    ],
)
def test_a_cure_that_removes_something_stays_with_its_api_key(serve, mock, api, keys, word, error):
    mock.handler = lambda sent: (
        sent.refuse(error)
        if word.encode() in sent.body and sent.header("authorization") == "Bearer a"
        else sent.reply()
    )
    proxy = serve()

    def went_up(key, opening):
        mock.requests = []
        request = {**written_in(api, [user(opening)]), **keys}
        assert (
            proxy.chat(
                request,
                PATHS[api],
                **with_key(key),
            ).status_code
            == 200
        )
        return [word.encode() in each.body for each in mock.requests]

    assert [went_up("a", "One"), went_up("a", "Two"), went_up("b", "One")] == [[True, False], [False], [True]]
    (shown,) = proxy.client.get("/_chatmend/learned").json()["models"]
    assert shown["keys"] == dict.fromkeys(shown["rules"], 1) != {}


BREAKDOWNS = {
    "500": lambda sent: sent.refuse("Internal Server Error", 500),
    "502": lambda sent: sent.reply(b"<html>Bad Gateway</html>", 502),
    "a closed connection": lambda sent: sent.close(),
    "an error event": lambda sent: sent.stream(wire.named("error", error={"message": "It broke"})),
    "a stream that is cut": lambda sent: (sent.start(), sent.chunk(event({"role": "assistant"})), sent.close()),
    "a stream that is empty": lambda sent: sent.stream(),
}


@pytest.mark.parametrize("kind", BREAKDOWNS)
def test_a_repair_that_breaks_the_server_gives_way_to_the_agents_own_bytes(serve, mock, kind):
    """Dropping the empty turn puts the user's straight behind a result."""
    mock.handler, proxy = lambda sent: BREAKDOWNS[kind](sent) if "tu" in roles(sent.json) else sent.reply(), serve()
    history = [user(), calls(), result(), assistant(""), user()]

    def is_answered():
        try:
            return b'finish_reason": "stop' in proxy.chat(chat(*history)).content
        except httpx.TransportError:
            return False

    assert [is_answered() for _ in range(3)] == [False, False, True]
    answers = []
    for _ in range(4):
        history += [assistant(), user()]
        answers.append(is_answered() or is_answered())
    assert (answers, is_answered(), mock.last.json) == ([True] * 4, True, chat(*history))


@pytest.mark.parametrize(("error", "most"), [("Violated guardrail policy", 50), ("Bad Request", 4 + 9 + 48 * 3)])
def test_fifty_requests_that_are_all_refused_stay_few(proxy, upstream, error, most):
    conversation = Growing("chat", error)
    for feature in ("png", "key", "pattern", "parallel"):
        conversation.grow(feature)
    upstream.handler = lambda sent: sent.refuse(f"{error}!")
    assert {proxy.chat(conversation.request()).status_code for _ in range(50)} == {400}
    assert len(upstream.requests) <= most


def test_an_error_that_came_after_the_model_had_run_draws_no_second_request(proxy, upstream):
    upstream.handler = lambda sent: sent.refuse(
        "Tool call validation failed: attempted to call tool 'x' which was not in request.tools"
    )
    assert (proxy.chat(chat(user(), calls(), result(), assistant(""), user())).status_code, len(upstream.requests)) == (
        400,
        1,
    )


@pytest.mark.parametrize("keys", [10, 1000])
def test_the_number_of_repairs_in_a_search_does_not_grow_with_the_request(monkeypatch, keys):
    made, real = [], sender.prepare
    monkeypatch.setattr(sender, "prepare", lambda *given: (made.append(1), real(*given))[1])
    request = chat(*(each for n in range(keys) for each in (user(**{f"key{n}": 1}), assistant())), user())
    fake = Fake(lambda sent: "key" in json.dumps(sent) and "Bad Request")
    for status in (400, 200, 200):
        made.clear()
        assert (fake.ask(request).status, len(made) < 80) == (status, True)


def test_a_schema_with_many_references_is_looked_at_in_linear_time(monkeypatch):
    def work_for(count):
        written, real = [], json.dumps
        monkeypatch.setattr(schemas, "to_text", lambda value: (written.append(len(text := real(value))), text)[1])
        target = {"properties": {f"p{n}": {"type": "string"} for n in range(count)}}
        references = {f"r{n}": {"$ref": "#/$defs/all/0", "description": "d"} for n in range(count)}
        schemas.removable({"$defs": {"all": [target] * 2}, "properties": references})
        return sum(written)

    assert work_for(2000) < 2.5 * work_for(1000)


@pytest.mark.parametrize(
    "schema",
    [
        {
            "$defs": {"a": {"properties": {f"p{n}": {} for n in range(4000)}}},
            "anyOf": [{"$ref": "#/$defs/a"} for _ in range(4000)],
        },
        {"$defs": {f"a{n}": {"$ref": f"#/$defs/a{n + 1}"} for n in range(4000)}, "allOf": [{"$ref": "#/$defs/a0"}]},
    ],
    ids=["wide", "deep"],
)
def test_a_choice_that_would_take_too_long_to_flatten_stays(schema):
    assert schemas.loosened(schema, [schemas.TOP_CHOICE]) is schema


def test_mending_does_not_silence_the_advice_about_reused_ids(serve, mock):
    mock.handler = lambda sent: sent.reply(completion({"tool_calls": [call("c1")]}, "tool_calls"))
    (proxy := serve(mend_replies=True)).chat(chat(user(), calls(call("c1")), result("c1")))
    assert eventually(lambda: proxy.logs("call ids are reused"))[0]["setting"] == "unique_call_ids"
