"""Noticing that a history ends in the same calls with the same results, many times over."""

from collections.abc import Iterator
from itertools import groupby, takewhile
from typing import Any

from proxy.history.item import unlink

from .api import Api

_MAX_ROUND = 20  # entries


def repeats(api: Api, entries: list[Any], roles: str, most: int) -> tuple[int, bool]:
    """How often, up to `most`, and whether entries before these could add to that. `roles` has a letter for each."""
    last = len(roles.rstrip("s")) - 1
    if roles[last : last + 1] != "t" or not _has_twin(entries, roles, last):
        return 0, False
    runs = [[step for _, step in run] for _, run in groupby(_steps(api, entries[-most * _MAX_ROUND :]), lambda e: e[0])]
    rounds = list(zip(runs[::2], runs[1::2], strict=False))
    count = len(list(takewhile(lambda each: each == rounds[0], rounds)))
    return min(count, most), count == len(rounds)


def _has_twin(entries: list[Any], roles: str, last: int) -> bool:
    """Without reading any item, which spares nearly every request the rest."""

    def returned(entry: Any) -> Any:
        content = entry.get("output") or entry.get("content")
        first = content[0] if type(content) is list and content else None
        return first.get("content") if type(first) is dict and "tool_use_id" in first else content

    own = returned(entries[last])
    return any(
        roles[place] == "t" and returned(entries[place]) == own for place in range(max(0, last - _MAX_ROUND), last)
    )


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
