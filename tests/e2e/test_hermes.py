"""Unmodified Hermes Agent 0.19.0 against a mock, directly and through the proxy."""

import json
import re

import pytest

from tests.support.agents import one_turn, place, set_up_hermes
from tests.support.isolated import run_isolated
from tests.support.messages import call
from tests.support.mock import completion, event
from tests.support.running import chatmend

FILES = [f"{letter}.txt" for letter in "abcde"]


@pytest.fixture
def hermes(tmp_path):
    options = place(tmp_path)
    for name in FILES:
        (options["cwd"] / name).write_text(f"inside {name}\n")

    def run(url, *flags):
        set_up_hermes(tmp_path, default="m", provider="custom", base_url=f"{url}/v1", api_key="x")
        return run_isolated([*one_turn("hermes", "Read the files"), *flags], int(url.rpartition(":")[2]), **options)

    return run


def model(answer):
    """`answer` gets the messages, and returns a message and a finish reason, or the text of a refusal."""

    def handler(request):
        if not request.target.endswith("/chat/completions"):
            request.refuse("not found", 404)
        elif isinstance(said := answer(request.json["messages"]), str):
            request.refuse(said)
        elif request.json.get("stream"):
            request.stream(event({"role": "assistant", **said[0]}), event({}, said[1]), b"data: [DONE]\n\n")
        else:
            request.reply(completion(*said))

    return handler


def empties(messages):
    return sum(m["role"] == "assistant" and not m.get("content") and not m.get("tool_calls") for m in messages)


def test_a_reused_call_id(hermes, serve, mock):
    def last_request(url):
        seen = []

        def read_each_file(messages):
            seen.append(messages)
            if len(seen) > len(FILES):
                return {"content": "All read."}, "stop"
            return {
                "tool_calls": [{**call("call_0", json.dumps({"path": FILES[len(seen) - 1]})), "index": 0}]
            }, "tool_calls"

        mock.handler = model(read_each_file)
        assert "All read." in hermes(url)
        return empties(seen[-1]), re.findall(r"inside (\w\.txt)", json.dumps(seen[-1]))

    assert last_request(mock.url) == (4, FILES[:1])
    assert last_request(serve(unique_call_ids=True).url) == (0, FILES)


def test_a_stored_empty_turn(hermes, serve, mock):
    replies = iter([({"content": ""}, "length")])
    mock.handler = model(lambda _: next(replies, ({"content": "First answer."}, "stop")))
    session = re.search(r"session_id: (\S+)", hermes(mock.url))[1]

    refusal = "the message at position 2 with role 'assistant' must not be empty"
    mock.handler = model(lambda messages: refusal if empties(messages) else ({"content": "Carrying on."}, "stop"))
    for _ in range(2):
        assert "must not be empty" in hermes(mock.url, "--resume", session)
    assert "Carrying on." in hermes(serve().url, "--resume", session)


def test_its_requests_resume_from_checkpoints(hermes, serve, mock):
    def read_on(messages):
        done = sum(each["role"] == "tool" for each in messages)
        reading = call(f"call_{done}", json.dumps({"path": FILES[done % 5], "limit": 10 + done}))
        return (
            ({"tool_calls": [{**reading, "index": 0}]}, "tool_calls")
            if done < 15
            else ({"content": "All read."}, "stop")
        )

    mock.handler = model(read_on)
    proxy = serve()
    assert "All read." in hermes(proxy.url)
    assert proxy.metric("checkpoint_lookups_total", result="hit") > proxy.metric(
        "checkpoint_lookups_total", result="miss"
    )


def test_check_says_how_to_export_its_store_and_reads_that_export(hermes, mock, tmp_path):
    def call_once(messages):
        if messages[-1]["role"] == "tool":
            return {"content": "Read."}, "stop"
        return {"tool_calls": [{**call("call_0", json.dumps({"path": FILES[0]})), "index": 0}]}, "tool_calls"

    mock.handler = model(call_once)
    hermes(mock.url)
    refused = chatmend("check", next(tmp_path.rglob("state.db")))
    command, options = re.search(r"`(hermes .*?)`", refused.stderr.decode())[1].split(), place(tmp_path)
    run_isolated([one_turn("hermes", "")[0], *command[1:]], mock.port, **options)
    export = options["cwd"] / command[-1]
    assert (chatmend("check", export).returncode, b"inside a.txt" in export.read_bytes()) == (0, True)
