"""Telling new defects from those that an agent has sent before."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import islice

from proxy.history.records import Repair
from proxy.lru import Lru

from .outcome import Findings

MAX_DEFECTS = 100_000
_MAX_IN_ONE_CONVERSATION = 2000  # so that one cannot push out all the others
_CONVERSATION_COST = 8


@dataclass(frozen=True, slots=True)
class _Seen:
    corruption: tuple[int, ...]  # fingerprints, the latest last
    harmless: dict[str, int]  # only counted, because there can be one for every turn


class SeenDefects:
    def __init__(self) -> None:
        self._seen: Lru[int, _Seen] = Lru(MAX_DEFECTS, cost=lambda seen: len(seen.corruption) + _CONVERSATION_COST)

    def new_in(self, place: Hashable, findings: Findings) -> list[Repair]:
        key = hash((place, findings.conversation))
        before = self._seen.get(key)
        known = set(before.corruption if before else ())
        damage = list(zip(findings.tally.damage, findings.fingerprints, strict=True))
        latest = damage[-_MAX_IN_ONE_CONVERSATION:]
        new = [repair for repair, mark in (latest if before else damage) if mark not in known]

        harmless = dict(before.harmless) if before else {}
        for rule, count in findings.tally.harmless.items():
            if (more := count - harmless.get(rule, 0)) > 0:
                own = (each for each in reversed(findings.repairs) if each.rule == rule and not each.corruption)
                new += islice(own, more)
                harmless[rule] = count

        present = dict.fromkeys(mark for _, mark in latest)
        marks = (*(mark for mark in (before.corruption if before else ()) if mark not in present), *present)
        self._seen.put(key, _Seen(marks[-_MAX_IN_ONE_CONVERSATION:], harmless))
        return new
