"""`chatmend run` with unmodified agents. The answers are scripted."""

import contextlib
import json
import sys

import pytest

from tests.support.agents import all_done, one_turn, place, script, set_up_codex, set_up_hermes, write
from tests.support.isolated import isolated, network_of, processes_in, run_isolated
from tests.support.items import function_call, said, tool_use
from tests.support.llama import TEMPLATES, llama_server
from tests.support.messages import call, text
from tests.support.running import eventually
from tests.support.terminal import CTRL_C, Terminal

RUN = [sys.executable, "-m", "proxy", "run"]
SUM = "echo $((6*7))"
DONE = {
    "codex": [said("assistant", "All done.")],
    "claude": [text("All done.")],
    "opencode": {"content": "All done."},
    "hermes": {"content": "All done."},
}
CALLS = {
    "codex": [function_call(arguments=json.dumps({"cmd": SUM}), name="exec_command")],
    "claude": [tool_use("c1", {"command": "echo 42"}, "Bash")],
    "opencode": {"tool_calls": [{**call("c1", json.dumps({"command": SUM, "description": "d"}), "bash"), "index": 0}]},
    "hermes": {"tool_calls": [{**call("c1", '{"path": "answer.txt"}'), "index": 0}]},
}
FILES = {
    "codex": ".codex/config.toml",
    "claude": ".claude/settings.json",
    "opencode": ".config/opencode/opencode.json",
    "hermes": ".hermes/config.yaml",
}


@pytest.fixture
def home(tmp_path):
    """No agent has a provider in it."""
    set_up_codex(tmp_path)
    set_up_hermes(tmp_path)
    return tmp_path


def give_provider(agent, home, url):
    """As a user has it before chatmend. Its key is `own`, with OWN_KEY set."""
    if agent == "codex":
        set_up_codex(home, url)
    elif agent == "hermes":
        set_up_hermes(home, provider="custom", default="m", base_url=f"{url}/v1", api_key="own-key")
    elif agent == "claude":
        write(
            home / FILES[agent],
            {
                "env": {
                    "ANTHROPIC_BASE_URL": url,
                    "ANTHROPIC_AUTH_TOKEN": "own-key",
                    "ANTHROPIC_CUSTOM_HEADERS": "X-Key: own-key",
                }
            },
        )
    else:
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1", "apiKey": "own-key"}}
        schema = {"$schema": "https://opencode.ai/config.json"}  # which it would add itself
        write(home / FILES[agent], {**schema, "model": "p/m", "provider": {"p": {**provider, "models": {"m": {}}}}})


def posts(mock):
    return [request for request in mock.requests if request.body and b"Say it" in request.body]


def keys_sent(mock):
    sent = (request.header(name) for request in mock.requests for name in ("authorization", "x-api-key"))
    return {key.removeprefix("Bearer ") for key in sent if key}


@pytest.fixture(scope="module")
def judge(tool):
    tool("llama-server")
    with llama_server(TEMPLATES / "llama.cpp/Qwen3.5-4B.jinja", "-c", "512") as url:
        yield url


@pytest.mark.parametrize("agent", DONE)
def test_with_no_provider_of_its_own_it_gets_through_a_tool_turn_on_llama_server(judge, mock, home, agent):
    mock.handler = script(judge, CALLS[agent], DONE[agent])
    options = place(home, http_proxy="http://127.0.0.1:9", OPENAI_API_KEY="for-chat", ANTHROPIC_API_KEY="for-messages")
    (options["cwd"] / "answer.txt").write_text("42\n")
    flags = {"opencode": ["--context", "100000"], "hermes": ["--model", "m"]}.get(agent, [])
    output = run_isolated(
        [*RUN, "--upstream", mock.url, *flags, "--", *one_turn(agent, "Say it")], mock.port, **options
    )
    assert "All done." in output
    assert keys_sent(mock) == {"for-messages" if agent == "claude" else "for-chat"}
    last = posts(mock)[-1].json
    results = [each for each in last.get("input") or last["messages"] if "c1" in json.dumps(each)][-1]
    assert "42" in json.dumps(results) and "echo" not in json.dumps(results)
    assert "failed" not in output.partition("chatmend: ")[2]
    assert ("(late-system, harmless)" in output) == (agent in ("codex", "claude")), output


@pytest.mark.parametrize("agent", DONE)
def test_a_session_from_before_goes_on_with_its_own_key_and_no_file_is_edited(mock, home, agent):
    give_provider(agent, home, mock.url)
    mock.handler, options = all_done, place(home, OWN_KEY="own-key")
    assert "All done." in run_isolated(one_turn(agent, "Say it"), mock.port, **options)
    before = (home / FILES[agent]).read_bytes()
    output = run_isolated([*RUN, "--", *one_turn(agent, "Go on", resume=True)], mock.port, **options)
    assert "1 healthy" in output or "1 repaired" in output, output
    assert b"Go on" in posts(mock)[-1].body
    assert (keys_sent(mock), (home / FILES[agent]).read_bytes()) == ({"own-key"}, before)


@pytest.mark.parametrize("agent", DONE)
def test_another_providers_key_or_login_never_reaches_the_upstream(mock, home, agent):
    give_provider(agent, home, "https://elsewhere.invalid")
    login = {"accessToken": "made-up", "refreshToken": "r", "expiresAt": 4102444800000, "scopes": ["user:inference"]}
    write(home / ".claude/.credentials.json", {"claudeAiOauth": login})
    keys = {"OPENAI_API_KEY": "openai-key", "ANTHROPIC_API_KEY": "anthropic-key", "OWN_KEY": "own-key"}
    mock.handler = all_done
    command = [*RUN, "--upstream", mock.url, "--model", "chosen", "--", *one_turn(agent, "Say it")]
    assert "All done." in run_isolated(command, mock.port, **place(home, **keys))
    assert keys_sent(mock) == {"no-key"}
    assert "own-key" not in str([request.headers for request in mock.requests])
    assert {request.json["model"] for request in posts(mock)} == {"chosen"}


@pytest.mark.parametrize("agent", ["opencode", "hermes"])
def test_a_provider_that_is_built_into_the_agent_is_used(mock, home, agent):
    """The mock plays an outgoing proxy, so that the upstream can have DeepSeek's host name."""
    mock.handler, options = all_done, place(home, DEEPSEEK_API_KEY="its-key", http_proxy=mock.url)
    flags = ["--upstream", "http://api.deepseek.com/v1", "--model", "deepseek-chat"]
    output = run_isolated([*RUN, *flags, "--", *one_turn(agent, "Say it")], mock.port, **options)
    assert ("All done." in output, "no request" in output) == (True, False), output
    sent = posts(mock)[-1]
    assert (sent.target, sent.header("authorization")) == (
        "http://api.deepseek.com/v1/chat/completions",
        "Bearer its-key",
    )


@pytest.mark.parametrize("agent", ["codex", "claude", "opencode"])
def test_ctrl_c_reaches_it_and_no_process_is_left(mock, home, agent):
    mock.handler = lambda request: request.wait_for_hang_up() if request.body else request.refuse("not found", 404)
    command = [*RUN, "--upstream", mock.url, "--model", "m", "--", *one_turn(agent, "Say it")]
    with (
        contextlib.closing(Terminal()) as terminal,
        isolated(command, mock.port, **place(home), **terminal.options) as run,
    ):
        eventually(lambda: posts(mock), 180)
        network = network_of(run.pid)
        assert len(processes_in(network)) >= 2
        terminal.type(CTRL_C)
        run.wait(60)
        terminal.wait_for("1 given up by the agent")
        eventually(lambda: not processes_in(network))
