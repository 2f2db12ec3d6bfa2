"""The state that rules work on, and the records that they leave."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, TypeVar, cast

from .before import START, Before, ReachesAcross, names_only
from .handles import Call, Json, Result, Step
from .pairing import Doubts
from .pieces import Piece

PREVIEW_LENGTH = 120


class _Copyable(Protocol):
    def copy(self) -> Self: ...


_Carried = TypeVar("_Carried", bound=_Copyable)


@dataclass(frozen=True, slots=True)
class Repair:
    """One defect that a rule mended."""

    rule: str
    index: int | None  # in the client's `messages` or `input`; None for the request as a whole
    call_id: str | None = None
    function: str | None = None
    corruption: bool = True  # false for a harmless normalisation
    preview: str | None = field(default=None, repr=False)  # message text: never show it unasked
    block: int | None = None  # in that message's `content`; only the Messages API has it

    def moved_by(self, places: int) -> "Repair":
        index = None if self.index is None else self.index + places
        return Repair(self.rule, index, self.call_id, self.function, self.corruption, self.preview, self.block)


@dataclass(frozen=True, slots=True)
class Nudge:
    """A user turn for a request that ends in at least so many empty ones."""

    after: int
    text: str


@dataclass(frozen=True, slots=True)
class Hints:
    """What the proxy knows beyond the request."""

    recalled: Mapping[int, str] = field(default_factory=dict)  # real reasoning, by the client's index
    nudge: Nudge | None = None
    valid_unicode: bool = False  # the parser has vouched for it
    before: Before = START  # of the parts that were repaired earlier
    open_end: bool = False  # this is a part, and more follows
    may_end_on_call: bool = False  # as a training example does
    answered: frozenset[str] = frozenset()  # the ids of calls that share another call's result


class History(ABC):
    """One request in one API. The abstract methods are all that the shared rules need of that API."""

    def __init__(self, request: Json, hints: Hints) -> None:
        self.request = request
        self.hints = hints
        self.before = hints.before
        self.is_resumed = hints.before is not START
        self._ends_waiting = False
        self._relied_on: dict[str, object] = {}
        self._carried: dict[str, Any] = {}
        self.calls: Sequence[Call] = []  # in order
        self.doubts = Doubts()
        self.repairs: list[Repair] = []
        self.dropped: dict[tuple[int | None, int | None], str] = {}  # the rule, by index and block
        self.open_start = False  # the provider holds earlier turns, which are not in view
        self.rule = ""  # the engine sets these two for the rule that is running
        self.corruption = True

    @abstractmethod
    def steps(self) -> Sequence[Step]: ...

    @abstractmethod
    def results(self) -> Sequence[Result]: ...

    def tools(self) -> list[Any]:
        """All that the request declares."""
        listed = self.request.get("tools")
        return [
            *(listed if isinstance(listed, list) else [listed] if listed else ()),
            *self.before.tools,
            *self.entry_tools(),
        ]

    def entry_tools(self) -> list[Any]:
        """Those that its entries declare."""
        return []

    @property
    def has_calls(self) -> bool:
        return bool(self.calls) or self.before.has_calls

    @abstractmethod
    def tool_names(self) -> set[str]: ...

    @abstractmethod
    def declare_tool(self, name: str, description: str) -> None: ...

    @abstractmethod
    def edit_tools(self, edit: Callable[[Json, str], Json]) -> None:
        """Pass each function's definition, with the key of its schema, through `edit`, and report what it changes."""

    @abstractmethod
    def mend_all_text(self, mend: Callable[[Any], Any]) -> None:
        """Pass each message, and the rest of the request, through `mend`, and report what it changes."""

    @abstractmethod
    def remove(self, steps: Iterable[Step]) -> None: ...

    @abstractmethod
    def remove_calls(self, calls: Iterable[Call]) -> None: ...

    @abstractmethod
    def join_results(self, results: Sequence[Result]) -> None:
        """Give the first the content of all. The others are left to be removed."""

    @abstractmethod
    def supply_results(self, calls: Iterable[Call], text: str) -> None:
        """Answer these calls, and report each one that is answered."""

    @abstractmethod
    def add_nudges(self, nudge: Nudge) -> None: ...

    @abstractmethod
    def finished(self) -> tuple[Json, tuple[tuple[int, ...], ...]]:
        """The request to send, and for each of its messages the indexes of the client's that it came from."""

    def pieces(self) -> list[Piece]:
        """What the lossy rules could remove, oldest first."""
        return []

    def check_part_as_read(self, steps: Sequence[Step]) -> None:
        """Called once results are paired. Raises ReachesAcross unless this part is independent of its neighbours."""
        if self.open_start or (self.is_resumed and self.doubts.has_loose_results):
            raise ReachesAcross
        if self.before.ends_waiting and self.doubts.has_placed_results:
            raise ReachesAcross
        if self.before.has_loose_results and (self.doubts.has_waiting_calls or any(s.other_call_ids for s in steps)):
            raise ReachesAcross
        last = next((each for each in reversed(steps) if each.calls or each.role == "tool"), None)
        self._ends_waiting = bool(last.calls) if last else self.before.ends_waiting

    def check_part_as_repaired(self) -> None:
        """The same, once the rules have run."""
        raise ReachesAcross

    def rely_on(self, value: object) -> None:
        """For a rule whose work on the entries depends on something else, which may since have changed."""
        if self.is_resumed and self.before.relied_on.get(self.rule, value) != value:
            raise ReachesAcross
        self._relied_on[self.rule] = value

    def carried(self, name: str, make: Callable[[], _Carried]) -> _Carried:
        """What a rule builds up as it goes through a history, as the earlier parts left it."""
        if name not in self._carried:
            earlier = self.before.carried.get(name)
            self._carried[name] = make() if earlier is None else earlier.copy()
        return cast(_Carried, self._carried[name])

    def after(self) -> Before:
        tools, earlier = tuple(map(names_only, self.entry_tools())), self.before
        carried = {**earlier.carried, **self._carried}
        fixed = earlier.fixed_size if self.is_resumed else 2 * len(repr(self._relied_on))
        return Before(
            self.has_calls,
            earlier.has_loose_results or self.doubts.has_loose_results,
            self._ends_waiting,
            earlier.tools + tools,
            self._relied_on,
            carried,
            fixed + 4 * len(repr(tools)),
        )

    def set(self, key: str, value: Any) -> None:
        self.request = {**self.request, key: value}

    def report(self, where: Step | Call | None, *, harmless: bool = False, preview: Any = None) -> None:
        if where or not self.hints.open_end:  # the last part speaks for the request as a whole
            self._record(where.index if where else None, where, harmless, preview)

    def report_opening(self) -> None:
        """For a turn that is put where there was none, which no part can report on behalf of the whole."""
        if self.hints.open_end:
            raise ReachesAcross
        self.report(None)

    def drop(self, steps: Iterable[Step]) -> None:
        gone = list(dict.fromkeys(steps))
        for step in gone:
            for index in step.sources or (None,):
                self._record(index, step, False, step.content)
            self.dropped.update(((index, step.block), self.rule) for index in step.sources)
        if gone:
            self.remove(gone)

    def unlink(self) -> None:
        """Calls and turns point at each other, which would keep the messages alive until a collection."""
        for call in self.calls:
            del call.turn, call.results

    def reported(self) -> tuple[Repair, ...]:
        """In message order. A dropped message counts only under the rule that dropped it."""
        kept = [r for r in self.repairs if self.dropped.get((r.index, r.block), r.rule) == r.rule]
        placed = sorted((r for r in kept if r.index is not None), key=lambda r: (r.index, r.block or 0))
        return (*placed, *in_order([r for r in kept if r.index is None]))

    def _record(self, index: int | None, where: Step | Call | None, harmless: bool, preview: Any) -> None:
        call = where if isinstance(where, Call) else where.owner if isinstance(where, Result) else None
        call_id = (call.client_id or call.id) if call else where.call_id if isinstance(where, Result) else None
        self.repairs.append(
            Repair(
                self.rule,
                index,
                call_id if isinstance(call_id, str) else None,
                sys.intern(call.name) if call and call.name else None,
                self.corruption and not harmless,
                preview[:PREVIEW_LENGTH] if isinstance(preview, str) and preview else None,
                where.block if where else None,
            )
        )


def in_order(unplaced: Iterable[Repair]) -> list[Repair]:
    """For repairs without an index."""
    return sorted(unplaced, key=lambda each: (each.rule, each.call_id or "", each.corruption))
