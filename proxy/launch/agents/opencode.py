"""opencode. `debug config` prints its settings, from all its files and variables."""

import json
import os
import re
from typing import Any

from proxy.codec import object_in
from proxy.config import ConfigError
from proxy.history.content import dig, text_of
from proxy.upstream.providers import PROVIDERS

from ..command import Redirect
from .agent import NEW_PROVIDER, TOKEN_HEADER, TOKEN_VARIABLE, Agent, Configured, Target, mapping, merged, urls_among

_CONTENT = "OPENCODE_CONFIG_CONTENT"
_PACKAGES = {"chat": "@ai-sdk/openai-compatible", "responses": "@ai-sdk/openai", "messages": "@ai-sdk/anthropic"}
# Its name for each provider that is built into it, and ours.
_BUILT_IN = {
    **{name: name for name in ("cerebras", "deepseek", "groq", "mistral", "openai", "openrouter", "xai")},
    "anthropic": "claude",
    "moonshotai": "kimi",
}
_URL_VARIABLES = {"openai": "OPENAI_BASE_URL", "anthropic": "ANTHROPIC_BASE_URL"}
_USUAL_CONTEXT = 128_000
_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*")|,(?=\s*[\]}])')


class Opencode(Agent):
    title = "opencode"
    apis = ("chat", "responses", "messages")
    why_silent = "The model that it used may belong to another provider."
    refused_flags = {"--attach": "the server that it attaches to makes the requests"}  # noqa: RUF012

    def ask(self, wanted: str | None) -> Configured:
        self._content = self._given_content()
        # It can be told to work in another folder, whose settings then apply.
        first = self.command.arguments[:1]
        folder = self.command.value_of("--dir") or next(filter(os.path.isdir, first), None)
        output = self.output_of("debug", "config", *["--pure"] * ("--pure" in self.command.arguments), folder=folder)
        if not (config := object_in(output[output.find(b"{") :])):
            raise self.unsure("`opencode debug config` did not print its settings")
        self._config, providers = config, mapping(config.get("provider"))
        urls = {
            name: self.environment.get(_URL_VARIABLES.get(name, "")) or PROVIDERS[ours].url
            for name, ours in _BUILT_IN.items()
        }
        agent = self.command.value_of("--agent") or text_of(config.get("default_agent")) or "build"
        given = self.command.value_of("-m", "--model") or dig(config, "agent", agent, "model") or config.get("model")
        chosen, _, model = text_of(given or (len(providers) == 1 and next(iter(providers)))).partition("/")
        for name, each in providers.items():
            usual, models = dig(each, "api") or urls.get(name), mapping(dig(each, "models")).values()
            own = {dig(each, "options", "baseURL") or dig(one, "provider", "api") or usual for one in models or [None]}
            if len(own) > 1 and name == chosen:
                raise self.unsure(f"the models of its provider {name} have different URLs")
            urls[name] = own.pop() if len(own) == 1 else None
        has_context = bool(dig(providers, chosen, "models", model, "limit", "context"))
        return Configured(urls_among(urls), chosen or None, model or None, has_context)

    def own_model(self) -> str | None:
        if (given := super().own_model()) is None:
            return None
        provider, _, model = given.partition("/")
        if provider != NEW_PROVIDER or not model:
            raise ConfigError(f"{self.title} would not send {given} to this upstream; write {NEW_PROVIDER}/MODEL")
        return model

    def redirect(self, configured: Configured, to: Target) -> Redirect:
        name, token = to.provider or NEW_PROVIDER, f"{{env:{TOKEN_VARIABLE}}}"
        provider: dict[str, Any] = {"options": {"baseURL": to.base}}
        if to.provider is None:
            provider = {"npm": _PACKAGES[to.api.name], "options": {"baseURL": to.base, "apiKey": token}}
        if to.token:
            provider["options"]["headers"] = {TOKEN_HEADER: token}
        for limit in ("headerTimeout", "chunkTimeout") if to.patience else ():
            if dig(self._config, "provider", name, "options", limit) is None:
                provider["options"][limit] = to.patience
        context = to.context or (None if to.provider else _USUAL_CONTEXT)  # without a limit it never compacts
        if model := to.model or (configured.model if context and name == configured.chosen else None):
            provider["models"] = {model: {"limit": {"context": context, "output": to.max_output}} if context else {}}
        content: dict[str, Any] = {"provider": {name: provider}}
        flags = []
        if isinstance(enabled := self._config.get("enabled_providers"), list) and name not in enabled:
            content["enabled_providers"] = [*enabled, name]
        own = self.command.value_of("-m", "--model")
        if own and not own.startswith(f"{name}/"):
            raise ConfigError(f"{self.title} would not send {own} to this upstream; write {name}/MODEL")
        if own is None and (to.model or name != configured.chosen):
            content["model"] = f"{name}/{to.model or self._only_model(name)}"
            agents = mapping(self._config.get("agent")).items()
            leading = [key for key, each in agents if dig(each, "model") and dig(each, "mode") != "subagent"]
            content["agent"] = {key: {"model": content["model"]} for key in leading}
            # A resumed session's own model wins over the setting, and most subcommands refuse the flag.
            if self.command.value_of("-c", "--continue", "-s", "--session") is not None:
                flags = ["--model", content["model"]]
        variables = {_CONTENT: json.dumps(merged(self._content, content))}
        return Redirect(flags, variables | ({TOKEN_VARIABLE: to.token} if to.token else {}))

    def _only_model(self, provider: str) -> str:
        if len(models := mapping(dig(self._config, "provider", provider, "models"))) != 1:
            raise ConfigError(f"choose a model with --model: {self.title}'s usual one is not at this upstream")
        return next(iter(models))

    def _given_content(self) -> Any:
        try:
            return json.loads(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", self.environment.get(_CONTENT) or "{}")))
        except ValueError:
            raise ConfigError(f"{_CONTENT}: it is not JSON, so chatmend cannot add to it") from None
