import contextlib
import gzip
import hashlib
import json

import httpx
import pytest

from proxy.replies import recall
from tests.support.messages import (
    IMAGE,
    assistant,
    call,
    calls,
    chat,
    empty,
    looping,
    result,
    roles,
    system,
    text,
    user,
)
from tests.support.mock import Mock, completion, event
from tests.support.running import CHAT, Proxy

THOUGHT = {"content": None, "reasoning_content": "real thought", "tool_calls": [call("c1", '{"path":"a","n":1}')]}
ANSWERS = {
    "plain": lambda request: request.reply(completion(THOUGHT)),
    "compressed": lambda r: r.reply(
        gzip.compress(json.dumps(completion(THOUGHT)).encode()), 200, [("Content-Encoding", "gzip")]
    ),
    "streamed": lambda request: request.stream(event(THOUGHT), event({}, "tool_calls"), b"data: [DONE]\n\n"),
}


@pytest.fixture(scope="module")
def deepseek():
    with contextlib.closing(Mock()) as mock, Proxy(mock.url, profile="deepseek") as proxy:
        yield proxy, mock


@pytest.mark.parametrize("how", ANSWERS)
def test_reasoning_comes_back_to_its_own_caller_alone(serve, mock, how):
    proxy = serve(profile="deepseek", upstreams={"other": {"url": mock.url, "profile": "deepseek"}})
    mock.handler = ANSWERS[how]
    proxy.chat(chat(user()), headers={"authorization": "mine"})
    mock.reset()

    def sent_back(arguments, key="mine", path="/v1", ident="c1"):
        request = chat(user(), calls(call(ident, arguments), content=""), result(ident))
        proxy.chat(request, path + "/chat/completions", headers={"authorization": key})
        return mock.last.json["messages"][1]["reasoning_content"]

    respelled = '{"n": 1, "path": "\\u0061"}'
    assert [sent_back(respelled), sent_back(respelled, ident=None)] == ["real thought"] * 2
    assert [sent_back(respelled, key="theirs"), sent_back(respelled, path="/other/v1"), sent_back("{}")] == [" "] * 3
    assert [proxy.metric("reasoning_lookups_total", result=name) for name in ("hit", "miss")] == [2, 3]


def test_twin_turns_keep_their_own_reasoning_even_when_merged(serve, mock):
    proxy = serve(profile="kimi")
    history = [user()]
    for thought in ("first", "second"):
        mock.handler = lambda r, thought=thought: r.reply(
            completion({"content": "Done.", "reasoning_content": thought})
        )
        proxy.chat(chat(*history))
        history += [assistant("Done.", reasoning_content=" "), user()]
    proxy.chat(chat(*history))
    assert [m.get("reasoning_content") for m in mock.last.json["messages"][1::2]] == ["first", "second"]
    proxy.chat(chat(*history[:2], *history[3:]))
    assert mock.last.json["messages"][1]["reasoning_content"] == "first\n\nsecond"


@pytest.mark.parametrize("header", ["ocp-apim-subscription-key", "cookie"])
def test_callers_with_other_kinds_of_credential_are_kept_apart(serve, mock, header):
    proxy = serve(profile="deepseek")
    mock.handler = ANSWERS["plain"]
    proxy.chat(chat(user()), headers={header: "a=1"})
    mock.reset()
    for value in ("a=2", "a=1"):
        proxy.chat(chat(user(), calls(*THOUGHT["tool_calls"]), result()), headers={header: value})
    assert [request.json["messages"][1]["reasoning_content"] for request in mock.requests] == [" ", "real thought"]


def test_a_turn_that_missed_does_not_get_a_later_twins_reasoning(serve, mock):
    proxy, turn = serve(profile="deepseek"), [calls(*THOUGHT["tool_calls"]), result()]
    mock.handler = ANSWERS["plain"]
    proxy.chat(chat(user(), *turn))
    proxy.chat(chat(user(), *turn, *turn))
    assert [message["reasoning_content"] for message in mock.last.json["messages"][1::2]] == [" ", "real thought"]


def test_recall_can_be_switched_off(serve, mock):
    proxy = serve(profile="deepseek", recall_reasoning=False)
    mock.handler = ANSWERS["plain"]
    proxy.chat(chat(user()))
    proxy.chat(chat(user(), calls(*THOUGHT["tool_calls"]), result()))
    assert mock.last.json["messages"][1]["reasoning_content"] == " "


def test_the_store_is_bounded_in_bytes_and_age(monkeypatch):
    now = [0]
    monkeypatch.setattr(recall, "monotonic", lambda: now[0])
    store = recall.ReasoningStore(max_bytes=35_000, max_age=60)
    for key in (b"a", b"b", b"c", b"a", b"d"):
        store.put(key, "x" * 10_000)
    store.put(b"huge", "x" * 40_000)
    assert [key for key in (b"a", b"b", b"c", b"d", b"huge") if store.get(key)] == [b"a", b"c", b"d"]
    now[0] = 61
    assert store.get(b"d") is None


@pytest.mark.parametrize("how", ["plain", "streamed"])
def test_unique_call_ids(serve, mock, how):
    mock.handler = ANSWERS[how]
    request = chat(user(), calls(), result())
    theirs = serve().chat(request).content
    assert b'"c1"' in theirs

    proxy = serve(unique_call_ids=True)
    assert proxy.chat(chat(user())).content == theirs
    ours = proxy.chat(request).content
    before, after = theirs.split(b"c1")
    assert (ours[: len(before)], ours[len(before) + 9 :]) == (before, after)
    assert ours[len(before) :][:9].isalnum()
    assert (mock.last.header("accept-encoding"), proxy.metric("call_ids_replaced_total")) == ("identity", 1)


def test_a_compressed_or_cut_reply_is_not_edited(serve, mock):
    proxy, request = serve(unique_call_ids=True), chat(user(), calls(), result())
    mock.handler = ANSWERS["compressed"]
    assert proxy.chat(request).json() == completion(THOUGHT)

    half = event(THOUGHT)[:-5]
    for headers in ([("Content-Length", 999)], [("Content-Length", 999), ("Content-Type", "text/event-stream")]):
        mock.handler = lambda r, headers=headers: (r.start(200, headers), r.send(half), r.close())
        received = []
        with (
            pytest.raises(httpx.RemoteProtocolError),
            proxy.client.stream("POST", "/v1/chat/completions", json=request) as reply,
        ):
            received.extend(reply.iter_raw())
        assert b"".join(received) == half


def test_a_runaway_loop_is_warned_of_then_rejected_until_the_user_speaks(serve, mock):
    proxy = serve()
    assert [proxy.chat(looping(count)).status_code for count in (2, 3, 24)] == [200] * 3
    assert [roles(request.json) for request in mock.requests] == ["uat"] * 3
    assert [entry["trailing_empties"] for entry in proxy.logs("runaway loop")] == [3, 24]
    assert "unique_call_ids" in proxy.logs("runaway loop")[0]["hint"]

    rejected = proxy.chat(looping(25))
    assert (rejected.status_code, rejected.json()["error"]["code"], len(mock.requests)) == (
        400,
        "chatmend_runaway_loop",
        3,
    )
    assert proxy.chat(chat(*looping(25)["messages"], user("try again"))).status_code == 200
    assert proxy.metric("trailing_empty_assistants_sum") == 2 + 3 + 24 + 25
    assert serve(mode="observe").chat(looping(25)).status_code == 200


def test_the_nudge_comes_before_the_role_rules(serve, mock):
    proxy = serve(loop_nudge=2, loop_reject="off", profile="mistral", rules={"role-alternation": True})
    for request in (looping(1), looping(30), chat(user(), assistant(), assistant(""), assistant(""))):
        proxy.chat(request)
    assert [roles(request.json) for request in mock.requests] == ["uat", "uatau", "uau"]
    assert "empty" in mock.last.json["messages"][-1]["content"]


def recalled(proxy, mock, *history, **options):
    proxy.chat(chat(*history), **options)
    return [message["reasoning_content"] for message in mock.last.json["messages"] if message["role"] == "assistant"]


@pytest.mark.parametrize("turn", [assistant("Done."), calls(call("call_0")), calls(call("functions.read_file:10"))])
@pytest.mark.parametrize(
    "other",
    [
        [system(), user("b"), assistant("Which?"), user("that")],
        [system(), user("a"), assistant("Which?"), user("the other")],
        [system("other"), user("a"), assistant("Which?"), user("that")],
        [system(), user("a"), assistant("Which?"), user([text("that"), IMAGE])],
    ],
)
def test_the_same_answer_in_another_conversation_gets_no_reasoning(deepseek, turn, other):
    proxy, mock = deepseek
    own = [system(), user("a"), assistant("Which?"), user("that")]
    mock.handler = lambda request: request.reply(completion({**turn, "reasoning_content": "mine"}))
    proxy.chat(chat(*own))
    mock.reset()
    with_marker = [*own[:3], user([text("that", cache_control={"type": "ephemeral"})])]
    assert [recalled(proxy, mock, *each, turn, user())[-1] for each in (other, with_marker)] == [" ", "mine"]


@pytest.mark.parametrize("unique", ["call_00_Xq3vT8mZk2LpR7aYw4Nb", "chatcmpl-tool-9f8e7d6c5b4a3928", "D681PevKs"])
def test_a_unique_call_id_finds_its_reasoning_after_compression(deepseek, unique):
    proxy, mock = deepseek
    mock.handler = lambda request: request.reply(completion(calls(call(unique), reasoning_content="mine")))
    proxy.chat(chat(user("a long story")))
    assert recalled(proxy, mock, user("a summary"), calls(call(unique)), result(unique)) == ["mine"]


@pytest.mark.parametrize("key", [{}, {"authorization": "k"}])
@pytest.mark.parametrize("name", ["idempotency-key", "x-idempotency-token", "x-request-key", "x-max-tokens"])
def test_what_changes_with_each_request_makes_no_new_caller(deepseek, key, name):
    proxy, mock = deepseek
    mock.handler = ANSWERS["plain"]
    proxy.chat(chat(user(name)), CHAT + "?request=1", headers={**key, name: "1"})
    history = user(name), calls(*THOUGHT["tool_calls"]), result()
    assert recalled(proxy, mock, *history, path=CHAT + "?request=2", headers={**key, name: "2"}) == ["real thought"]


@pytest.mark.parametrize(
    ("ending", "settings"),
    [([assistant("It says")], {}), ([assistant("a"), empty()], {}), ([empty(), empty()], {"loop_nudge": 2})],
)
def test_a_mock_that_signs_the_history_takes_every_later_request(serve, mock, ending, settings):
    def signature(messages):
        return hashlib.sha256(json.dumps(messages).encode()).hexdigest()

    def sign(request):
        messages = request.json["messages"]
        signed = [(place, block) for place, each in enumerate(messages) for block in each.get("thinking_blocks", ())]
        if messages[-1]["role"] != "user" or any(b["signature"] != signature(messages[:p]) for p, b in signed):
            return request.refuse("The block is bound to a different conversation.")
        block = {"type": "thinking", "thinking": "", "signature": signature(messages)}
        return request.reply(completion({"content": "Done.", "thinking_blocks": [block]}))

    mock.handler, history = sign, [user()]
    proxy = serve(profile="claude", learn=False, **settings)
    for added in (ending, [user()], [], ending, [user()]):
        history += added
        history.append(proxy.chat(chat(*history, model="claude-opus-5-5")).json()["choices"][0]["message"])
    assert sum("thinking_blocks" in message for message in mock.last.json["messages"]) == 4


def test_reasoning_that_comes_only_as_details_is_recalled(deepseek):
    proxy, mock = deepseek
    pieces = [{"reasoning_details": [{"type": "reasoning.text", "text": each}]} for each in ("real", " ", "thought")]
    mock.handler = lambda request: request.stream(*map(event, pieces), event({"content": "Done."}, "stop"))
    proxy.chat(chat(user("details")))
    assert recalled(proxy, mock, user("details"), assistant("Done."), user()) == ["real thought"]


def test_zai_gets_real_reasoning_back_and_no_filler(serve, mock):
    proxy, mock.handler = serve(profile="zai"), ANSWERS["plain"]
    proxy.chat(chat(user()))
    proxy.chat(chat(user(), calls(*THOUGHT["tool_calls"]), result(), assistant(), user()))
    assert [message.get("reasoning_content") for message in mock.last.json["messages"][1::2]] == ["real thought", None]
