"""A direct connection, nginx, LiteLLM's proxy and chatmend, interleaved against one mock. Needs Linux."""

import argparse
import asyncio
import contextlib
import json
import resource
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import uvloop

from benchmarks import report
from benchmarks.client import Client, start_upstream
from benchmarks.peers import HEADERS, PROXIES, Peer, machine
from benchmarks.upstream import CHUNKS
from tests.support.messages import CUT, call, calls, chat, empty, result, system, user
from tests.support.running import free_port, raw_request, stop

STREAMS = 500
SOURCE = "".join(f'    value_{n} = compute("item {n}", limit={n * 37})  # keep the order\n' for n in range(56))


def history(count, damaged=False):
    messages = [system(), user()]
    for n in range(count):
        arguments = CUT if damaged and n == count // 2 else json.dumps({"path": f"src/module_{n}.py"})
        messages += [calls(call(f"call_{n:024}", arguments)), result(f"call_{n:024}", SOURCE)]
    return chat(*messages, *[empty()] * (3 * damaged))


# The request, and how many are sent in a round.
WORK = {
    "small request": (chat(user()), 100),
    "400 KB history": (history(100), 40),
    "400 KB, damaged": (history(100, damaged=True), 40),
    "4 MB history": (history(1000), 10),
}


def wire(request):
    return raw_request(json.dumps(request).encode(), headers=HEADERS)


async def one_by_one(peer, data, count):
    client, latencies = await Client.connect(peer.port), []
    before = peer.processor_seconds()
    for _ in range(count):
        started = time.perf_counter()
        assert await asyncio.wait_for(client.send(data), 60) and client.status == 200, (peer.name, client.body[:300])
        latencies.append(time.perf_counter() - started)
    client.transport.close()
    await asyncio.sleep(0.2)  # work that a proxy leaves for after the reply counts too
    return latencies, (peer.processor_seconds() - before) / count


async def streams(peer):
    data = wire({"stream": True, **chat(user())})

    async def one():
        client = await Client.connect(peer.port)
        assert await client.send(data) and client.body.count(b"word ") == CHUNKS, (peer.name, client.body[-300:])
        client.transport.close()

    before, started = peer.processor_seconds(), time.perf_counter()
    await asyncio.wait_for(asyncio.gather(*(one() for _ in range(STREAMS))), 300)
    return time.perf_counter() - started, (peer.processor_seconds() - before) / (STREAMS * CHUNKS)


async def measure(peers, rounds, stream_rounds):
    samples = {peer.name: defaultdict(list) for peer in peers}
    latencies = {peer.name: defaultdict(list) for peer in peers}
    for number in range(rounds + 1):
        for work, (request, count) in WORK.items():
            for peer in peers:
                took, processor = await one_by_one(peer, wire(request), count)
                if number:  # the first round warms up
                    latencies[peer.name][work] += took
                    samples[peer.name][work].append(processor)
    for _ in range(stream_rounds):
        for peer in peers:
            took, processor = await streams(peer)
            samples[peer.name]["SSE chunk"].append(processor)
            samples[peer.name]["streams"].append(took)
    return {
        peer.name: {
            **{work: statistics.median(values) for work, values in samples[peer.name].items()},
            "latency": {
                work: [statistics.median(values), statistics.quantiles(values, n=100, method="inclusive")[98]]
                for work, values in latencies[peer.name].items()
            },
            "peak": peer.peak_mb(),
            "start": peer.start_seconds,
        }
        for peer in peers
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=PROXIES, default=list(PROXIES))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--stream-rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with contextlib.ExitStack() as stack:
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        stack.callback(stop, start_upstream(port))
        peers = [
            stack.enter_context(contextlib.closing(Peer(name, folder, port))) for name in ["direct", *options.peers]
        ]
        figures = uvloop.run(measure(peers, options.rounds, options.stream_rounds))
    print(machine(), report.tables(figures), sep="\n\n")
    if options.chart:
        options.chart.write_text(report.chart(figures))


if __name__ == "__main__":
    main()
