"""`create_app` under servers that are not ours, and mounted in a user's app."""

import contextlib
import json
import subprocess
import sys
import threading

import httpx
import pytest
from starlette.testclient import TestClient

from proxy import create_app
from proxy.config import ConfigError
from tests.support.messages import chat, cut_off, user
from tests.support.mock import OK, Mock
from tests.support.running import (
    CHAT,
    Proxy,
    answers,
    clean_environment,
    eventually,
    free_port,
    raw_request,
    read_until,
)

HEALTHY = json.dumps(chat(user())).encode()
HOST_APP = """
import logging, os
from fastapi import FastAPI
from proxy import create_app

logging.basicConfig(level="INFO")
app = FastAPI()
app.get("/own")(lambda: "theirs")
app.mount("/llm", create_app({"upstream": os.environ["CHATMEND_UPSTREAM"]}))
"""
UVICORN = "uvicorn --port {port} --no-access-log"
SERVERS = {
    "uvicorn": (f"{UVICORN} --factory proxy:create_app", ""),
    "uvicorn, h11 and asyncio": (f"{UVICORN} --http h11 --loop asyncio --factory proxy:create_app", ""),
    "hypercorn": ("hypercorn --bind 127.0.0.1:{port} --workers 0 proxy:create_app()", ""),
    "mounted": (f"{UVICORN} host:app", "/llm"),
}


@pytest.fixture(scope="module", params=SERVERS)
def _shared(request, tmp_path_factory):
    (command, prefix), folder, port = SERVERS[request.param], tmp_path_factory.mktemp("host"), free_port()
    (folder / "host.py").write_text(HOST_APP)
    with contextlib.closing(Mock()) as mock:
        command = [sys.executable, "-m", *command.format(port=port).split()]
        with Hosted(command, folder, mock.url, port, prefix) as hosted:
            yield hosted, mock


class Hosted(Proxy):
    def __init__(self, command, folder, upstream, port, prefix):
        self._log = (folder / "log").open("w")
        environment = clean_environment(CHATMEND_UPSTREAM=upstream)
        self.process = subprocess.Popen(command, cwd=folder, env=environment, stdout=self._log, stderr=self._log)
        self.port, self.prefix, self.url = port, prefix, f"http://127.0.0.1:{port}{prefix}"
        self.client = httpx.Client(base_url=self.url, trust_env=False, timeout=20)
        eventually(lambda: answers(f"{self.url}/healthz"), 60)


@pytest.fixture
def proxy(_shared):
    return _shared[0]


def test_a_request_is_repaired_counted_and_logged_without_its_query(proxy, upstream):
    reply = proxy.chat(cut_off(), CHAT + "?key=hunter2")
    assert (reply.json(), reply.headers["x-chatmend-repairs"]) == (OK, "invalid-arguments=1")
    assert upstream.last.target == CHAT + "?key=hunter2"
    assert proxy.client.get("/_chatmend/status.json").json()["rules"]["invalid-arguments"]["repairs"] == 1
    assert ("request repaired" in proxy.log_text, "hunter2" in proxy.log_text) == (True, False)
    assert proxy.client.get("/_chatmend", follow_redirects=True).url.path == f"{proxy.prefix}/_chatmend/"


def test_other_paths_pass_with_their_spelling_and_their_body(proxy, upstream):
    proxy.client.get("/v1/a%2Fb")
    proxy.client.post("/v1/files", content=iter([b"one", b"two"]))
    sent = [(each.target, each.body, each.header("transfer-encoding")) for each in upstream.requests]
    assert sent == [("/v1/a%2Fb", b"", None), ("/v1/files", b"onetwo", "chunked")]


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(("method", "target"), [("POST", CHAT), ("POST", "/v1/embeddings"), ("GET", "/v1/models")])
def test_a_hang_up_closes_the_upstream_request(proxy, upstream, streaming, method, target):
    closed = threading.Event()

    def answer(request):
        if streaming:
            request.start()
            request.chunk(b"first")
        request.wait_for_hang_up()
        closed.set()

    upstream.handler = answer
    with proxy.connect(raw_request(HEALTHY if method == "POST" else b"", proxy.prefix + target, method)) as sock:
        read_until(sock, b"first") if streaming else eventually(lambda: upstream.requests)
    assert closed.wait(10)
    eventually(lambda: proxy.metric("requests_in_flight") == 0)


def test_a_hang_up_in_mid_upload_is_not_passed_on_as_a_whole_body(proxy, upstream):
    head = f"POST {proxy.prefix}/v1/files HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
    with proxy.connect(head.encode() + b"1\r\nx\r\n"):
        eventually(lambda: proxy.metric("requests_in_flight"))
    eventually(lambda: proxy.metric("requests_in_flight") == 0)
    assert upstream.requests == []


def test_a_cut_is_a_cut(proxy, upstream):
    upstream.handler = lambda request: (request.start(), request.chunk(b"half"), request.close())
    received = []
    with pytest.raises(httpx.RemoteProtocolError), proxy.client.stream("POST", CHAT, content=HEALTHY) as reply:
        received.extend(reply.iter_raw())
    assert received == [b"half"]


def test_a_held_key_serves_only_local_clients_wherever_the_server_listens(mock):
    settings = {"upstream": mock.url, "headers": {"authorization": "Bearer k"}}
    for peer, status in (("192.0.2.1", 403), ("127.0.0.1", 200)):  # only a name in the scope: nothing goes there
        with TestClient(create_app(settings), "http://localhost", client=(peer, 1)) as client:
            assert client.post(CHAT, content=HEALTHY).status_code == status
    assert len(mock.requests) == 1


def test_a_mistake_in_the_settings_is_named():
    with pytest.raises(ConfigError, match="upstraem: unknown key 'upstraem'; did you mean 'upstream'"):
        create_app({"upstraem": "vllm"})


def test_settings_given_in_code_may_refer_to_variables_and_the_app_outlives_a_lifespan(mock, monkeypatch, tmp_path):
    monkeypatch.setenv("TOKEN", "secret")
    app = create_app({"upstream": mock.url, "client_token": "${TOKEN}", "capture": tmp_path})
    for opening in "ab":
        request = cut_off(padding="x" * 2_000_000, prompt_cache_key=opening)
        with TestClient(app) as client:
            replies = [client.post(CHAT, json=request, headers={"x-chatmend-token": t}) for t in ("${TOKEN}", "secret")]
        assert [reply.status_code for reply in replies] == [401, 200]
    assert len(list(tmp_path.iterdir())) == 2
