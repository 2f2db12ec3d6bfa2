"""A real Valkey on a loopback port of its own, which keeps nothing on disk."""

import signal
import subprocess

import pytest
import redis

from tests.support.running import eventually, free_port, stop

PASSWORD = "made-up-valkey-password"
IN_VALKEY = pytest.param("valkey", marks=pytest.mark.real)  # for the `store` fixture


class Valkey:
    def __init__(self, program):
        self._program, self.port = program, free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, retry=None)
        self.start()

    def start(self):
        flags = ["--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", PASSWORD, "--save", ""]
        self._process = subprocess.Popen([self._program, *flags], stdout=subprocess.DEVNULL, env={})
        eventually(self._answers)

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def kill(self):
        stop(self._process)

    def close(self):
        self.client.close()
        self.kill()

    def _answers(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False
