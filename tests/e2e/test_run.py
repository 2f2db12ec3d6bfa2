"""`chatmend run` with unmodified agents. The answers are scripted."""

import contextlib
import json
import re
import sys
from itertools import pairwise

import httpx
import pytest

from tests.support import wire
from tests.support.agents import all_done, installed, one_turn, place, script, set_up_codex, set_up_hermes, write
from tests.support.isolated import isolated, network_of, processes_in, run_isolated
from tests.support.items import function_call, said, tool_use
from tests.support.llama import TEMPLATES, llama_server
from tests.support.messages import call, text
from tests.support.mock import Mock
from tests.support.running import ROOT, eventually
from tests.support.terminal import CTRL_C, Terminal

RUN = [sys.executable, "-m", "proxy", "run"]
SUM = "echo $((6*7))"
DONE = {
    "codex": [said("assistant", "All done.")],
    "claude": [text("All done.")],
    "opencode": {"content": "All done."},
    "hermes": {"content": "All done."},
    "pi": {"content": "All done."},
}
CALLS = {
    "codex": [function_call(arguments=json.dumps({"cmd": SUM}), name="exec_command")],
    "claude": [tool_use("c1", {"command": "echo 42"}, "Bash")],
    "opencode": {"tool_calls": [{**call("c1", json.dumps({"command": SUM, "description": "d"}), "bash"), "index": 0}]},
    "hermes": {"tool_calls": [{**call("c1", '{"path": "answer.txt"}'), "index": 0}]},
    "pi": {"tool_calls": [{**call("c1", json.dumps({"command": SUM}), "bash"), "index": 0}]},
}
FILES = {
    "codex": ".codex/config.toml",
    "claude": ".claude/settings.json",
    "opencode": ".config/opencode/opencode.json",
    "hermes": ".hermes/config.yaml",
    "pi": ".pi/agent/models.json",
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
    elif agent == "pi":
        provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": "own-key", "models": [{"id": "m"}]}
        write(home / FILES[agent], {"providers": {"p": provider}})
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
    output = run_isolated(
        [*RUN, "--agent", agent, "--upstream", mock.url, "--context", "100000", "--", *one_turn(agent, "Say it")],
        mock.port,
        **options,
    )
    assert "All done." in output
    assert keys_sent(mock) == {"no-key"}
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
    output = run_isolated([*RUN, "--agent", agent, "--", *one_turn(agent, "Go on", resume=True)], mock.port, **options)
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
    command = [*RUN, "--agent", agent, "--upstream", mock.url, "--model", "chosen", "--", *one_turn(agent, "Say it")]
    assert "All done." in run_isolated(command, mock.port, **place(home, **keys))
    assert keys_sent(mock) == {"no-key"}
    assert "own-key" not in str([request.headers for request in mock.requests])
    assert {request.json["model"] for request in posts(mock)} == {"chosen"}


@pytest.mark.parametrize("agent", ["opencode", "hermes", "pi"])
def test_a_provider_that_is_built_into_the_agent_is_used(mock, home, agent):
    """The mock plays an outgoing proxy, so that the upstream can have DeepSeek's host name."""
    mock.handler, options = all_done, place(home, DEEPSEEK_API_KEY="its-key", http_proxy=mock.url)
    flags = ["--agent", agent, "--upstream", "http://api.deepseek.com/v1", "--model", "deepseek-v4-pro"]
    output = run_isolated([*RUN, *flags, "--", *one_turn(agent, "Say it")], mock.port, **options)
    assert ("All done." in output, "no request" in output) == (True, False), output
    sent = posts(mock)[-1]
    assert re.fullmatch(r"http://api.deepseek.com(/v1)?/chat/completions", sent.target)
    assert sent.header("authorization") == "Bearer its-key"


@pytest.mark.parametrize("agent", ["codex", "claude", "opencode"])
def test_ctrl_c_reaches_it_and_no_process_is_left(mock, home, agent):
    mock.handler = lambda request: request.wait_for_hang_up() if b"Say it" in request.body else all_done(request)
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


def run_with(mock, home, agent, *flags, resume=False, own_flags=(), **variables):
    command = [
        *RUN,
        "--agent",
        agent,
        *flags,
        "--",
        *one_turn(agent, "Go on" if resume else "Say it", resume, own_flags),
    ]
    return run_isolated(command, mock.port, **place(home, **variables))


@pytest.mark.parametrize("agent", DONE)
@pytest.mark.parametrize("has_provider", [False, True])
def test_a_key_that_the_user_names_is_sent_and_only_the_command_can_use_it(mock, home, agent, has_provider):
    give_provider(agent, home, mock.url) if has_provider else None
    mock.handler, flags = all_done, ["--upstream", mock.url, "--model", "m", "--api-key-env", "NAMED"]
    output = run_with(mock, home, agent, *flags, NAMED="named-key", OWN_KEY="own-key")
    assert ("All done." in output, keys_sent(mock)) == (True, {"named-key"}), output
    assert not any(request.header("x-chatmend-token") for request in mock.requests)


def test_the_readmes_line_puts_a_shell_tool_in_the_prompt_and_codex_compacts_in_time(tool, mock, home):
    """The real server renders and counts each request. The answers are scripted, and report its count."""
    tool("llama-server")
    prompts, size = [], 200_000  # the toy model takes about a token for each byte

    def handler(request):
        reply = httpx.request(request.method, judge + request.target, content=request.body, trust_env=False)
        if (count := re.search(rb'"n_prompt_tokens":(\d+)', reply.content)) is None:
            body = reply.content.replace(b'"n_ctx":512', b'"n_ctx":%d' % size)
            return request.reply(
                body, reply.status_code, [("Content-Type", "application/json"), ("Server", "llama.cpp")]
            )
        prompts.append((int(count[1]), request.json))
        command = json.dumps({"cmd": "seq 100000 102500"})
        is_over = len(prompts) > 22 or b"COMPACTION" in json.dumps(request.json["input"][-1]).encode()
        said_now = DONE["codex"] if is_over else [function_call(f"c{len(prompts)}", command, "exec_command")]
        usage = {"input_tokens": int(count[1]), "output_tokens": 1, "total_tokens": int(count[1]) + 1}
        return wire.answer(request, said_now, usage=usage)

    with llama_server(TEMPLATES / "llama.cpp/Qwen3.5-4B.jinja", "-c", "512") as judge:
        mock.handler, line = handler, re.search(r"chatmend run (.*) -- codex", (ROOT / "README.md").read_text())[1]
        command = [*RUN, *line.split(), "--", *one_turn("codex", "Say it")]
        output = run_isolated(command, {8080: mock.port}, **place(home))
        first = prompts[0][1]
        renamed = {**first, "tools": [each for each in first["tools"] if each.get("name") != "exec_command"]}
        without = httpx.post(f"{judge}/v1/responses", json=renamed, trust_env=False).json()["error"]["n_prompt_tokens"]
    counts = [count for count, _ in prompts]
    assert ("All done." in output, counts[0] > without + 200) == (True, True), output
    assert size / 2 < max(counts) < size and any(later < earlier / 2 for earlier, later in pairwise(counts)), counts


def test_codex_with_its_default_model_keeps_its_tools_and_is_told_what_the_server_skips(judge, mock, home):
    mock.handler = script(judge, DONE["codex"])
    config = home / FILES["codex"]
    config.write_text(
        config.read_text() + f'model_provider="p"\nmodel_providers.p={{name="p",base_url="{mock.url}/v1"}}'
    )
    output = run_with(mock, home, "codex", "--context", "100000", "--profile", "llama-server")
    assert ("All done." in output, "of the type custom" in output) == (True, True), output
    assert {"exec", "wait"} <= {each["name"] for each in posts(mock)[-1].json["tools"]}


@pytest.mark.parametrize("how", ["--last", "its id"])
def test_a_codex_session_that_began_under_run_resumes_once_the_user_has_a_provider_there(mock, home, how):
    mock.handler = all_done
    run_with(mock, home, "codex", "--upstream", mock.url, "--model", "m")
    session = how if how == "--last" else mock.last.header("session-id")
    give_provider("codex", home, mock.url)
    command = [*RUN, "--", *(session if word == "--last" else word for word in one_turn("codex", "Go on", True))]
    output = run_isolated(command, mock.port, **place(home, OWN_KEY="own-key"))
    assert ("All done." in output, b"Say it" in mock.last.body, b"Go on" in mock.last.body) == (True,) * 3, output
    assert mock.last.header("authorization") == "Bearer own-key"


@pytest.mark.parametrize(
    ("url", "path"),
    [("http://openrouter.ai/api/v1", "/api/v1/chat/completions"), ("http://api.x.ai/v1", "/v1/responses")],
)
def test_hermes_keeps_its_api_and_its_cache_markers(mock, home, url, path):
    """The mock plays an outgoing proxy, so that the upstream can have the provider's host name."""
    set_up_hermes(home, provider="custom", default="anthropic/claude-sonnet-4.6", base_url=url)
    launcher = f'#!/bin/sh\nunset PYTHONPATH\nunset PYTHONHOME\nexec "{installed("hermes")}" "$@"\n'
    write(home / "hermes", launcher)
    (home / "hermes").chmod(0o755)
    mock.handler, keys = all_done, {"OPENROUTER_API_KEY": "its-key", "XAI_API_KEY": "its-key", "X_API_KEY": "its-key"}
    command = [*RUN, "--", home / "hermes", *one_turn("hermes", "Say it")[1:]]
    output = run_isolated(command, mock.port, **place(home, http_proxy=mock.url, **keys))
    assert ("All done." in output, "1 healthy" in output or "1 repaired" in output) == (True, True), output
    assert posts(mock)[-1].target.endswith(path) and (b"cache_control" in posts(mock)[-1].body) == ("openrouter" in url)


def test_claude_code_hermes_and_pi_are_told_the_servers_context_size(mock, home):
    def handler(request):
        request.reply({"data": [{"id": "m", "meta": {"n_ctx": 40_000}}]}) if not request.body else all_done(request)

    mock.handler, flags = handler, ["--upstream", mock.url]
    assert '"contextWindow":40000' in run_with(mock, home, "claude", *flags, own_flags=["--output-format", "json"])
    assert "40,000" in run_with(mock, home, "hermes", *flags)  # which is too little for it
    assert "All done." in run_with(mock, home, "pi", *flags)
    assert max(mock.last.json.get(key, 0) for key in ("max_tokens", "max_completion_tokens")) == 10_000


@pytest.mark.parametrize("port", [9931, 8080])
def test_the_name_llama_server_finds_either_port_even_if_it_starts_later(mock, home, port):
    program = """
import http.server, os, sys, threading, httpx
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()
server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print("got", httpx.get(os.environ["OPENAI_BASE_URL"] + "/models").status_code)
"""
    command = [*RUN, "--upstream", "llama-server", "--", sys.executable, "-c", program]
    assert "got 204" in run_isolated([*command, str(port)], mock.port, **place(home))
    assert "got 200" in run_isolated([*command, "1234"], {port: mock.port}, **place(home))


def test_the_name_llama_server_keeps_to_the_port_of_the_agents_own_provider(mock, home):
    give_provider("codex", home, "http://127.0.0.1:8080")
    with contextlib.closing(Mock()) as other:
        mock.handler = other.handler = all_done
        command = [*RUN, "--agent", "codex", "--upstream", "llama-server", "--", *one_turn("codex", "Say it")]
        output = run_isolated(command, {8080: mock.port, 9931: other.port}, **place(home, OWN_KEY="own-key"))
        assert ("All done." in output, keys_sent(mock), other.requests) == (True, {"own-key"}, []), output


def test_claude_code_keeps_the_limits_in_its_settings(mock, home):
    def handler(request):
        request.reply({"data": [{"id": "m", "meta": {"n_ctx": 40_000}}]}) if not request.body else all_done(request)

    own = {"ANTHROPIC_BASE_URL": mock.url, "ANTHROPIC_AUTH_TOKEN": "k", "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "4000"}
    write(home / FILES["claude"], {"env": own})
    mock.handler = handler
    assert "All done." in run_with(mock, home, "claude")
    assert posts(mock)[-1].json["max_tokens"] == 4000
