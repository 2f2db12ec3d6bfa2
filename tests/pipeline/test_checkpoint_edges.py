"""Histories whose start matters to their end in ways that the generated ones do not reach."""

import json
import time

import pytest

from proxy.pipeline import checkpoints
from tests.pipeline.test_checkpoints import Rig, resumes
from tests.support.messages import assistant, call, calls, result, system, text, user


def exchange(api, number, task=""):
    id, output = f"call_{number}", f"{task} out {number} " * 30
    if api == "chat":
        return [calls(call(id)), result(id, output)]
    if api == "responses":
        asked = {"type": "function_call", "call_id": id, "name": "find", "arguments": "{}"}
        return [asked, {"type": "function_call_output", "call_id": id, "output": output}]
    asked = {"type": "tool_use", "id": id, "name": "find", "input": {}}
    return [assistant([asked]), user([{"type": "tool_result", "tool_use_id": id, "content": output}])]


def body(api, head, turns, tail=(), task="", **keys):
    entries = [*head, *(each for number in range(turns) for each in exchange(api, number, task)), *tail]
    return json.dumps({"model": "m", **keys, "input" if api == "responses" else "messages": entries}).encode()


SEARCH = {"call_id": "s", "execution": "client"}
FOUND = [{"type": "namespace", "name": "ns", "tools": [{"type": "function", "name": "find"}]}]
ON_SERVER = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
SIGNED = {"type": "thinking", "thinking": "hm", "signature": "s"}
EDGES = {
    "tools that a search found": (
        "responses",
        "llama-server",
        [
            user(),
            {"type": "tool_search_call", **SEARCH, "arguments": {}},
            {"type": "tool_search_output", **SEARCH, "tools": FOUND},
        ],
        exchange("responses", 99),
    ),
    "tools that are declared in the input": (
        "responses",
        "llama-server",
        [{"type": "additional_tools", "tools": FOUND}, user()],
        [{"type": "additional_tools", "tools": [{"type": "function", "name": "late"}]}, user()],
    ),
    "a server call whose turn only blank text closed": (
        "messages",
        "generic",
        [
            user(),
            assistant([ON_SERVER, {"type": "tool_use", "id": "k", "name": "find", "input": {}}]),
            user([{"type": "tool_result", "tool_use_id": "k", "content": "x"}, text("")]),
        ],
        [assistant(), user()],
    ),
    "nothing before a signed turn": ("chat", "generic", [assistant(""), assistant(reasoning_opaque="s"), user()], []),
    "nothing before a signed block": (
        "messages",
        "generic",
        [assistant(""), assistant([SIGNED, text("hi")]), user()],
        [],
    ),
    "system messages that cannot be merged": (
        "chat",
        "generic",
        [
            {"role": "developer", "content": "be brief"},
            {"role": "system", "tools": [{"type": "function", "function": {"name": "find"}}]},
            user(),
        ],
        [assistant(""), user()],
    ),
    "a deep cache marker": (
        "messages",
        "generic",
        [user([text("x", cache_control="DEEP")]), assistant(""), user()],
        [],
    ),
}


@pytest.mark.parametrize(("api", "profile", "head", "tail"), EDGES.values(), ids=EDGES)
def test_a_resumed_run_is_the_same(api, profile, head, tail):
    rig = Rig(api, profile)
    rig.rules = {"late-system": True} if head[0].get("role") == "developer" else {}
    for each in (*(body(api, head, turns) for turns in (6, 7, 8)), body(api, head, 8, tail)):
        sent = each.replace(b'"DEEP"', b'{"a":' * 1005 + b"1" + b"}" * 1005)
        resumed, whole = rig.prepare(sent), rig.prepare(sent, None)
        assert (resumed.body, resumed.findings.repairs) == (whole.body, whole.findings.repairs)
    assert whole.changed


def beside_others(turns, task):
    return body("chat", [system("s" * 40_000), user(task)], turns, task=task)


def test_many_conversations_with_one_long_system_message_all_resume():
    rig = Rig("chat")
    rounds = [resumes(rig, *(beside_others(turns, f"task {n}") for n in range(40))) for turns in range(5, 9)]
    assert all(rounds[-1])


def test_one_that_lies_idle_expires_though_a_like_one_is_in_use(monkeypatch):
    rig, now = Rig("chat"), [time.monotonic()]
    monkeypatch.setattr(checkpoints, "monotonic", lambda: now[0])
    assert all(resumes(rig, *(beside_others(turns, task) for turns in (5, 6, 7) for task in "ab"))[-2:])
    for _ in range(2):
        now[0] += 3000
        assert resumes(rig, beside_others(7, "a")) == [True]
    assert resumes(rig, beside_others(7, "b")) == [False]


def test_tools_with_a_parameter_named_like_the_list_do_not_hide_it():
    schema = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
    tools = [{"type": "function", "name": f"t{n}", "parameters": schema} for n in range(100)]
    assert resumes(Rig("responses"), *(body("responses", [user()], turns, tools=tools) for turns in (6, 7, 8)))[-1]
