"""Codex. Its app server tells its settings and its sessions."""

import json
import os
import re
import tomllib
from functools import reduce
from pathlib import Path
from typing import Any

from proxy.headers import names_a_secret
from proxy.history.content import dig, listed, text_of

from ..command import Redirect
from .agent import NEW_PROVIDER, TOKEN_HEADER, TOKEN_VARIABLE, Agent, Configured, Target, mapping, merged, urls_among

_BUILT_IN, _BUILT_IN_URL = "openai", "https://api.openai.com/v1"
_LOCAL_PORTS, _LOCAL_URL = {"ollama": 11434, "lmstudio": 1234}, "CODEX_OSS_BASE_URL"  # of its other built-in ones
_OVERRIDE = ("-c", "--config")
_SESSION_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Codex(Agent):
    title = "Codex"
    apis = ("responses",)
    why_silent = "A session can be resumed only under the provider that it began with."
    refused_flags = dict.fromkeys(
        ("--oss", "--remote", "--cloud", "--ignore-user-config"), "it makes Codex choose its server in another way"
    )

    def ask(self, wanted: str | None) -> Configured:
        folder = os.path.abspath(self.command.value_of("-C", "--cd") or ".")
        answers = self.answers_to(
            ["app-server"],
            {"id": "start", "method": "initialize", "params": {"clientInfo": {"name": "chatmend", "version": "0"}}},
            {"method": "initialized"},
            {"id": "config", "method": "config/read", "params": {"cwd": folder}},
            *self._question_about_session(folder),
        )
        if not (config := mapping(dig(answers, "config", "result", "config"))):
            raise self.unsure("`codex app-server` did not tell its settings")
        # The app server takes no profile, and the user's own overrides rank above one.
        config = reduce(merged, (self._profile(dig(answers, "start", "result", "codexHome")), self._overrides), config)
        self._providers, self._chosen = (
            mapping(config.get("model_providers")),
            config.get("model_provider") or _BUILT_IN,
        )
        found = mapping(dig(answers, "session", "result"))
        self._session_provider = dig(next(iter(listed(found.get("data"))), found.get("thread")), "modelProvider")

        urls = {name: dig(each, "base_url") for name, each in self._providers.items()}
        for name, port in _LOCAL_PORTS.items():
            usual_local = f"http://localhost:{self.environment.get('CODEX_OSS_PORT') or port}/v1"
            urls |= {name: self.environment.get(_LOCAL_URL) or usual_local} if name == self._chosen else {}
        # A key in OPENAI_API_KEY goes with the base URL beside it, and its login with a provider that asks for that.
        lends_login = any(dig(each, "requires_openai_auth") for each in self._providers.values())
        usual = None if self.environment.get("OPENAI_BASE_URL") or lends_login else _BUILT_IN_URL
        urls[_BUILT_IN] = config.get("openai_base_url") or usual
        is_chosen = self._chosen != _BUILT_IN or config.get("openai_base_url")
        model = self.own_model() or text_of(config.get("model")) or None
        return Configured(
            urls_among(urls), self._chosen if is_chosen else None, model, bool(config.get("model_context_window"))
        )

    def takes_token(self, provider: str) -> bool:
        return provider not in (_BUILT_IN, *_LOCAL_PORTS)

    def own_model(self) -> str | None:
        return super().own_model() or text_of(self._overrides.get("model")) or None

    @property
    def _overrides(self) -> dict[str, Any]:
        return mapping(reduce(merged, map(_override, self.command.values_of(*_OVERRIDE)), mapping(None)))

    def redirect(self, configured: Configured, to: Target) -> Redirect:
        settings: dict[str, Any] = {"model": to.model, "model_context_window": to.context}
        variables = {TOKEN_VARIABLE: to.token} if to.token else {}
        ours: dict[str, Any] = {
            "base_url": to.base,
            "env_http_headers": {TOKEN_HEADER: TOKEN_VARIABLE} if to.token else None,
        }
        providers = {NEW_PROVIDER: {"name": NEW_PROVIDER, "env_key": TOKEN_VARIABLE, **ours}}
        if to.provider == _BUILT_IN:
            settings["openai_base_url"] = to.base
            providers = {NEW_PROVIDER: {"name": NEW_PROVIDER, "requires_openai_auth": True, **ours}}
        elif to.provider in _LOCAL_PORTS:
            variables[_LOCAL_URL] = to.base
            providers = {NEW_PROVIDER: {"name": NEW_PROVIDER, **ours}}
        elif to.provider:  # a session that began under `run` is tied to our name, so that name gets the same key
            twin = _without_secrets(self._providers[to.provider], variables)
            providers = {**({NEW_PROVIDER: merged(twin, _given(ours))} if twin else {}), to.provider: ours}
        if to.provider not in (None, NEW_PROVIDER) and NEW_PROVIDER in self._providers:
            providers.pop(NEW_PROVIDER, None)  # that one is the user's, and so is its key
        is_ours = to.provider is None or (self._session_provider == NEW_PROVIDER and NEW_PROVIDER in providers)
        chosen = NEW_PROVIDER if is_ours else to.provider
        # Without this, a session that is picked later keeps its own provider.
        settings["model_provider"] = chosen if chosen != self._chosen else None
        # One table, because a provider's name may hold a dot. It replaces the user's overrides of that table.
        settings["model_providers"] = merged(self._overrides.get("model_providers"), _given(providers))
        flags = [word for key, value in _given(settings).items() for word in ("-c", f"{key}={_toml(value)}")]
        return Redirect(flags, variables, behind=_OVERRIDE)

    def _question_about_session(self, folder: str) -> list[dict[str, Any]]:
        words = self.command.arguments
        if {"resume", "fork"}.isdisjoint(words):
            return []
        if named := next(filter(_SESSION_ID.fullmatch, words), None):
            return [{"id": "session", "method": "thread/read", "params": {"threadId": named}}]
        sources = ["cli", "vscode", *(["exec"] if {"exec", "e", "--include-non-interactive"} & {*words} else [])]
        latest = {"limit": 1, "sortKey": "updated_at", "modelProviders": [], "sourceKinds": sources}
        where = {} if "--all" in words else {"cwd": folder}
        return [{"id": "session", "method": "thread/list", "params": {**latest, **where}}]

    def _profile(self, home: object) -> dict[str, Any]:
        if not (name := self.command.value_of("-p", "--profile")):
            return {}
        try:
            return tomllib.loads(Path(str(home), f"{name}.config.toml").read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise self.unsure(f"the profile {name} cannot be read ({error})") from None


def _override(text: str) -> dict[str, Any]:
    """As Codex reads KEY=VALUE: a value that is not TOML is a string."""
    path, _, spelt = text.partition("=")
    try:
        value: Any = tomllib.loads(f"value={spelt}")["value"]
    except ValueError:
        value = spelt.strip().strip("'\"")
    for key in reversed(path.strip().split(".")):
        value = {key: value}
    return mapping(value)


def _without_secrets(provider: dict[str, Any], variables: dict[str, str]) -> dict[str, Any] | None:
    """The same provider, with its secrets moved to `variables`. None if one cannot be moved."""
    if any(names_a_secret(name.encode()) for name in mapping(provider.get("query_params"))):
        return None
    twin: dict[str, Any] = _given(provider)
    if token := twin.pop("experimental_bearer_token", None):
        twin.setdefault("env_key", name := f"{TOKEN_VARIABLE}_BEARER")
        variables[name] = token
    for number, (header, value) in enumerate(twin.pop("http_headers", {}).items()):
        twin["env_http_headers"] = {header: (name := f"{TOKEN_VARIABLE}_{number}"), **twin.get("env_http_headers", {})}
        variables[name] = value
    return twin


def _given(value: Any) -> Any:
    """TOML has no null."""
    return {key: _given(each) for key, each in value.items() if each is not None} if isinstance(value, dict) else value


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(each)}" for key, each in value.items()) + "}"
    return f"[{','.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value, ensure_ascii=False)
