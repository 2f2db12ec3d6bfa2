"""One request's history and its repairs, as the status page draws them. No message text is kept."""

from array import array
from collections import defaultdict
from functools import cached_property
from typing import Any

from proxy.apis import RULES

from .outcome import Findings

_WHOLE_UP_TO = 80  # longer histories show only their ends and what is near the latest repairs
_CONTEXT = 2
_MAX_SPANS = 12
_MAX_FUNCTIONS = 5


class Picture:
    """It is made for every repaired request and seldom looked at, so the drawing waits until it is."""

    def __init__(self, findings: Findings, observing: bool) -> None:
        self._observing = observing
        self._roles = findings.roles
        self._counts, self._harmless = findings.tally.counts, findings.tally.harmless
        self._marks = findings.tally.marks
        self._damaged: dict[str, array[int]] = defaultdict(lambda: array("I"))  # all places, by rule
        for repair in findings.tally.damage:
            if repair.index is not None:
                self._damaged[repair.rule].append(repair.index)
        self.has_damage = bool(findings.tally.damage)

    @cached_property
    def turns(self) -> list[dict[str, Any]]:
        """A turn that follows some that are left out says how many of those are damaged."""
        roles = self._roles
        near = [0, len(roles) - 1, *(mark.place for mark in self._marks)]
        shown = (
            range(len(roles))
            if len(roles) <= _WHOLE_UP_TO
            else sorted({i + d for i in near for d in range(-_CONTEXT, _CONTEXT + 1) if 0 <= i + d < len(roles)})
        )
        turns: dict[int, dict[str, Any]] = {i: {"index": i, "role": roles[i]} for i in shown}
        marked = {(mark.place, mark.rule) for mark in self._marks}
        older = [
            (place, rule, True, "")
            for rule, places in self._damaged.items()
            for place in turns.keys() & places
            if (place, rule) not in marked
        ]
        for index, rule, corruption, function in (*older, *self._marks):
            repair = {"rule": rule, "corruption": corruption, "function": function or None}
            turns[index].setdefault("repairs", []).append(repair)
        is_damaged, following = bytearray(len(roles)), 0
        for place in set[int]().union(*self._damaged.values()):
            is_damaged[place] = 1
        for index, turn in turns.items():
            if left_out := is_damaged.count(1, following, index):
                turn["damaged_before"] = left_out
            following = index + 1
        return list(turns.values())

    @cached_property
    def as_json(self) -> dict[str, Any]:
        repairs = sorted(map(self._repairs_by, self._counts), key=lambda each: each["harmless"])
        return {"repairs": repairs, "turns": self.turns}

    def _repairs_by(self, rule: str) -> dict[str, Any]:
        count, marks = self._counts[rule], [mark for mark in self._marks if mark.rule == rule]
        places = [*self._damaged.get(rule, ()), *(mark.place for mark in marks if not mark.corruption)]
        spans = _spans(sorted(set(places)))
        return {
            "rule": rule,
            "words": RULES[rule].told(count, done=not self._observing),
            "harmless": self._harmless.get(rule) == count,
            "places": spans[-_MAX_SPANS:],
            "has_earlier_places": len(spans) > _MAX_SPANS or 0 < len(places) < count,
            "functions": list(dict.fromkeys(mark.function for mark in marks if mark.function))[:_MAX_FUNCTIONS],
        }


def _spans(places: list[int]) -> list[list[int]]:
    """The first and the last of each run of neighbours."""
    spans: list[list[int]] = []
    for place in places:
        if spans and spans[-1][1] == place - 1:
            spans[-1][1] = place
        else:
            spans.append([place, place])
    return spans
