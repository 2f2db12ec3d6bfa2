"""Mixed requests while clients hang up and the upstream resets, stalls, restarts and closes idle connections."""

import argparse
import asyncio
import gzip
import itertools
import json
import os
import random
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import uvloop

from benchmarks.client import Client, start_upstream
from benchmarks.upstream import LONG_WAIT, soak_pieces
from tests.support import items
from tests.support.messages import CUT as CUT_TEXT
from tests.support.messages import assistant, call, calls, chat, cut_off, looping, result, user
from tests.support.running import CHAT, Proxy, free_port, memory_mb, raw_request, stop

CLIENTS = 32
RESTARTS = 3
MOST_AFTER_A_BREAK = 6  # Mending makes three attempts, and each can meet a reused connection first.
IDLE_SECONDS = 57  # by when the proxy has closed its idle connections
FAULTS = {
    "plain": 400,
    "stream": 400,
    "close-at-once": 50,
    "close-later": 50,
    "refuse": 40,
    "refuse-once": 20,
    "reset": 40,
    "reset-mid-stream": 50,
    "stall": 5,
    "stall-mid-stream": 5,
}
TO_MEND = ("call-as-text", "empty-once")
NEVER_WHOLE = ("reset", "reset-mid-stream", "stall", "stall-mid-stream")
HEALTHY, LARGE, CUT, LOOP = (
    json.dumps(r).encode() for r in (chat(user()), cut_off(pad="x" * 300_000), cut_off(), looping())
)
# The path, the body, more headers, and the weight.
REQUESTS = [
    (CHAT, HEALTHY, b"", 40),
    (CHAT, CUT, b"", 20),
    (CHAT, LOOP, b"", 10),
    (CHAT, LARGE, b"", 3),
    (CHAT, gzip.compress(CUT), b"Content-Encoding: gzip\r\n", 7),
    (CHAT, b"{not json", b"", 5),
    ("/v1/embeddings", HEALTHY, b"", 12),
    ("/v1/files", LARGE, b"", 3),
]

CONVERSATIONS, LONGEST = 100, 30  # at once, and in turns


class Conversation:
    """It grows with each request, and every third call is cut. Its results are numbered, for the mock to check."""

    _numbers = itertools.count()

    def __init__(self):
        self.number, self.turns = next(self._numbers), 0
        self.api = ("chat", "responses", "messages")[self.number % 3]
        build = {"chat": chat, "responses": items.responses, "messages": items.messages}[self.api]
        self._start, self._end = json.dumps(build(user("Task " + "x" * 1500), "HERE")).encode().split(b', "HERE"')

    def next_request(self):
        call_id, text, is_cut = f"c{self.turns}", f"<{self.number}:{self.turns}>", self.turns % 3 == 2
        exchange = {
            "chat": [calls(call(call_id, CUT_TEXT if is_cut else "{}")), result(call_id, text)],
            "responses": [items.function_call(call_id, CUT_TEXT if is_cut else "{}"), items.output(call_id, text)],
            "messages": [
                assistant([items.tool_use(call_id, CUT_TEXT if is_cut else {})]),
                user([items.tool_result(call_id, text)]),
            ],
        }[self.api]
        self._start += b", " + json.dumps(exchange)[1:-1].encode()
        self.turns += 1
        headers = b"X-Holds: %d %d\r\nAuthorization: %d\r\n" % (self.number, self.turns, self.number % 7)
        # A session has only two requests, because one that follows two breakdowns rightly goes up unrepaired.
        headers += b"X-Session-Id: c%d-%d\r\n" % (self.number, self.turns // 2)
        return items.PATHS.get(self.api, CHAT), self._start + self._end, headers


def calls_in(stream):
    events = [json.loads(line[6:]) for line in bytes(stream).splitlines() if line.startswith(b"data: {")]
    made = [each["function"] for event in events for each in event["choices"][0]["delta"].get("tool_calls", ())]
    return [(each["name"], json.loads(each["arguments"])) for each in made]


class Soak:
    def __init__(self, proxy, total, seconds):
        self.proxy, self.total, self.sent = proxy, total, 0
        self.deadline = time.monotonic() + seconds
        self.seen, self.wrong, self.memory = Counter(), [], []
        self.most_sends = {}  # by id, where that is not one
        self.open = set()  # the ids of the requests that are under way
        self.quiet_until = 0
        self.conversations = [Conversation() for _ in range(CONVERSATIONS)]

    async def client(self, rng):
        client = None
        while self.sent < self.total and time.monotonic() < self.deadline:
            self.sent += 1
            request_id = b"r%d" % self.sent
            if self.sent % (self.total // 10) == 0:
                self.memory.append(round(memory_mb(self.proxy.process.pid, "VmRSS"), 1))
            if self.sent % (self.total // 3) == self.total // 6:  # as agents pause between turns
                self.quiet_until = time.monotonic() + LONG_WAIT + 2
            await asyncio.sleep(self.quiet_until - time.monotonic())
            if client is None or client.transport.is_closing():
                client = await Client.connect(self.proxy.port)
            self.open.add(request_id)
            await self.request(client, rng, request_id)
            self.open.remove(request_id)
        if client:
            client.transport.close()

    def choose(self, rng):
        if rng.random() < 0.6:
            path, body, headers, _ = rng.choices(REQUESTS, [each[3] for each in REQUESTS])[0]
            return path, body, headers + b"X-Session-Id: s%d\r\n" % rng.randrange(500)
        place = rng.randrange(CONVERSATIONS)
        if self.conversations[place].turns == LONGEST:
            self.conversations[place] = Conversation()
        return self.conversations[place].next_request()

    async def request(self, client, rng, request_id):
        path, body, headers = self.choose(rng)
        fault = rng.choices(list(FAULTS), FAULTS.values())[0]
        is_read = path in (CHAT, *items.PATHS.values()) and not body.startswith(b"{not")
        # If the loop goes up unrepaired after two breakdowns, it ends in a prefill, whose reply rightly stays text.
        if path == CHAT and is_read and body is not LOOP and rng.random() < 0.3:
            path, fault = f"/mending{CHAT}", rng.choice([fault, *TO_MEND])
        if fault.startswith("refuse"):
            self.most_sends[request_id] = 12
        elif path.startswith("/mending") and fault in NEVER_WHOLE:
            self.most_sends[request_id] = MOST_AFTER_A_BREAK
        elif fault in ("empty-once", "reset"):  # A reset on a reused connection looks like a forgotten connection.
            self.most_sends[request_id] = 2
        headers += b"X-Id: %s\r\nX-Fault: %s\r\n" % (request_id, fault.encode())
        data = raw_request(body, path, headers=headers)
        hangs_up = rng.random() < 0.15
        in_mid_upload = hangs_up and rng.random() < 0.3
        done = client.send(data[: rng.randrange(1, len(data))] if in_mid_upload else data)
        await asyncio.wait([done], timeout=rng.random() * 0.03 if hangs_up else 30)
        expected, whole = b"".join(soak_pieces(request_id)), done.done() and done.result()
        is_its_own = expected.startswith(client.body)
        if fault in TO_MEND:
            expected, is_its_own = None, set(re.findall(rb'"(r\d+)\\', client.body)) <= {request_id}
        if not done.done():
            what = "hung up " + (
                "in mid-upload" if in_mid_upload else "mid-reply" if client.status else "while waiting"
            )
            right = hangs_up and (client.status in (502, 504) or is_its_own)
            client.transport.abort()
        elif client.status in (502, 504):
            what, right = f"chatmend's {client.status}", whole and b"chatmend_upstream_" in client.body
        elif whole and fault == "empty-once" and not calls_in(client.body):
            what, right = "second attempt lost", is_its_own
        elif whole and fault in TO_MEND:
            what, right = "mended", calls_in(client.body) == [("read_file", {"path": request_id.decode()})]
        elif whole and fault == "refuse-once" and is_read:
            what, right = "refusal passed" if client.status == 200 else "second attempt lost", client.body == expected
        elif whole:
            status = 400 if fault.startswith("refuse") else 200
            what, right = "whole", (client.status, client.body) == (status, expected) and fault not in NEVER_WHOLE
        else:
            what, right = "cut", client.status is not None and is_its_own
        self.seen[what] += 1
        if not right:
            self.wrong.append((request_id, fault, what, client.status, bytes(client.body[:200])))
        if in_mid_upload:
            client.transport.abort()

    async def restart_upstream(self, upstream, start):
        for number in range(1, RESTARTS + 1):
            while self.sent < self.total * number / (RESTARTS + 1) and time.monotonic() < self.deadline:
                await asyncio.sleep(0.05)
            self.most_sends |= {each: max(MOST_AFTER_A_BREAK, self.most_sends.get(each, 1)) for each in self.open}
            stop(upstream[0])
            upstream[0] = await asyncio.to_thread(start)

    async def run(self, upstream, start):
        clients = (self.client(random.Random(seed)) for seed in range(CLIENTS))
        await asyncio.gather(*clients, self.restart_upstream(upstream, start))


def soak(total, seconds):
    with tempfile.TemporaryDirectory() as folder:
        port, journal = free_port(), Path(folder, "journal")
        upstream = [start_upstream(port, journal)]
        try:
            url = f"http://127.0.0.1:{port}"
            upstreams = {"plain": {"url": url}, "mending": {"url": url, "mend_replies": True}}
            with Proxy(upstreams=upstreams, read_timeout=1, checkpoint_max_bytes="2MiB") as proxy:
                proxy.metric("requests_in_flight")
                descriptors = len(os.listdir(f"/proc/{proxy.process.pid}/fd"))
                run = Soak(proxy, total, seconds)
                uvloop.run(run.run(upstream, lambda: start_upstream(port, journal)))
                time.sleep(IDLE_SECONDS)
                arrivals = Counter(journal.read_bytes().split())
                damaged, lasted = arrivals.pop(b"damaged", 0), arrivals.pop(b"lasted", 0)
                return {
                    "sent": run.sent,
                    "by API": {api: proxy.metric("api_requests_total", api=api) for api in ("chat", *items.PATHS)},
                    "resumed": proxy.metric("checkpoint_lookups_total", result="hit"),
                    "guesses": proxy.metric("guesses_total"),
                    "connections used after a long wait": lasted,
                    "ended": dict(run.seen),
                    "memory in MB, by tenths of the run": run.memory,
                    "faults": {
                        "wrong replies": run.wrong[:5],
                        "histories that arrived damaged or crossed": damaged,
                        "sent too often": sum(n > run.most_sends.get(key, 1) for key, n in arrivals.items()),
                        "in flight": proxy.metric("requests_in_flight"),
                        "buffered bytes": proxy.metric("buffered_bytes"),
                        "descriptors left open": max(0, len(os.listdir(f"/proc/{proxy.process.pid}/fd")) - descriptors),
                        "errors logged": [entry for entry in proxy.logs() if entry["level"] == "error"][:5],
                    },
                }
        finally:
            stop(upstream[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--max-seconds", type=int, default=900)
    options = parser.parse_args()
    found = soak(options.requests, options.max_seconds)
    print(json.dumps(found, indent=2, default=repr))
    memory = found["memory in MB, by tenths of the run"]
    raise SystemExit(found["sent"] < options.requests or any(found["faults"].values()) or memory[-1] > 1.1 * memory[4])


if __name__ == "__main__":
    main()
