"""Silence, slow readers and memory, on both transports."""

import json
import threading

import httpx
import pytest

from tests.support.fixtures import ROUTES
from tests.support.messages import chat, cut_off, user
from tests.support.running import CHAT, eventually, memory_mb, on_linux, raw_request, read_until

MIB = 1 << 20
HEALTHY = json.dumps(chat(user())).encode()


@pytest.fixture(scope="module", params=ROUTES)
def route(request):
    return request.param


def test_the_read_timeout_counts_silence_not_duration(serve, mock):
    proxy = serve(read_timeout=0.6)

    def dribble(request):
        request.start()
        for piece in [b"x"] * 10 + [b""]:
            threading.Event().wait(0.1)
            request.chunk(piece)

    mock.handler = dribble
    assert proxy.chat(chat(user())).content == b"x" * 10

    mock.handler = lambda request: request.wait_for_hang_up()
    reply = proxy.chat(chat(user()))
    assert (reply.status_code, reply.json()["error"]["code"]) == (504, "chatmend_upstream_timeout")

    mock.handler = lambda request: (request.start(200, []), request.send(b"x"), request.wait_for_hang_up())
    with pytest.raises(httpx.RemoteProtocolError):
        proxy.chat(chat(user()))


def test_an_upstream_that_stops_reading_times_out(serve, mock):
    mock.reads_body, done = False, threading.Event()
    mock.handler = lambda _: done.wait(30)
    assert serve(read_timeout=0.5).chat(b"x" * 30_000_000).status_code == 504
    done.set()


def test_a_hang_up_closes_an_upstream_that_has_stopped_reading(serve, mock):
    mock.reads_body, hung_up, received = False, threading.Event(), []
    mock.handler = lambda request: (hung_up.wait(30), received.append(sum(map(len, request.chunks()))))
    proxy = serve()
    with proxy.connect(raw_request(b"x" * 40_000_000)):
        eventually(lambda: mock.requests)
    eventually(lambda: proxy.metric("requests_in_flight") == 0)
    hung_up.set()
    assert eventually(lambda: received)[0] < 40_000_000


def test_a_hang_up_in_mid_upload_is_not_passed_on_as_a_whole_body(serve, mock):
    proxy = serve()
    with proxy.connect(b"POST /v1/files HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n"):
        eventually(lambda: proxy.metric("requests_in_flight"))
    eventually(lambda: proxy.metric("requests_in_flight") == 0)
    assert (mock.requests, proxy.metric("errors_total")) == ([], 0)


@on_linux
def test_other_paths_stream_in_constant_memory(serve, mock):
    def count_and_flood(request):
        size = sum(map(len, request.chunks()))
        request.start(200, [("Content-Length", size)])
        for _ in range(size // MIB):
            request.send(b"y" * MIB)

    mock.reads_body, mock.handler = False, count_and_flood
    proxy = serve()
    proxy.client.get("/v1/models")
    before = memory_mb(proxy.process.pid)
    with proxy.client.stream("POST", "/v1/files", content=(b"x" * MIB for _ in range(200))) as reply:
        assert sum(map(len, reply.iter_raw())) == 200 * MIB
    assert memory_mb(proxy.process.pid) < before + 20


def test_a_slow_reader_slows_the_upstream_and_one_that_never_reads_is_dropped(serve, mock):
    sent = []

    def flood(request):
        request.start()
        for _ in range(500):
            request.chunk(b"x" * MIB)
            sent.append(1)

    mock.handler = flood
    proxy = serve(reader_timeout=2, read_timeout=0.5)
    with proxy.connect(raw_request(HEALTHY)):
        eventually(lambda: sent)
        eventually(lambda: proxy.metric("requests_in_flight") == 0)
    assert len(sent) < 60  # what the kernel's buffers hold
    assert proxy.metric("cut_replies_total") == 0  # waiting for the reader is not the upstream's silence


def test_a_stalled_upload_times_out(serve):
    proxy = serve(upload_timeout=0.3)
    for target in (CHAT, "/v1/files"):
        with proxy.connect(raw_request(b"{", target, length=100)) as sock:
            reply = read_until(sock)
        assert reply.startswith(b"HTTP/1.1 408")
        assert b"(upload_timeout)" in reply
    with proxy.connect(b"POST /v1/files HTTP/1.1\r\nHost") as sock:
        assert read_until(sock) == b""


@on_linux
def test_a_body_is_released_once_its_reply_has_begun(serve, mock):
    mock.handler = lambda request: (request.start(), request.chunk(b"first"), request.wait_for_hang_up())
    proxy = serve()
    body = json.dumps(cut_off(padding="x" * 16 * MIB)).encode()
    sockets, sizes = [], []
    for _ in range(12):
        sockets.append(proxy.connect(raw_request(body)))
        read_until(sockets[-1], b"first")
        sizes.append(memory_mb(proxy.process.pid, "VmRSS"))
    assert (proxy.metric("requests_in_flight"), proxy.metric("buffered_bytes")) == (12, 0)
    assert sizes[-1] < sizes[1] + 64  # holding them would take 160 MB more
    for sock in sockets:
        sock.close()


def test_an_upstream_that_closes_while_the_client_is_slow_loses_nothing(serve, mock):
    size = 20 * MIB
    mock.handler = lambda request: (request.start(200, []), request.send(b"x" * size), request.close())
    with serve().client.stream("POST", CHAT, content=HEALTHY) as reply:
        assert sum(len(chunk) for chunk in reply.iter_raw() if not threading.Event().wait(0.002)) == size
