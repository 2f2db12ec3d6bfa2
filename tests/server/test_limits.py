import gzip
import json
import signal
import socket
import threading
import zlib

import brotli
import httpx
import pytest

from proxy.inflate import zstd
from tests.support.messages import call, calls, chat, cut_off, empty, result, user
from tests.support.running import CHAT, answers, eventually, free_port, memory_mb, on_linux, raw_request, read_until

MIB = 1 << 20
HEALTHY = json.dumps(chat(user())).encode()
COMPRESSORS = [
    ("gzip", gzip.compress),
    ("gzip", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("zstd", zstd.compress),
    ("br", lambda data: brotli.compress(data, quality=1)),
]


def assert_refused(reply, status, setting):
    assert reply.status_code == status
    assert f"({setting})" in reply.json()["error"]["message"]
    assert reply.json()["error"]["code"].startswith("chatmend_")


@pytest.mark.parametrize(("encoding", "compress"), COMPRESSORS)
def test_compressed_requests(proxy, upstream, encoding, compress):
    headers = {"content-encoding": encoding}
    padding = "".join(map(str, range(200_000)))
    proxy.chat(compress(json.dumps(cut_off(padding=padding)).encode()), headers=headers)
    assert upstream.last.header("content-encoding") is None
    assert upstream.last.json["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert upstream.last.json["padding"] == padding
    for body in (compress(HEALTHY), compress(HEALTHY)[:-3], b"not compressed"):
        proxy.chat(body, headers=headers)
        assert (upstream.last.body, upstream.last.header("content-encoding")) == (body, encoding)


@on_linux
def test_a_body_over_the_default_limit_is_refused_and_never_held(serve, mock):
    proxy = serve()
    with proxy.connect(raw_request(length=64 * MIB + 1)) as sock:
        assert read_until(sock, b"max_body_bytes").startswith(b"HTTP/1.1 413")
    before = memory_mb(proxy.process.pid)
    for encoding, compress in COMPRESSORS:
        assert_refused(
            proxy.chat(compress(b" " * 70 * MIB), headers={"content-encoding": encoding}), 413, "max_body_bytes"
        )
    assert memory_mb(proxy.process.pid) < before + 30
    assert_refused(proxy.chat(b" " * MIB for _ in range(200)), 413, "max_body_bytes")
    assert memory_mb(proxy.process.pid) < before + 100
    assert (mock.requests, proxy.metric("buffered_bytes")) == ([], 0)


def test_the_size_limit_is_exact_and_holds_in_observe_mode(serve):
    proxy = serve(max_body_bytes="1KiB", mode="observe")
    assert proxy.chat(b" " * 1024).status_code == 200
    assert_refused(proxy.chat(b" " * 1025), 413, "max_body_bytes")


def test_a_history_that_ends_on_a_deeply_nested_result_is_still_repaired(proxy, upstream):
    request = chat(user(), empty(), user(), calls(call()), result(content=[{"type": "text", "text": "a", "more": 0}]))
    body = json.dumps(request).replace('"more": 0', '"more": ' + "[" * 1010 + "]" * 1010)
    assert "empty-assistant=1" in proxy.client.post(CHAT, content=body).headers["x-chatmend-repairs"]


def test_nesting(proxy, upstream):
    assert_refused(proxy.chat(b'{"messages":' + b"[" * 2000 + b"]" * 2000 + b"}"), 400, "max_depth")
    assert upstream.requests == []


@pytest.mark.parametrize(("setting", "value"), [("max_in_flight", 1), ("max_buffered_bytes", len(HEALTHY) + 10)])
def test_too_much_at_once(serve, mock, setting, value):
    release = threading.Event()
    mock.handler = lambda request: (release.wait(20), request.reply())
    proxy = serve(**{setting: value})
    with proxy.connect(raw_request(HEALTHY)) as sock:
        eventually(lambda: mock.requests)
        reply = proxy.chat(HEALTHY)
        assert_refused(reply, 503, setting)
        assert reply.headers["retry-after"] == "1"
        assert proxy.client.get("/healthz").status_code == 200
        assert proxy.metric("buffered_bytes") == len(HEALTHY)
        release.set()
        read_until(sock, b"stop")
    assert proxy.chat(HEALTHY).status_code == 200


def test_sigterm_fails_readiness_and_lets_a_stream_finish(serve, mock):
    release = threading.Event()
    mock.handler = lambda request: (request.start(), release.wait(20), request.chunk(b"end"), request.chunk(b""))
    proxy = serve(admin_port=(admin := free_port()))
    with proxy.client.stream("POST", CHAT, content=HEALTHY) as reply:
        proxy.process.send_signal(signal.SIGTERM)
        eventually(lambda: proxy.logs("shutting down"))
        probes = (proxy.client.get(f"http://127.0.0.1:{admin}{path}") for path in ("/readyz", "/healthz"))
        assert [each.status_code for each in probes] == [503, 200]
        eventually(lambda: not answers(f"{proxy.url}/healthz"))
        socket.create_server(("127.0.0.1", proxy.port)).close()
        release.set()
        assert reply.read() == b"end"
    assert proxy.process.wait(10) == 0


def test_shutdown_serves_through_its_delay_and_cuts_at_its_timeout(serve, mock):
    mock.handler = lambda request: (request.start(), request.wait_for_hang_up())
    proxy = serve(shutdown_delay=1.5, shutdown_timeout=0.3)
    assert answers(proxy.url + "/readyz")
    proxy.process.send_signal(signal.SIGTERM)
    eventually(lambda: proxy.logs("shutting down"))
    with pytest.raises(httpx.TransportError), proxy.client.stream("POST", CHAT, content=HEALTHY) as reply:
        assert reply.status_code == 200
        reply.read()
    assert (proxy.process.wait(10), len(mock.requests)) == (0, 1)


def test_the_admin_port_serves_health_and_metrics_alone(serve, mock):
    port = free_port()
    proxy = serve(admin_port=port)
    paths = ["/metrics", "/healthz", "/readyz", "/v1/models", "/_chatmend/"]
    assert [proxy.client.get(f"http://127.0.0.1:{port}{path}").status_code for path in paths] == [
        200,
        200,
        200,
        404,
        404,
    ]
    assert mock.requests == []
