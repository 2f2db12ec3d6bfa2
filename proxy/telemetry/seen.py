"""Telling new defects from those that an agent has sent before."""

from collections import Counter
from dataclasses import dataclass

from proxy.lru import Lru
from proxy.repair import Repair

from .outcome import Findings

MAX_DEFECTS = 100_000
_MAX_IN_ONE_CONVERSATION = 2000  # so that one cannot push out all the others
_CONVERSATION_COST = 8


@dataclass(frozen=True, slots=True)
class _Seen:
    corruption: tuple[int, ...]  # fingerprints, the latest last
    harmless: Counter[str]  # only counted, because there can be one for every turn


class SeenDefects:
    def __init__(self) -> None:
        self._seen: Lru[int, _Seen] = Lru(MAX_DEFECTS, cost=lambda seen: len(seen.corruption) + _CONVERSATION_COST)

    def new_in(self, upstream: str, findings: Findings) -> list[Repair]:
        key = hash((upstream, findings.conversation))
        before = self._seen.get(key)
        known = set(before.corruption if before else ())
        corrupt = list(zip((r for r in findings.repairs if r.corruption), findings.fingerprints, strict=True))
        latest = corrupt[-_MAX_IN_ONE_CONVERSATION:]
        new = [repair for repair, mark in (latest if before else corrupt) if mark not in known]

        earlier = before.harmless if before else Counter()
        harmless = Counter([repair.rule for repair in findings.repairs if not repair.corruption])
        for rule, count in (harmless - earlier).items():
            new += [repair for repair in findings.repairs if repair.rule == rule and not repair.corruption][-count:]

        present = dict.fromkeys(mark for _, mark in latest)
        marks = (*(mark for mark in (before.corruption if before else ()) if mark not in present), *present)
        self._seen.put(key, _Seen(marks[-_MAX_IN_ONE_CONVERSATION:], earlier | harmless))
        return new
