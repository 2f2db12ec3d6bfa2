"""A request under repair, as a flat list of items."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import dropwhile, pairwise, takewhile
from typing import Any, ClassVar, cast

from ..before import ReachesAcross
from ..content import is_blank, join
from ..handles import SYSTEM_ROLES, Call, Json, Result, Step
from ..history import Hints, History, Nudge, Repair
from ..pieces import Namer, Piece, first_of_each
from ..tokens import tokens_in
from . import removable
from .item import Batch, Item, ItemCall
from .turns import Turn, in_messages, in_turns


class ItemHistory(History):
    key: ClassVar[str]
    calls: list[ItemCall]
    items: list[Item]
    has_strays: bool  # results with the id of no earlier call

    def __init__(self, request: Json, hints: Hints) -> None:
        super().__init__(request, hints)
        self.length = len(self.entries(request))
        self._read()

    @staticmethod
    @abstractmethod
    def entries(request: Json) -> list[Any]:
        """The client's list."""

    @staticmethod
    @abstractmethod
    def read_entry(entry: Any, index: int) -> list[Item]: ...

    @abstractmethod
    def link_what_is_certain(self) -> None:
        """Settle the results that pairing is not to guess about."""

    @abstractmethod
    def speech(self, role: str, content: Any) -> Item:
        """A new message."""

    @abstractmethod
    def reasoning(self, text: str, before: Item) -> Item:
        """New reasoning, to stand in front of that item."""

    @abstractmethod
    def answer(self, call: ItemCall, text: str) -> Item | None:
        """A new result. None if this kind of call cannot be answered in words."""

    @abstractmethod
    def merge(self, items: list[Item]) -> list[Item]:
        """Make one message of these neighbours."""

    @abstractmethod
    def make_user_text(self, items: list[Item], label: str) -> list[Item]:
        """Turn one system message into a user's."""

    @abstractmethod
    def has_own_system(self) -> bool:
        """Whether the request has a system prompt outside its list."""

    @abstractmethod
    def extra_keys(self) -> Iterator[tuple[int, str]]:
        """Optional keys that a strict provider might refuse, each with its message's index."""

    def seat_results(self, turn: Turn) -> None:
        """Called when a turn has gained results."""

    def starts_a_reply(self, message: list[Item], follows_signed: bool) -> bool:
        """Whether this message, which has signed reasoning, is not the rest of the reply in front of it."""
        return not follows_signed

    def is_paused(self, turn: Turn) -> bool:
        """Whether a request that ends on this turn asks the provider to go on with it."""
        return False

    @classmethod
    def trailing_empties(cls, request: Json, end: int | None = None) -> int:
        """How many empty assistant messages the request ends on, or did when it was `end` entries long."""
        entries, count = cls.entries(request), 0
        for index in reversed(range(len(entries) if end is None else end)):
            items = cls.read_entry(entries[index], index)
            if not all(each.role == "assistant" and each.is_blank_speech and not each.has_payload for each in items):
                break
            count += bool(items)
        return count

    def _read(self) -> None:
        read = self.read_entry
        self.items = [item for index, entry in enumerate(self.entries(self.request)) for item in read(entry, index)]
        self.as_read = self.items
        self._reply_starts = self._signed_replies()
        self._removable: dict[str, list[tuple[Piece, list[Item]]]] | None = None
        self.list_calls()
        self.link_what_is_certain()

    def list_calls(self) -> None:
        self.calls = [item.call for item in self.items if item.call]

    def of_kind(self, *kinds: str) -> list[Item]:
        return [item for item in self.items if item.kind in kinds]

    def turns(self) -> list[Turn]:
        return in_turns(self.items)

    def set_turns(self, turns: Iterable[Turn]) -> None:
        self.items = [item for turn in turns for item in turn]

    def stretches(self) -> Iterator[tuple[int, list[Item]]]:
        """The items, cut before each signed reply, each piece with the length of the client's request at its end.

        The request that drew that reply ended there. What a rule did to its end must be done there again, or the
        signature no longer fits.
        """
        start, unseen = 0, self._reply_starts.copy()
        for place, item in enumerate(self.items if unseen else ()):
            if item.role == "assistant" and item.index in unseen:
                unseen.remove(item.index)
                yield item.index or 0, self.items[start:place]
                start = place
        yield self.length, self.items[start:]

    def _signed_replies(self) -> set[int | None]:
        """The indexes at which they start."""
        signed = {item.index for item in self.as_read if item.kind == "reasoning" and item.signature}
        found, follows_signed = set(), False
        for message in in_messages(self.as_read) if signed else ():
            is_signed = message[0].index in signed
            if is_signed and self.starts_a_reply(message, follows_signed):
                found.add(message[0].index)
            follows_signed = message[0].role == "assistant" and (follows_signed or is_signed)
        return found

    def steps(self) -> list[Step]:
        steps: list[Step] = []
        batch = None
        for place, item in enumerate(self.items):
            if item.call:
                if not item.call.is_open and item.call.is_paired_by_guess:
                    if batch is None:
                        steps.append(batch := Batch(item, place))
                    batch.calls.append(item.call)
                    item.call.turn = batch
            elif item.role != "assistant" or batch is None:
                batch = batch if item.role == "assistant" else None
                if item.kind == "speech" or (item.kind == "result" and self.is_paired_by_guess(item)):
                    steps.append(item)
        return steps

    def is_paired_by_guess(self, result: Item) -> bool:
        return not (result.loose or result.owner)

    def results(self) -> list[Item]:
        return self.of_kind("result")

    def tool_names(self) -> set[str]:
        return {each["name"] for each in self.tools() if isinstance(each, dict) and isinstance(each.get("name"), str)}

    def check_part_as_read(self, steps: Sequence[Step]) -> None:
        self.doubts.has_loose_results |= self.has_strays
        self.doubts.has_waiting_calls |= not all(each.is_paired_by_guess for each in self.calls)
        super().check_part_as_read(steps)
        said = [item for item in self.items if item.role not in SYSTEM_ROLES]
        if self.is_resumed:
            opens_a_turn = self.items and (self.items[0].index, self.items[0].role) == (0, "assistant")
            if not (opens_a_turn and any(each.role == "tool" or _is_question(each) for each in said)):
                raise ReachesAcross
        if self.hints.open_end and not (said and _is_question(said[-1])):
            asker = takewhile(_is_models, dropwhile(lambda each: not _is_models(each), reversed(self.items)))
            owner = said[-1].owner if said else None
            if not (owner and owner.results == said[-1:] and owner.item in asker):
                raise ReachesAcross

    def check_part_as_repaired(self) -> None:
        if self.is_resumed:
            first = next((item for item in self.items if item.index is not None or not _is_models(item)), None)
            if first is None or first not in takewhile(_is_models, self.as_read):
                raise ReachesAcross
        if self.hints.open_end and _is_models(self.items[-1]):
            raise ReachesAcross

    def removable(self, rule: str) -> list[tuple[Piece, list[Item]]]:
        """All are found at once, before any is removed, so that removing one changes no other's name."""
        if self._removable is None:
            self._removable = {}
            for piece, items in self.find_removable():
                self._removable.setdefault(piece.rule, []).append((piece, items))
        return self._removable.get(rule, [])

    def find_removable(self) -> Iterator[tuple[Piece, list[Item]]]:
        yield from removable.media(self.as_read, self.carried("media", Namer), not self.hints.open_end)
        yield from removable.reasoning(
            self.as_read, self.carried("signatures", Namer), self.carried("reasoning", Namer)
        )

    def pieces(self) -> list[Piece]:
        keys = first_of_each("unsupported-field", self.extra_keys())
        return [*(piece for piece, _ in self.find_removable()), *keys, *tokens_in(self.entries(self.request))]

    def mend_all_text(self, mend: Callable[[Any], Any]) -> None:
        entries, before = self.entries(self.request), self.request
        if (mended := mend(before)) is before:
            return
        self.unlink()
        self.request = mended
        self._read()
        for index, (old, new) in enumerate(zip(entries, self.entries(mended), strict=True)):
            if new is not old and new != old:
                self.repairs.append(Repair(self.rule, index))
        if any(key != self.key and mended.get(key) is not value for key, value in before.items()):
            self.report(None)

    def remove(self, steps: Iterable[Step]) -> None:
        gone = set(steps)
        self.items = [item for item in self.items if item not in gone]
        self.list_calls()

    def remove_calls(self, calls: Iterable[Call]) -> None:
        if items := [cast(ItemCall, each).item for each in calls]:
            self.remove(items)

    def join_results(self, results: Sequence[Result]) -> None:
        if (content := join(each.sendable_content() for each in results if not is_blank(each.content))) is not None:
            results[0].set_content(content)

    def supply_results(self, calls: Iterable[Call], text: str) -> None:
        if not (wanted := {each for each in cast(Iterable[ItemCall], calls) if each.wants_result}):
            return
        turns, unanswerable = self.turns(), []
        for turn in turns:
            supplied = []
            for item in turn.said:
                if item.call and item.call in wanted:
                    self.report(item.call)
                    if answer := self.answer(item.call, text):
                        item.call.link(answer)
                        supplied.append(answer)
                    else:
                        unanswerable.append(item)
            if supplied:
                turn.results = _in_call_order(turn, supplied)
                self.seat_results(turn)
        self.set_turns(turns)
        if unanswerable:
            self.remove(unanswerable)

    def add_nudges(self, nudge: Nudge) -> None:
        items = []
        for end, stretch in self.stretches():
            items += stretch
            if self.trailing_empties(self.request, end) >= nudge.after:
                items.append(self.speech("user", nudge.text))
                self.repairs.append(Repair("trailing-assistant", None if end == self.length else end))
        self.items = items

    def unlink(self) -> None:
        for item in (*self.as_read, *self.items):
            item.unlink()


def _is_models(item: Item) -> bool:
    return item.role == "assistant"


def _is_question(item: Item) -> bool:
    return item.role == "user" and not item.is_blank_speech


def _in_call_order(turn: Turn, supplied: list[Item]) -> list[Item]:
    """Many templates match results to calls by position. Recorded results keep their order regardless."""
    places = {item.call: place for place, item in enumerate(turn.said) if item.call}

    def place(result: Item) -> int:
        return places.get(result.owner, len(turn.said)) if result.owner else len(turn.said)

    own = [place(each) for each in turn.results if each.owner in places]
    in_order = all(first <= second for first, second in pairwise(own))
    return sorted(turn.results + supplied, key=place if in_order else lambda each: each.owner not in places)
