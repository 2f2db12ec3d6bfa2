"""Noticing that a history ends in the same calls with the same results, many times over."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from proxy.codec import Json
from proxy.history.item import unlink

from .api import Api

_MAX_ROUND = 20  # entries


def repeats(api: Api, entries: list[Any], roles: str, most: int) -> tuple[int, bool]:
    """How often, up to `most`, and whether entries before these could add to that. `roles` has a letter for each."""
    if not roles.rstrip("s").endswith("t") or not _may_repeat(entries, roles):
        return 0, False
    steps = _steps(api, entries[-most * _MAX_ROUND :])
    runs = ([step for _, step in run] for _, run in groupby(steps, itemgetter(0)))
    rounds = zip(runs, runs, strict=False)  # results, and the calls before them
    if (last := next(rounds, None)) is None:
        return 0, True
    for count in range(1, most):
        if (earlier := next(rounds, None)) != last:
            return count, earlier is None
    return most, False


def _may_repeat(entries: list[Any], roles: str) -> bool:
    """Whether the last call's input was there before. This reads no item, and spares nearly every request the rest."""
    last = roles.rfind("a")
    own = _input_in(entries[last]) if last >= 0 else None
    earlier = range(max(0, last - _MAX_ROUND), last)
    return own is None or own in [_input_in(entries[place]) for place in earlier if roles[place] == "a"]


def _input_in(entry: Json) -> Any:
    held = entry.get("tool_calls") or entry.get("content")
    call = held[-1] if type(held) is list and held else entry
    return call.get("function") or call.get("arguments") or call.get("input") if type(call) is dict else None


def _steps(api: Api, entries: list[Any]) -> Iterator[tuple[bool, Any]]:
    """Each result and each call, from the last, and whether it is a call."""
    for entry in reversed(entries):
        items = api.history.read_entry(entry, 0)
        steps = [
            (True, (each.call.name, each.call.arguments)) if each.call else (False, each.content)
            for each in reversed(items)
            if each.call or each.kind == "result"
        ]
        unlink(items)
        yield from steps
