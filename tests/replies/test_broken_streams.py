"""Streams of a mock that die, stall, loop or say nothing, through the running proxy."""

import json
import re
import threading

import httpx
import pytest

from tests.support import wire
from tests.support.marked import PATHS
from tests.support.mock import event
from tests.support.passing import mended, watched
from tests.support.replies import Heard, Said, asking, heard, saying, spelt
from tests.support.running import eventually

GOOD, READ = Said("Reading.", (("read_file", '{"path": "a"}'),)), [("read_file", {"path": "a"})]
LOOP = "I should look at the file again. " * 3000
OVERLOADED = wire.named("error", error={"type": "overloaded_error", "message": "Overloaded"})
apis = pytest.mark.parametrize("api", PATHS)


def up_to(api, said, word, size=7):
    events = spelt(api, said, size)
    return events[: next(place for place, each in enumerate(events) if word in each) + 1]


def breaking(events, how, sign_of_life=True):
    """A mock's handler that sends these events, and then breaks."""

    def handler(request):
        request.start()
        for each in events:
            request.chunk(each)
        if how == "stall":
            if sign_of_life:
                request.chunk(b": still here\n\n")
            request.wait_for_hang_up()
        elif how in ("cut", "reset"):
            request.close(reset=how == "reset")
        else:
            for each in [OVERLOADED] * (how == "error") + [b""]:
                request.chunk(each)

    return handler


def first(mock, bad, then=GOOD):
    mock.reset()
    mock.handler = lambda request: saying(then)(request) if mock.requests[1:] else bad(request)


def ask(proxy, api, **keys):
    return proxy.chat(asking(api, stream=True, **keys), PATHS[api]).content


def card(proxy):
    return next(iter(proxy.client.get("/_chatmend/status.json").json()["conversations"]), {})


@apis
@pytest.mark.parametrize("how", ["cut", "close", "error", "stall"])
def test_a_stream_that_breaks_before_any_text_or_in_a_call_goes_on_with_a_new_attempt(serve, mock, api, how):
    proxy, half_call = serve(mend_replies=True, stall_timeout=0.3), (("read_file", '{"path": "build/cache"}'),)
    cases = [
        (up_to(api, Said(thought="One two three"), b"One two"), ""),
        (up_to(api, Said(calls=half_call), b"build", 15), ""),
        (up_to(api, Said("So. ", half_call), b"build", 15), "So. "),
        (up_to(api, Said('So.   <tool_call>{"name": "read_file", "arguments":  "build/cache"'), b"build", 6), "So.   "),
        *([([], ""), (spelt(api, GOOD, 7)[:1], "")] if how != "stall" else ()),
    ]
    for events, kept in cases:
        first(mock, breaking(events, how))
        body = ask(proxy, api)
        assert heard(api, body, True)[:3] == (f"{kept}Reading.", READ, "tool_calls")
        assert (len(mock.requests), b"build" in body) == (2, False)
    rule = "stalled-stream" if how == "stall" else "broken-stream"
    assert proxy.metric("reply_defects_total") == proxy.metric("reply_repairs_total", rule=rule) == len(cases)


@apis
@pytest.mark.parametrize("how", ["cut", "close", "stall"])
@pytest.mark.parametrize("lacks", [1, 2, 3])
def test_an_event_that_lacks_its_end_never_runs_into_the_next_attempt(serve, mock, api, how, lacks):
    *events, last = up_to(api, Said(thought="One two three"), b"three")
    first(mock, breaking([*events, last[:-lacks]], how, sign_of_life=False))
    assert heard(api, ask(serve(mend_replies=True, stall_timeout=0.3), api), True)[:2] == ("Reading.", READ)


@apis
@pytest.mark.parametrize("how", ["cut", "close", "stall"])
def test_half_a_text_never_looks_whole(serve, mock, api, how):
    proxy = serve(mend_replies=True, stall_timeout=0.3)
    first(mock, breaking(up_to(api, Said("One two three four"), b"three"), how))
    with pytest.raises(httpx.RemoteProtocolError):
        ask(proxy, api)
    assert (len(mock.requests), card(proxy)["state"]) == (1, "trouble")


@apis
def test_three_broken_attempts_end_in_a_cut_and_no_call(serve, mock, api):
    proxy, received = serve(mend_replies=True), []
    mock.handler = breaking(up_to(api, Said(calls=(("read_file", '{"path": "build/cache"}'),)), b"build", 15), "close")
    with pytest.raises(httpx.RemoteProtocolError), proxy.client.stream("POST", PATHS[api], json=asking(api)) as reply:
        received.extend(reply.iter_raw())
    assert (
        len(mock.requests),
        b"build" in b"".join(received),
        proxy.metric("reply_repairs_total", rule="broken-stream"),
    ) == (3, False, 0)


@apis
def test_an_error_about_the_request_is_not_asked_for_again(serve, mock, api):
    error = wire.named("error", error={"type": "invalid_request_error", "message": "prompt is too long"})
    mock.handler = lambda request: request.stream(error)
    assert (ask(serve(mend_replies=True), api), len(mock.requests)) == (error, 1)


@apis
@pytest.mark.parametrize("stream", [False, True])
def test_a_reset_before_the_headers_or_in_a_plain_reply_is_asked_again_only_with_mending(serve, mock, api, stream):
    proxy, request = serve(mend_replies=True), asking(api, stream=stream)
    in_the_body = [lambda r: (r.start(200, [("Content-Length", 99)]), r.send(b'{"id"'), r.close())] * (not stream)
    for bad in (lambda r: r.close(reset=True), *in_the_body):
        first(mock, bad)
        assert heard(api, proxy.chat(request, PATHS[api]).content, stream).calls == READ
    assert proxy.metric("reply_repairs_total", rule="broken-stream") == 1 + len(in_the_body)
    first(mock, lambda r: r.close(reset=True))
    assert serve().chat(request, PATHS[api]).status_code == 502


@apis
def test_by_default_a_stall_shows_while_it_lasts_and_ends_nothing(serve, mock, api):
    proxy, goes_on, events = serve(stall_timeout=0.2), threading.Event(), spelt(api, Said("One two three four"), 7)

    def handler(request):
        request.start()
        for each in (*events, b""):
            while b"three" in each and not goes_on.wait(0.05):
                request.chunk(b": ping\n\n")
            request.chunk(each)

    mock.handler = handler
    with proxy.client.stream("POST", PATHS[api], json=asking(api, stream=True)) as reply:
        eventually(lambda: card(proxy).get("state") == "trouble")
        assert card(proxy)["trouble"]["kind"] == "stalled-stream"
        goes_on.set()
        assert reply.read().replace(b": ping\n\n", b"") == b"".join(events)
    assert (card(proxy)["trouble"], proxy.client.get("/_chatmend/status.json").json()["totals"]) == (
        None,
        "1 request: 1 healthy",
    )
    assert [entry["rules"] for entry in proxy.logs("reply damaged")] == [["stalled-stream"]]


def test_a_user_who_gives_up_on_a_stall_leaves_a_log_line(serve, mock):
    proxy, mock.handler = serve(stall_timeout=4), breaking(up_to("chat", GOOD, b"Reading"), "stall")
    with pytest.raises(httpx.ReadTimeout):
        proxy.chat(asking("chat", stream=True), timeout=1)
    eventually(lambda: proxy.logs("reply damaged"), 2)
    assert card(proxy)["trouble"]["kind"] == "stalled-stream"


@apis
def test_a_local_servers_wait_for_its_first_token_is_no_stall(serve, mock, api):
    proxy, (opening, *rest) = serve(mend_replies=True, stall_timeout=0.1), spelt(api, GOOD, 7)

    def handler(request):
        request.start()
        request.chunk(opening)
        threading.Event().wait(0.6)
        request.chunk(b"".join(rest))
        request.chunk(b"")

    mock.handler = handler
    assert (ask(proxy, api), proxy.metric("reply_defects_total")) == (b"".join([opening, *rest]), 0)


def test_hidden_reasoning_is_waited_for(serve, mock):
    proxy, events = serve(mend_replies=True, stall_timeout=0.1), spelt("responses", GOOD._replace(thought="Hm."), 7)

    def handler(request):
        request.start()
        request.chunk(b"".join(events[:2]))
        eventually(lambda: proxy.logs("reply damaged"))
        request.chunk(b"".join(events[2:]))
        request.chunk(b"")

    mock.handler = handler
    assert (ask(proxy, "responses"), len(mock.requests)) == (b"".join(events), 1)


def test_a_whole_call_whose_stream_never_ends_is_let_go(serve, mock):
    mock.handler = breaking(spelt("chat", GOOD, 7)[:-1], "stall")
    assert heard("chat", ask(serve(mend_replies=True, stall_timeout=0.2), "chat"), True).calls == READ


@apis
def test_the_text_of_a_broken_attempt_does_not_look_whole_if_the_others_are_empty(serve, mock, api):
    first(mock, breaking(up_to(api, Said("I will read it.", GOOD.calls), b"path"), "cut"), then=Said())
    with pytest.raises(httpx.RemoteProtocolError):
        ask(serve(mend_replies=True), api)


def test_the_finish_reason_error_is_a_broken_stream(serve, mock):
    first(mock, saying(Said(thought="Hm.", finish="error")))
    assert heard("chat", ask(serve(mend_replies=True), "chat"), True).calls == READ


def endless(api, said):
    return breaking(spelt(api, said, 33)[:2000], "stall")


@apis
def test_a_loop_in_the_reasoning_is_ended_and_asked_again(serve, mock, api):
    proxy = serve(mend_replies=True)
    first(mock, endless(api, Said(thought=LOOP)))
    assert heard(api, ask(proxy, api), True)[:2] == ("Reading.", READ)
    first(mock, endless(api, Said(LOOP)))
    with pytest.raises(httpx.RemoteProtocolError):
        ask(proxy, api)
    assert [proxy.metric(f"reply_{each}_total", rule="looping-answer") for each in ("defects", "repairs")] == [2, 1]


@apis
def test_by_default_a_loop_is_reported_once_and_while_it_lasts(serve, mock, api):
    proxy, mock.handler = serve(), endless(api, Said(thought=LOOP))
    with proxy.client.stream("POST", PATHS[api], json=asking(api, stream=True)) as reply:
        eventually(lambda: card(proxy) and not reply.is_closed)
        assert "--mend-replies" in card(proxy)["trouble"]["advice"]
    assert watched(api, asking(api), spelt(api, Said(LOOP), 33)).defects == {"looping-answer": None}
    assert watched(api, asking(api), [json.dumps(spelt(api, Said(LOOP))).encode()], False).defects == {
        "looping-answer": None
    }


@pytest.mark.parametrize(
    ("length", "times", "is_loop"),
    [(1, 60000, True), (3, 4096, False), (900, 25, True), (900, 15, False), (30, 200, False)],
)
def test_what_counts_as_a_loop(length, times, is_loop):
    passage = "".join(map(str, range(1, 999)))[:length]
    assert bool(watched("chat", asking("chat"), spelt("chat", Said("So. " + passage * times), 50)).defects) == is_loop


SILENT = {
    "empty-at-limit": (Said(thought="Hm.", finish="length"), "Raise the limit"),
    "filtered-answer": (Said(finish="content_filter"), "Reword"),
    "only-thinking": (Said("<think>Hm.</think>\n"), "parser for reasoning"),
    "empty-at-stop-sequence": (Said(), "sequence"),
}


@apis
@pytest.mark.parametrize("mends", [False, True])
def test_each_way_to_say_nothing_has_its_own_report_and_is_not_asked_again(serve, mock, api, mends):
    proxy = serve(mend_replies=mends)
    for rule, (said, advice) in SILENT.items():
        mock.handler, stop = saying(said), {"stop": ["\n"]} if "sequence" in rule else {}
        assert ask(proxy, api, max_tokens=500, **stop) == b"".join(spelt(api, said, 7))
        assert (card(proxy)["trouble"]["kind"], advice in card(proxy)["trouble"]["advice"]) == (rule, True)
    mock.handler = saying(SILENT["empty-at-limit"][0])
    ask(proxy, api, max_tokens=1)
    assert (proxy.metric("reply_defects_total"), len(mock.requests)) == (len(SILENT), len(SILENT) + 1)


def test_llama_servers_completed_at_the_limit_and_an_unended_turn_are_not_empty_answers():
    events = [
        each.replace(b'"output_tokens": 1', b'"output_tokens": 50')
        for each in spelt("responses", Said(thought="Hm."), 7)
    ]
    assert mended("responses", asking("responses", max_output_tokens=50), events).defects == {"empty-at-limit": None}
    whole = json.dumps({**spelt("responses", Said()), "end_turn": False}).encode()
    assert mended("responses", asking("responses"), [whole], False).defects == {}


def test_ollamas_plain_thought_is_no_signature(serve, mock):
    mock.handler = saying(Said(thought="Hm, well.", signature="Hm, well."), GOOD)
    assert heard("responses", ask(serve(mend_replies=True), "responses"), True).calls == READ


@apis
@pytest.mark.parametrize("stream", [False, True])
def test_the_usage_has_the_last_attempts_input_and_all_output(serve, mock, api, stream):
    mock.handler = saying(Said(), Said(), GOOD)
    body = serve(mend_replies=True).chat(asking(api, stream=stream), PATHS[api]).content
    last = {key.decode(): int(count) for key, count in re.findall(rb'"(\w+)_tokens": ?(\d+)', body)}
    assert (
        last.get("prompt", last.get("input")),
        last.get("completion", last.get("output")),
        last.get("total", 4),
    ) == (1, 3, 4)


def test_a_name_in_every_chunk_is_given_once_and_the_call_comes_before_its_finish_reason():
    opening, *_, usage, done = spelt("chat", Said(), 7)
    made = [
        {"index": 0, "id": "c", "type": "function", "function": {"name": "read_file", "arguments": each}}
        for each in ('{"path"', ': "a"}')
    ]
    events = [opening, *(event({"tool_calls": [each]}) for each in made), event({}, "tool_calls"), usage, done]
    body = mended("chat", asking("chat"), events).body
    assert heard("chat", body, True) == Heard("", READ, "tool_calls", 1)
    assert not any(b'"arguments"' in each and b'"finish_reason":"' in each for each in body.split(b"\n\n"))


def test_a_call_in_text_that_ends_in_eos_is_made():
    words = '<tool_call>{"name": "read_file", "arguments": {"path": "a"}}</tool_call>'
    assert (
        heard("chat", mended("chat", asking("chat"), spelt("chat", Said(words, finish="eos"), 7)).body, True).calls
        == READ
    )


LEFT_OUT = {
    "responses": [
        b"output_item",
        b"output_item.added",
        b"output_item.done",
        rb"output_item|content_part|\.done|created",
        rb"response\.(?!c)|content_part",
    ],
    "messages": [b"content_block_stop", b'"content_block": {"type": "text"'],
}


@pytest.mark.parametrize(("api", "pattern"), [(api, each) for api, patterns in LEFT_OUT.items() for each in patterns])
def test_missing_events_are_supplied(api, pattern):
    kept = [
        each
        for each in spelt(api, GOOD, 3)
        if not re.search(pattern, each.partition(b"\n")[0] if api == "responses" else each)
    ]
    numbers = iter(range(99))
    events = [re.sub(rb'(?<="sequence_number": )\d+', lambda _: b"%d" % next(numbers), each) for each in kept]
    seen = mended(api, asking(api), events)
    assert (heard(api, seen.body, True)[:2], seen.defects) == (("Reading.", READ), {"missing-events": True})
    starts, ends = (
        len(re.findall(each, seen.body))
        for each in (rb"event: \S+(item.added|block_start)", rb"event: \S+(item.done|block_stop)")
    )
    assert (starts, ends, watched(api, asking(api), events).defects) == (2, 2, {"missing-events": False})


def test_what_is_held_counts_as_buffered_and_passes_whole_once_there_is_no_room(serve, mock):
    proxy, goes_on = serve(mend_replies=True, max_buffered_bytes="2 MiB", max_body_bytes="1 MiB"), threading.Event()
    events = spelt("chat", Said(calls=(("readFile", json.dumps({"path": "a" * 400_000})),)), 10_000)

    def handler(request):
        request.start()
        for place, each in enumerate((*events, b"")):
            assert place != 10 or goes_on.wait(15)
            request.chunk(each)

    mock.handler = handler
    with proxy.client.stream("POST", PATHS["chat"], json=asking("chat", stream=True)) as reply:
        eventually(lambda: 400_000 < proxy.metric("buffered_bytes") <= 2**20)
        goes_on.set()
        assert reply.read() == b"".join(events)
    eventually(lambda: proxy.metric("buffered_bytes") == 0)
