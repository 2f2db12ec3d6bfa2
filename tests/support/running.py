"""The real program in a process of its own, and ways to look at it."""

import contextlib
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import program

ROOT = Path(__file__).parents[2]
CHAT = "/v1/chat/completions"
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used, but each client would load all certificates
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def clean_environment(**extra):
    kept = {k: v for k, v in os.environ.items() if not (k.startswith("CHATMEND_") or k.lower().endswith("_proxy"))}
    return {**kept, **extra}


def chatmend(*arguments, stdin=None, env=None):
    return program.run(arguments, clean_environment(**env or {}), stdin or b"")


def free_port():
    """A closed connection keeps it in TIME_WAIT, so for a minute the system picks it for nobody else."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def eventually(condition, seconds=15):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def answers(url):
    try:
        return httpx.get(url, trust_env=False, verify=_TLS).status_code == 200
    except httpx.TransportError:
        return False


def stop(process):
    process.kill()
    process.communicate()


def memory_mb(pid, field="VmHWM"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


class Proxy:
    """Settings are given as keywords, and reach the program as CHATMEND_* variables."""

    def __init__(self, upstream=None, *, flags=(), env=None, **settings):
        settings = {"upstream": upstream or "", "port": 0, **settings}
        variables = {
            f"CHATMEND_{k.upper()}": json.dumps(v) if isinstance(v, dict) else str(v) for k, v in settings.items()
        }
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        with tempfile.NamedTemporaryFile("r") as out:
            environment = clean_environment(**{**variables, **(env or {})})
            self.process = program.start(["serve", *flags], environment, os.devnull, out.name, self._log.name)
            eventually(lambda: os.path.getsize(out.name) or self.process.poll() is not None, 60)
            self.banner = out.read()
        if not self.banner:
            with self._log:
                raise AssertionError(self.log_text)
        self.url, port = re.search(r"http://[\d.]+:(\d+)", self.banner).group(0, 1)
        self.port = int(port)
        self.client = httpx.Client(base_url=self.url, trust_env=False, verify=_TLS, timeout=60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        # A process that is killed writes no coverage. The second signal cuts the requests that are still open.
        for number in (signal.SIGTERM, signal.SIGINT):
            self.process.send_signal(number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(1.5)
        self.process.kill()
        self.process.wait()
        self._log.close()

    def chat(self, request, path=CHAT, **options):
        body = json.dumps(request).encode() if isinstance(request, dict) else request
        return self.client.post(path, content=body, **options)

    def insist(self, request, path=CHAT, **options):
        """As an agent does that is given an error: it asks once more. The last reply."""
        reply = self.chat(request, path, **options)
        return reply if reply.is_success else self.chat(request, path, **options)

    def settle(self, mock, request, path=CHAT, **options):
        """Asks until a guess has been narrowed down, so that a request takes one attempt. The last reply."""
        self.insist(request, path, **options)
        for _ in range(20):
            before, count = mock.last.body, len(mock.requests)
            reply = self.chat(request, path, **options).raise_for_status()
            if [each.body for each in mock.requests[count:]] == [before]:
                return reply
        raise AssertionError("it never settled")

    def connect(self, data=b""):
        sock = socket.create_connection(("127.0.0.1", self.port), timeout=20)
        sock.sendall(data)
        return sock

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        samples = [s for f in families for s in f.samples if s.name == f"chatmend_{name}"]
        values = [s.value for s in samples if labels.items() <= s.labels.items()]
        assert values, f"no series {name} {labels}"
        return sum(values)

    @property
    def log_text(self):
        return Path(self._log.name).read_text()

    def logs(self, event=""):
        return [entry for entry in map(json.loads, self.log_text.splitlines()) if event in entry["event"]]


def raw_request(body=b"", target=CHAT, method="POST", headers=b"", length=None):
    size = len(body) if length is None else length
    head = f"{method} {target} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n"
    return head.encode() + headers + b"\r\n" + body


def read_until(sock, marker=None):
    """Without a marker, until the connection closes."""
    data = b""
    while not (marker and marker in data) and (more := sock.recv(1 << 16)):
        data += more
    assert marker is None or marker in data, data
    return data
