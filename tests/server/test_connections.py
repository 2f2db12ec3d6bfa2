"""Upstream connections last from turn to turn, and a request never crosses a close."""

import asyncio
import json
import socket
import threading
import time

import httpx
import pytest

from proxy.upstream.client import Client
from proxy.upstream.idle import IdleLimits
from tests.support.fixtures import ROUTES
from tests.support.messages import chat, user
from tests.support.mock import Request
from tests.support.running import eventually, raw_request, read_until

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

    async def run(pauses):
        client = Client(httpx.URL(mock.url), httpx.Timeout(20), mock.env.get("CHATMEND_CA_FILE"), lambda _: False)
        failed = []
        for pause in (0, *pauses):
            for step in pause if isinstance(pause, list) else [pause]:
                if callable(step):
                    step()
                    await asyncio.sleep(0.1)
                else:
                    now[0] += step
            try:
                await (await client.send("GET", b"/v1/models", [(b"host", b"x")], b"")).drain(10_000)
            except httpx.TransportError:
                failed.append(len(mock.requests) - 1)
        await client.close()
        await asyncio.sleep(0.05)
        sockets = list(dict.fromkeys(each.sock for each in mock.requests))
        return ["failed" if n in failed else sockets.index(each.sock) for n, each in enumerate(mock.requests)]

    return lambda *pauses: asyncio.run(run(pauses))


def closing(mock):
    return lambda: mock.last.sock.shutdown(socket.SHUT_RDWR)


def test_one_connection_serves_turns_that_are_under_a_minute_apart(turns):
    assert turns(8, 25, 54, 56, 1) == [0, 0, 0, 0, 1, 1]


def test_none_is_used_near_the_usual_limit_until_one_has_outlived_it(turns):
    assert turns(3.9, 4.1, 5, 5.9, 8, 5) == [0, 0, 1, 2, 3, 3, 3]


def test_a_stated_limit_is_kept_to(turns, mock):
    mock.handler = lambda request: request.reply(headers=[("Keep-Alive", "timeout=20, max=100")])
    assert turns(18, 19.5) == [0, 0, 1]


def test_a_close_is_noticed_and_its_time_is_avoided_whatever_closes_later(turns, mock):
    assert turns([15, closing(mock), 5], 10, [7, closing(mock)], 14.5, 3) == [0, 1, 1, 2, 3, 3]


def test_a_server_that_closed_once_at_the_usual_limit_stays_suspect(turns, mock):
    assert turns([5, closing(mock), 5], 4.9) == [0, 1, 2]


def test_after_an_old_connection_fails_none_is_kept_long_for_an_hour(turns, mock):
    def drop_once(request):
        mock.handler = Request.reply
        request.close()

    assert turns([30, lambda: setattr(mock, "handler", drop_once)], 0, 3, 10, 3600, 10) == [0, "failed", 1, 1, 2, 3, 3]


def test_one_dropped_connection_condemns_all_that_are_as_old():
    limits = IdleLimits()
    limits.note_failure(7)
    assert [limits.may_use(age) for age in (3, 7, 30)] == [True, False, False]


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
