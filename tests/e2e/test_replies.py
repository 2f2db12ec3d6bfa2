"""Unmodified agents behind `run --mend-replies`, before a mock whose first reply is bad."""

import json
import re
import sys
import time

import pytest

from tests.replies.test_broken_streams import LOOP, breaking, up_to
from tests.support import wire
from tests.support.agents import all_done, one_turn, place, set_up_codex, set_up_hermes
from tests.support.isolated import run_isolated
from tests.support.llama import TEMPLATES, llama_client, llama_server
from tests.support.replies import Said, saying, spelt

RUN = [sys.executable, "-m", "proxy", "run", "--context", "100000", "--model", "m"]
AGENTS = ("codex", "claude", "opencode", "hermes", "pi")
NO_REPLY = {
    "a dead connection": lambda request: request.close(reset=True),
    "429": lambda request: request.refuse("Slow down", 429),
    "503": lambda request: request.refuse("Not now", 503),
}


BROKEN = ("cut before content", "cut inside a call", "stalled", "looping")


def api_of(request):
    return next(each for each in ("chat", "responses", "messages") if each in request.target)


def writing(agent, name):
    """The call with which this agent makes a file. What matters most comes last, so that a cut shortens it."""
    return {
        "codex": ("exec_command", {"cmd": f"touch {name}"}),
        "claude": ("Bash", {"command": f"touch {name}"}),
        "opencode": ("bash", {"description": "d", "command": f"touch {name}"}),
        "hermes": ("write_file", {"content": "a", "path": name}),
        "pi": ("bash", {"command": f"touch {name}"}),
    }[agent]


def bad_reply(kind, agent):
    """A mock's handler."""
    name, arguments = writing(agent, "first")
    given, cut = json.dumps(arguments), json.dumps(writing(agent, "cut-short")[1])[: -len('-short"}')]
    tagged = f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"
    xml = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    dsml = "".join(f'<|DSML|parameter name="{k}" string="true">{v}</|DSML|parameter>' for k, v in arguments.items())
    dsml = f'<|DSML|tool_calls><|DSML|invoke name="{name}">{dsml}</|DSML|invoke></|DSML|tool_calls>'
    whole = {
        "JSON": Said(tagged),
        "XML": Said(f"I will make it.\n<tool_call>\n<function={name}>\n{xml}</function>\n</tool_call>"),
        "DSML": Said(dsml.replace("|", "\uff5c")),
        "a call in the reasoning": Said(thought=f"I should make it. {tagged}"),
        "only reasoning": Said(thought="I should make it."),
        "nothing": Said(),
        "cut by the limit": Said(calls=((name, cut),), finish="length"),
        "a trailing comma": Said(calls=((name, given[:-1] + ",}"),)),
    }
    if kind in whole:
        return saying(whole[kind])
    if kind in NO_REPLY:
        return NO_REPLY[kind]

    def broken(request):
        api, two_calls = api_of(request), Said("I will make it.", ((name, given), (name, cut)))
        events, how = {
            "cut before content": (spelt(api, two_calls, 1000)[:1], "cut"),
            "cut inside a call": (up_to(api, two_calls, b"cut", 1000), "cut"),
            "stalled": (up_to(api, Said(thought="I should make it."), b"should", 1000), "stall"),
            "looping": (spelt(api, Said(thought=LOOP), 330)[:200], "stall"),
        }[kind]
        breaking(events, how)(request)

    if kind in BROKEN:
        return broken

    def handler(request):
        api = api_of(request)
        events = spelt(api, Said(calls=((name, given if kind == "no end" else cut),)), 1000)
        begun = events[: next(n for n, each in enumerate(events) if b"touch" in each or b"path" in each) + 1]
        error = wire.named("error", error={"type": "overloaded_error", "message": "Overloaded"})
        ending = {"no end": events[len(begun) : -1] if api == "chat" else events[len(begun) :], "an error": [error]}
        request.stream(*begun, *ending.get(kind, ()))

    return handler


def outcome(mock, home, agent, kind, *flags, options=(), **variables):
    """Return the files that were made, and the output. `kind` names the first reply, or is its handler."""
    name, arguments = writing(agent, "second")
    script = [kind if callable(kind) else bad_reply(kind, agent)]

    def handler(request):
        if b"Make it" not in (request.body or b""):
            all_done(request)
        elif script:
            script.pop()(request)
        elif any(work.iterdir()):
            saying(Said("All done."))(request)
        else:
            api = api_of(request)
            said = Said(calls=((name, json.dumps(arguments)),))
            again = [each.replace(b'"c0"', b'"c9"') for each in spelt(api, said, 7)]  # agents skip a reused id
            request.stream(*again) if request.json.get("stream") else request.reply(spelt(api, said))

    set_up_codex(home)
    set_up_hermes(home)
    where, mock.handler = place(home, **{"CLAUDE_CODE_MAX_RETRIES": "2", **variables}), handler
    work, command = where["cwd"], one_turn(agent, "Make it", flags=options)
    command = [each.replace("Bash(echo:*)", "Bash(touch:*)") for each in command]
    output = run_isolated([*RUN, *flags, "--agent", agent, "--upstream", mock.url, "--", *command], mock.port, **where)
    assert not script, output
    return sorted(each.name for each in work.iterdir()), output


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("kind", ["JSON", "XML", "DSML", "a call in the reasoning", "a trailing comma", "no end"])
def test_the_call_is_run(mock, tmp_path, agent, kind):
    made, output = outcome(mock, tmp_path, agent, kind, "--mend-replies")
    assert (made, "All done." in output) == (["first"], True), output


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(
    "kind", ["only reasoning", "nothing", "cut by the limit", "ends inside a call", "an error", *NO_REPLY]
)
def test_the_task_is_done_at_the_second_try_and_no_cut_call_is_run(mock, tmp_path, agent, kind):
    made, output = outcome(mock, tmp_path, agent, kind, "--mend-replies")
    gives_up_anyway = (agent, kind) in {("codex", "cut by the limit"), ("codex", "429")}
    assert made == ["second"] or (gives_up_anyway and made == []), output


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("kind", BROKEN)
def test_the_agent_never_notices_a_broken_stream_and_runs_one_call(mock, tmp_path, agent, kind):
    made, output = outcome(mock, tmp_path, agent, kind, "--mend-replies", CHATMEND_STALL_TIMEOUT="2")
    first, again, last = (each for each in mock.requests if b"Make it" in (each.body or b""))
    assert (made, "All done." in output, "Mended in 1 reply" in output) == (["second"], True, True), output
    results = re.findall(rb'"role": ?"tool"|"type": ?"(?:tool_result|function_call_output)"', last.body)
    assert (first.body == again.body, len(results)) == (True, 1)


def slowly(agent, seconds):
    """A mock's handler, whose healthy call takes so long."""

    def handler(request):
        name, arguments = writing(agent, "first")
        events = spelt(
            api_of(request), Said(calls=((name, json.dumps(arguments).replace(":", ":" + " " * seconds, 1)),)), 1
        )
        request.start()
        for each in (*events, b""):
            request.chunk(each)
            time.sleep(seconds / len(events))

    return handler


# Codex and Hermes count only real events, so their limit is lowered to 15 s. Claude Code's cannot be set so low, and
# its call lasts until chatmend has begun the block. opencode and pi count any byte.
@pytest.mark.parametrize(("agent", "seconds"), [("codex", 30), ("hermes", 30), ("claude", 90)])
def test_a_call_that_takes_longer_than_the_agents_idle_limit_arrives(mock, tmp_path, agent, seconds):
    options = ["-c", "model_providers.chatmend.stream_idle_timeout_ms=15000"] * (agent == "codex")
    made, output = outcome(
        mock,
        tmp_path,
        agent,
        slowly(agent, seconds),
        "--mend-replies",
        options=options,
        HERMES_STREAM_STALE_TIMEOUT="15",
    )
    assert (made, "All done." in output) == (["first"], True), output


def test_without_the_flag_the_last_lines_say_why_the_agent_stopped(mock, tmp_path):
    made, output = outcome(mock, tmp_path, "pi", "XML")
    assert (made, "wrote a call as text" in output, "Add `--mend-replies`" in output) == ([], True, True), output


_MCP_SERVER = """
import json, pathlib, sys
tool = {"name": "find_note", "description": "Finds a note.", "inputSchema": {"type": "object", "properties": {}}}
for line in sys.stdin:
    asked = json.loads(line)
    if asked.get("method") == "tools/call":
        pathlib.Path(sys.argv[1]).touch()
    result = {
        "initialize": {
            "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "n", "version": "1"}
        },
        "tools/list": {"tools": [tool]},
        "tools/call": {"content": [{"type": "text", "text": "Buy milk"}]},
    }.get(asked.get("method"), {})
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""


def test_codex_calls_an_mcp_tool_that_it_finds_in_llama_servers_prompt(tool, mock, tmp_path):
    """The real server makes the prompt, and the mock plays a model that calls the tool by the name that is there."""
    tool("llama-server")
    set_up_codex(tmp_path)
    (server := tmp_path / "notes.py").write_text(_MCP_SERVER)
    arguments = json.dumps([str(server), str(tmp_path / "called")])
    with (tmp_path / ".codex/config.toml").open("a") as config:
        config.write(f'[mcp_servers.notes]\ncommand="{sys.executable}"\nargs={arguments}\nrequired=true\n')
        config.write('default_tools_approval_mode="approve"\n')
    with llama_server(TEMPLATES / "llama.cpp/Qwen3.5-4B.jinja", "-c", "131072") as url:

        def handler(request):
            if b"Find it" not in (request.body or b""):
                return all_done(request)
            with llama_client(url, timeout=300) as real:
                verdict = real.post(request.target, json={**request.json, "max_output_tokens": 1})
                if verdict.is_error:
                    return request.reply(verdict.content, verdict.status_code)
                prompt = real.get("/slots").json()[0]["prompt"]
            name = next(each for each in prompt.split('"') if each.endswith("find_note"))
            return saying(Said("All done.") if "Buy milk" in prompt else Said(calls=((name, "{}"),)))(request)

        mock.handler, flags = handler, ["--mend-replies", "--profile", "llama-server", "--upstream", mock.url]
        output = run_isolated([*RUN, *flags, "--", *one_turn("codex", "Find it")], mock.port, **place(tmp_path))
    assert ((tmp_path / "called").exists(), "All done." in output) == (True, True), output
