"""Unmodified agents, from the copies that `make judges` installs. Each gets a scratch environment and home."""

import json
import re
import shutil
import time

import httpx
import pytest

from tests.support import items, wire
from tests.support.isolated import run_isolated
from tests.support.messages import text
from tests.support.mock import completion, event
from tests.support.running import ROOT

_PATHS = {
    "codex": "agents/node_modules/@openai/codex-*/vendor/*/bin/codex",
    "claude": "agents/node_modules/@anthropic-ai/claude-code-*/claude",
    "opencode": "agents/node_modules/opencode-linux-*/bin/opencode",
    "hermes": "hermes/bin/hermes",
    "pi": "agents/node_modules/.bin/pi",
    "frameworks": "frameworks/bin/python",
}
# All that would reach beyond loopback is off, and so are retries. None of it names a provider.
_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "PI_OFFLINE": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    **{
        f"OPENCODE_DISABLE_{each}": "1"
        for each in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE", "CLAUDE_CODE")
    },
}
_CODEX = """sandbox_mode="danger-full-access"
check_for_update_on_startup=false
analytics.enabled=false
features.plugins=false
"""
_OFF = {"enabled": False}
_HERMES = {
    **dict.fromkeys(("model_catalog", "curator", "lsp", "stt", "compression"), _OFF),
    "auxiliary": {"title_generation": _OFF},
    "security": {"tirith_enabled": False, "allow_lazy_installs": False},
    "agent": {"environment_probe": False},
    "memory": {"memory_enabled": False, "user_profile_enabled": False},
    "_config_version": 33,
}


def installed(name):
    found = max((ROOT / ".tools").glob(_PATHS[name]), default=None, key=str)
    return str(found or pytest.skip(f"{name} is not installed; `make judges` installs it"))


def one_turn(agent, prompt, resume=False, flags=()):
    """The command that has this agent answer once."""
    program, again = [*[shutil.which("node")] * (agent == "pi"), installed(agent), *flags], ["-c"] * resume
    return (
        program
        + {
            "codex": ["exec", "--skip-git-repo-check", *["resume", "--last"] * resume, prompt],
            "claude": ["-p", prompt, *again, "--allowedTools", "Bash(echo:*)"],
            "opencode": ["run", "--pure", "--title", "t", *again, prompt],
            "hermes": ["chat", "-Q", "--max-turns", "20", "-t", "file", *again, "-q", prompt],
            "pi": [*again, "-p", prompt],
        }[agent]
    )


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def recipe(heading, port):
    """The first block of code under this heading of the manual."""
    block = re.search(rf"^## {heading}\n.*?```\w+\n(.*?)```", (ROOT / "docs/agents.md").read_text(), re.M | re.S)[1]
    return block.replace("8484", str(port))


def place(home, **variables):
    """Options for the agent's process."""
    (work := home / "work").mkdir(exist_ok=True)
    return {"env": {"HOME": str(home), "PATH": "/usr/bin:/bin", **_QUIET, **variables}, "cwd": work}


def set_up_codex(home, url=None):
    no_retries = "request_max_retries=0,stream_max_retries=0"  # or a refusal would be sent thirty times
    provider = f'model_providers.p={{name="p",base_url="{url}/v1",env_key="OWN_KEY",{no_retries}}}'
    write(home / ".codex/config.toml", _CODEX + (f'model="m"\nmodel_provider="p"\n{provider}' if url else ""))


def set_up_hermes(home, profile="", others=None, **model):
    # The update check has no switch, and without context_length Hermes looks the model up outside.
    folder = home / (f".hermes/profiles/{profile}" if profile else ".hermes")
    write(folder / ".update_check", {"ts": time.time(), "behind": 0, "rev": None, "ver": "0.19.0"})
    write(folder / "models_dev_cache.json", {"x": {"models": {}}})
    write(folder / "config.yaml", {"model": {"context_length": 131072, **model}, **_HERMES, **(others or {})})


def codex(port, home, prompt, resume=False):
    set_up_codex(home, f"http://127.0.0.1:{port}")
    return run_isolated(one_turn("codex", prompt, resume), port, **place(home, OWN_KEY="made-up"))


def claude_code(port, home, prompt, resume=False):
    variables = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}", "ANTHROPIC_API_KEY": "made-up"}
    return run_isolated([*one_turn("claude", prompt, resume), "--model", "m"], port, **place(home, **variables))


def all_done(request):
    """A mock's handler, for any API."""
    if not request.body:
        request.refuse("not found", 404)
    elif request.body == b"{}":
        request.refuse("there are no messages")
    elif "/chat/" in request.target:
        answer(request, {"content": "All done."})
    else:
        answer(request, [items.said("assistant", "All done.") if "/responses" in request.target else text("All done.")])


def answer(request, said, number=0):
    """`said` is a chat message, or the items or blocks of another API."""
    if isinstance(said, dict) and not request.json.get("stream"):
        request.reply(completion(said))
    elif isinstance(said, dict):
        request.stream(event(said), event({}, "tool_calls" if "tool_calls" in said else "stop"), b"data: [DONE]\n\n")
    else:
        wire.answer(request, said, id=f"msg_{number}")


def script(judge, *replies):
    """A mock's handler. It passes on a real llama-server's verdict, unless that is only about the size."""
    left = list(replies)

    def handler(request):
        verdict = httpx.request(request.method, judge + request.target, content=request.body, trust_env=False)
        if b"exceed_context_size_error" in verdict.content:
            answer(request, left.pop(0), len(left))
        else:
            headers = [("Content-Type", "application/json"), ("Server", verdict.headers["server"])]
            request.reply(verdict.content, verdict.status_code, headers)

    return handler
