"""Reading where an agent sends its requests today. A file that cannot be read is the agent's to complain of."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import yaml

from proxy.config.references import expand
from proxy.repair.content import dig
from proxy.upstream.address import is_loopback

from .agents import Agent

_PARSERS: dict[str, Callable[[str], Any]] = {".toml": tomllib.loads, ".yaml": yaml.safe_load}
_NOT_JSON = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*")|,(?=\s*[\]}])')


@dataclass(frozen=True)
class Configured:
    urls: dict[str, str]  # by the provider's name, which is blank where an agent has only one
    chosen: str = ""

    @property
    def url(self) -> str | None:
        return self.urls.get(self.chosen)

    def provider_at(self, url: str) -> str | None:
        names = sorted(self.urls, key=lambda name: name != self.chosen)
        return next((name for name in names if is_same_server(self.urls[name], url)), None)


def configured_in(agent: Agent, environment: Mapping[str, str], url_in_environment: str | None) -> Configured:
    settings: dict[str, Any] = {}
    for name in agent.files:
        settings = merged(settings, _read(Path(os.path.expanduser(expand("file", name, environment, name)))))
    before, has_names, after = agent.url_key.partition(".*.")
    found = dig(settings, *before.split("."))
    named = found.items() if has_names and isinstance(found, dict) else ()
    urls = {name: dig(each, *after.split(".")) for name, each in named} if has_names else {"": found}
    if agent.usual_url and not found:
        urls = {"": url_in_environment or agent.usual_url}
    chosen = str(settings.get(agent.choice_key) or "").partition("/")[0] if agent.choice_key else ""
    return Configured({name: url for name, url in urls.items() if isinstance(url, str) and "://" in url}, chosen)


def is_same_server(one: str, other: str) -> bool:
    try:
        first, second = httpx.URL(one), httpx.URL(other)
    except httpx.InvalidURL:
        return False
    same_host = first.host == second.host or (is_loopback(first.host) and is_loopback(second.host))
    return same_host and (first.scheme, first.port) == (second.scheme, second.port)


def merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {**old, **{key: merged(old.get(key), value) for key, value in new.items()}}


def json_with_comments(text: str) -> Any:
    return json.loads(_LAST_COMMA.sub(r"\1", _NOT_JSON.sub(r"\1", text)))


def _read(path: Path) -> dict[str, Any]:
    try:
        settings = _PARSERS.get(path.suffix, json_with_comments)(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError, yaml.YAMLError):
        return {}
    return settings if isinstance(settings, dict) else {}
