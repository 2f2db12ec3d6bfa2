"""The user's command, and the same command sent to the proxy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePath
from typing import Self

_LOOPBACK = ("127.0.0.1", "localhost")


@dataclass(frozen=True)
class Redirect:
    flags: Sequence[str]
    variables: Mapping[str, str]
    behind: tuple[str, ...] = ()  # flags of the user's that ours must follow, in order to win
    resuming: str = ""  # The agent's command, if its new session can be resumed only under `run`.


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    flags_at: int = 1  # where the agent's own arguments begin

    @classmethod
    def of(cls, words: tuple[str, ...], name: str) -> Self:
        """Behind a wrapper such as npx, the agent's arguments begin after the word that names it."""
        names = [PurePath(word).name for word in words]
        exact = (place for place, each in enumerate(names, 1) if each.partition("@")[0] == name)
        alike = (place for place, each in enumerate(names, 1) if each.startswith(name))
        return cls(words, next(exact, None) or next(alike, 1))

    @property
    def program(self) -> tuple[str, ...]:
        return self.words[: self.flags_at]

    @property
    def arguments(self) -> list[str]:
        return list(takewhile(lambda word: word != "--", self.words[self.flags_at :]))

    def value_of(self, *flags: str) -> str | None:
        """What the user last gave the agent for one of these flags."""
        return next(reversed(self.values_of(*flags)), None)

    def values_of(self, *flags: str) -> list[str]:
        return [value for _, value in self._given(flags)]

    def with_flags(self, redirect: Redirect) -> list[str]:
        place = self.flags_at + max((end for end, _ in self._given(redirect.behind)), default=0)
        return [*self.words[:place], *redirect.flags, *self.words[place:]]

    def _given(self, flags: Sequence[str]) -> Iterator[tuple[int, str]]:
        """Each value, with the number of arguments up to its end."""
        words = self.arguments
        for place, (word, following) in enumerate(zip(words, [*words[1:], ""], strict=False), 1):
            flag, has_value, value = word.partition("=")
            if flag in flags:
                yield (place, value) if has_value else (place + 1, following)
            elif word[:2] in flags:  # as in -pwork
                yield place, word[2:]


def without_proxy_for(environment: Mapping[str, str], *hosts: str) -> dict[str, str]:
    """Otherwise a client sends its request, key and all, to `http_proxy`. Programs differ in the spelling they read."""
    changes = {}
    for name in ("no_proxy", "NO_PROXY"):
        given = environment.get(name) or environment.get(name.swapcase(), "")
        listed = [each.strip() for each in given.split(",") if each.strip()]
        changes[name] = "*" if listed == ["*"] else ",".join(dict.fromkeys([*listed, *_LOOPBACK, *hosts]))
    return changes
