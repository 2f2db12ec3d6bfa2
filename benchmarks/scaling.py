"""How the time grows when the input grows ten times. Linear work gives about 10, and quadratic 100."""

import json
import time
from functools import partial

from benchmarks.report import duration, table
from proxy.repair import repair
from proxy.transcripts.finding import Wanted
from proxy.transcripts.transcript import Transcript
from tests.support.messages import call, calls, chat, empty, result
from tests.support.passing import mended
from tests.support.replies import Said, asking, spelt
from tests.support.shapes import SHAPES

REPLIES = {
    "opening tags": ("", "<tool_call>"),
    "near misses": ("", "<tool_call> is a tag. <|x "),
    "whitespace": ("", " \n"),
    "backticks": ("a", "`"),
    "one endless value": ("<function=read_file><parameter=path>", "</parameter> "),
    "values": ("<function=read_file>", "<parameter=path>a</parameter>"),
    "calls": ("", "<function=read_file></function>"),
    "brackets": ("<|tool_call>call:read_file{a:", "["),
    "an endless thought": ("<think>", "<tool_call>"),
}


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


def reply_of(start, unit, size):
    return spelt("chat", Said(start + unit * (20 * size // len(unit))), 8)


def mend_reply(events):
    return mended("chat", asking("chat"), events)


def main():
    cases = [(f"{name}, 20,000", repair, lambda n, make=make: chat(*make(2 * n))) for name, make in SHAPES.items()]
    cases += [
        ("100 MB of JSON Lines", mend_file, lambda n: "\n".join(map(json.dumps, stored(n))).encode()),
        ("100 MB of indented JSON", mend_file, lambda n: json.dumps(stored(n), indent=2).encode()),
    ]
    cases += [
        (f"A reply of {name}, 200,000 characters", mend_reply, partial(reply_of, start, unit))
        for name, (start, unit) in REPLIES.items()
    ]
    rows = []
    for name, work, make in cases:
        small, large = (seconds(work, make(n)) for n in (1000, 10_000))
        rows.append([name, duration(large), f"{large / small:.1f}"])
    print(table(["Input", "Processor time", "Times that of a tenth the size"], rows))


if __name__ == "__main__":
    main()
