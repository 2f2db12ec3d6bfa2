"""A request's repairs as the views need them. A profile can touch every turn, so this is added to and not redone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from proxy.codec import label
from proxy.history.records import Repair

MAX_MARKS = 120


class Mark(NamedTuple):
    """A repair on the status page. It holds no message text."""

    place: int
    rule: str
    corruption: bool
    function: str
    way: str


@dataclass(frozen=True, slots=True)
class Tally:
    counts: dict[str, int]  # by rule, in the order of their names
    harmless: dict[str, int]
    ways: dict[tuple[str, str], int]  # by rule and way, apart from each rule's usual one
    damage: tuple[Repair, ...]
    latest_harmless: tuple[Mark, ...] = ()
    latest_damage: tuple[Mark, ...] = ()
    left_out: int = 0  # the characters that went so that the conversation fits

    def with_more(self, repairs: Sequence[Repair]) -> "Tally":
        if not repairs:
            return self
        counts, harmless, ways = self.counts.copy(), self.harmless.copy(), self.ways.copy()
        damage, routine = [each for each in repairs if each.corruption], [e for e in repairs if not e.corruption]
        for each in repairs:
            counts[each.rule] = counts.get(each.rule, 0) + 1
            if each.way:
                ways[each.rule, each.way] = ways.get((each.rule, each.way), 0) + 1
        for each in routine:
            harmless[each.rule] = harmless.get(each.rule, 0) + 1
        marks = _latest(self.latest_harmless, routine), _latest(self.latest_damage, damage)
        left_out = self.left_out + sum(each.left_out for each in damage)
        return Tally(dict(sorted(counts.items())), harmless, ways, (*self.damage, *damage), *marks, left_out)

    @property
    def marks(self) -> tuple[Mark, ...]:
        """A normalisation of every turn must not crowd out the damage."""
        return (*self.latest_harmless, *self.latest_damage)[-MAX_MARKS:]


NO_REPAIRS = Tally({}, {}, {}, ())


def _latest(marks: tuple[Mark, ...], repairs: list[Repair]) -> tuple[Mark, ...]:
    placed = [(each.index, each) for each in repairs if each.index is not None][-MAX_MARKS:]
    new = [Mark(index, each.rule, each.corruption, label(each.function), each.way) for index, each in placed]
    return (*marks, *new)[-MAX_MARKS:] if new else marks
