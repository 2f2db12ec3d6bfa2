"""The recipes in docs/agents.md, as they are written there, with the real programs and a mock upstream."""

import shlex
import shutil

import pytest
import yaml

from tests.support.agents import all_done, installed, one_turn, place, recipe, set_up_codex, set_up_hermes, write
from tests.support.isolated import run_isolated
from tests.support.running import ROOT

LANGCHAIN = """
from langchain.agents import create_agent
print(create_agent("openai:MODEL").invoke({"messages": "Say it"})["messages"][-1].content)
"""
AGENTS_SDK = """
from agents import Agent, Runner
print(Runner.run_sync(Agent(name="a", model="MODEL"), "Say it").final_output)
"""
PYDANTIC_AI = """
from pydantic_ai import Agent
print(Agent("openai-chat:MODEL").run_sync("Say it").output)
"""
# Its last turn is a call without a result. docs/agents.md has the line that gets this past pydantic-ai's own check.
UNANSWERED = """
from pydantic_ai import Agent, UserError
from pydantic_ai.messages import ModelRequest, ModelResponse, ToolCallPart
agent = Agent("openai-chat:MODEL")
history = [ModelRequest.user_text_prompt("Read it"), ModelResponse([ToolCallPart("read", "{}", "c1")])]
try:
    agent.run_sync("Say it", message_history=history)
except UserError as error:
    assert "unprocessed tool calls" in str(error)
    print(agent.run_sync(message_history=[*history, ModelRequest.user_text_prompt("Say it")]).output)
"""
VERCEL = """
import { generateText } from "ai";
import { openai } from "@ai-sdk/openai";
console.log((await generateText({ model: openai.chat("MODEL"), prompt: "Say it" })).text);
"""


@pytest.fixture
def follow(proxy, upstream, tmp_path):
    """Runs a command, and checks that it was answered through the proxy with the recipe's key and model."""

    def run(command):
        upstream.handler, before = all_done, proxy.metric("api_requests_total")
        assert "All done." in run_isolated(command, proxy.port, **place(tmp_path, API_KEY="made-up"))
        sent = [request for request in upstream.requests if request.body][-1]
        key = sent.header("x-api-key") or sent.header("authorization").removeprefix("Bearer ")
        assert (sent.json["model"], key, proxy.metric("api_requests_total") > before) == ("MODEL", "made-up", True)

    return run


def in_shell(line, program, command):
    return ["/bin/sh", "-c", line.replace(program, shlex.join(command))]


def test_codex(follow, proxy, tmp_path):
    set_up_codex(tmp_path)
    file = tmp_path / ".codex/config.toml"
    write(file, file.read_text() + recipe("Codex", proxy.port))
    follow(one_turn("codex", "Say it"))


def test_claude_code(follow, proxy):
    follow(in_shell(recipe("Claude Code", proxy.port), "claude", one_turn("claude", "Say it")))


def test_opencode(follow, proxy, tmp_path):
    write(tmp_path / "work/opencode.json", recipe("opencode", proxy.port))
    follow(one_turn("opencode", "Say it"))


def test_pi(follow, proxy, tmp_path):
    write(tmp_path / ".pi/agent/models.json", recipe("pi", proxy.port))
    follow([*one_turn("pi", "Say it"), "--provider", "chatmend", "--model", "MODEL"])


def test_hermes(follow, proxy, tmp_path):
    set_up_hermes(tmp_path, **yaml.safe_load(recipe("Hermes Agent", proxy.port))["model"])
    follow(one_turn("hermes", "Say it"))


@pytest.mark.parametrize(
    "program",
    [LANGCHAIN, AGENTS_SDK, PYDANTIC_AI, UNANSWERED, VERCEL],
    ids=["LangChain", "Agents SDK", "pydantic-ai", "unanswered", "Vercel"],
)
def test_frameworks(follow, proxy, tmp_path, program):
    command = [installed("frameworks"), "-c", program]
    if program is VERCEL:
        (tmp_path / "node_modules").symlink_to(ROOT / ".tools/agents/node_modules")
        command = [shutil.which("node"), "--input-type=module", "-e", program]
    follow(in_shell(recipe("SDKs and frameworks", proxy.port), "python app.py", command))
