"""A cheap HTTP client for loopback, so that making the load leaves the processor to the proxy."""

import asyncio
import subprocess
import sys
import time

import httptools

from tests.support.running import ROOT, answers, eventually


class Client(asyncio.Protocol):
    @classmethod
    async def connect(cls, port, tls=None):
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port, ssl=tls))[1]

    def connection_made(self, transport):
        self.transport, self.parser, self.done = transport, httptools.HttpResponseParser(self), None

    def send(self, data):
        """The future says whether the reply was whole. `status` and `body` hold what has come."""
        self.status, self.body, self.arrivals = None, bytearray(), []
        self.done = asyncio.get_running_loop().create_future()
        self.transport.write(data)
        return self.done

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_headers_complete(self):
        self.status = self.parser.get_status_code()

    def on_body(self, data):
        self.body += data
        self.arrivals.append(time.perf_counter())

    def on_message_complete(self):
        self._finish(True)

    def connection_lost(self, _):
        self._finish(False)

    def _finish(self, whole):
        if self.done and not self.done.done():
            self.done.set_result(whole)


def start_upstream(port, *journal):
    process = subprocess.Popen([sys.executable, "-m", "benchmarks.upstream", str(port), *journal], cwd=ROOT)
    eventually(lambda: answers(f"http://127.0.0.1:{port}/"))
    return process
