"""The user's command, and the same command sent to the proxy."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePath
from string import Template
from typing import Any, Self

from proxy.config import ConfigError

from .agents import AGENTS, Agent, Redirect
from .configured import json_with_comments, merged

_LOOPBACK = ("127.0.0.1", "localhost")


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    agent: Agent | None
    flags_at: int = 1  # where the agent's own arguments begin

    @classmethod
    def of(cls, words: tuple[str, ...], agent_name: str | None) -> Self:
        """Behind a wrapper such as npx, the agent's arguments begin after the word that names it."""
        name = agent_name or PurePath(words[0]).stem
        named = (place for place, word in enumerate(words, 1) if PurePath(word).name.startswith(name))
        return cls(words, AGENTS.get(name), next(named, 1))

    def value_of(self, *flags: str) -> str | None:
        """What the user gave the agent for one of these flags."""
        words = list(takewhile(lambda word: word != "--", self.words[self.flags_at :]))
        for word, following in zip(words, [*words[1:], ""], strict=False):
            flag, has_value, value = word.partition("=")
            if flag in flags:
                return value if has_value else following
        return None

    def redirected(
        self, redirects: Iterable[Redirect], values: Mapping[str, Any], environment: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        flags: list[str] = []
        changed = dict(environment)
        for redirect in redirects:
            if not redirect.flags_only_with or self.value_of(*redirect.flags_only_with) is not None:
                flags += [_as_text(_filled(flag, values)) for flag in redirect.flags]
            for name, template in redirect.variables.items():
                value = _filled(template, values)
                if isinstance(value, dict) and changed.get(name):
                    value = merged(_object_in(name, changed[name]), value)
                changed[name] = _as_text(value)
        return [*self.words[: self.flags_at], *flags, *self.words[self.flags_at :]], changed


def without_proxy_for(environment: Mapping[str, str], *hosts: str) -> dict[str, str]:
    """Otherwise a client sends its request, key and all, to `http_proxy`. Programs differ in the spelling they read."""
    changes = {}
    for name in ("no_proxy", "NO_PROXY"):
        given = environment.get(name) or environment.get(name.swapcase(), "")
        listed = [each.strip() for each in given.split(",") if each.strip()]
        changes[name] = "*" if listed == ["*"] else ",".join(dict.fromkeys([*listed, *_LOOPBACK, *hosts]))
    return changes


def _filled(template: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(template, Mapping):
        return {_filled(key, values): _filled(value, values) for key, value in template.items()}
    return (
        values[template[1:]]
        if template.startswith("$") and template[1:] in values
        else Template(template).substitute(values)
    )


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _object_in(name: str, text: str) -> Any:
    try:
        return json_with_comments(text)
    except ValueError:
        raise ConfigError(f"{name}: it is not JSON, so chatmend cannot add to it") from None
