"""Showing a repair message by message."""

from collections.abc import Iterator
from typing import Any

import click

from proxy import codec
from proxy.transcripts.conversation import Conversation

from .terminal import printable


def diff(conversation: Conversation) -> Iterator[str]:
    stored = conversation.stored
    rules: dict[int | None, dict[str, None]] = {}
    for repair in conversation.repairs:
        rules.setdefault(repair.index, {})[repair.rule] = None

    def heading(places: tuple[int, ...], change: str) -> str:
        names = dict.fromkeys(name for place in places for name in rules.get(place, ()))
        where = ", ".join(_where(conversation, place) for place in places)
        return click.style(
            f"@@ {where} {change}".replace("  ", " ") + (f": {', '.join(names)}" if names else ""), "cyan"
        )

    kept = {place for entry in conversation.entries for place in entry.sources}
    dropped = [place for place in reversed(range(len(stored))) if place not in kept]
    for entry in [*conversation.entries, None]:
        while dropped and (entry is None or (entry.sources and dropped[-1] < entry.sources[0])):
            place = dropped.pop()
            yield from (heading((place,), "dropped"), _line("-", stored[place]))
        if entry is None:
            break
        if not entry.sources:
            yield from (heading((), "added"), _line("+", entry.value))
        elif entry.value is not stored[entry.sources[0]]:
            yield heading(entry.sources, "merged" if entry.sources[1:] else "changed")
            yield from (*(_line("-", stored[place]) for place in entry.sources), _line("+", entry.value))
        elif "displaced-result" in rules.get(entry.sources[0], ()):
            yield from (heading(entry.sources, "moved behind its call"), _line(" ", entry.value))
    yield from _other_keys(conversation, list(rules.get(None, ())))


def _other_keys(conversation: Conversation, rules: list[str]) -> Iterator[str]:
    old, new = conversation.request, conversation.repaired
    changed = [
        key
        for key in {**old, **new}
        if (key != conversation.key or not conversation.stored) and old.get(key) is not new.get(key)
    ]
    if changed:
        yield click.style(f"@@ {_where(conversation, None)} changed: {', '.join(rules)}", "cyan")
        for sign, request in (("-", old), ("+", new)):
            yield from (_line(sign, {key: request[key]}) for key in changed if key in request)


def _where(conversation: Conversation, index: int | None) -> str:
    line = conversation.line_of(index)
    within = "" if conversation.lines else "request" if index is None else f"{conversation.place}[{index}]"
    return f"{f'line {line}' if line else ''} {within}".strip()


def _line(sign: str, value: Any) -> str:
    return click.style(f"{sign} {printable(codec.to_text(value))}", {"-": "red", "+": "green"}.get(sign))
