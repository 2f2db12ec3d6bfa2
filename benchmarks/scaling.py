"""How the time grows when the input grows ten times. Linear work gives about 10, and quadratic 100."""

import json
import time

from benchmarks.report import duration, table
from proxy.repair import repair
from proxy.transcripts.finding import Wanted
from proxy.transcripts.transcript import Transcript
from tests.support.messages import call, calls, chat, empty, result
from tests.support.shapes import SHAPES


def seconds(work, given):
    runs = []
    for _ in range(3):
        started = time.process_time()
        work(given)
        runs.append(time.process_time() - started)
    return min(runs)


def mend_file(data):
    transcript = Transcript.read(data, Wanted())
    transcript.conversations[0].repair(None, [])
    return transcript.written()


def stored(rounds):
    return [m for n in range(rounds) for m in (calls(call(f"c{n}")), result(f"c{n}", "x" * 10_000), empty())]


def main():
    cases = [(f"{name}, 20,000", repair, lambda n, make=make: chat(*make(2 * n))) for name, make in SHAPES.items()]
    cases += [
        ("100 MB of JSON Lines", mend_file, lambda n: "\n".join(map(json.dumps, stored(n))).encode()),
        ("100 MB of indented JSON", mend_file, lambda n: json.dumps(stored(n), indent=2).encode()),
    ]
    rows = []
    for name, work, make in cases:
        small, large = (seconds(work, make(n)) for n in (1000, 10_000))
        rows.append([name, duration(large), f"{large / small:.1f}"])
    print(table(["Input", "Processor time", "Times that of a tenth the size"], rows))


if __name__ == "__main__":
    main()
