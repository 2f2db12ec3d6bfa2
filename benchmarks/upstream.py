"""A cheap mock upstream: python -m benchmarks.upstream PORT [JOURNAL]

For the soak test, `x-id` is echoed in every piece of the reply, `x-fault` names a way to misbehave, and
each request's id is written to the journal as soon as its headers have arrived. So is the word "damaged", for a
history that is not the whole, repaired conversation that `x-holds` names.
"""

import asyncio
import json
import os
import re
import socket
import struct
import sys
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
REFUSED = set()  # the ids of those requests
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
    return [b"data: %s %d\n\n" % (request_id, number) for number in range(4)]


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
        self.later = asyncio.get_running_loop().call_later

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_message_begin(self):
        self.headers, self.start = {}, b""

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
        holds, is_resent = self.headers.get(b"x-holds"), self.headers.get(b"x-id") in REFUSED
        if holds and not is_whole(self.start, *map(int, holds.split()), is_resent):
            os.write(self.journal, b"damaged\n")
        if request_id := self.headers.get(b"x-id"):
            REFUSED.update([request_id] if self.headers[b"x-fault"] == b"refuse" else ())
            self.misbehave(self.headers[b"x-fault"], soak_pieces(request_id))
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

    def misbehave(self, fault, pieces):
        if fault in (b"plain", b"close-when-idle", b"refuse"):
            self.transport.write(whole(b"".join(pieces), b"400 No" if fault == b"refuse" else b"200 OK"))
            if fault == b"close-when-idle":
                self.later(0.005, self.transport.close)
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
    REFUSED.update(Path(journal).read_bytes().split() if journal else ())  # a search can outlast a restart
    await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", int(port), backlog=2048)
    await asyncio.sleep(3600)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
