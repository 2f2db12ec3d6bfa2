"""Claude Code. `auth status` tells its base URL, but leaves out a project's settings."""

import json
import os
import re
import tempfile
from pathlib import Path

from ..command import Redirect
from .agent import TOKEN_VARIABLE, Agent, Configured, Target

_URL = "ANTHROPIC_BASE_URL"
_CONTEXT, _OUTPUT = "CLAUDE_CODE_MAX_CONTEXT_TOKENS", "CLAUDE_CODE_MAX_OUTPUT_TOKENS"
_TIME_LIMITS = ("API_TIMEOUT_MS", "CLAUDE_STREAM_IDLE_TIMEOUT_MS", "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS")
_LEAST_CONTEXT = 40_000  # Told of less, it compacts on every turn and then gives up.
_UNSET = "http://unset.invalid"
_USUAL_URL = "https://api.anthropic.com"
_STATUS = re.compile(r"^(Auth token|API key|Login method|Not logged in|Anthropic base URL|API provider)", re.MULTILINE)
_OTHER_WAYS_IN = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS"),
    *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"),
)
_FILES = {"project": ".claude/settings.json", "local": ".claude/settings.local.json"}


class Claude(Agent):
    title = "Claude Code"
    apis = ("messages",)
    uses_sdk_keys = True
    why_silent = "Managed settings or a cloud provider can take them elsewhere, and --bg needs `chatmend serve`."
    refused_flags = {"--settings": "it takes only one, and chatmend needs it. Move yours to its settings file"}  # noqa: RUF012

    def ask(self, wanted: str | None) -> Configured:
        sources = self.command.value_of("--setting-sources")
        flags: list[str] = [each for each in ("--bare", "--restricted") if each in self.command.arguments]
        flags += [] if sources is None else [f"--setting-sources={sources}"]
        users_url = self._stated_url(flags, {})
        in_use = [] if "--restricted" in flags else [e for e in _FILES if sources is None or e in sources]
        url = self._project_url(in_use, users_url)
        is_told = bool(self.environment.get(_CONTEXT))
        return Configured({"anthropic": url}, "anthropic", self.own_model(), is_told)

    def takes_token(self, provider: str) -> bool:
        return False  # and a new provider loses nothing, since a session is tied to none

    def redirect(self, configured: Configured, to: Target) -> Redirect:
        variables, flags = {_URL: to.url}, ["--model", to.model] if to.model and not self.own_model() else []
        if to.model:
            variables |= {f"ANTHROPIC_DEFAULT_{each}_MODEL": to.model for each in ("HAIKU", "SONNET", "OPUS")}
        limits = {name: self.environment.get(name, str(to.patience)) for name in _TIME_LIMITS if to.patience}
        if to.context:  # It keeps room for the longest answer, which could be the whole of a small context.
            limits[_OUTPUT] = self.environment.get(_OUTPUT, str(to.max_output))
        if to.context and to.context >= _LEAST_CONTEXT:
            limits[_CONTEXT] = str(to.context)
            variables |= {_CONTEXT: limits[_CONTEXT]} if to.is_context_chosen or not to.provider else {}
        # Its settings win over the environment, and --settings over them.
        if not to.token:
            return Redirect(["--settings", json.dumps({"env": variables}), *flags], variables | limits)
        # Without a key from a helper it would send its Anthropic login.
        settings = {"env": variables | dict.fromkeys(_OTHER_WAYS_IN, ""), "apiKeyHelper": f"printenv {TOKEN_VARIABLE}"}
        return Redirect(["--settings", json.dumps(settings), *flags], {**variables, **limits, TOKEN_VARIABLE: to.token})

    def _project_url(self, sources: list[str], url: str) -> str:
        here = Path.cwd()
        root = next((each for each in (here, *here.parents) if os.path.exists(each / ".git")), here)
        read = [(here, "project"), (root, "local"), (here, "local")]  # a later one wins
        users = Path(self.environment.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "settings.json")
        paths = {(folder, source): folder / _FILES[source] for folder in (here, *here.parents) for source in sources}
        found = {place: each for place, path in paths.items() if path != users and (each := self._url_in(path))}
        url = next((found[place] for place in reversed(read) if place in found), url)
        for place in found.keys() - read:
            if found[place] != url:
                raise self.unsure(f"{paths[place]} names another base URL, and may apply in this folder")
        return url

    def _url_in(self, path: Path) -> str | None:
        """It drops a whole file for one bad value, so it is asked about a copy that stands for the user's settings."""
        try:
            data = path.read_bytes()
        except OSError:
            return None
        if _URL.encode() not in data.replace(b"\0", b""):
            return None
        with tempfile.TemporaryDirectory(prefix="chatmend-") as folder:
            Path(folder, "settings.json").write_bytes(data)
            url = self._stated_url([], {"CLAUDE_CONFIG_DIR": folder, _URL: _UNSET})
        return None if url == _UNSET else url

    def _stated_url(self, flags: list[str], variables: dict[str, str]) -> str:
        status = self.output_of(*flags, "auth", "status", "--text", variables=variables).decode(errors="replace")
        if not _STATUS.search(status):
            raise self.unsure("`claude auth status` did not tell its base URL")
        stated = re.search(r"^Anthropic base URL: (\S+)", status, re.MULTILINE)
        return stated[1] if stated else _USUAL_URL
