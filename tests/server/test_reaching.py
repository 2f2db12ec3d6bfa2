"""Getting to the upstream: addresses, TLS and proxies."""

import contextlib
import json
import os
import socket
import ssl
import sys
import threading
from datetime import datetime
from ipaddress import ip_address

import httpx
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from proxy.config import Settings
from proxy.upstream.proxied import proxy_for
from proxy.upstream.routing import Upstreams
from tests.support.messages import chat, user
from tests.support.mock import FAR_AWAY, OK, Mock
from tests.support.running import chatmend, eventually, free_port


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
        ("https://copilot-api.acme.ghe.com", "copilot", 600),
        ("https://api.acme.ghe.com", "generic", 1800),
        ("https://acme.cognitiveservices.azure.com/openai/v1", "openai", 600),
        ("https://acme.services.ai.azure.com/openai/v1", "openai", 600),
        ("https://europe-west4-aiplatform.googleapis.com/v1/projects/p", "gemini", 600),
        ("https://aiplatform.googleapis.com/v1/projects/p", "gemini", 600),
        ("zai", "zai", 600),
        ("https://notdeepseek.com/v1", "generic", 1800),
    ],
)
def test_a_name_or_host_gives_the_profile_and_the_timeout(given, profile, silence):
    upstream = Upstreams(Settings(upstream=given), {}).default  # nothing is sent
    assert (upstream.profile, upstream.read_timeout) == (profile, silence)


def test_an_upstream_that_is_down_gives_502_and_does_not_affect_health(serve):
    url = f"http://127.0.0.1:{free_port()}/v1"
    proxy = serve(url)
    (about,) = json.loads(proxy.banner)["upstreams"]
    assert (about["url"], about["profile"], about["base_url"]) == (url, "generic (auto)", f"{proxy.url}/v1")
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


@pytest.fixture
def private(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", FAR_AWAY).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with contextlib.closing(Mock(context)) as secure:
        yield secure, str(tmp_path / "ca.pem")


def test_a_private_ca(serve, private):
    secure, ca = private
    assert "set ca_file" in serve(secure.url).chat(chat(user())).json()["error"]["message"]
    assert serve(secure.url, ca_file=ca).chat(chat(user())).json() == OK
    assert serve(secure.url, env={"SSL_CERT_FILE": ca}).chat(chat(user())).json() == OK


def test_https_proxy(serve, mock, private, tmp_path):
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
    (tmp_path / "netrc").write_text(f"machine {FAR_AWAY} login a password b")
    env = {"HTTPS_PROXY": f"http://me:pw@127.0.0.1:{mock.port}", "NETRC": str(tmp_path / "netrc")}
    assert serve(f"https://{FAR_AWAY}:{secure.port}", ca_file=ca, env=env).chat(chat(user())).json() == OK
    assert (mock.last.method, mock.last.target) == ("CONNECT", f"{FAR_AWAY}:{secure.port}")
    assert mock.last.header("proxy-authorization") == "Basic bWU6cHc="
    assert secure.last.header("proxy-authorization") is secure.last.header("authorization") is None


def test_http_proxy(serve, mock):
    url = f"http://{FAR_AWAY}:8080"
    assert serve(url, env={"HTTP_PROXY": mock.url}).client.get("/v1/models?a=1").json() == OK
    assert mock.last.target == f"{url}/v1/models?a=1"


@pytest.fixture
def proxy_chosen(monkeypatch):
    """Gives the outgoing proxy for a URL under these variables alone, without making a connection."""

    def choose(url, variables):
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return proxy_for(httpx.URL(url))

    return choose


BETWEEN = "http://localhost:3128"


@pytest.mark.parametrize(
    ("variables", "chosen"),
    [
        ({"ALL_PROXY": BETWEEN}, BETWEEN),
        ({"all_proxy": "localhost:3128"}, BETWEEN),
        ({"ALL_PROXY": "socks://unusable", "HTTP_PROXY": BETWEEN}, BETWEEN),
        ({"HTTPS_PROXY": BETWEEN}, None),
        ({"ALL_PROXY": BETWEEN, "NO_PROXY": "*"}, None),
        ({"ALL_PROXY": BETWEEN, "NO_PROXY": f"other, {FAR_AWAY}"}, None),
        ({"ALL_PROXY": BETWEEN, "NO_PROXY": f"{FAR_AWAY}:1"}, BETWEEN),
        ({"ALL_PROXY": "socks://unusable", "NO_PROXY": f"fe80::/10,{FAR_AWAY}"}, None),
    ],
)
def test_which_variable_applies(proxy_chosen, variables, chosen):
    assert proxy_chosen(f"http://{FAR_AWAY}:8080", variables) == chosen


@pytest.mark.parametrize(
    "host",
    [
        "127.0.0.1",
        "127.8.0.2",
        "127.1",
        "LocalHost.",
        "llm.localhost",
        "[::1]",
        "[::ffff:127.0.0.1]",
        "0.0.0.0",
        "[::]",
    ],
)
def test_no_spelling_of_loopback_gets_an_outgoing_proxy(proxy_chosen, host):
    assert proxy_chosen(f"http://{host}:8080", {"ALL_PROXY": BETWEEN}) is None
    assert proxy_chosen("http://localhost.invalid:8080", {"ALL_PROXY": BETWEEN}) == BETWEEN


def test_a_request_for_a_loopback_upstream_never_reaches_the_outgoing_proxy(serve, mock):
    with contextlib.closing(Mock()) as between:
        proxy = serve(env={"HTTP_PROXY": between.url, "ALL_PROXY": between.url})
        assert proxy.chat(chat(user()), headers={"authorization": "Bearer k"}).json() == OK
        assert (len(between.requests), len(mock.requests)) == (0, 1)


def test_a_socks_proxy(serve):
    asked = []

    def socks_then_http(listener):
        with listener.accept()[0] as sock:
            for answer in (b"\5\0", b"\5\0\0\1" + bytes(6), b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"):
                asked.append(sock.recv(1 << 16))
                sock.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=socks_then_http, args=(listener,), daemon=True).start()
        proxy = serve(f"http://{FAR_AWAY}", env={"ALL_PROXY": f"socks5://127.0.0.1:{listener.getsockname()[1]}"})
        assert proxy.client.get("/v1/models").text == "hi"
    assert asked[2].startswith(b"GET /v1/models HTTP/1.1")


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(serve, mock):
    done = chatmend("serve", "--upstream", f"http://{FAR_AWAY}", env={"ALL_PROXY": "socks://me:hunter2@localhost"})
    assert (done.returncode, b"ALL_PROXY must be" in done.stderr, b"hunter2" in done.stderr) == (2, True, False)

    def reason(proxy_url):
        reply = serve(f"https://{FAR_AWAY}", env={"HTTPS_PROXY": proxy_url}).chat(chat(user()))
        return reply.json()["error"]["message"].partition("cannot be reached: ")[2]

    mock.handler = lambda request: request.reply(b"", 407)
    assert reason(mock.url) == "the proxy in the environment answered 407"
    assert reason(f"http://127.0.0.1:{free_port()}") == "the proxy in the environment: connection refused"


def certificate(name, key, issuer_key, *extensions):
    def named(text):
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    valid = datetime(2000, 1, 1), datetime(2100, 1, 1)
    builder = x509.CertificateBuilder(named("ca"), named(name), key.public_key(), x509.random_serial_number(), *valid)
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(issuer_key, hashes.SHA256()).public_bytes(Encoding.PEM)


@pytest.mark.parametrize("proxied", [False, True])
def test_a_ca_that_strict_checking_refuses(serve, tmp_path, proxied):
    """As `openssl req` makes them without a configuration: no key usage, and no key identifiers."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    (tmp_path / "ca.pem").write_bytes(certificate("ca", ca_key, ca_key, x509.BasicConstraints(True, None)))
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName(FAR_AWAY)])
    own = certificate("server", key, ca_key, names)
    (tmp_path / "own.pem").write_bytes(own + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "own.pem")
    if sys.version_info < (3, 13):
        (tmp_path / "sitecustomize.py").write_text(
            "import ssl\nusual = ssl.create_default_context\n"
            "def strict():\n    made = usual()\n    made.verify_flags |= ssl.VERIFY_X509_STRICT\n    return made\n"
            "ssl.create_default_context = strict\n"
        )
    with contextlib.closing(Mock(context, proxied)) as secure:
        env = {"PYTHONPATH": str(tmp_path), "HTTPS_PROXY": f"localhost:{secure.port}" if proxied else ""}
        message = serve(secure.url, ca_file=tmp_path / "ca.pem", env=env).chat(chat(user())).json()["error"]["message"]
    assert ("strict checking" in message, "set ca_file" in message) == (True, False)


def test_a_ca_file_with_the_wrong_ca(serve, private, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    reply = serve(private[0].url, ca_file=tmp_path / "other.pem").chat(chat(user()))
    assert "no CA in ca_file signed it" in reply.json()["error"]["message"]


def test_bytes_behind_a_reply_never_reach_the_next_caller(proxy, upstream):
    reply = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n%s"
    upstream.handler = lambda request: request.send(reply % b"first" + reply % b"stray")
    assert [proxy.chat(chat(user())).text for _ in range(2)] == ["first", "first"]


@pytest.mark.parametrize(
    ("page", "profile"),
    [
        (lambda request: request.reply(b"Ollama is running"), "ollama (auto)"),
        (lambda request: request.reply(b"", 401, [("Server", "llama.cpp")]), "llama-server (auto)"),
        (lambda request: request.reply(b"<html>" * 100_000), "generic (auto)"),
        (lambda request: request.close(), "generic (auto)"),
        (lambda request: request.wait_for_hang_up(), "generic (auto)"),
    ],
)
def test_a_server_is_asked_who_it_is_before_the_first_request(serve, mock, page, profile):
    asked, seen = [], []
    mock.front_page = lambda request: (asked.append(dict(request.headers)), page(request))
    proxy = serve()

    def note_profile(request):
        seen.append(httpx.get(f"{proxy.url}/_chatmend/status.json", trust_env=False).json()["upstreams"][0]["profile"])
        request.reply()

    mock.handler = note_profile
    assert [proxy.chat(chat(user()), headers={"authorization": "Bearer k"}).json() for _ in range(2)] == [OK] * 2
    assert (seen[0], set(asked[0])) == (profile, {"host", "user-agent", "connection"})


def test_a_front_page_that_failed_is_asked_for_again_but_a_good_one_is_not(serve, mock):
    asked = []

    def fail_once(request):
        asked.append(request.sock)
        request.reply(b"Ollama is running") if asked[1:] else request.reply(b"", 502)

    proxy, mock.front_page = serve(), fail_once
    eventually(lambda: proxy.chat(chat(user())) and "ollama" in proxy.client.get("/_chatmend/status.json").text)
    proxy.chat(chat(user()))
    assert (len(asked), mock.requests[0].sock in asked[:1], mock.last.sock in asked) == (2, False, False)


@pytest.mark.parametrize(("path", "profile"), [("/gateway/v1", "auto"), ("", "generic")])
def test_a_gateway_or_a_server_with_a_profile_is_not_asked(serve, mock, path, profile):
    asked = []
    mock.front_page = asked.append
    assert (serve(mock.url + path, profile=profile).chat(chat(user())).json(), asked) == (OK, [])
