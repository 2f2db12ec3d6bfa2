"""Hermes Agent. It chooses its key, its API and its prompt caching by the URL, so it has to keep its own.

A hook that its Python loads at start-up tells that URL, and later sends those requests to the proxy.
"""

import atexit
import json
import os
import re
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from proxy.codec import object_in

from ..command import Redirect
from .agent import Agent, Configured, Target, mapping, route, urls_among

_HOOK = Path(__file__).with_name("hermes_hook")
_APIS = {"chat_completions": "chat", "codex_responses": "responses", "anthropic_messages": "messages"}
# By our name for the provider, where its own differs.
_BUILT_IN = {"claude": "anthropic", "kimi": "kimi-coding", "openai": "openai-api", "dashscope": "alibaba"}
_LAUNCHER = re.compile(rb'\A#!.*^unset PYTHONPATH$.*^exec "([^"$]+)" "\$@"$', re.DOTALL | re.MULTILINE)


class Hermes(Agent):
    title = "Hermes Agent"
    apis = ("chat",)
    why_silent = "It may have fallen back on another provider."

    def ask(self, wanted: str | None) -> Configured:
        self._skip_launcher()
        question = {
            "provider": self.command.value_of("--provider"),
            "model": self.own_model(),
            "also": _BUILT_IN.get(wanted or "", wanted),
        }
        variables = {**self._with_hook(), "VIA_CHATMEND_QUESTION": json.dumps(question)}
        profile = ["--profile", name] if (name := self.command.value_of("-p", "--profile")) else []
        answer = object_in(self.output_of(*profile, "--version", variables=variables).strip().rpartition(b"\n")[2])
        if "providers" not in answer:
            raise self.unsure("it did not tell its provider when asked")
        self._has_fixed_url = answer["has_fixed_url"]
        providers = mapping(answer["providers"])
        return Configured(
            urls_among({name: each["url"] for name, each in providers.items()}),
            answer["chosen"],
            self.own_model() or answer["model"],
            answer["has_context"],
            {name: _APIS.get(each["api"], "chat") for name, each in providers.items()},
        )

    def redirect(self, configured: Configured, to: Target) -> Redirect:
        flags = ["--model", to.model] if to.model and not self.own_model() else []
        variables = self._with_hook() | route(configured.urls[to.provider] if to.provider else to.url, to)
        if to.provider is None and self._has_fixed_url:
            raise self.unsure("CUSTOM_BASE_URL in its .env would take its requests past the proxy")
        if to.provider is None:  # OPENAI_BASE_URL keeps it from starting its set-up
            variables |= dict.fromkeys(("CUSTOM_BASE_URL", "OPENAI_BASE_URL"), to.base)
        if to.provider is None or to.provider != configured.chosen:
            flags += ["--provider", to.provider or "custom"]
        # Only a folder of managed settings can tell it the size, and an administrator's own must not be hidden.
        if to.context and not (self.environment.get("HERMES_MANAGED_DIR") or os.path.isdir("/etc/hermes")):
            variables["HERMES_MANAGED_DIR"] = folder = tempfile.mkdtemp(prefix="chatmend-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            Path(folder, "config.yaml").write_text(json.dumps({"model": {"context_length": to.context}}))
        return Redirect(flags, variables, behind=("--provider",))

    def _with_hook(self) -> dict[str, str]:
        return {"PYTHONPATH": os.pathsep.join(filter(None, (str(_HOOK), self.environment.get("PYTHONPATH"))))}

    def _skip_launcher(self) -> None:
        """Its installer writes a script that only clears Python's variables, and would clear the hook's too."""
        with suppress(OSError), open(shutil.which(self.command.words[0]) or "", "rb") as file:
            if launcher := _LAUNCHER.match(file.read(4096)):
                self.command = replace(self.command, words=(os.fsdecode(launcher[1]), *self.command.words[1:]))
                self.environment = {k: v for k, v in self.environment.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
