"""Reading where an agent sends its requests today. A file that cannot be read is the agent's to complain of."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import yaml

from proxy.config.references import expand
from proxy.repair.content import dig
from proxy.upstream.address import is_loopback
from proxy.upstream.providers import provider_at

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
        return next((name for name in names if is_same_upstream(self.urls[name], url)), None)


def configured_in(
    agent: Agent, environment: Mapping[str, str], url_in_environment: str | None, model: str | None
) -> Configured:
    settings: dict[str, Any] = {}
    for path in _files(agent, environment):
        settings = merged(settings, _read(path))
    before, has_names, after = agent.url_key.partition(".*.")
    found = dig(settings, *before.split("."))
    named = found.items() if has_names and isinstance(found, dict) else ()
    urls = {name: dig(each, *after.split(".")) for name, each in named} if has_names else {"": found}
    if agent.usual_url and not found:
        urls = {"": url_in_environment or agent.usual_url}
    choice = model if model and agent.needs_model else settings.get(agent.choice_key or "")
    chosen = choice.partition("/")[0] if isinstance(choice, str) else ""
    return Configured({name: url for name, url in urls.items() if isinstance(url, str) and "://" in url}, chosen)


def is_same_upstream(one: str, other: str) -> bool:
    try:
        first, second = httpx.URL(one), httpx.URL(other)
    except httpx.InvalidURL:
        return False
    same_host = first.host == second.host or (is_loopback(first.host) and is_loopback(second.host))
    # A gateway's routes can each have a key of their own. A known provider has one for all its paths.
    same_path = (
        provider_at(first.host) or len({url.path.rstrip("/").removesuffix("/v1") for url in (first, second)}) == 1
    )
    return same_host and bool(same_path) and (first.scheme, first.port) == (second.scheme, second.port)


def merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {**old, **{key: merged(old.get(key), value) for key, value in new.items()}}


def json_with_comments(text: str) -> Any:
    return json.loads(_LAST_COMMA.sub(r"\1", _NOT_JSON.sub(r"\1", text)))


def _files(agent: Agent, environment: Mapping[str, str]) -> Iterator[Path]:
    here = Path.cwd()
    root = next((each for each in (here, *here.parents) if os.path.exists(each / ".git")), here)
    folders = [each for each in (*reversed(here.parents), here) if each.is_relative_to(root)]
    for name in agent.files:
        path = os.path.expanduser(expand("file", name, {**environment, "ROOT": str(root)}, name))
        yield from (each / path[3:] for each in folders) if name.startswith("**/") else [Path(path)]


def _read(path: Path) -> dict[str, Any]:
    try:
        settings = _PARSERS.get(path.suffix, json_with_comments)(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError, yaml.YAMLError):
        return {}
    return settings if isinstance(settings, dict) else {}
