"""How long one costly request or reply keeps another client waiting."""

import contextlib
import gzip
import json
import multiprocessing
import re
import sys
import time
from itertools import chain

import httpx

from benchmarks.client import start_upstream
from benchmarks.report import duration, table
from benchmarks.scaling import REPLIES
from tests.support.messages import assistant, call, calls, chat, empty, result, tool, user
from tests.support.mock import Mock
from tests.support.replies import Said, asking, saying
from tests.support.running import CHAT, Proxy, free_port, stop
from tests.support.shapes import SHAPES

PROCESSES = multiprocessing.get_context("forkserver")
USUAL = json.dumps(chat(user("word " * 40_000))).encode()  # It is large enough to be repaired on a thread.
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
    """Yield a name and a body. The smallest size of each is repaired on the event loop, and the others on a thread."""
    for size in (48_000, 1_000_000, 10_000_000):
        yield f"{size:,} bytes of arguments in Python's quotes", with_arguments(repr({"a": ["b"] * (size // 5)}))
        yield f"{size:,} bytes of cut arguments", with_arguments(json.dumps({"a": ["b"] * (size // 7)})[:-3])
    for name, make in SHAPES.items():
        for count in (150, 20_000):
            yield f"{name}, {count:,}", chat(*make(count))
    yield "1,000 calls in text, with 500 tools", chat(user(), assistant(WRITTEN), result(), tools=MANY_TOOLS)
    yield "60 MB in 6,000 results", rounds(6000, "x" * 10_000)
    yield "60 MB of source code in 6,000 results", rounds(6000, 'say("é")\n' * 600)
    yield "60 MB in one result", rounds(1, "x\n" * 20_000_000)
    yield "60 MB of source code, compressed", rounds(6000, 'say("é")\n' * 600)
    yield "60 MB of source code, refused without a reason", rounds(6000, 'say("é")\n' * 600)
    yield "60 MB with half characters", rounds(6000, 'say("é")\n' * 600 + "\ud83d")
    yield "10 MB of cut arguments with half characters", with_arguments(json.dumps({"a": ["\ud83d"] * 800_000})[:-3])
    yield "900,000 long numbers", {**rounds(1, "x"), "metadata": [10**30] * 900_000}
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
    request = asking("chat", stream=False)
    yield "A plain reply of 15 MB", request, Said("".join(f"Line {n:09}\n" for n in range(900_000)))
    yield "A plain call of 10 MB", request, Said(calls=(("read_file", json.dumps({"path": ["b"] * 1_400_000})),))


def other_client(url, is_ready, is_over, longest):
    """It has a process of its own, so that nothing but the proxy can hold it up."""
    with httpx.Client(base_url=url, timeout=300, trust_env=False) as client:
        while not is_over.is_set():
            started = time.perf_counter()
            client.post("/other" + CHAT, content=USUAL).raise_for_status()
            longest.value = max(longest.value, time.perf_counter() - started) if is_ready.is_set() else 0
            is_ready.set()
            time.sleep(0.005)


def longest_wait(proxy, body, headers, status):
    is_ready, is_over, longest = PROCESSES.Event(), PROCESSES.Event(), PROCESSES.Value("d")
    other = PROCESSES.Process(target=other_client, args=(proxy.url, is_ready, is_over, longest))
    other.start()
    try:
        assert is_ready.wait(60)
        with contextlib.suppress(httpx.RemoteProtocolError):  # A reply that loops is cut.
            assert proxy.client.post(CHAT, content=body, headers=headers, timeout=300).status_code == status
    finally:
        is_over.set()
        other.join()
    assert other.exitcode == 0
    return longest.value


def main(only=""):
    PROCESSES.set_forkserver_preload(["benchmarks.pauses"])
    rows, port = [], free_port()
    with contextlib.ExitStack() as stack:
        stack.callback(stop, start_upstream(port))
        mock = stack.enter_context(contextlib.closing(Mock()))
        upstreams = {"costly": {"url": mock.url}, "other": {"url": f"http://127.0.0.1:{port}"}}
        proxies = [stack.enter_context(Proxy(upstreams=upstreams, mend_replies=mends)) for mends in (False, True)]
        for name, request, said in chain(((*each, Said("Done.")) for each in requests()), replies()):
            if re.search(only, name):
                mock.reset()
                mock.handler, body, headers, status = saying(said), json.dumps(request).encode(), {}, 200
                if "compressed" in name:
                    body, headers = gzip.compress(body, 1), {"content-encoding": "gzip"}
                if "refused" in name:
                    mock.handler, status = lambda each: each.refuse("Bad Request"), 400
                rows.append([name, *(duration(longest_wait(each, body, headers, status)) for each in proxies)])
                print(*rows[-1], sep=" | ", file=sys.stderr)
    print(table(["Input", "By default", "With `mend_replies`"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
