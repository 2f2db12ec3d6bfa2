"""Where the processor time of a long history goes. Needs Linux.

The total, and its share between the relay and repair, are read from a running proxy. Repair's share is then
divided among its stages by timing each in this process.
"""

import json
import time
from collections import Counter

import uvloop

from benchmarks.client import start_upstream
from benchmarks.peers import Peer
from benchmarks.report import duration, table
from benchmarks.speed import WORK, one_by_one, wire
from proxy.repair import codec
from proxy.repair.chat import CHAT
from proxy.repair.engine import run
from proxy.repair.history import Hints
from proxy.repair.pairing import pair
from proxy.repair.plan import make_plan
from tests.support.running import Proxy, free_port, stop


def stage_seconds(body, count):
    spent, plan, hints = Counter(), make_plan(), Hints(valid_unicode=True)

    def timed(stage, work, *arguments):
        started = time.process_time()
        value = work(*arguments)
        spent[stage] += time.process_time() - started
        return value

    for _ in range(count):
        request = timed("Parse the body", codec.decode, body).value
        timed("Parse arguments and pair results", lambda r: pair(CHAT.read(r, hints).steps()), request)
        repaired = timed("The rules", lambda r: run(r, plan, CHAT, hints), request)
        if repaired.repairs:
            timed("Look for long numbers", codec.may_round, body)
            timed("Write the body", codec.encode, repaired.request)
    spent["The rules"] -= spent["Parse arguments and pair results"]
    return spent


def main():
    port, columns = free_port(), {}
    upstream = start_upstream(port)
    try:
        with Proxy(f"http://127.0.0.1:{port}") as proxy:
            peer = Peer("direct", None, proxy.port)
            peer.process = proxy.process
            for work, (request, count) in list(WORK.items())[1:]:
                before = proxy.metric("repair_seconds_sum")
                _, total = uvloop.run(one_by_one(peer, wire(request), 10 * count))
                repairing = (proxy.metric("repair_seconds_sum") - before) / (10 * count)
                spent = stage_seconds(json.dumps(request).encode(), 10 * count)
                shares = {stage: seconds / spent.total() * repairing / total for stage, seconds in spent.items()}
                columns[f"{work} ({duration(total)})"] = {"Read, relay and report": 1 - repairing / total, **shares}
    finally:
        stop(upstream)
    stages = max(columns.values(), key=len)
    print(
        table(["Stage", *columns], [[stage, *(f"{c.get(stage, 0):.0%}" for c in columns.values())] for stage in stages])
    )


if __name__ == "__main__":
    main()
