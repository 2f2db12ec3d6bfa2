"""What `run` finds out about a local server, and tells an agent. The servers are mocks."""

import json
import tomllib

import pytest

from proxy.apis import CHAT
from proxy.config import Settings
from proxy.launch.agents import AGENTS
from proxy.launch.agents.agent import Configured, Target
from proxy.launch.command import Command
from proxy.launch.offer import context_of, offer_of
from proxy.upstream.routing import Upstreams

SIZES = {
    "Copilot": ({"capabilities": {"limits": {"max_prompt_tokens": 4096}}}, None, None),
    "Anthropic": ({"max_input_tokens": 4096}, None, None),
    "a router's flags": ({"status": {"args": ["llama-server", "--ctx-size", "4096"]}}, None, None),
    "a router's model": ({}, "/props?model=m&autoload=false", {"default_generation_settings": {"n_ctx": 4096}}),
    "Ollama": (
        {},
        "/api/ps",
        {"models": [{"name": "x", "context_length": 9}, {"name": "m:latest", "context_length": 4096}]},
    ),
    "LM Studio": (
        {},
        "/api/v1/models",
        {"models": [{"loaded_instances": [{"id": "m", "config": {"context_length": 4096}}]}]},
    ),
}


@pytest.mark.parametrize("server", SIZES)
def test_the_context_size_is_found(mock, server):
    entry, path, page = SIZES[server]
    mock.handler = lambda request: request.reply({"data": [{"id": "other"}, {"id": "m", **entry}]})
    mock.front_page = lambda request: request.reply(page) if request.target == path else request.refuse("no", 404)
    upstream = Upstreams(Settings(upstream=f"{mock.url}/v1"), {}).default
    offer = offer_of(upstream, None)
    assert [context_of(model, offer, upstream) for model in ("m", "other")] == [4096, None]


def test_only_a_server_on_the_users_own_network_is_local():
    hosts = {
        "127.0.0.1": True,
        "192.168.1.9": True,
        "gpu": True,
        "gpu.local": True,
        "example.com": False,
        "8.8.8.8": False,
    }
    assert {host: Upstreams(Settings(upstream=f"http://{host}"), {}).default.is_local for host in hosts} == hosts


def limit_of(name, patience, own):
    """Return the limit on silence that the agent is given, if its user has set `own`."""
    environment = {"CLAUDE_STREAM_IDLE_TIMEOUT_MS": str(own)} if own else {}
    agent = AGENTS[name](Command((name,)), environment)
    agent._providers, agent._chosen, agent._session_provider = {"p": {"stream_idle_timeout_ms": own}}, "p", None
    agent._config, agent._content = {"provider": {"p": {"options": {"chunkTimeout": own}}}}, {}
    to = Target("http://proxy", "http://proxy/v1", CHAT, "p", None, None, None, False, patience)
    redirect = agent.redirect(Configured({"p": "http://server"}, "p"), to)
    if name == "codex":
        return tomllib.loads(redirect.flags[-1])["model_providers"]["p"].get("stream_idle_timeout_ms", own)
    if name == "opencode":
        return json.loads(redirect.variables["OPENCODE_CONFIG_CONTENT"])["provider"]["p"]["options"].get(
            "chunkTimeout", own
        )
    return int(redirect.variables.get("CLAUDE_STREAM_IDLE_TIMEOUT_MS", 0)) or own


@pytest.mark.parametrize("agent", ["codex", "claude", "opencode"])
def test_an_agent_waits_longer_for_a_local_server_unless_its_user_has_set_a_limit(agent):
    assert [limit_of(agent, 1_800_000, None), limit_of(agent, 1_800_000, 7), limit_of(agent, None, None)] == [
        1_800_000,
        7,
        None,
    ]


def test_a_websocket_is_turned_down_so_that_codex_uses_http_at_once(proxy, upstream):
    headers = {"connection": "Upgrade", "upgrade": "websocket", "sec-websocket-key": "AAAA"}
    assert (proxy.client.get("/v1/responses", headers=headers).status_code, upstream.requests) == (426, [])
