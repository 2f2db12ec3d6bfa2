"""Unmodified Codex and Claude Code, from the copies that `make judges` installs."""

import json

import pytest

from tests.support.isolated import run_isolated
from tests.support.running import ROOT

_PACKAGES = ROOT / ".tools/agents/node_modules"


def _program(pattern):
    found = next(_PACKAGES.glob(pattern), None)
    return str(found or pytest.skip("Codex and Claude Code are not installed; `make judges` installs them (needs npm)"))


def _run(command, port, home, **variables):
    (work := home / "work").mkdir(exist_ok=True)
    return run_isolated(command, port, {"HOME": str(home), "PATH": "/usr/bin:/bin", **variables}, work)


def codex(port, home, prompt, resume=False):
    provider = f'name="p",base_url="http://127.0.0.1:{port}/v1",env_key="OPENAI_API_KEY"'
    no_retries = "request_max_retries=0,stream_max_retries=0"  # or a refusal would be sent thirty times
    values = {"model": "m", "model_provider": "p", "sandbox_mode": "danger-full-access"}
    values |= dict.fromkeys(("check_for_update_on_startup", "analytics.enabled", "features.plugins"), False)
    lines = [f"{key}={json.dumps(value)}" for key, value in values.items()]
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex/config.toml").write_text("\n".join([*lines, f"model_providers.p={{{provider},{no_retries}}}"]))
    command = [_program("@openai/codex-*/vendor/*/bin/codex"), "exec", "--skip-git-repo-check"]
    return _run([*command, *(["resume", "--last"] if resume else []), prompt], port, home, OPENAI_API_KEY="made-up")


def claude_code(port, home, prompt, resume=False):
    command = [_program("@anthropic-ai/claude-code-*/claude"), "-p", prompt, "--model", "m"]
    return _run(
        [*command, *(["-c"] if resume else []), "--allowedTools", "Bash(echo:*)"],
        port,
        home,
        ANTHROPIC_BASE_URL=f"http://127.0.0.1:{port}",
        ANTHROPIC_API_KEY="made-up",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        CLAUDE_CODE_MAX_RETRIES="0",
    )
