"""Ways in which a search could do harm, each through the running proxy and against a mock."""

import json
import threading

import pytest

from proxy.pipeline import sender
from tests.support.fake import Fake
from tests.support.growing import Growing
from tests.support.items import PATHS as ITEM_PATHS
from tests.support.messages import assistant, call, calls, chat, cut_off, png, result, text, user
from tests.support.running import CHAT

PATHS = {"chat": CHAT, **ITEM_PATHS}
in_every_api = pytest.mark.parametrize("api", PATHS)
VAGUE = "Provider returned error"


@pytest.fixture
def ask(proxy, upstream, request):
    """Sends a request under a model of this test's own. Returns the status, and the bodies that went up."""

    def send(body, api="chat"):
        upstream.requests = []
        reply = proxy.chat({**body, "model": str(hash(request.node.name))}, PATHS[api])
        return reply.status_code, [{**each.json, "model": "m"} for each in upstream.requests]

    return send


def insist(ask, body, api="chat"):
    answer = ask(body, api)
    return answer if answer[0] == 200 else ask(body, api)


def settle(ask, body, api="chat"):
    """The body that goes up once a guess has been narrowed down."""
    before = insist(ask, body, api)[1][-1:]
    for _ in range(20):
        status, sent = ask(body, api)
        assert status == 200
        if sent == before:
            return sent[0]
        before = sent[-1:]
    raise AssertionError("it never settled")


def refuse_if(upstream, is_bad, error=VAGUE):
    upstream.handler = lambda request: request.refuse(error) if is_bad(request.json) else request.reply()


def grown(api, *features):
    conversation = Growing(api)
    for each in features:
        conversation.grow(each)
    return conversation


@in_every_api
@pytest.mark.parametrize("failures", range(1, 6))
def test_a_fault_that_passes_leaves_no_trace(ask, upstream, api, failures):
    conversation = grown(api, "png", "marker", "pattern", "plain")
    refuse_if(upstream, lambda _: len(upstream.requests) <= failures)
    status, sent = ask(conversation.request(), api)
    assert failures > 1 or (status, sent) == (200, [conversation.request()] * 2)
    assert [conversation.missing_from(each) for each in sent] == [set()] * len(sent)
    refuse_if(upstream, lambda _: False)
    for _ in range(2):
        conversation.grow("plain")
        assert ask(conversation.request(), api) == (200, [conversation.request()])


def test_a_fault_that_passes_is_counted_as_such(serve, mock):
    refuse_if(mock, lambda _: len(mock.requests) == 1)
    (proxy := serve()).chat(chat(user()))
    assert (proxy.metric("refusals_total", result="passed"), proxy.metric("refusals_total")) == (1, 1)
    assert (proxy.metric("guesses_total"), len(proxy.logs("refusal passed"))) == (0, 1)


def test_a_guess_that_was_kept_and_is_then_refused_is_dropped(ask, upstream):
    request = grown("chat", "png").request()
    refuse_if(upstream, lambda body: "reasoning_content" not in json.dumps(body))
    settle(ask, request)
    refuse_if(upstream, lambda body: "reasoning_content" in json.dumps(body))
    status, sent = ask(request)
    assert (status, len(sent), sent[-1], ask(request)) == (200, 3, request, (200, [request]))


@pytest.mark.parametrize("error", [VAGUE, "Store must be false", "No tool output found for it"])
@pytest.mark.parametrize("guess", [True, False])
def test_if_only_the_clients_own_bytes_are_taken_it_gets_its_answer(serve, mock, error, guess):
    body = json.dumps(cut_off(), indent=1).encode()
    mock.handler = lambda request: request.reply() if request.body == body else request.refuse(error)
    reply = serve(profile="mistral", guess=guess).chat(body)
    assert (reply.status_code, "x-chatmend-repairs" in reply.headers) == (200, False)


@in_every_api
@pytest.mark.parametrize("error", [VAGUE, "Could not process image", "GIF images are not supported"])
@pytest.mark.parametrize("is_new", [True, False])
def test_one_gif_behind_six_pngs_goes_alone(ask, upstream, api, error, is_new):
    conversation = grown(api, *["png"] * 6)
    refuse_if(upstream, conversation.refusing("gif"), error)
    assert not is_new or ask(conversation.request(), api)[0] == 200
    for feature in ("gif", "png", "png"):
        conversation.grow(feature)
        status, sent = insist(ask, conversation.request(), api)
        assert (status, conversation.missing_from(sent[-1]) - {"png"}) == (200, {"gif"})
        assert not is_new or conversation.missing_from(sent[-1]) == {"gif"}
    assert conversation.missing_from(settle(ask, conversation.request(), api)) == {"gif"}


def test_under_a_limit_that_is_not_named_the_oldest_image_goes_and_not_the_new_one(ask, upstream):
    conversation = grown("chat", "png", "png")
    refuse_if(upstream, lambda body: json.dumps(body).count("base64,") > 2)
    for turn in range(5):
        status, sent = insist(ask, conversation.request()) if turn == 1 else ask(conversation.request())
        assert (status, [each in json.dumps(sent[-1]) for each in conversation.marks][-2:]) == (200, [True, True])
        conversation.grow("png")


def test_a_refused_reasoning_key_goes_alone(ask, upstream):
    refuse_if(upstream, lambda body: any("reasoning" in each for each in body["messages"]))
    turns = [assistant(reasoning_content="one"), user(), assistant(reasoning="two", reasoning_content="two")]
    sent = settle(ask, chat(user(), *turns, user()))
    assert [each.get("reasoning_content") for each in sent["messages"][1::2]] == ["one", "two"]


@in_every_api
def test_one_tools_schema_is_loosened_and_the_others_are_not(ask, upstream, api):
    conversation = grown(api, "pattern", "pattern", "pattern")
    first, culprit, last = conversation.marks
    refuse_if(upstream, lambda body: culprit in json.dumps(body))
    sent = json.dumps(settle(ask, conversation.request(), api))
    assert (first in sent, last in sent) == (True, True)


def test_what_another_conversation_lost_is_not_tried_first(ask, upstream):
    losing, other = grown("chat", "gif"), Growing("chat", "Another task")
    refuse_if(upstream, losing.refusing("gif"))
    settle(ask, losing.request())
    for feature in ("gif", "key"):
        other.grow(feature)
    refuse_if(upstream, other.refusing("key"))
    assert other.missing_from(insist(ask, other.request())[1][-1]) == {"key"}


@in_every_api
@pytest.mark.parametrize("error", [VAGUE, "image input is not supported"])
@pytest.mark.parametrize("in_same_message", [True, False])
@pytest.mark.parametrize("turns_before", [0, 1])
def test_an_attachment_gets_its_error_once(ask, upstream, api, error, in_same_message, turns_before):
    conversation = grown(api, *["plain"] * turns_before)
    (attached := conversation.entries[-1]["content"]).append(conversation.image("png"))
    conversation.ask("<system-reminder>Mind the to-do list</system-reminder>")
    refuse_if(upstream, conversation.refusing("png"), error)
    for _ in range(2):  # the agent's own retry is no answer of the user's
        status, sent = ask(conversation.request(), api)
        assert (status, [conversation.missing_from(each) for each in sent]) == (400, [set()] * len(sent))
    attached.append(conversation.text("Never mind")) if in_same_message else conversation.ask("Never mind")
    for _ in range(5):
        status, sent = ask(conversation.request(), api)
        assert (status, "[Removed, because" in json.dumps(sent[-1]), len(sent) <= 5) == (200, True, True)
        conversation.grow("plain")
    assert len(sent) == 1


ELSEWHERE = {
    "generation": [
        "Failed to call a function. See 'failed_generation' for more details. (tool_use_failed)",
        "Tool call validation failed: parameters for tool f did not match schema. Invalid JSON: lone leading surrogate",
        "Could not finish the message because max_tokens or model output limit was reached.",
    ],
    "busy": ["The server is overloaded", "Download multimodal file timed out", "Timeout while downloading x.png"],
    "feature": [
        "registry.ollama.ai/library/m does not support tools",
        '"m" does not support thinking',
        '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set',
        "`tool calling` is not supported with this model",
        "tools.0: tool type 'web_search_20250305' is not supported",
        "As of transformers v4.44, default chat template is no longer allowed",
    ],
    "model": ["The model does not support Chat Completions API", "The supported API model names are a or b"],
    "moderation": ["Refused (off_topic)"],
    "overflow": [
        "tokens in request more than max tokens allowed",
        "Current length is 9000 while limit is 8192",
        "Invalid 'messages[2].content': string too long.",
        "输入超过最大长度",
        "It is over the max input token",
    ],
    "parameter": [
        "thinking.budget_tokens must be less than max_tokens",
        'reasoning_effort "max" is not supported by the chat template',
        "Cannot use custom grammar constraints with tools.",
    ],
}


@pytest.mark.parametrize(("kind", "error"), [(kind, each) for kind, errors in ELSEWHERE.items() for each in errors])
def test_a_cause_that_is_elsewhere_costs_one_request(ask, proxy, upstream, kind, error):
    request, before = grown("chat", "png", "pattern").request(), proxy.metric("unrelated_refusals_total", kind=kind)
    refuse_if(upstream, lambda _: True, error)
    assert ask(request) == (400, [request])
    assert proxy.metric("unrelated_refusals_total", kind=kind) == before + 1


@pytest.mark.parametrize(("profile", "status", "kind"), [("copilot", 422, "moderation"), ("cerebras", 400, "overflow")])
def test_what_a_provider_means_by_a_bare_status(serve, mock, profile, status, kind):
    mock.handler = lambda request: request.reply(b"", status)
    (proxy := serve(profile=profile)).chat(grown("chat", "png").request())
    assert (len(mock.requests), proxy.metric("unrelated_refusals_total", kind=kind)) == (1, 1)


def test_a_known_error_whose_cure_changes_nothing_is_guessed_at(ask, upstream):
    conversation = grown("chat", "odd name")
    refuse_if(upstream, conversation.refusing("odd name"), "System message must be at the beginning")
    assert ask(conversation.request())[0] == 200


@in_every_api
@pytest.mark.parametrize("typed", ["as a message", "into the last", "after an error turn"])
@pytest.mark.parametrize("features", [(), ("png", "no result", "marker", "pattern", "plain")])
def test_after_a_failed_search_a_turn_costs_three_requests_at_most(ask, upstream, api, typed, features):
    conversation, costs = grown(api, *features), []
    conversation.add_tool(pattern="a", format="uri")
    refuse_if(upstream, lambda _: True)
    for turn in range(6):
        costs.append(len(ask(conversation.request(), api)[1]))
        if typed == "into the last":
            conversation.entries[-1]["content"].append(conversation.text(f"Try again {turn}"))
        else:
            conversation.say("An error") if typed != "as a message" else None
            conversation.ask(f"Try again {turn}")
    assert (costs[0] <= 5, costs[1] <= 9, max(costs[2:]) <= 3) == (True, True, True), costs


def test_chats_that_only_open_alike_or_use_another_api_are_two_conversations(serve, mock):
    def turns(said, *more):
        return chat(user("hi"), assistant(said), user(), *more, calls(call(name="a.b"), call("c2")), result(), user())

    proxy = serve()
    refuse_if(mock, lambda body: "a.b" in json.dumps(body) and "One" in json.dumps(body))
    assert "tool-name-format" in proxy.settle(mock, turns("One")).headers["x-chatmend-repairs"]
    assert proxy.chat(turns("Two")).headers["x-chatmend-repairs"] == "missing-result=1"
    proxy.chat(chat(user("hi"), assistant("One"), user(), assistant(""), user()), PATHS["messages"])
    cards = proxy.client.get("/_chatmend/status.json").json()["conversations"]
    assert sorted((each["api"], [cure["rule"] for cure in each["in_force"]]) for each in cards) == [
        ("chat", []),
        ("chat", ["tool-name-format"]),
        ("messages", []),
    ]


def test_a_side_request_in_the_conversations_name_does_not_make_it_forget_its_guess(proxy, upstream):
    conversation, session, costs = grown("chat", "odd name"), {"x-session-id": "s"}, []
    refuse_if(upstream, conversation.refusing("odd name"))
    for _ in range(6):
        proxy.chat(chat(user("Write a title")), headers=session)
        upstream.requests = []
        proxy.chat(conversation.request(), headers=session)
        costs.append(len(upstream.requests))
    assert costs[-2:] == [1, 1]


def test_a_search_on_a_large_request_does_its_work_off_the_event_loop(monkeypatch):
    on_the_loop = []

    def watched(work):
        return lambda *given: (on_the_loop.append(threading.current_thread() is threading.main_thread()), work(*given))[
            1
        ]

    for name in ("prepare", "survey", "read"):
        monkeypatch.setattr(sender, name, watched(getattr(sender, name)))
    Fake(lambda _: VAGUE).insist(chat(user([text("x" * 20_000), png()]), calls(), result()))
    assert len(on_the_loop) > 20 and not any(on_the_loop)
