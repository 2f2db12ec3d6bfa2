"""How each conversation is doing, for the status page and the last words of `chatmend run`."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .identity import shown_name
from .outcome import Outcome, OutcomeKind
from .picture import Picture
from .trouble import Trouble

MAX_CARDS = 20  # in each state, so that harmless ones never push trouble out

State = Literal["trouble", "damaged", "adapted"]
Result = OutcomeKind | Literal["abandoned", "bad_reply"]  # here "error" also stands for the upstream's
_RESULT_WORDS: dict[Result, str] = {
    "error": "failed",
    "bad_reply": "with a damaged reply",
    "repaired": "repaired",
    "observed": "with defects, sent unchanged",
    "clean": "healthy",
    "unparsed": "not understood",
    "abandoned": "given up by the agent",
    "passthrough": "on other paths",
}
_STATES: tuple[State, ...] = ("trouble", "damaged", "adapted")


class Receipt(NamedTuple):
    """What is still known of a request while its reply streams."""

    upstream: str
    request_id: str
    conversation: str
    model: str
    api: str | None
    status: int | None
    result: Result
    has_tools: bool

    @property
    def key(self) -> tuple[str, str | None, str]:
        """Of its card. Those whose conversation was not read share one."""
        return self.upstream, self.api if self.conversation else None, self.conversation

    @classmethod
    def of(cls, outcome: Outcome) -> "Receipt":
        findings = outcome.findings
        conversation, model = (findings.conversation, findings.model) if findings else ("", "")
        return cls(
            outcome.upstream,
            outcome.request_id,
            conversation,
            model,
            outcome.api,
            outcome.status,
            _result(outcome),
            bool(findings and findings.has_tools),
        )


@dataclass(slots=True)
class Incident:
    trouble: Trouble
    request: Receipt
    time: float
    count: int  # of this trouble in a row
    ended_by: Receipt | None = None

    @property
    def is_over(self) -> bool:
        return self.ended_by is not None

    def is_ended_by(self, accepted: Receipt) -> bool:
        """Agents also ask for titles and summaries, without tools and often of another model."""
        failed = self.request
        return failed.model in (accepted.model, "") and accepted.has_tools >= failed.has_tools


@dataclass(slots=True)
class _Card:
    latest: Receipt
    time: float = 0
    since: float = 0  # when it came into its state. Cards are shown in this order, so a busy one stays put.
    state: State | None = None
    picture: Picture | None = None
    incident: Incident | None = None
    cures: tuple[str, ...] = ()

    def present_state(self) -> State:
        if self.incident and not self.incident.is_over:
            return "trouble"
        return "damaged" if self.incident or (self.picture and self.picture.has_damage) else "adapted"


class Conversations:
    def __init__(self) -> None:
        self.results: Counter[Result] = Counter()
        self._cards: dict[tuple[str, str | None, str], _Card] = {}

    def add(self, request: Receipt, picture: Picture | None, trouble: Trouble | None, cures: tuple[str, ...]) -> None:
        self.results[request.result] += 1
        if request.api and request.result == "passthrough":  # it only counted tokens
            return
        if request.api and request.status and request.status < 300 and not trouble and self._cards:
            self._note_acceptance(request)
        if not (picture or trouble or (request.api and request.key in self._cards)):
            return
        card = self._card_for(request)
        card.latest, card.cures = request, tuple(dict.fromkeys((*card.cures, *cures)))
        # Agents make small side requests in a conversation's name, which must not hide its damage.
        if picture and (picture.has_damage or not (card.picture and card.picture.has_damage)):
            card.picture = picture
        self._update(card, request, trouble)

    def fail(self, request: Receipt, trouble: Trouble, result: Result = "error") -> None:
        """For a request that was added, and whose reply then went wrong."""
        self.results[request.result] -= 1
        self.results[result] += 1
        self._update(self._card_for(request), request, trouble)

    def totals(self) -> str:
        """Blank before the first request."""
        total = self.results.total()
        parts = [f"{self.results[result]:,} {words}" for result, words in _RESULT_WORDS.items() if self.results[result]]
        return f"{total:,} request{'s' * (total != 1)}: {' · '.join(parts)}" if total else ""

    def incidents(self) -> list[Incident]:
        """Each conversation's latest, the newest first."""
        return sorted((card.incident for card in self._cards.values() if card.incident), key=lambda each: -each.time)

    def as_json(self) -> list[dict[str, Any]]:
        cards = sorted(self._cards.values(), key=lambda card: (_STATES.index(card.present_state()), -card.since))
        return [_card_as_json(card) for card in cards]

    def _card_for(self, request: Receipt) -> _Card:
        return self._cards.get(request.key) or self._cards.setdefault(request.key, _Card(request))

    def _note_acceptance(self, request: Receipt) -> None:
        for card in map(self._cards.get, (request.key, (request.upstream, None, ""))):
            if card and card.incident and not card.incident.is_over and card.incident.is_ended_by(request):
                card.incident.ended_by = request
                self._file(card)

    def _update(self, card: _Card, request: Receipt, trouble: Trouble | None) -> None:
        card.time = time.time()
        if trouble:
            before = card.incident
            goes_on = before and before.trouble.kind == trouble.kind and before.ended_by in (None, request)
            repeats = before.count if before and goes_on else 0
            card.incident = Incident(trouble, request, card.time, repeats + 1)
        self._file(card)

    def _file(self, card: _Card) -> None:
        if card.state != (state := card.present_state()):
            card.state, card.since = state, time.time()
            alike = [key for key, each in self._cards.items() if each.state == state]
            if len(alike) > MAX_CARDS:
                del self._cards[min(alike, key=lambda key: self._cards[key].time)]


def _result(outcome: Outcome) -> Result:
    if outcome.kind in ("error", "passthrough"):
        return outcome.kind
    if outcome.only_counts:
        return "passthrough"
    return "abandoned" if outcome.status is None else "error" if outcome.status >= 300 else outcome.kind


def _card_as_json(card: _Card) -> dict[str, Any]:
    latest, incident = card.latest, card.incident
    return {
        "upstream": latest.upstream,
        "conversation": shown_name(latest.conversation),
        "model": latest.model,
        "api": latest.api,
        "state": card.state,
        "time": card.time,
        "cures": card.cures,
        "history": card.picture and card.picture.as_json,
        "trouble": incident
        and {
            "kind": incident.trouble.kind,
            "what": incident.trouble.what,
            "advice": incident.trouble.advice,
            "status": incident.request.status,
            "request_id": incident.request.request_id,
            "time": incident.time,
            "count": incident.count,
            "is_over": incident.is_over,
        },
    }
