"""The collector runs seldom, so a cycle that holds a request would keep hundreds of bodies in memory."""

import contextlib
import gc
import json
import tracemalloc

import httpx
import pytest

import proxy
from tests.support.marked import PATHS
from tests.support.messages import assistant, user
from tests.support.replies import Said, asking, saying, spelt
from tests.support.running import eventually

SIZE = 100_000


def half_of_an_answer(request):
    api = next(api for api, path in PATHS.items() if request.target.endswith(path))
    return spelt(api, Said("Half an answer"), 4)[:4]


def reset(request):
    request.start()
    request.chunk(b"".join(half_of_an_answer(request)))
    request.close()


HANDLERS = {
    "text": saying(Said("Hello.")),
    "a call": saying(Said(calls=(("read_file", '{"path": "a"}'),))),
    "a call in text": saying(Said('<tool_call>{"name": "read_file", "arguments": {"path": "a"}}</tool_call>')),
    "nothing": saying(Said("")),
    "half an answer": lambda request: request.stream(*half_of_an_answer(request)),
    "a cut": reset,
    "no reply": lambda request: request.close(),
    "a refusal": lambda request: request.reply({"error": {"message": "No."}}, 400),
    "a breakdown": lambda request: request.reply({"error": {"message": "No."}}, 500),
}


@pytest.fixture
def no_collector():
    gc.disable()
    tracemalloc.start()
    yield
    tracemalloc.stop()
    gc.enable()


def bodies_kept():
    """Count the large blocks that the proxy's own code has made, and that are still there."""
    traces = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, proxy.__path__[0] + "/*")]).traces
    return sum(each.size >= SIZE for each in traces)


@pytest.mark.parametrize("mends", [False, True])
@pytest.mark.parametrize("reply", HANDLERS)
def test_a_body_is_freed_without_the_collector(mock, no_collector, reply, mends):
    mock.handler = HANDLERS[reply]
    with (
        proxy.running(upstream=mock.url, mend_replies=mends) as base_url,
        httpx.Client(base_url=base_url.removesuffix("/v1"), trust_env=False) as client,
    ):
        for api, path in PATHS.items():
            for is_stream in (False, True):
                request = asking(api, assistant(""), user("x" * SIZE), stream=is_stream)
                with contextlib.suppress(httpx.RemoteProtocolError):
                    client.post(path, content=json.dumps(request))
        assert len(mock.requests) >= 6
        assert eventually(lambda: not bodies_kept(), 2)
