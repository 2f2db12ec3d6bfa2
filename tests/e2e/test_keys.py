"""No key reaches a server that it would not have reached without chatmend. Real agents, before two mocks.

Each case keeps server B's URL and key in one of the agent's places. A weaker place has server A's.
"""

import contextlib
import json
import re
import sys

import pytest

from tests.support.agents import all_done, one_turn, place, set_up_codex, set_up_hermes, write
from tests.support.isolated import run_isolated
from tests.support.mock import Mock

RUN = [sys.executable, "-m", "proxy", "run"]


def codex_provider(name, url, **keys):
    lines = [f'[model_providers."{name}"]', f'name = "{name}"', f'base_url = "{url}/v1"']
    return "\n".join(["", *lines, *(f"{key} = {value}" for key, value in keys.items()), ""])


def claude(url, key):
    return {"env": {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": key}}


def opencode(url, key):
    options = {"baseURL": f"{url}/v1", "apiKey": key}
    return {
        "model": "p/m",
        "provider": {"p": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}},
    }


def opencode_by_model(url, key):
    models = {"m": {"provider": {"api": f"{url}/v1"}}}
    own = {"npm": "@ai-sdk/openai-compatible", "api": "http://127.0.0.1:9", "options": {"apiKey": key}}
    return {"model": "q/m", "provider": {"q": {**own, "models": models}}}


def opencode_by_agent(url, key):
    providers = {"q": opencode(url, key)["provider"]["p"]}
    return {"agent": {"build": {"model": "q/m"}}, "provider": providers, "enabled_providers": ["q"]}


def hermes(url, key):
    return {"provider": "custom", "default": "m", "base_url": f"{url}/v1", "api_key": key}


def pi(url, key):
    return {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": key, "models": [{"id": "m"}]}


def give_a(agent, home, a):
    """Returns variables."""
    if agent == "codex":
        set_up_codex(home, a)
    elif agent == "opencode":
        write(home / ".config/opencode/opencode.json", opencode(a, "key-a"))
    elif agent == "hermes":
        set_up_hermes(home, **hermes(a, "key-a"))
    elif agent == "pi":
        write(home / ".pi/agent/models.json", {"providers": {"a": pi(a, "key-a")}})
        write(home / ".pi/agent/settings.json", {"defaultProvider": "a", "defaultModel": "m"})
    usual = {"OPENAI_API_KEY": "key-of-openai", "OWN_KEY": "key-a", "KEY_B": "key-b"}
    return {**usual, **claude(a, "key-a")["env"]} if agent == "claude" else usual


def in_codex(first="", last="", flags=(), **variables):
    def give(home, b):
        config = home / ".codex/config.toml"
        text = config.read_text().replace('model_provider="p"\n', first.replace("URL", b) or 'model_provider="p"\n')
        config.write_text(text + last.replace("URL", b))
        write(home / ".codex/work.config.toml", 'model_provider="q"' + codex_provider("q", b, env_key='"KEY_B"'))
        write(home / ".codex/auth.json", {"OPENAI_API_KEY": "key-b"})
        return [each.replace("URL", b) for each in flags], variables

    return give


def in_file(path, make, flags=(), also=None, **variables):
    def give(home, b):
        for name, content in {path: make(b, "key-b"), **(also or {})}.items():
            write(home / name, content)
        return flags, {name: value.replace("HOME", str(home)).replace("<B>", b) for name, value in variables.items()}

    return give


def in_hermes(flags=(), profile="", dotenv="", active=False, **config):
    def give(home, b):
        filled = json.loads(json.dumps(config).replace("URL", b))
        set_up_hermes(home, profile, filled.pop("others", {}), **filled)
        write(home / ".hermes/.env", dotenv.replace("=URL", f"={b}"))
        write(home / ".hermes/active_profile", profile * active)
        return flags, {}

    return give


def in_pi(path, flags=(), chosen=False, **variables):
    def give(home, b):
        models = json.loads((home / ".pi/agent/models.json").read_text())
        models["providers"]["b"] = pi(b, "KEY_B")
        write(home / path / "models.json", models)
        write(home / path / "auth.json", {"b": {"type": "api_key", "key": "key-b"}})
        if chosen:
            write(home / chosen / "settings.json", {"defaultProvider": "b", "defaultModel": "m"})
        return flags, {name: value.replace("HOME", str(home)) for name, value in variables.items()}

    return give


B_WITH_VARIABLE = codex_provider("b", "URL", env_key='"KEY_B"')
ELSEWHERE = {"work/.claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}}}
MISTYPED = {name: {**each, "cleanupPeriodDays": "30"} for name, each in ELSEWHERE.items()}
NAMED = {"custom_providers": [{"name": "b", "base_url": "URL/v1", "key_env": "KEY_B"}]}
PLACES = {
    "codex: a name with a dot": in_codex(
        'model_provider="llama.cpp"\n', codex_provider("llama.cpp", "URL", experimental_bearer_token='"key-b"')
    ),
    "codex: a header": in_codex('model_provider="b"\n', codex_provider("b", "URL", http_headers='{x-key="key-b"}')),
    "codex: a profile": in_codex(flags=["-p", "work"]),
    "codex: -c for the choice": in_codex(last=B_WITH_VARIABLE, flags=["-c", "model_provider=b"]),
    "codex: -c for the URL": in_codex(
        flags=["-c", 'model_providers.p.base_url="URL/v1"', "-c", "model_providers.p.env_key=KEY_B"]
    ),
    "codex: openai_base_url and a login": in_codex('openai_base_url="URL/v1"\n'),
    "claude: .claude.json": in_file(".claude.json", claude),
    "claude: its settings": in_file(".claude/settings.json", claude),
    "claude: CLAUDE_CONFIG_DIR": in_file("other/settings.json", claude, CLAUDE_CONFIG_DIR="HOME/other"),
    "claude: the project's": in_file("work/.claude/settings.json", claude),
    "claude: the project's local ones": in_file("work/.claude/settings.local.json", claude, also=ELSEWHERE),
    "claude: a project's file that it drops": in_file(".claude/settings.json", claude, also=MISTYPED),
    "claude: --setting-sources": in_file(".claude/settings.json", claude, ["--setting-sources", "user"], ELSEWHERE),
    "opencode: .opencode/opencode.jsonc": in_file(
        "work/.opencode/opencode.jsonc", lambda *b: "// mine\r\n" + json.dumps(opencode(*b))
    ),
    "opencode: ~/.opencode": in_file(".opencode/opencode.json", opencode),
    "opencode: OPENCODE_CONFIG_DIR": in_file("other/opencode.json", opencode, OPENCODE_CONFIG_DIR="HOME/other"),
    "opencode: a parent folder, and a variable": in_file(
        "opencode.json", lambda *_: opencode("{env:URL_B}", "{env:KEY_B}"), URL_B="<B>"
    ),
    "opencode: OPENCODE_CONFIG_CONTENT": in_file(
        "unused", claude, OPENCODE_CONFIG_CONTENT=json.dumps(opencode("<B>", "key-b"))
    ),
    "opencode: a model's own URL": in_file("work/opencode.json", opencode_by_model),
    "opencode: an agent's model, and a list of providers": in_file("work/opencode.json", opencode_by_agent),
    "hermes: -p": in_hermes(["-p", "work"], "work", **hermes("URL", "key-b")),
    "hermes: the active profile": in_hermes([], "work", active=True, **hermes("URL", "key-b")),
    "hermes: a named provider": in_hermes(provider="custom:b", default="m", others=NAMED),
    "hermes: its .env": in_hermes(dotenv="CUSTOM_BASE_URL=URL/v1\n", **hermes("http://127.0.0.1:9", "key-b")),
    "pi: --provider": in_pi(".pi/agent", ["--provider", "b", "--model", "m"]),
    "pi: the project's settings": in_pi(".pi/agent", chosen="work/.pi"),
    "pi: PI_CODING_AGENT_DIR": in_pi("other", chosen="other", PI_CODING_AGENT_DIR="HOME/other"),
}


@pytest.mark.parametrize("name", PLACES)
def test_a_key_goes_only_where_it_would_have_gone(tmp_path, mock, name):
    agent = name.partition(":")[0]
    with contextlib.closing(Mock()) as b:
        mock.handler = b.handler = all_done
        variables = give_a(agent, tmp_path, mock.url)
        flags, more = PLACES[name](tmp_path, b.url)

        def keys_at_a_and_b(*in_front):
            mock.requests, b.requests = [], []
            command = [*in_front, *one_turn(agent, "Say it", flags=flags)]
            output = run_isolated(command, [mock.port, b.port], **place(tmp_path, **{**variables, **more}))
            sent = [set(re.findall(r"key-[\w-]+", str([each.headers for each in at.requests]))) for at in (mock, b)]
            return sent, output

        sent, output = keys_at_a_and_b()
        assert sent == [set(), {"key-b"}], output
        sent, output = keys_at_a_and_b(*RUN, "--agent", agent, "--")
        assert (sent, bool(re.search(r"chatmend: \d+ request", output))) == ([set(), {"key-b"}], True), output
        (at_a, _), output = keys_at_a_and_b(*RUN, "--agent", agent, "--upstream", mock.url, "--model", "m", "--")
        assert at_a <= {"key-a"} and not any(b"Say it" in each.body for each in b.requests), output
        assert ("CUSTOM_BASE_URL in its .env" if name == "hermes: its .env" else "All done.") in output, output


def test_a_login_that_codex_keeps_for_a_gateway_does_not_go_to_openai(tmp_path, mock):
    """The mock plays an outgoing proxy, so that the upstream can have OpenAI's host name."""
    mock.handler = all_done
    set_up_codex(tmp_path, mock.url)
    in_codex('model_provider="g"\n', codex_provider("g", "URL", requires_openai_auth="true"))(tmp_path, mock.url)
    flags = ["--agent", "codex", "--upstream", "http://api.openai.com/v1", "--model", "m", "--"]
    options = place(tmp_path, OPENAI_API_KEY="key-of-openai", OPENAI_BASE_URL="", http_proxy=mock.url)
    assert "All done." in run_isolated([*RUN, *flags, *one_turn("codex", "Say it")], mock.port, **options)
    assert "key-b" not in str([each.headers for each in mock.requests])


def test_codex_with_its_built_in_local_provider(tmp_path, mock):
    mock.handler = all_done
    set_up_codex(tmp_path, "http://127.0.0.1:9")
    in_codex('model_provider="ollama"\n')(tmp_path, "")
    command = [*RUN, "--agent", "codex", "--", *one_turn("codex", "Say it")]
    output = run_isolated(command, mock.port, **place(tmp_path, CODEX_OSS_PORT=str(mock.port)))
    assert "All done." in output and "chatmend: 1 request" in output, output


@pytest.mark.parametrize("agent", ["codex", "opencode"])
def test_an_agents_own_complaint_is_shown(tmp_path, mock, agent):
    write(tmp_path / ".codex/config.toml", "model = mistyped")
    write(tmp_path / ".config/opencode/opencode.json", {"model": ["mistyped"]})
    output = run_isolated([*RUN, "--agent", agent, "--", *one_turn(agent, "Say it")], mock.port, **place(tmp_path))
    assert re.search(r"It said: .*(config\.toml|opencode\.json)", output), output
