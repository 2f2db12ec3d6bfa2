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
from proxy.upstream.providers import PROVIDERS

from ..command import Redirect
from .agent import NEW_PROVIDER, TOKEN_HEADER, TOKEN_VARIABLE, Agent, Configured, Target, mapping, merged, urls_among

_BUILT_IN, _BUILT_IN_URL = "openai", "https://api.openai.com/v1"
_LOGIN_URL = PROVIDERS["chatgpt"].url  # where that provider goes with a ChatGPT login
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
        login = self._login()
        urls[_BUILT_IN] = config.get("openai_base_url") or (_LOGIN_URL if login == "ChatGPT" else self._url_for_a_key())
        is_logged_in = login and not self.environment.get("OPENAI_BASE_URL")
        is_chosen = self._chosen != _BUILT_IN or config.get("openai_base_url") or is_logged_in
        model = self.own_model() or text_of(config.get("model")) or None
        chosen, has_context = self._chosen if is_chosen else None, bool(config.get("model_context_window"))
        return Configured(urls_among(urls), chosen, model, has_context, tied_to=self._session_provider)

    def _login(self) -> str | None:
        """Return "ChatGPT" or "an API key", if it is logged in. It says so on standard error."""
        said = self.output_of("login", "status").decode(errors="replace") + self._complaint
        found, self._complaint = re.search(r"Logged in using (ChatGPT|an API key)", said), ""
        if found and found[1] == "ChatGPT" and self.environment.get("CODEX_API_KEY"):
            if {"exec", "e"}.isdisjoint(self.command.arguments):
                raise self.unsure("it has both a ChatGPT login and CODEX_API_KEY")
            return "an API key"
        return found[1] if found else None

    def _url_for_a_key(self) -> str | None:
        """OPENAI_API_KEY goes with the base URL beside it, and a stored key with a provider that asks for it."""
        lends_key = any(dig(each, "requires_openai_auth") for each in self._providers.values())
        return None if self.environment.get("OPENAI_BASE_URL") or lends_key else _BUILT_IN_URL

    def takes_token(self, provider: str) -> bool:
        return provider not in (_BUILT_IN, *_LOCAL_PORTS)

    def own_model(self) -> str | None:
        return super().own_model() or text_of(self._overrides.get("model")) or None

    @property
    def _overrides(self) -> dict[str, Any]:
        return mapping(reduce(merged, map(_override, self.command.values_of(*_OVERRIDE)), mapping(None)))

    def redirect(self, configured: Configured, to: Target) -> Redirect:
        name, variables = self._name_to_use(to), {TOKEN_VARIABLE: to.token} if to.token else {}
        settings: dict[str, Any] = {"model": to.model, "model_context_window": to.context}
        providers = {}
        if name == _BUILT_IN:
            settings["openai_base_url"] = to.base
            settings["features.enable_request_compression"] = None if to.provider == _BUILT_IN else False
        elif name in _LOCAL_PORTS:
            variables[_LOCAL_URL] = to.base
        else:
            providers[name] = self._provider(name, to, variables)
        # Without this, a session that is picked later keeps its own provider.
        settings["model_provider"] = name if name != self._chosen else None
        # One table, because a provider's name may hold a dot. It replaces the user's overrides of that table.
        settings["model_providers"] = merged(self._overrides.get("model_providers"), _given(providers))
        flags = [word for key, value in _given(settings).items() for word in ("-c", f"{key}={_toml(value)}")]
        is_tied = name == NEW_PROVIDER and name not in self._providers
        resuming = "codex resume --last --include-non-interactive" if is_tied else ""
        return Redirect(flags, variables, _OVERRIDE, resuming)

    def _name_to_use(self, to: Target) -> str:
        """Return the provider's name. A session keeps the one that it began with, and resumes under no other.

        So a new session borrows the name of the user's own provider, and plain Codex can resume it later.
        """
        began_with = self._session_provider
        is_moved = began_with == NEW_PROVIDER or (began_with and to.provider != self._chosen)
        if is_moved and began_with != to.provider and (self.takes_token(began_with) or to.provider is None):
            return str(began_with)
        return to.provider or (self._chosen if self._chosen in self._providers else NEW_PROVIDER)

    def _provider(self, name: str, to: Target, variables: dict[str, str]) -> dict[str, Any]:
        """Return what to lay over the provider of this name, so that it goes to the proxy with the upstream's key."""
        ours: dict[str, Any] = {
            "base_url": to.base,
            "env_http_headers": {TOKEN_HEADER: TOKEN_VARIABLE} if to.token else None,
        }
        if dig(self._providers, name, "stream_idle_timeout_ms") is None:
            ours["stream_idle_timeout_ms"] = to.patience
        if name == to.provider:
            return ours
        if to.provider is None:
            # A provider that gets its key from a command may not name a variable too. The proxy drops that key.
            source: dict[str, Any] | None = {} if dig(self._providers, name, "auth") else {"env_key": TOKEN_VARIABLE}
        elif to.provider in self._providers:
            source = _without_secrets(self._providers[to.provider], variables)
        else:
            source = {"requires_openai_auth": to.provider == _BUILT_IN}
        own = mapping(self._providers.get(name))
        has_other_key = to.provider and any(own.get(key) for key in ("env_key", "experimental_bearer_token", "auth"))
        if source is None or (has_other_key and not source.get("env_key")):
            raise self.unsure(f"this session keeps the provider {name}, which cannot be given the key of {to.provider}")
        return mapping(reduce(merged, (source, _given(ours)), _blanked(own)))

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


def _blanked(provider: dict[str, Any]) -> dict[str, Any]:
    """Return overrides that keep the provider's own headers, query and login from being sent. None can be removed."""
    tables = {"http_headers": "", "env_http_headers": f"{TOKEN_VARIABLE}_UNSET", "query_params": ""}
    blanks = {key: dict.fromkeys(mapping(provider.get(key)), blank) for key, blank in tables.items()}
    return {"name": NEW_PROVIDER, "requires_openai_auth": False, **{key: each for key, each in blanks.items() if each}}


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
