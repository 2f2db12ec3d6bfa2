"""What `serve` tells the person at the terminal."""

import json
import threading

import pytest

from proxy.apis import RULES
from tests.support import wire
from tests.support.items import function_call, messages, responses, tool_result, tool_use
from tests.support.messages import assistant, call, calls, chat, cut_off, result, user
from tests.support.mock import completion, event
from tests.support.running import CHAT, eventually, free_port


def test_the_first_request_is_announced_once_and_before_its_reply(serve, mock):
    proxy, answer = serve(), threading.Event()
    for _ in range(2):
        proxy.client.get("/v1/models")
    mock.handler = lambda request: answer.wait(20) and request.reply()
    waiting = threading.Thread(target=proxy.chat, args=[chat(user())])
    waiting.start()
    assert eventually(lambda: proxy.logs("first request"))[0]["api"] == "chat"
    answer.set()
    waiting.join()
    proxy.chat(chat(user()))
    assert [entry["event"].split()[1] for entry in proxy.logs()] == ["contact,", "request"]


def test_start_up_warns_of_an_upstream_that_takes_no_connection(serve, mock):
    dead = f"http://127.0.0.1:{free_port()}"
    proxy = serve(None, upstreams={"live": mock.url, "dead": dead})
    (entry,) = eventually(lambda: proxy.logs("does not take connections"))
    assert (entry["upstream"], entry["url"], entry["reason"]) == ("dead", dead, "connection refused")
    assert mock.requests == []
    assert proxy.chat(chat(user())).status_code == 200


@pytest.mark.parametrize(
    ("error", "status", "kind", "advice"),
    [
        ("Bad Request", 400, "unknown", "--capture DIR"),
        ("hunter2 is wrong in messages[0]", 400, "history", "CHATMEND_LOG_PREVIEWS=true"),
        ("hunter2: bad schema", 400, "tools", "chatmend check"),
        ("hunter2: no images here", 422, "media", "log_previews"),
        ("The prompt is too long", 400, "overflow", "Compact"),
        ("hunter2", 413, "size", "Compact"),
        ("hunter2", 401, "key", "still valid"),
        ("hunter2", 404, "path", "--upstream"),
        ("hunter2", 503, "failure", "server's log"),
        ("hunter2", 308, "redirect", "https"),
    ],
)
def test_an_uncured_refusal_names_its_likely_kind_and_the_next_step(proxy, upstream, error, status, kind, advice):
    upstream.handler = lambda request: request.refuse(error, status)
    proxy.chat(chat(user(kind)))
    entry = proxy.logs()[-1]
    assert (entry["level"], entry["status"], entry["likely_kind"]) == ("warning", status, kind)
    assert advice in entry["advice"]
    assert "hunter2" not in proxy.log_text


def test_the_next_step_is_not_one_that_was_taken(serve, mock, tmp_path):
    mock.handler = lambda request: request.refuse("Bad Request")
    prepared, observing = serve(log_previews=True, capture=tmp_path), serve(mode="observe")
    for proxy in (prepared, observing):
        proxy.chat(cut_off())
    advice = prepared.logs("refusal")[0]["advice"]
    assert ("chatmend check" in advice, "--capture" in advice, "PREVIEWS" in advice) == (True, False, False)
    assert "only observing" in observing.logs("refusal")[0]["advice"]


def chat_reply(call_id, streamed=True):
    said = {"tool_calls": [{**call(call_id), "index": 0}]}
    return lambda request: request.stream(event(said)) if streamed else request.reply(completion(said))


LOOP = chat(user(), calls(), result())
REPLIES = {
    "reused": (CHAT, LOOP, chat_reply("c1")),
    "reused, not streamed": (CHAT, LOOP, chat_reply("c1", streamed=False)),
    "left out": (CHAT, LOOP, chat_reply(None)),
    "responses": (
        "/v1/responses",
        responses(user()),
        lambda r: wire.answer(r, [function_call("x"), function_call("x")]),
    ),
    "messages": (
        "/v1/messages",
        messages(user(), assistant([tool_use("x")]), user([tool_result("x")]), stream=True),
        lambda request: wire.answer(request, [tool_use("x")]),
    ),
    "only in the history": (CHAT, chat(user(), calls(), result(), calls(), result()), chat_reply("new")),
}


@pytest.mark.parametrize("case", REPLIES)
def test_unique_call_ids_is_suggested_once_and_the_reply_is_left_alone(serve, mock, case):
    path, request, mock.handler = REPLIES[case]
    proxy, body = serve(), json.dumps(request).encode()
    direct = proxy.client.post(mock.url + path, content=body).content
    assert {proxy.chat(body, path, headers={"accept-encoding": "gzip"}).content for _ in range(3)} == {direct}
    assert mock.last.header("accept-encoding") == "gzip"
    assert [entry["setting"] for entry in proxy.logs("call ids")] == ["unique_call_ids"]
    assert proxy.metric("call_ids_replaced_total") == 0


@pytest.mark.parametrize(("call_id", "is_on"), [("fresh", False), ("c1", True)])
def test_it_is_not_suggested_for_good_ids_or_when_it_is_on(serve, mock, call_id, is_on):
    mock.handler, proxy = chat_reply(call_id), serve(unique_call_ids=is_on)
    assert proxy.chat(LOOP).status_code == proxy.chat(chat(user(), calls(), result(None))).status_code == 200
    assert proxy.logs("call ids") == []


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_every_rule_can_say_what_it_did(rule):
    one, many, observed = rule.told(1), rule.told(1200), rule.told(2, done=False)
    assert (" was " in one, " were " in many, " would be " in observed) == (True, True, True)
    assert many.startswith("1,200 ")
    assert "(" not in one + many
    assert len(many) > len(one) + len(",200e")
