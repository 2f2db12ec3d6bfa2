"""Upstream connections last from turn to turn, and one that has died meanwhile costs the client nothing."""

import asyncio
import json
import socket
import threading
import time
from pathlib import Path

import httpx
import pytest

from proxy.upstream.client import Client
from tests.support.fixtures import ROUTES
from tests.support.messages import chat, user
from tests.support.mock import Request
from tests.support.running import eventually, on_linux, raw_request, read_until

HEALTHY = json.dumps(chat(user())).encode()


@pytest.fixture(scope="module", params=ROUTES)
def route(request):
    return request.param


@pytest.fixture
def turns(mock, monkeypatch):
    """Sends a request after each pause, on a clock that skips the waiting. Gives the number of each one's connection.

    A pause can be a list of pauses and things to do.
    """
    for name in ("NO_PROXY", "no_proxy", "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in mock.env.items():
        monkeypatch.setenv(name, value)
    now = [time.time()]
    monkeypatch.setattr("proxy.upstream.pool._SWEEP_SECONDS", 0.02)
    for place in ("proxy.upstream.pool.time", "proxy.upstream.idle.monotonic"):
        monkeypatch.setattr(place, lambda: now[0])

    async def run(pauses, patience=20, body=b""):
        client = Client(httpx.URL(mock.url), httpx.Timeout(20), mock.env.get("CHATMEND_CA_FILE"), lambda _: False)
        failed, headers = [], [(b"host", b"x"), (b"content-length", b"%d" % len(body))]
        for pause in (0, *pauses):
            for step in pause if isinstance(pause, list) else [pause]:
                if callable(step):
                    step()
                    await asyncio.sleep(0.1)
                else:
                    now[0] += step
            try:
                async with asyncio.timeout(patience):
                    await (await client.send("POST", b"/v1/files", headers, body)).drain(10_000)
            except (httpx.TransportError, TimeoutError):
                failed.append(len(mock.requests) - 1)
        await client.close()
        await asyncio.sleep(0.05)
        sockets = list(dict.fromkeys(each.sock for each in mock.requests))
        return ["failed" if n in failed else sockets.index(each.sock) for n, each in enumerate(mock.requests)]

    return lambda *pauses, **options: asyncio.run(run(pauses, **options))


class Upload(httpx.AsyncByteStream):
    def __len__(self):
        return 1

    async def __aiter__(self):
        yield b"x"


def closing(mock):
    return lambda: mock.last.sock.shutdown(socket.SHUT_RDWR)


def test_one_connection_serves_turns_that_are_under_a_minute_apart(turns):
    assert turns(8, 25, 54, 56, 1) == [0, 0, 0, 0, 1, 1]


def test_a_stated_limit_is_kept_to(turns, mock):
    mock.handler = lambda request: request.reply(headers=[("Keep-Alive", "timeout=20, max=100")])
    assert turns(18, 19.5) == [0, 0, 1]


def test_a_close_is_noticed(turns, mock):
    assert turns([15, closing(mock), 5], 10) == [0, 1, 1]


def failing_once(mock, fail):
    def handler(request):
        mock.handler = Request.reply
        fail(request)

    return lambda: setattr(mock, "handler", handler)


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("idle", [0, 2.5, 7])
def test_a_request_that_meets_a_forgotten_connection_is_sent_again_on_a_new_one(turns, mock, idle, reset):
    assert turns([idle, failing_once(mock, lambda request: request.close(reset))]) == [0, 0, 1]


def test_it_is_sent_again_only_once_and_never_after_a_new_connection_has_failed(turns, mock):
    assert turns([7, lambda: setattr(mock, "handler", Request.close)], 0) == [0, 0, "failed", "failed"]


def test_it_is_not_sent_again_once_the_reply_has_begun(turns, mock):
    def cut(request):
        request.send(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n")
        request.close()

    assert turns([7, failing_once(mock, cut)]) == [0, 0]


def test_after_an_old_connection_fails_none_is_kept_long_for_an_hour(turns, mock):
    assert turns([30, failing_once(mock, Request.close)], 0, 3, 3600, 10) == [0, 0, 1, 1, 2, 3, 3]


def test_nor_is_one_after_the_client_has_given_up_on_an_old_one(turns, mock):
    assert turns([30, failing_once(mock, Request.wait_for_hang_up)], 0, 10, patience=1) == [0, "failed", 1, 2]


@on_linux
def test_a_connection_that_swallows_the_request_is_given_up_for_a_new_one(turns, mock, monkeypatch):
    """The mock stops taking data, which the system counts against the same limit as data that is never acknowledged."""
    monkeypatch.setattr("proxy.upstream.idle.MAX_UNACKNOWLEDGED_SECONDS", 0.3)
    has_ended = threading.Event()

    def answer_and_go_deaf(request):
        # Linux may have let the buffer grow enough to take the whole next request.
        request.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
        mock.handler = Request.reply
        request.reply()
        has_ended.wait(20)

    mock.handler = answer_and_go_deaf
    try:
        assert turns(7, body=bytes(16_000_000)) == [0, 1]
    finally:
        has_ended.set()


@on_linux
def test_a_connection_is_kept_alive_while_the_model_thinks(proxy, upstream):
    timers = []

    def look_at_the_proxys_end(request):
        ends = f":{request.sock.getpeername()[1]:04X} 0100007F:{upstream.port:04X} "
        rows = (line for line in Path("/proc/net/tcp").read_text().splitlines() if ends in line)
        timers.extend(row.split()[5].partition(":")[0] for row in rows)
        return "02" in timers  # This is the keep-alive timer.

    upstream.handler = lambda request: (eventually(lambda: look_at_the_proxys_end(request), 5), request.reply())
    assert proxy.chat(HEALTHY).status_code == 200
    assert "02" in timers


def test_an_upload_that_could_not_be_sent_again_avoids_an_old_connection(turns):
    assert turns(0.5, 7, body=Upload()) == [0, 0, 1]


def test_none_is_kept_after_a_500(turns, mock):
    mock.handler = lambda request: request.refuse("It raised", 500)
    assert turns(0) == [0, 1]


def test_a_server_that_serves_one_connection_at_a_time_is_not_held_up(serve, mock):
    worker, both_sent = threading.Lock(), threading.Barrier(2)

    def keep_the_worker(request):
        both_sent.wait(10)
        with worker:
            request.reply()
            request.wait_for_hang_up()

    proxy, mock.handler = serve(profile="generic"), keep_the_worker
    with proxy.connect(raw_request(HEALTHY)) as one, proxy.connect(raw_request(HEALTHY)) as other:
        assert [read_until(each, b"stop")[:12] for each in (one, other)] == [b"HTTP/1.1 200"] * 2


def test_a_real_wait_past_the_usual_limit_costs_no_connection_on_either_side(proxy, upstream):
    with proxy.connect() as sock:
        for pause in (0, 6.2):
            time.sleep(pause)
            sock.sendall(raw_request(HEALTHY))
            read_until(sock, b"stop")
    assert upstream.requests[0].sock is upstream.requests[1].sock


@pytest.mark.parametrize("route", ROUTES[:2], scope="module")
def test_a_hang_up_at_the_last_event_does_not_cost_the_connection(proxy, upstream):
    has_left, has_ended = threading.Event(), threading.Event()

    def answer(request):
        request.start()
        request.chunk(b"data: [DONE]\n\n")
        has_left.wait(10)
        request.chunk(b"")
        has_ended.set()

    def is_kept():
        has_left.clear()
        has_ended.clear()
        upstream.handler = answer
        with proxy.connect(raw_request(HEALTHY)) as sock:
            read_until(sock, b"[DONE]")
        eventually(lambda: proxy.metric("requests_in_flight") == 0)
        has_left.set()
        has_ended.wait(1)
        upstream.handler = Request.reply
        time.sleep(0.05)
        proxy.chat(HEALTHY)
        return upstream.requests[-2].sock is upstream.last.sock

    eventually(is_kept)  # a busy machine can miss the short wait


@pytest.mark.parametrize(("server", "reused"), [("llama.cpp", False), ("other", True)])
def test_llama_servers_connection_is_not_reused_after_a_stream(proxy, upstream, server, reused):
    headers = [("Server", server), ("Transfer-Encoding", "chunked")]
    upstream.handler = lambda request: (request.start(200, headers), request.chunk(b""))
    for _ in range(2):
        proxy.client.get("/v1/models")
    assert (upstream.requests[0].sock is upstream.requests[1].sock) == reused
