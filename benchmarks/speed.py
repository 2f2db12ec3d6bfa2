"""A direct connection, nginx, LiteLLM's proxy and chatmend, interleaved against one mock. Needs Linux."""

import argparse
import asyncio
import contextlib
import json
import resource
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from itertools import islice, pairwise
from pathlib import Path

import uvloop

from benchmarks import first_token, prompt_cache, report
from benchmarks.client import Client, start_upstream
from benchmarks.peers import HEADERS, PROXIES, Peer, chatmend, machine
from benchmarks.upstream import CHUNK_SECONDS, CHUNKS
from benchmarks.work import KINDS, SIZES, SMALL, Work
from tests.support import llama
from tests.support.messages import chat, user
from tests.support.running import CHAT, ROOT, free_port, raw_request, stop
from tests.support.valkey import Valkey

STREAMS = 500
VALKEY = ROOT / ".tools/valkey/bin/valkey-server"
STREAMED = json.dumps({"stream": True, **chat(user(), model="chat")}).encode()


def wire(peer, profile, path, body):
    return raw_request(body, peer.prefix(profile) + path, headers=HEADERS)


async def one_by_one(peer, requests):
    """The latencies, and the processor time of one."""
    client, latencies = await Client.connect(peer.port), []
    before = peer.processor_seconds()
    for data in requests:
        started = time.perf_counter()
        assert await asyncio.wait_for(client.send(data), 60) and client.status == 200, (peer.name, client.body[:300])
        latencies.append(time.perf_counter() - started)
    client.transport.close()
    await asyncio.sleep(0.2 if peer.name == "LiteLLM" else 0.01)  # work that is left for after the reply counts too
    return latencies, (peer.processor_seconds() - before) / len(latencies)


async def compare(work, takers, rounds):
    """Each taker is a peer and a profile. They take turns within a round, and the first round warms up."""
    samples, latencies = defaultdict(list), defaultdict(list)
    for number, bodies in enumerate(islice(work.rounds(), rounds + 1)):
        for peer, profile in takers:
            is_slow = work.calls and (peer.name == "LiteLLM" or not work.grows)  # and each request costs it the same
            some = bodies[:: 8 if work.calls > 100 else 4] if is_slow else bodies
            took, processor = await one_by_one(peer, (wire(peer, profile, work.path, body) for body in some))
            if number:
                latencies[peer.name, profile] += took
                samples[peer.name, profile].append(processor)
    return {key: (statistics.median(values), statistics.median(latencies[key])) for key, values in samples.items()}


async def stream(peer, profile="generic"):
    """When each piece of the reply came."""
    client = await Client.connect(peer.port)
    assert await client.send(wire(peer, profile, CHAT, STREAMED)), peer.name
    assert client.body.count(b"word ") == CHUNKS, (peer.name, client.body[-300:])
    client.transport.close()
    return client.arrivals


async def streams(peer, profile="generic"):
    before, started = peer.processor_seconds(), time.perf_counter()
    await asyncio.wait_for(asyncio.gather(*(stream(peer, profile) for _ in range(STREAMS))), 300)
    return time.perf_counter() - started, (peer.processor_seconds() - before) / (STREAMS * CHUNKS)


async def longest_pause(peer):
    """Beyond the mock's own, in a stream beside a client whose 4 MB conversations go on."""
    warming, *later = islice(Work(SIZES["4 MB"], damaged=True).rounds(), 3)
    await one_by_one(peer, (wire(peer, "generic", CHAT, body) for body in warming))
    streaming = asyncio.ensure_future(stream(peer))
    await one_by_one(peer, (wire(peer, "generic", CHAT, body) for bodies in later for body in bodies))
    return max(after - before for before, after in pairwise(await streaming)) - CHUNK_SECONDS


async def with_stores(peers, rounds):
    """On `deepseek`, whose reasoning a store has to keep."""
    takers, rows = [(peer, "deepseek") for peer in peers], {}
    for title, grows in (("400 KB, going on", True), ("400 KB, first request", False)):
        found = await compare(Work(SIZES["400 KB"], grows=grows, thinks=True), takers, 2 * rounds)
        rows[title] = {peer.name: found[peer.name, "deepseek"] for peer in peers}
    return rows


async def measure(peers, options):
    ours, others = peers["chatmend"], [peers[name] for name in ("direct", "nginx", "LiteLLM") if name in peers]
    baseline = [peers["baseline"]] if "baseline" in peers else []
    figures = {
        "rows": {},
        "firsts": {},
        "stores": {},
        "streams": defaultdict(list),
        "chunk": defaultdict(list),
        "pause": {},
    }
    for _ in range(options.stream_rounds):
        plain = (
            (each.name, each, "generic") for each in (*others, *baseline, ours, peers["not watching"], peers["mending"])
        )
        for name, peer, profile in (*plain, ("recall", ours, "deepseek")):
            took, processor = await streams(peer, profile)
            figures["streams"][name].append(took)
            figures["chunk"][name].append(processor)

    async def add_rows(table, title, work, rivals, kinds, rounds=options.rounds):
        if options.only not in title or not kinds:
            return
        print(title, work.api, file=sys.stderr)
        by_profile = [(peer, profile) for peer in (*rivals, ours) if peer.has_profiles for profile in kinds.values()]
        found = await compare(work, [*((p, "generic") for p in rivals if not p.has_profiles), *by_profile], rounds)
        for kind, profile in kinds.items():
            row = {p.name: found[p.name, profile if p.has_profiles else "generic"] for p in (*rivals, ours)}
            figures[table][title.format(kind)] = row

    await add_rows("rows", "Small request", SMALL, others, {"": "generic"}, 5 * options.rounds)
    await add_rows("rows", "400 KB, polling", Work(SIZES["400 KB"], polls=True), others, {"": "generic"})
    for size, calls in SIZES.items():
        for damaged in (False, True):
            title = f"{size}, {{}}" + ", damaged" * damaged
            for kind, (api, profile) in KINDS.items():
                await add_rows("rows", title, Work(calls, damaged, api), [*others, *baseline], {kind: profile})
                if baseline and size == "400 KB":
                    first = Work(calls, damaged, api, grows=False)
                    await add_rows("firsts", title, first, baseline, {kind: profile}, 3 * options.rounds)
    if options.only in "stores":
        figures["stores"] = await with_stores(
            [ours, *(peers[name] for name in report.STORES if name in peers)], options.rounds
        )
    figures["peak"] = {name: peer.peak_mb() for name, peer in peers.items()}
    figures["start"] = {name: peer.start_seconds for name, peer in peers.items()}
    for name in ("chatmend", "no checkpoints") if options.stream_rounds else ():
        figures["pause"][name] = await longest_pause(peers[name])
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=PROXIES, default=list(PROXIES))
    parser.add_argument("--baseline", type=Path, help="another version's `chatmend`, to compare with")
    parser.add_argument("--only", default="", help="only rows with these words, such as '400 KB'")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--stream-rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    starters = {"direct": None, **{name: PROXIES[name] for name in options.peers}, "chatmend": chatmend()}
    starters["no checkpoints"] = chatmend(checkpoints=False)
    starters["not watching"] = chatmend(watch_replies=False)
    starters["mending"] = chatmend(mend_replies=True)
    if options.baseline:
        starters["baseline"] = chatmend([options.baseline])
    with contextlib.ExitStack() as stack:
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        stack.callback(stop, start_upstream(port))
        starters["file"] = chatmend(store=str(folder / "store.db"))
        if VALKEY.exists():
            starters["Valkey"] = chatmend(store=stack.enter_context(contextlib.closing(Valkey(VALKEY))).url)
        peers = {
            name: stack.enter_context(contextlib.closing(Peer(name, starter, folder, port)))
            for name, starter in starters.items()
        }
        figures = uvloop.run(measure(peers, options))
    print(machine(), report.tables(figures), sep="\n\n")
    if options.only in "first token":
        print("", first_token.measure(), sep="\n")
    if options.only in "prompt cache" and llama.SERVER.exists():
        print("", prompt_cache.measure(), sep="\n")
    if options.chart:
        options.chart.write_text(report.chart(figures))


if __name__ == "__main__":
    main()
