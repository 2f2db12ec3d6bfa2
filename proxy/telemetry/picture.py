"""One request's history and its repairs, as the status page draws them. No message text is kept."""

from array import array
from collections import defaultdict
from functools import cached_property
from typing import Any

from proxy.apis import RULES

from .outcome import Findings

_WHOLE_UP_TO = 80  # longer histories show only their ends, their damage, and what is near the latest repairs
_CONTEXT = 2
_MAX_PLACES = 1000
_MAX_FUNCTIONS = 5


class Picture:
    """It is made for every repaired request and seldom looked at, so the drawing waits until it is."""

    def __init__(self, findings: Findings, observing: bool) -> None:
        tally = findings.tally
        self._observing, self._roles = observing, findings.roles
        self._counts, self._harmless, self._ways, self._marks = tally.counts, tally.harmless, tally.ways, tally.marks
        self._damaged: dict[tuple[str, str], array[int]] = defaultdict(lambda: array("I"))  # by rule and way
        for repair in tally.damage:
            if repair.index is not None:
                self._damaged[repair.rule, _told_way(repair.rule, repair.way)].append(repair.index)
        self.has_damage, self._left_out = bool(tally.damage), tally.left_out

    @cached_property
    def as_json(self) -> dict[str, Any]:
        lines = [self._line(rule, way, count) for rule in self._counts for way, count in self._by_way(rule) if count]
        repairs = sorted(lines, key=lambda each: each["harmless"])
        return {"repairs": repairs, "left_out_characters": self._left_out, "turns": self._turns()}

    def _by_way(self, rule: str) -> list[tuple[str, int]]:
        others = [(way, count) for (name, way), count in self._ways.items() if name == rule and _told_way(rule, way)]
        return [*others, ("", self._counts[rule] - sum(count for _, count in others))]

    def _line(self, rule: str, way: str, count: int) -> dict[str, Any]:
        marks = [mark for mark in self._marks if mark.rule == rule and _told_way(rule, mark.way) == way]
        places = [*self._damaged.get((rule, way), ()), *(mark.place for mark in marks if not mark.corruption)]
        spans = _spans(sorted(set(places)))
        return {
            "rule": rule,
            "words": RULES[rule].told(count, not self._observing, way or next(iter(RULES[rule].ways), "")),
            "harmless": self._harmless.get(rule) == self._counts[rule],
            "places": spans[-_MAX_PLACES:],
            "has_earlier_places": len(spans) > _MAX_PLACES or 0 < len(places) < count,
            "functions": list(dict.fromkeys(mark.function for mark in marks if mark.function))[:_MAX_FUNCTIONS],
        }

    def _turns(self) -> list[dict[str, Any]]:
        """A turn that follows some that are left out says how many of those are damaged."""
        roles, damaged = self._roles, sorted(set[int]().union(*self._damaged.values()))
        shown = set(range(len(roles)) if len(roles) <= _WHOLE_UP_TO else damaged[-_MAX_PLACES:])
        for place in (0, len(roles) - 1, *(mark.place for mark in self._marks)):
            shown.update(range(max(0, place - _CONTEXT), min(len(roles), place + _CONTEXT + 1)))
        turns: dict[int, dict[str, Any]] = {index: {"index": index, "role": roles[index]} for index in sorted(shown)}
        found = [(place, rule, True) for (rule, _), places in self._damaged.items() for place in shown & {*places}]
        found += [(mark.place, mark.rule, False) for mark in self._marks if not mark.corruption]
        for place, rule, corruption in dict.fromkeys(found):
            turns[place].setdefault("repairs", []).append({"rule": rule, "corruption": corruption})
        left_out = 0
        for place in sorted({*damaged, *shown}):
            if place not in shown:
                left_out += 1
            elif left_out:
                turns[place]["damaged_before"], left_out = left_out, 0
        return list(turns.values())


def _told_way(rule: str, way: str) -> str:
    """Blank for the usual one, and for a rule that is told in the same words whatever it did."""
    return way if RULES[rule].ways else ""


def _spans(places: list[int]) -> list[list[int]]:
    """The first and the last of each run of neighbours."""
    spans: list[list[int]] = []
    for place in places:
        if spans and spans[-1][1] == place - 1:
            spans[-1][1] = place
        else:
            spans.append([place, place])
    return spans
