"""The latest repaired or refused requests, one by one, for `recent` in status.json."""

import time
from collections import deque
from typing import Any

from .identity import shown_name
from .outcome import Findings, Outcome
from .picture import Picture

MAX_REQUESTS = 30


class Recent:
    def __init__(self) -> None:
        self._requests: deque[tuple[dict[str, Any], Picture]] = deque(maxlen=MAX_REQUESTS)

    def add(self, outcome: Outcome, findings: Findings, picture: Picture) -> None:
        summary = {
            "time": time.time(),
            "request_id": outcome.request_id,
            "upstream": outcome.upstream,
            "api": outcome.api,
            "model": findings.model,
            "conversation": shown_name(findings.conversation),
            "outcome": outcome.kind,
            "status": outcome.status,
            "refusal": outcome.refusal.result if outcome.refusal else None,
            "refusal_kind": outcome.refusal.kind if outcome.refusal else None,
            "counts": findings.counts(),
            "messages": len(findings.roles),
        }
        self._requests.appendleft((summary, picture))

    def as_json(self) -> list[dict[str, Any]]:
        return [{**summary, "turns": picture.turns} for summary, picture in self._requests]
