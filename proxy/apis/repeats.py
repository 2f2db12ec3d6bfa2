"""Noticing that a history ends in the same calls with the same results, many times over."""

from collections.abc import Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from proxy.codec import Json
from proxy.history.item import unlink

from .api import Api

_MAX_ROUND = 20  # entries

Step = tuple[bool, int]  # whether it is a call or a result, and its digest


def repeats(api: Api, entries: list[Any], roles: str, earlier: tuple[Step, ...], most: int) -> int:
    """Return how often, up to `most`. `roles` has a letter for each entry. `earlier` is the `ending` before them."""
    if not roles.rstrip("s").endswith("t") or not _may_repeat(entries, roles):
        return 0
    return len(_last_rounds(api, entries, earlier, most))


def ending(api: Api, entries: list[Any], earlier: tuple[Step, ...], most: int) -> tuple[Step, ...]:
    """Return what `repeats` needs to know of these entries, when it is given only those that follow."""
    return tuple(step for each in _last_rounds(api, entries, earlier, most) for step in each)


def _last_rounds(api: Api, entries: list[Any], earlier: tuple[Step, ...], most: int) -> list[list[Step]]:
    """Return the last round of results and calls, and those just before it that are the same."""
    steps = chain(_steps(api, entries[-most * _MAX_ROUND :]), earlier)
    runs = (list(run) for _, run in groupby(steps, itemgetter(0)))
    rounds: list[list[Step]] = []
    for results, calls in zip(runs, runs, strict=False):
        if len(rounds) == most or (rounds and results + calls != rounds[0]):
            break
        rounds.append(results + calls)
    return rounds


def _may_repeat(entries: list[Any], roles: str) -> bool:
    """Return whether the last call's input may have been there before. This spares nearly every request the rest."""
    last = roles.rfind("a")
    own = _input_in(entries[last]) if last >= 0 else None
    earlier = [_input_in(entries[place]) for place in range(max(0, last - _MAX_ROUND), last) if roles[place] == "a"]
    return own is None or own in earlier or "t" not in roles[:last]


def _input_in(entry: Json) -> Any:
    held = entry.get("tool_calls") or entry.get("content")
    call = held[-1] if type(held) is list and held else entry
    return call.get("function") or call.get("arguments") or call.get("input") if type(call) is dict else None


def _steps(api: Api, entries: list[Any]) -> Iterator[Step]:
    """Yield each result and each call, from the last."""
    for entry in reversed(entries):
        items = api.history.read_entry(entry, 0)
        steps = [
            (True, hash((each.call.name, str(each.call.arguments)))) if each.call else (False, hash(str(each.content)))
            for each in reversed(items)
            if each.call or each.kind == "result"
        ]
        unlink(items)
        yield from steps
