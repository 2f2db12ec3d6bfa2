"""How long one costly request or reply keeps another client waiting."""

import contextlib
import json
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import httpx

from benchmarks.report import duration, table
from benchmarks.scaling import REPLIES
from tests.support.messages import assistant, call, calls, chat, empty, result, tool, user
from tests.support.mock import Mock
from tests.support.replies import Said, asking, saying
from tests.support.running import CHAT, Proxy
from tests.support.shapes import SHAPES

MANY_TOOLS = [tool(f"tool_{n}", path={"type": "string"}) for n in range(500)]
WRITTEN = "".join(
    f'<tool_call>{{"name": "tool_{n % 500}", "arguments": {{"path": "{n}"}}}}</tool_call>\n' for n in range(1000)
)


def with_arguments(text):
    return chat(user(), calls(call("c1", text)), result())


def rounds(count, text):
    return chat(
        user(), *(each for n in range(count) for each in (calls(call(f"c{n}")), result(f"c{n}", text), empty()))
    )


def requests():
    """Yield a name and a body. The smaller size of each is the largest that is repaired on the event loop."""
    for size in (90_000, 1_000_000, 10_000_000):
        yield f"{size:,} bytes of arguments in Python's quotes", with_arguments(repr({"a": ["b"] * (size // 5)}))
        yield f"{size:,} bytes of cut arguments", with_arguments(json.dumps({"a": ["b"] * (size // 7)})[:-3])
    for name, make in SHAPES.items():
        for count in (400, 20_000):
            yield f"{name}, {count:,}", chat(*make(count))
    yield "1,000 calls in text, with 500 tools", chat(user(), assistant(WRITTEN), result(), tools=MANY_TOOLS)
    yield "60 MB in 6,000 results", rounds(6000, "x" * 10_000)
    yield "60 MB of source code in 6,000 results", rounds(6000, 'say("é")\n' * 600)
    yield "60 MB in one result", rounds(1, "x\n" * 20_000_000)
    yield "99,000 messages", rounds(33_000, "x")


def replies():
    """Yield a name, a request and what the model says."""
    for is_stream in (True, False):
        how = "streamed" if is_stream else "plain"
        request = chat(user(), tools=MANY_TOOLS, stream=is_stream)
        yield f"A {how} reply of 1,000 calls in text, with 500 tools", request, Said(WRITTEN)
        request = asking("chat", stream=is_stream)
        quoted = repr({"path": ["b"] * 200_000})
        yield f"A {how} call of 1 MB in Python's quotes", request, Said(calls=(("read_file", quoted),))
        for name, (start, unit) in REPLIES.items():
            yield f"A {how} reply of {name}, 500 KB", request, Said(start + unit * (500_000 // len(unit)))


def send(url, body):
    with contextlib.suppress(httpx.RemoteProtocolError):  # A reply that loops is cut.
        return httpx.post(url + CHAT, content=body, timeout=300, trust_env=False).status_code


def longest_wait(proxy, pool, request):
    """The costly request comes from another process, so that sending it holds up nothing here."""
    sending, longest = pool.submit(send, proxy.url, json.dumps(request).encode()), 0
    while not sending.done():
        started = time.perf_counter()
        proxy.client.get("/healthz")
        longest = max(longest, time.perf_counter() - started)
        time.sleep(0.002)
    assert sending.result() in (200, None), sending.result()
    return longest


def main(only=""):
    rows = []
    with (
        ProcessPoolExecutor(1) as pool,
        contextlib.closing(Mock()) as mock,
        Proxy(mock.url) as watching,
        Proxy(mock.url, mend_replies=True) as mending,
    ):
        for proxy in (watching, mending):
            proxy.client.get("/healthz")
        for name, request, said in (*((*each, Said("Done.")) for each in requests()), *replies()):
            if only in name:
                mock.reset()
                mock.handler = saying(said)
                rows.append([name, *(duration(longest_wait(each, pool, request)) for each in (watching, mending))])
                print(*rows[-1], sep=" | ", file=sys.stderr)
    print(table(["Input", "By default", "With `mend_replies`"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
