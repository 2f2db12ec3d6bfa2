"""One client cannot stop the rest."""

import asyncio
import contextlib
import gzip
import json
import pkgutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy import codec, fairness, running
from proxy.learning import texts
from proxy.replies.reading import Reading
from tests.support.messages import call, calls, chat, empty, result, user
from tests.support.mock import event
from tests.support.replies import Said, saying
from tests.support.running import CHAT, eventually, memory_mb, on_linux, raw_request, read_until

MIB = 1 << 20


def test_only_bytes_that_have_arrived_count_as_buffered(proxy):
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(proxy.connect(raw_request(b"{", length=64 * MIB)))
        eventually(lambda: proxy.metric("buffered_bytes") == 8)
        assert proxy.chat(chat(user())).status_code == 200
    eventually(lambda: proxy.metric("buffered_bytes") == 0)


def test_unfinished_headers_count_as_buffered(serve):
    proxy, head = serve(max_buffered_bytes=50_000), b"GET /v1/models HTTP/1.1\r\nHost: localhost\r\nX: " + b"x" * 30_000
    with proxy.connect(head) as first:
        eventually(lambda: proxy.metric("buffered_bytes") == len(head))
        with proxy.connect(head) as second:
            assert b"(max_buffered_bytes)" in read_until(second)
        first.sendall(b"\r\n\r\n")
        read_until(first, b"stop")
        assert proxy.metric("buffered_bytes") == 0


@pytest.mark.parametrize(
    ("start", "answer"),
    [
        (raw_request(length=9999), b"took too long in all"),
        (raw_request(target="/v1/files", length=9999), b"took too long in all"),
        (b"GET / HTTP/1.1\r\nX: ", b""),
    ],
    ids=["chat", "other path", "headers"],
)
def test_an_upload_that_dribbles_is_ended(serve, start, answer):
    def dribble():
        with contextlib.suppress(OSError):
            while not done.wait(0.03):
                sock.sendall(b" ")

    done, received = threading.Event(), b""
    with serve(upload_timeout=0.3).connect(start) as sock:
        threading.Thread(target=dribble, daemon=True).start()
        with contextlib.suppress(ConnectionResetError):
            received = read_until(sock, answer or None)
        done.set()
    assert received.startswith(b"HTTP/1.1 408") if answer else received == b""


def test_a_steady_upload_on_another_path_may_take_longer(serve, mock):
    pieces = (b"x" * 4096 for _ in range(110) if not threading.Event().wait(0.03))
    assert serve(upload_timeout=0.3).client.post("/v1/files", content=pieces).status_code == 200


@pytest.mark.parametrize(
    "request_of",
    [
        lambda count: chat(*[user()] * count),
        lambda count: chat(calls(*[call()] * count)),
        lambda count: chat({**calls(), "tool_calls": json.dumps([{"id": "c"}] * count)}),
        lambda count: chat(calls(json.dumps([{"id": "c"}] * count))),
        lambda count: chat(calls([call()] * count)),
    ],
    ids=["messages", "calls", "calls as text", "that text in a list", "a list in a list"],
)
def test_max_messages_is_exact(serve, request_of):
    proxy = serve(max_messages=5)
    accepted, refused = (proxy.chat(request_of(count)) for count in (5, 6))
    assert (accepted.status_code, refused.status_code) == (200, 413)
    assert refused.json()["error"]["code"] == "chatmend_too_many_messages"


@on_linux
@pytest.mark.parametrize("item", [b'{"role":"assistant","content":""},', b"[],"])
def test_a_small_bomb_of_tiny_values_is_refused_before_it_is_parsed(serve, mock, item):
    proxy = serve()
    before = memory_mb(proxy.process.pid)
    bomb = gzip.compress(b'{"messages":[%s0]}' % (item * (63 * MIB // len(item))), 1)
    reply = proxy.client.post(CHAT, content=bomb, headers={"content-encoding": "gzip"})
    assert (reply.status_code, "(max_messages)" in reply.text, mock.requests) == (413, True, [])
    assert memory_mb(proxy.process.pid) < before + 160


def test_commas_in_text_are_no_values(proxy, upstream):
    table = 'a,"b\\",[{\n' * 600_000
    crowded = json.dumps({"rows": [[]] * 600_000})
    request = json.dumps(chat(user(), calls(call(arguments=crowded)), result(content=table))).encode()
    assert (proxy.chat(request).status_code, upstream.last.body == request) == (200, True)


def count_values(value):
    children = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if children is None else max(len(children), 1) + sum(map(count_values, children))


awkward = st.text('\\",[{a\u00e9', max_size=6)


@given(st.recursive(awkward, lambda inner: st.lists(inner) | st.dictionaries(awkward, inner), max_leaves=12))
def test_values_are_counted_exactly_wherever_the_pieces_end(value):
    text, count = json.dumps(value, ensure_ascii=False), count_values(value)
    with pytest.MonkeyPatch.context() as patch:
        for size in (1, 2, 3, 7):
            patch.setattr(codec, "_PIECE", size)
            for data in (text, text.encode()):
                assert [codec.has_more_values(data, limit) for limit in (count - 1, count)] == [True, False]


@pytest.mark.parametrize(
    ("slow", "size", "mends"),
    [
        ("proxy.pipeline.prepare.repair_rest", 60_000, False),
        ("proxy.pipeline.prepare.repair_rest", 2 * MIB, False),
        ("proxy.replies.filter.report_only", 40_000, False),
        ("proxy.replies.mending.mend", 40_000, True),
    ],
)
def test_others_are_served_while_much_text_is_worked_on(mock, monkeypatch, slow, size, mends):
    work, has_begun, goes_on = pkgutil.resolve_name(slow), threading.Event(), threading.Event()

    def stuck_once(*arguments):
        if not has_begun.is_set():
            has_begun.set()
            goes_on.wait(30)
        return work(*arguments)

    def ask(size):
        return httpx.post(f"{url}/chat/completions", json=chat(user("x" * size)), timeout=15, trust_env=False)

    monkeypatch.setattr(slow, stuck_once)
    mock.handler = saying(Said("".join(map(str, range(size // 4)))), Said("Done."))
    with running(upstream=mock.url, mend_replies=mends) as url, ThreadPoolExecutor() as pool:
        costly = pool.submit(ask, size)
        try:
            assert has_begun.wait(15)
            assert [ask(each).status_code for each in (10, 60_000)] == [200, 200]
        finally:
            goes_on.set()
        assert costly.result().status_code == 200


def test_another_refusal_is_read_while_a_large_request_is_searched_for_an_error(mock, monkeypatch):
    letters, has_begun, goes_on = texts._letters, threading.Event(), threading.Event()

    def stuck_on_much(data):
        if len(data) > 10_000 and not has_begun.is_set():
            has_begun.set()
            goes_on.wait(30)
        return letters(data)

    def ask(size):
        return httpx.post(f"{url}/chat/completions", json=chat(user("x" * size)), timeout=15, trust_env=False)

    monkeypatch.setattr(texts, "_letters", stuck_on_much)
    mock.handler = lambda request: request.refuse("Bad Request")
    with running(upstream=mock.url) as url, ThreadPoolExecutor() as pool:
        costly = pool.submit(ask, 2 * MIB)
        try:
            assert has_begun.wait(15)
            assert ask(10).status_code == 400
        finally:
            goes_on.set()
        assert costly.result().status_code == 400


@pytest.mark.parametrize("mends", [False, True])
def test_a_burst_of_events_is_read_a_few_hundred_at_a_time(mock, monkeypatch, mends):
    read, in_each_turn = Reading.read, [0]

    def counting(*arguments, **keywords):
        if not in_each_turn[-1]:
            asyncio.get_running_loop().call_soon(in_each_turn.append, 0)
        in_each_turn[-1] += 1
        return read(*arguments, **keywords)

    stream = b"".join([*(event({"content": f"{n} "}) for n in range(5000)), event({}, "stop"), b"data: [DONE]\n\n"])
    monkeypatch.setattr(Reading, "read", counting)
    mock.handler = lambda request: request.reply(stream, headers=[("Content-Type", "text/event-stream")])
    with running(upstream=mock.url, mend_replies=mends) as url:
        reply = httpx.post(f"{url}/chat/completions", json=chat(user(), stream=True), trust_env=False)
    assert reply.content == stream
    assert sum(in_each_turn) > 5000
    assert max(in_each_turn) < 500


@pytest.mark.parametrize(("size", "rests"), [(2 * MIB, 0), (9 * MIB, 3)])
def test_the_thread_rests_after_each_parser_that_reads_a_huge_request(mock, monkeypatch, size, rests):
    rested = []
    monkeypatch.setattr(fairness, "time", SimpleNamespace(sleep=rested.append))
    with running(upstream=mock.url) as url:
        damaged = chat(user("x" * size), empty(), user())
        assert httpx.post(f"{url}/chat/completions", json=damaged, timeout=60, trust_env=False).status_code == 200
    assert len(rested) == rests
