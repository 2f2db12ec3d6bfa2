"""Nobody can tell that the proxy is there."""

import gzip
import json
import threading

import httpx
import openai
import pytest

from tests.support.fixtures import ROUTES
from tests.support.messages import CUT, TOOLS, call, chat, cut_off, user
from tests.support.mock import OK, completion, event
from tests.support.running import CHAT, raw_request, read_until

HEALTHY = json.dumps(chat(user())).encode()


@pytest.fixture(scope="module", params=ROUTES)
def route(request):
    return request.param


def test_the_openai_package(proxy, upstream):
    def answer(request):
        if request.method == "GET":
            request.reply({"object": "list", "data": [{"id": "m", "object": "model", "created": 1, "owned_by": "x"}]})
        elif request.json.get("stream"):
            rest = {"index": 0, "function": {"arguments": '"a"}'}}
            pieces = [
                {"role": "assistant", "tool_calls": [{**call("c9", '{"path":'), "index": 0}]},
                {"tool_calls": [rest]},
            ]
            request.stream(*map(event, pieces), event({}, "tool_calls"), b"data: [DONE]\n\n")
        else:
            request.reply(completion({"tool_calls": [call("c9")]}, "tool_calls"))

    upstream.handler = answer
    asked = {"model": "m", "messages": cut_off()["messages"], "tools": TOOLS}
    with openai.OpenAI(
        base_url=f"{proxy.url}/v1", api_key="k", http_client=openai.DefaultHttpxClient(trust_env=False)
    ) as client:
        assert [model.id for model in client.models.list()] == ["m"]
        assert client.chat.completions.create(**asked).choices[0].message.tool_calls[0].id == "c9"
        deltas = [chunk.choices[0].delta for chunk in client.chat.completions.create(**asked, stream=True)]
    assert "".join(d.tool_calls[0].function.arguments for d in deltas if d.tool_calls) == '{"path":"a"}'
    assert upstream.last.header("authorization") == "Bearer k"
    assert upstream.last.json["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize(
    "body",
    [
        b'\xef\xbb\xbf { "messages" : [ {"role":"user","content":"\\u00e9"} ], "n": 1.10, "x": NaN }',
        b"not json",
        b'{"messages": "text"}',
        b"[]",
        b"",
    ],
)
def test_a_healthy_or_unintelligible_body_goes_up_byte_for_byte(proxy, upstream, body):
    assert "x-chatmend-repairs" not in proxy.chat(body).headers
    assert upstream.last.body == body


def test_a_repair_changes_no_other_value(proxy, upstream):
    others = b'"z":123456789012345678901234567890,"a":0.12345678901234567890123,"deep":' + b"[" * 600 + b"]" * 600
    reply = proxy.chat(b'{%s,"messages":[{"role":"user","content":"a","tool_calls":[]}]}' % others)
    assert reply.headers["x-chatmend-repairs"] == "empty-tool-calls=1"
    assert upstream.last.body == b'{%s,"messages":[{"role":"user","content":"a"}]}' % others


def test_invalid_utf8_is_repaired(proxy, upstream):
    proxy.chat(b'{"messages":[{"role":"user","content":"a\xf0\x9f\x98"}]}')
    assert upstream.last.json["messages"] == [user("a\ufffd")]


@pytest.mark.parametrize("kind", ["text/event-stream", "application/json"])
def test_each_chunk_goes_out_as_it_arrives(proxy, upstream, kind):
    pieces = [b": keep-alive\n\n", b"\n", b'data: {"half', b'": 1}\r\n\r\n', b"\xff"]
    received = threading.Semaphore(0)

    def answer(request):
        request.start(200, [("Content-Type", kind), ("Transfer-Encoding", "chunked")])
        for piece in [*pieces, b""]:
            received.acquire()
            request.chunk(piece)

    upstream.handler = answer
    with proxy.client.stream("POST", CHAT, content=HEALTHY) as reply:
        arriving = reply.iter_raw()
        for piece in pieces:
            received.release()
            assert next(arriving) == piece
        received.release()
        assert list(arriving) == []


@pytest.mark.parametrize("status", [200, 400, 429, 500])
def test_status_headers_and_compressed_body_pass(proxy, upstream, status):
    body = gzip.compress(b"\n\n{}")
    kept = [("date", "then"), ("server", "theirs"), ("set-cookie", "a=1"), ("x-name", "caf\xe9"), ("set-cookie", "b=2")]
    kept += [("content-encoding", "gzip"), ("x-long", "x" * 20_000)]
    hop = [("Connection", "x-hop"), ("X-Hop", "1"), ("Keep-Alive", "timeout=5")]
    upstream.handler = lambda request: request.reply(body, status, kept + hop)
    with proxy.client.stream("POST", CHAT, content=HEALTHY) as reply:
        assert (reply.status_code, b"".join(reply.iter_raw())) == (status, body)
    headers = [(name.decode(), value.decode("latin-1")) for name, value in reply.headers.raw]
    assert headers == [*kept, ("content-length", str(len(body)))]
    proxy.client.cookies.clear()


def test_the_upstream_gets_the_clients_headers_path_and_query_and_nothing_else(proxy, upstream):
    upstream.handler = lambda request: request.reply(headers=[("Set-Cookie", "session=1")])
    target = "/v1/a%2Fb//c%7e|d?q=%20+&q={x}&empty"
    headers = b"X-A: 1\r\nX-Name: caf\xe9\r\nX-A: 2\r\nConnection: x-hop\r\nX-Hop: 1\r\nTE: trailers\r\n"
    for _ in range(2):
        with proxy.connect(b"GET %s HTTP/1.1\r\nHost: x\r\n%s\r\n" % (target.encode(), headers)) as sock:
            read_until(sock, b"stop")
    assert upstream.last.target == target
    host = ("host", upstream.url.partition("//")[2])
    assert upstream.last.headers == [host, ("x-a", "1"), ("x-name", "caf\xe9"), ("x-a", "2")]


def test_a_redirect_is_passed_on(proxy, upstream):
    upstream.handler = lambda request: request.reply(b"", 307, [("Location", "/elsewhere")])
    reply = proxy.chat(HEALTHY)
    assert (reply.status_code, reply.headers["location"], len(upstream.requests)) == (307, "/elsewhere", 1)


@pytest.mark.parametrize(("method", "status"), [("GET", 304), ("GET", 204), ("HEAD", 200)])
def test_replies_without_a_body(proxy, upstream, method, status):
    upstream.handler = lambda request: request.start(status, [("Content-Length", 0 if status == 204 else 10)])
    assert [proxy.client.request(method, "/v1/models").status_code for _ in range(2)] == [status, status]


def test_interim_replies_are_skipped(proxy, upstream):
    upstream.handler = lambda request: (request.start(103, []), request.reply())
    assert proxy.chat(HEALTHY).json() == OK


@pytest.mark.parametrize("target", [CHAT, "/v1/files"])
def test_expect_continue(proxy, upstream, target):
    with proxy.connect(raw_request(target=target, headers=b"Expect: 100-continue\r\n", length=len(HEALTHY))) as sock:
        read_until(sock, b"100 Continue")
        sock.sendall(HEALTHY)
        read_until(sock, b"stop")
    assert (upstream.last.body, upstream.last.header("expect")) == (HEALTHY, None)


def test_an_h2c_upgrade_keeps_its_body(proxy, upstream):
    upgrade = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMA\r\n"
    with proxy.connect() as sock:
        for _ in range(2):
            sock.sendall(raw_request(HEALTHY, headers=upgrade))
            read_until(sock, b"stop")
    assert [(r.body, r.header("upgrade"), r.header("http2-settings")) for r in upstream.requests] == [
        (HEALTHY, None, None)
    ] * 2


@pytest.mark.parametrize("target", ["/v1/../../x", "/v1/%2e%2E/x", "/v1/..%2fx", "/v1/./x", "/v1/..;/x", "/v1/..\\x"])
def test_dot_segments_are_refused(proxy, upstream, target):
    with proxy.connect(raw_request(target=target)) as sock:
        assert read_until(sock, b"chatmend_bad_path").startswith(b"HTTP/1.1 400")
    assert upstream.requests == []


@pytest.mark.parametrize(
    "path", ["/docs", "/openapi.json", "/version", "/props", "/api/tags", "/", "/v1/threads/t/messages"]
)
def test_other_paths_belong_to_the_upstream(proxy, upstream, path):
    proxy.chat(cut_off(), path)
    assert upstream.last.target == path
    assert upstream.last.json["messages"][1]["tool_calls"][0]["function"]["arguments"] == CUT


@pytest.mark.parametrize("stage", ["before the first byte", "mid-stream", "in a plain reply"])
@pytest.mark.parametrize("target", [CHAT, "/v1/embeddings"])
def test_a_hang_up_closes_the_upstream_request(proxy, upstream, stage, target):
    began, closed = threading.Event(), threading.Event()

    def answer(request):
        if stage == "mid-stream":
            request.start()
            request.chunk(b"first")
        elif stage == "in a plain reply":
            request.start(200, [("Content-Length", 100)])
            request.send(b"first")
        began.set()
        request.wait_for_hang_up()
        closed.set()

    upstream.handler = answer
    with proxy.connect(raw_request(HEALTHY, target)) as sock:
        assert began.wait(10)
        if stage != "before the first byte":
            read_until(sock, b"first")
        assert proxy.metric("requests_in_flight") == 1
    assert closed.wait(10)
    assert proxy.metric("requests_in_flight") == proxy.metric("buffered_bytes") == 0


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("how", ["chunked", "short", "reset", "bad framing"])
def test_a_cut_reply_is_cut_for_the_client(proxy, upstream, how, status):
    def answer(request):
        headers = {"short": [("Content-Length", 100)], "reset": []}.get(how, [("Transfer-Encoding", "chunked")])
        request.start(status, headers)
        (request.send if how in ("short", "reset") else request.chunk)(b"data: all of this\n\n")
        threading.Event().wait(0.1)  # or the reset would overtake the data
        request.send(b"not a size\r\n") if how == "bad framing" else request.close(reset=how == "reset")

    upstream.handler = answer
    received = []
    with pytest.raises(httpx.RemoteProtocolError), proxy.client.stream("POST", CHAT, content=HEALTHY) as reply:
        received.extend(reply.iter_raw())
    assert b"".join(received) == b"data: all of this\n\n"


def test_a_reply_that_ends_by_closing_is_whole(proxy, upstream):
    upstream.handler = lambda request: (request.start(200, []), request.send(b"x" * 3_000_000), request.close())
    assert len(proxy.chat(HEALTHY).content) == 3_000_000


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
def test_a_close_without_a_reply_is_the_clients_error_once_a_new_connection_has_met_it_too(proxy, upstream, method):
    proxy.client.get("/v1/models")  # leaves a connection in the pool
    upstream.handler = lambda request: request.close()
    reply = proxy.client.request(method, CHAT)
    assert (reply.status_code, reply.json()["error"]["code"]) == (502, "chatmend_upstream_failed")
    assert (len(upstream.requests), len({each.sock for each in upstream.requests})) == (3, 2)


@pytest.mark.parametrize(
    "garbage",
    [
        b"SSH-2.0-x\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nX: " + b"x" * 200_000 + b"\r\n\r\n",
        b"HTTP/1.1 200 OK\r\n" + (b"X: " + b"x" * 60_000 + b"\r\n") * 12 + b"\r\n",
        b"HTTP/1.1 999 X\r\n\r\n",
    ],
    ids=["not HTTP", "oversized header", "too many large headers", "no such status"],
)
def test_a_reply_that_is_not_http_gives_502_without_the_query(proxy, upstream, garbage):
    upstream.handler = lambda request: request.send(garbage)
    reply = proxy.chat(HEALTHY, CHAT + "?key=hunter2")
    assert (reply.status_code, reply.json()["error"]["code"]) == (502, "chatmend_upstream_failed")
    assert "hunter2" not in reply.text + proxy.log_text


def test_more_than_a_hundred_requests_run_at_once(proxy, upstream):
    everyone = threading.Barrier(120)
    upstream.handler = lambda request: (everyone.wait(20), request.reply())
    sockets = [proxy.connect(raw_request(HEALTHY)) for _ in range(120)]
    for sock in sockets:
        with sock:
            assert read_until(sock, b"stop").startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("location", ["http://[bad", "http://elsewhere:port/"])
def test_a_redirect_that_httpx_could_not_follow_is_passed_on(proxy, upstream, location):
    upstream.handler = lambda request: request.reply(b"moved", 302, [("Location", location)])
    with proxy.connect(raw_request(HEALTHY)) as sock:
        assert b"location: %s\r\n" % location.encode() in read_until(sock, b"moved")


def test_a_refusal_that_outlasts_its_hold_loses_nothing(proxy, upstream):
    def dawdle(request):
        request.start(400)
        request.chunk(b"slow ")
        threading.Event().wait(3.3)
        for piece in (b"but ", b"whole", b""):
            request.chunk(piece)

    upstream.handler = dawdle
    assert proxy.chat(HEALTHY).text == "slow but whole"


def test_a_refusal_too_large_to_hold_loses_nothing(proxy, upstream):
    body = "".join(map(str, range(600_000))).encode()
    upstream.handler = lambda request: request.reply(body, 400)
    assert proxy.chat(HEALTHY).content == body


def test_trailers_folded_headers_and_bare_line_feeds(proxy, upstream):
    head = b"HTTP/1.1 200 OK\nX-Folded: a\r\n b\nTransfer-Encoding: chunked\n\n"
    upstream.handler = lambda request: request.send(head + b"2\r\nhi\r\n0\r\nX-Late: 1\r\n\r\n")
    reply = proxy.chat(HEALTHY)
    assert (reply.text, reply.headers["x-folded"], "x-late" in reply.headers) == ("hi", "a b", False)


HTTP_1_0 = raw_request(HEALTHY).replace(b"HTTP/1.1", b"HTTP/1.0")


def test_an_http_1_0_client_gets_a_stream_without_chunk_framing(proxy, upstream):
    upstream.handler = lambda request: request.stream(b"data: 1\n\n", b"data: 2\n\n")
    with proxy.connect(HTTP_1_0) as sock:
        head, _, body = read_until(sock).partition(b"\r\n\r\n")
    assert (body, b"chunked" in head) == (b"data: 1\n\ndata: 2\n\n", False)


def test_an_http_1_0_client_sees_a_cut_as_a_reset(proxy, upstream):
    read = threading.Event()
    upstream.handler = lambda request: (request.start(), request.chunk(b"half"), read.wait(10), request.close())
    with proxy.connect(HTTP_1_0) as sock:
        read_until(sock, b"half")
        read.set()
        with pytest.raises(ConnectionResetError):
            read_until(sock)
