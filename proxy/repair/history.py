"""The state that rules work on, and the records that they leave."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .turns import Call, Json, Turn, is_marked_prefill

PREVIEW_LENGTH = 120


@dataclass(frozen=True, slots=True)
class Repair:
    """One defect that a rule mended."""

    rule: str
    index: int | None  # in the client's `messages`; None for the request as a whole
    call_id: str | None = None
    function: str | None = None
    corruption: bool = True  # false for a harmless normalisation
    preview: str | None = field(default=None, repr=False)  # message text: never show it unasked


class History:
    def __init__(self, request: Json, recalled: Mapping[int, str], valid_unicode: bool) -> None:
        self.request = request
        self.recalled = recalled  # real reasoning, by the client's index
        self.valid_unicode = valid_unicode  # the parser has vouched for it
        self.turns = [Turn(entry, index) for index, entry in enumerate(request["messages"])]
        self.last_index = len(self.turns) - 1
        self.marked = bool(self.turns) and is_marked_prefill(self.turns[-1], request)
        self.calls: list[Call] = []  # in order; filled by pairing
        self.repairs: list[Repair] = []
        self.dropped: dict[int | None, str] = {}
        self.rule = ""  # the engine sets these two for the rule that is running
        self.corruption = True

    def with_role(self, role: str) -> list[Turn]:
        return [turn for turn in self.turns if turn.role == role]

    def is_prefill(self, turn: Turn) -> bool:
        """A marked prefill is never dropped, and nothing is put after it."""
        return self.marked and turn is self.turns[-1]

    def set(self, key: str, value: Any) -> None:
        self.request = {**self.request, key: value}

    def report(self, where: Turn | Call | None, *, harmless: bool = False, preview: Any = None) -> None:
        self._record(where.index if where else None, where, harmless, preview)

    def drop(self, turns: Iterable[Turn]) -> None:
        gone = dict.fromkeys(turns)
        for turn in gone:
            for index in turn.sources or (None,):
                self._record(index, turn, False, turn.content)
            self.dropped.update(dict.fromkeys(turn.sources, self.rule))
        if gone:
            self.turns = [turn for turn in self.turns if turn not in gone]

    def unlink(self) -> None:
        """Calls and turns point at each other, which would keep the messages alive until a collection."""
        for call in self.calls:
            del call.turn, call.results

    def reported(self) -> tuple[Repair, ...]:
        """In message order. A dropped message counts only under the rule that dropped it."""
        kept = [r for r in self.repairs if self.dropped.get(r.index, r.rule) == r.rule]
        return tuple(sorted(kept, key=lambda r: self.last_index + 1 if r.index is None else r.index))

    def _record(self, index: int | None, where: Turn | Call | None, harmless: bool, preview: Any) -> None:
        call = where.owner if isinstance(where, Turn) else where
        if call:
            call_id = call.client_id or call.id
        else:
            call_id = where.message.get("tool_call_id") if isinstance(where, Turn) else None
        self.repairs.append(
            Repair(
                self.rule,
                index,
                call_id if isinstance(call_id, str) else None,
                call.name if call else None,
                self.corruption and not harmless,
                preview[:PREVIEW_LENGTH] if isinstance(preview, str) and preview else None,
            )
        )
