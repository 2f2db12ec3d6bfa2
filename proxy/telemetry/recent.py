"""The latest repaired or refused requests, as the status page draws them. No message text is kept."""

import time
from collections import deque
from typing import Any

from .outcome import Outcome
from .tally import Mark

MAX_REQUESTS = 30
_WHOLE_UP_TO = 80  # longer histories show only their ends and what is near damage
_CONTEXT = 2


class Recent:
    def __init__(self) -> None:
        self._requests: deque[tuple[float, dict[str, Any], str, tuple[Mark, ...]]] = deque(maxlen=MAX_REQUESTS)

    def add(self, outcome: Outcome) -> None:
        findings = outcome.findings
        if findings is None or not (findings.repairs or outcome.refusal):
            return
        summary = {
            "request_id": outcome.request_id,
            "upstream": outcome.upstream,
            "api": outcome.api,
            "model": findings.model,
            "conversation": findings.conversation,
            "outcome": outcome.kind,
            "status": outcome.status,
            "refusal": outcome.refusal.result if outcome.refusal else None,
            "refusal_kind": outcome.refusal.kind if outcome.refusal else None,
            "counts": findings.counts(),
            "messages": len(findings.roles),
        }
        self._requests.appendleft((time.time(), summary, findings.roles, findings.tally.marks))

    def as_json(self) -> list[dict[str, Any]]:
        return [{"time": at, **summary, "turns": _strip(roles, marks)} for at, summary, roles, marks in self._requests]


def _strip(roles: str, marks: tuple[Mark, ...]) -> list[dict[str, Any]]:
    near = [0, len(roles) - 1, *(mark.place for mark in marks)]
    shown = (
        range(len(roles))
        if len(roles) <= _WHOLE_UP_TO
        else {i + d for i in near for d in range(-_CONTEXT, _CONTEXT + 1)}
    )
    turns: dict[int, dict[str, Any]] = {i: {"index": i, "role": roles[i]} for i in sorted(shown) if 0 <= i < len(roles)}
    for index, rule, corruption, function in marks:
        turns[index].setdefault("repairs", []).append(
            {"rule": rule, "corruption": corruption, "function": function or None}
        )
    return list(turns.values())
