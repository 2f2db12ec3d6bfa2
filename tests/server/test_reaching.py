"""Getting to the upstream: addresses, timeouts, TLS and proxies."""

import contextlib
import socket
import ssl
import threading

import httpx
import pytest
import trustme

from proxy.config import Settings
from proxy.upstream.routing import Upstreams
from tests.support.messages import chat, user
from tests.support.mock import OK, Mock
from tests.support.running import eventually, free_port, raw_request


@pytest.mark.parametrize(
    ("url", "profile", "paths"),
    [
        ("/v1", "auto", ["/v1/chat/completions", "/props", "/v1/messages"]),
        ("", "auto", ["/v1/chat/completions", "/props", "/v1/messages"]),
        ("/api/paas/v4/", "auto", ["/api/paas/v4/chat/completions", "/api/paas/v4/props", "/api/paas/v4/messages"]),
        ("", "copilot", ["/chat/completions", "/props", "/v1/messages"]),
        (
            "/d?api-version=1",
            "auto",
            ["/d/chat/completions?api-version=1", "/d/props?api-version=1", "/d/messages?api-version=1"],
        ),
    ],
)
def test_paths(serve, mock, url, profile, paths):
    proxy = serve(mock.url + url, profile=profile)
    for path in ("/v1/chat/completions", "/props", "/v1/messages"):
        proxy.client.get(path)
    assert [request.target for request in mock.requests] == paths


@pytest.mark.parametrize(
    ("given", "profile", "silence"),
    [
        ("deepseek", "deepseek", 600),
        ("llama-server", "llama-server", 1800),
        ("https://api.business.githubcopilot.com", "copilot", 600),
        ("https://api.moonshot.cn/v1", "kimi", 600),
        ("https://notdeepseek.com/v1", "generic", 1800),
    ],
)
def test_a_name_or_host_gives_the_profile_and_the_timeout(given, profile, silence):
    upstream = Upstreams(Settings(upstream=given), {}).default  # nothing is sent
    assert (upstream.profile, upstream.read_timeout) == (profile, silence)


def test_an_upstream_that_is_down_gives_502_and_does_not_affect_health(serve):
    url = f"http://127.0.0.1:{free_port()}/v1"
    proxy = serve(url)
    assert f"{url}, profile generic" in proxy.banner
    assert f"base_url: {proxy.url}/v1" in proxy.banner
    reply = proxy.chat(chat(user()))
    assert reply.status_code == 502
    assert reply.json()["error"] == {
        "message": f"chatmend: the upstream 'default' at {url} cannot be reached: connection refused",
        "type": "server_error",
        "param": None,
        "code": "chatmend_upstream_unreachable",
    }
    assert [proxy.client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    assert proxy.metric("requests_total", outcome="error") == 1


def test_connect_timeout(serve):
    with socket.create_server(("127.0.0.1", 0)) as mute:  # never answers the TLS handshake
        reply = serve(f"https://127.0.0.1:{mute.getsockname()[1]}", connect_timeout=0.3).chat(chat(user()))
    assert reply.status_code == 504
    assert "connect_timeout" in reply.json()["error"]["message"]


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


@pytest.fixture
def private(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with contextlib.closing(Mock(context)) as secure:
        yield secure, str(tmp_path / "ca.pem")


def test_a_private_ca(serve, private):
    secure, ca = private
    assert "set ca_file" in serve(secure.url).chat(chat(user())).json()["error"]["message"]
    assert serve(secure.url, ca_file=ca).chat(chat(user())).json() == OK
    assert serve(secure.url, env={"SSL_CERT_FILE": ca}).chat(chat(user())).json() == OK


def test_https_proxy_and_no_proxy(serve, mock, private, tmp_path):
    secure, ca = private

    def pipe(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)

    def tunnel(request):
        with socket.create_connection(("127.0.0.1", secure.port)) as onward:
            request.start(200, [])
            threading.Thread(target=pipe, args=(onward, request.sock), daemon=True).start()
            pipe(request.sock, onward)

    mock.handler = tunnel
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login a password b")
    env = {"HTTPS_PROXY": f"http://me:pw@127.0.0.1:{mock.port}", "NETRC": str(tmp_path / "netrc")}
    assert serve(secure.url, ca_file=ca, env={**env, "NO_PROXY": "127.0.0.1"}).chat(chat(user())).json() == OK
    assert mock.requests == []
    assert serve(secure.url, ca_file=ca, env=env).chat(chat(user())).json() == OK
    assert (mock.last.method, mock.last.target) == ("CONNECT", f"127.0.0.1:{secure.port}")
    assert mock.last.header("proxy-authorization") == "Basic bWU6cHc="
    assert secure.last.header("proxy-authorization") is secure.last.header("authorization") is None


def test_http_proxy(serve, mock):
    url = f"http://127.0.0.1:{free_port()}"
    assert serve(url, env={"HTTP_PROXY": mock.url}).client.get("/v1/models?a=1").json() == OK
    assert mock.last.target == f"{url}/v1/models?a=1"
