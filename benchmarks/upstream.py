"""A cheap mock upstream: python -m benchmarks.upstream PORT [JOURNAL]

For the soak test, `x-id` is echoed in every piece of the reply, `x-fault` names a way to misbehave, and
each request's id is written to the journal as soon as its headers have arrived. So is the word "damaged", for a
history that is not the whole, repaired conversation that `x-holds` names, and "lasted" for a connection that is used
again after a long wait.
"""

import asyncio
import json
import os
import re
import socket
import struct
import sys
import time
from pathlib import Path

import httptools
import uvloop

from benchmarks.work import nth_call
from tests.support import items, wire
from tests.support.messages import call
from tests.support.mock import OK, completion, event

CHUNKS, CHUNK_SECONDS = 100, 0.05
COMPLETION = json.dumps({**OK, "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}}).encode()
REPLIES = {
    b"responses": json.dumps(wire.response([items.said("assistant", id="msg_1")])).encode(),
    b"messages": json.dumps(wire.message([{"type": "text", "text": "hi"}])).encode(),
}
TOKEN = event({"content": "word "})
ENDING = event({}, "stop") + b"data: [DONE]\n\n"
LONG_WAIT = 6.5  # seconds
PASSING = {b"refuse-once": (b"refuse", b"plain"), b"empty-once": (b"empty", b"call-as-text")}  # first, and then
CLOSING = {b"close-at-once": 0.005, b"close-later": 5}  # after so many idle seconds
FAILED = set()  # the ids of the requests that got a refusal or an empty answer
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def framed(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def whole(body, status=b"200 OK"):
    return b"HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


def thoughtful(number):
    call_id, arguments = nth_call(number)
    said = {"content": None, "reasoning_content": "hm, " * 500, "tool_calls": [call(call_id, json.dumps(arguments))]}
    return json.dumps(completion(said, "tool_calls")).encode()


def soak_pieces(request_id):
    return [*(event({"content": f'Piece {number} of "{request_id.decode()}". '}) for number in range(3)), ENDING]


def written_call(request_id):
    """As a model writes it in its text, a few characters at a time."""
    text = f"<tool_call>{json.dumps({'name': 'read_file', 'arguments': {'path': request_id.decode()}})}</tool_call>"
    return [*(event({"content": text[start : start + 30]}) for start in range(0, len(text), 30)), ENDING]


def is_whole(body, conversation, turns, is_resent):
    """After a refusal, the client's own bytes are among what is tried."""
    try:
        json.loads(body)
    except ValueError:
        return False
    results = [b"<%d:%d>" % (conversation, turn) for turn in range(turns)]
    return re.findall(rb"<\d+:\d+>", body) == results and (is_resent or body.count(b"were damaged") == turns // 3)


class Connection(asyncio.Protocol):
    journal = None

    def connection_made(self, transport):
        self.transport, self.parser = transport, httptools.HttpRequestParser(self)
        self.later, self.used_at, self.idle_timer = asyncio.get_running_loop().call_later, time.monotonic(), None

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_message_begin(self):
        self.headers, self.start = {}, b""
        if self.idle_timer:
            self.idle_timer.cancel()
        if self.journal and time.monotonic() - self.used_at > LONG_WAIT:
            os.write(self.journal, b"lasted\n")
        self.used_at = time.monotonic()

    def on_url(self, url):
        self.api = url.rpartition(b"/")[2]

    def on_header(self, name, value):
        self.headers[name.lower()] = value

    def on_headers_complete(self):
        if self.journal and b"x-id" in self.headers:
            os.write(self.journal, self.headers[b"x-id"] + b"\n")

    def on_body(self, body):
        self.start += body if b"x-holds" in self.headers else body[: 4096 - len(self.start)]

    def on_message_complete(self):
        holds, is_resent = self.headers.get(b"x-holds"), self.headers.get(b"x-id") in FAILED
        if holds and not is_whole(self.start, *map(int, holds.split()), is_resent):
            os.write(self.journal, b"damaged\n")
        if request_id := self.headers.get(b"x-id"):
            fault = self.headers[b"x-fault"]
            FAILED.update([request_id] if fault in (b"refuse", *PASSING) else ())
            self.misbehave(PASSING[fault][is_resent] if fault in PASSING else fault, request_id)
        elif b'"stream":true' in self.start.replace(b" ", b""):
            self.transport.write(STREAM_HEAD)
            self.dribble([TOKEN] * int(self.headers.get(b"x-chunks", CHUNKS)) + [ENDING, b""], CHUNK_SECONDS)
        elif asked := re.match(rb'{"next_call": ?(\d+)', self.start):
            self.transport.write(whole(thoughtful(int(asked[1]))))
        else:
            self.transport.write(whole(REPLIES.get(self.api, COMPLETION)))

    def dribble(self, pieces, pause, then=None):
        if self.transport.is_closing():
            return
        self.transport.write(framed(pieces[0]))
        if pieces[1:]:
            self.later(pause, self.dribble, pieces[1:], pause, then)
        elif then:
            self.later(pause, then)

    def misbehave(self, fault, request_id):
        pieces = soak_pieces(request_id)
        if fault in (b"plain", b"refuse", *CLOSING):
            self.transport.write(whole(b"".join(pieces), b"400 No" if fault == b"refuse" else b"200 OK"))
            if fault in CLOSING:
                self.idle_timer = self.later(CLOSING[fault], self.transport.close)
        elif fault in (b"empty", b"call-as-text"):
            self.transport.write(STREAM_HEAD)
            self.dribble([*([ENDING] if fault == b"empty" else written_call(request_id)), b""], 0.002)
        elif fault == b"reset":
            self.reset()
        elif fault != b"stall":
            self.transport.write(STREAM_HEAD)
            if fault == b"stream":
                self.dribble([*pieces, b""], 0.002)
            else:
                self.dribble(pieces[:2], 0.002, self.reset if fault == b"reset-mid-stream" else None)

    def reset(self):
        if not self.transport.is_closing():
            linger = struct.pack("ii", 1, 0)
            self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            self.transport.abort()


async def main(port, journal=None):
    Connection.journal = journal and os.open(journal, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    FAILED.update(Path(journal).read_bytes().split() if journal else ())  # a search can outlast a restart
    await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", int(port), backlog=2048)
    await asyncio.sleep(3600)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
