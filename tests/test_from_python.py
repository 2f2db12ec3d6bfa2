"""`repair` and `running`, as a Python program uses them with the official SDKs."""

import asyncio
import json
import socket
import subprocess
import sys
import threading

import anthropic
import openai
import pytest

import proxy
from proxy.config import ConfigError
from proxy.repair import repair
from tests.support import items
from tests.support.messages import assistant, calls, chat, result, roles, user
from tests.support.replies import Said, saying, spelt
from tests.support.running import eventually

CALL = Said(calls=(("read_file", '{"path": "a"}'),))
DAMAGED = [user(), calls(), user("Go on")]


def with_objects(api):
    """A history as a program has it after one call, with the reply's own objects in it."""
    if api == "chat":
        message = openai.types.chat.ChatCompletion.construct(**spelt(api, CALL)).choices[0].message
        return chat(user(), message, result("c0", "Real."))
    if api == "responses":
        output = openai.types.responses.Response.construct(**spelt(api, CALL)).output
        return items.responses(user(), *output, items.output("c0", "Real."))
    content = anthropic.types.Message.construct(**spelt(api, CALL)).content
    return items.messages(user(), assistant(content), user([items.tool_result("c0", "Real.")]))


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@pytest.mark.parametrize("is_named", [False, True])
def test_the_sdks_own_objects_are_taken_as_they_are(api, is_named):
    request, key = with_objects(api), "input" if api == "responses" else "messages"
    named = {"api": api} if is_named else {}
    assert repair(request, **named).request is request
    repaired = repair({**request, key: (*request[key][:-1], user("Go on"))}, **named)
    assert ([each.rule for each in repaired.repairs], "read_file" in json.dumps(repaired.request)) == (
        ["missing-result"],
        True,
    )


@pytest.mark.parametrize(
    ("request_", "options", "words"),
    [
        (DAMAGED, {}, "must be a dict"),
        ({"model": "m"}, {}, "as a list in `messages`"),
        ({"input": DAMAGED}, {"api": "chat"}, "as a list in `messages`"),
        ({"messages": DAMAGED}, {"api": "responses"}, "as a list in `input`"),
        ({"messages": iter(DAMAGED)}, {}, "list_iterator"),
        ({"messages": [user(), object()]}, {}, "holds a object"),
    ],
)
def test_what_is_not_understood_never_passes_as_healthy(request_, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        repair(request_, **options)


def test_running_serves_each_sdk_and_stops_cleanly(mock):
    mock.handler, threads = saying(Said("Hello")), set(threading.enumerate())
    with proxy.running(upstream=mock.url) as base_url:
        with openai.OpenAI(base_url=base_url, api_key="made-up") as client:
            chunks = client.chat.completions.create(model="m", messages=DAMAGED, stream=True)
            assert "".join(each.choices[0].delta.content or "" for each in chunks if each.choices) == "Hello"
        assert roles(mock.last.json) == "uatu"
        with anthropic.Anthropic(base_url=base_url, api_key="made-up") as client:
            assert client.messages.create(model="m", max_tokens=9, messages=[user()]).content[0].text == "Hello"
        assert mock.last.target == "/v1/messages"
    eventually(lambda: set(threading.enumerate()) <= threads)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(base_url.removesuffix("/v1").rpartition(":")[2])))
    with pytest.raises(ConfigError, match="upstrem"), proxy.running(upstrem=mock.url):
        pass


def test_an_async_client_that_cancels_hangs_up_on_the_upstream(mock):
    has_left = threading.Event()
    mock.handler = lambda request: (request.wait_for_hang_up(), has_left.set())

    async def program():
        with proxy.running(upstream=mock.url) as base_url:
            async with openai.AsyncOpenAI(base_url=base_url, api_key="made-up") as client:
                asking = asyncio.ensure_future(client.responses.create(model="m", input="Hi", stream=True))
                await asyncio.to_thread(eventually, lambda: mock.requests)
                asking.cancel()
                assert await asyncio.to_thread(has_left.wait, 15)

    asyncio.run(program())


_PROGRAM = """
import gc, logging, signal, sys, httpx, prometheus_client, structlog, proxy

def state():
    loggers = [logging.getLogger(name) for name in ("", "uvicorn", "uvicorn.access", "uvicorn.error", "httpx")]
    return (
        [(each.level, each.propagate, list(each.handlers)) for each in loggers],
        [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)],
        [(family.name, len(family.samples)) for family in prometheus_client.REGISTRY.collect()],
        structlog.is_configured(),
        gc.get_threshold(),
    )

prometheus_client.Counter("own", "The program's own.")
before = state()
with proxy.running(upstream=sys.argv[1]) as base_url:
    httpx.post(f"{base_url}/chat/completions", content=sys.argv[2], trust_env=False).raise_for_status()
    assert state() == before
assert state() == before
"""


def test_running_leaves_the_program_alone_and_warns_through_its_logging(mock):
    ended = subprocess.run([sys.executable, "-c", _PROGRAM, mock.url, json.dumps(chat(*DAMAGED))], capture_output=True)
    assert (ended.returncode, ended.stdout) == (0, b""), ended.stderr
    assert [line.split()[:2] for line in ended.stderr.splitlines()] == [[b"event='request", b"repaired'"]]
