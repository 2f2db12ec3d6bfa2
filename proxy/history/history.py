"""A request under repair."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, takewhile
from operator import attrgetter
from typing import Any, ClassVar, Protocol, Self, TypeVar, cast

from proxy.codec import Json

from .before import START, NeedsFullHistory
from .content import as_list, dig, is_blank, join, with_parts_edited
from .item import Batch, Call, Item, Kind, Turn, in_turns, unlink
from .pairing import Unpaired
from .pieces import Found, Namer, Piece, media_pieces, reasoning_pieces
from .records import Hints, Repair, in_order
from .text_calls import TextCall

PREVIEW_LENGTH = 120


class _Copyable(Protocol):
    def copy(self) -> Self: ...


_Carried = TypeVar("_Carried", bound=_Copyable)


class History(ABC):
    """Each API's subclass reads its entries as items, makes new ones, and writes them back."""

    key: ClassVar[str]  # of the request's list
    prompt_key: ClassVar[str | None] = None  # of the system prompt, if that has one of its own
    turn_is_message: ClassVar[bool] = False  # so two of the model's messages in a row are two turns
    results_may_come_late: ClassVar[bool] = False  # since the provider pairs them by id

    def __init__(self, request: Json, hints: Hints) -> None:
        self.request, self.hints = request, hints
        self.length = len(self.entries(request))
        self.given_prompt = self.prompt  # as the client sent it
        self.open_start = False  # the provider holds earlier turns, which are not in view
        self.has_strays = False  # results with the id of no earlier call
        self.unpaired = Unpaired()
        self.repairs: list[Repair] = []
        self.states: dict[str, Any] = {}
        self.rule, self.is_damage = "", True  # the engine sets these for the rule that is running
        self._dropped: dict[tuple[int | None, int | None], str] = {}  # the rule, by index and block
        self._read()

    # Reading and writing

    @classmethod
    def is_request(cls, value: Any) -> bool:
        return isinstance(value, dict) and isinstance(value.get(cls.key), list)

    @classmethod
    def entries(cls, request: Json) -> list[Any]:
        """The client's list."""
        return cast(list[Any], request[cls.key])

    @staticmethod
    @abstractmethod
    def read_entry(entry: Any, index: int) -> Sequence[Item]: ...

    @abstractmethod
    def finished(self) -> tuple[Json, tuple[tuple[int, ...], ...]]:
        """The request to send, and for each of its entries the indexes of the client's that it came from."""

    def _read(self) -> None:
        """A subclass goes on to settle the results that pairing is not to guess about."""
        read = self.read_entry
        self.items = [item for index, entry in enumerate(self.entries(self.request)) for item in read(entry, index)]
        self.as_read = self.items
        self._signed_replies: set[int | None] | None = None
        self._removable: dict[str, list[tuple[Piece, list[Item]]]] | None = None
        self.list_calls()

    def reread(self, request: Json) -> None:
        """Start again with a request that has as many entries."""
        self.close()
        self.request = request
        self._read()

    def close(self) -> None:
        unlink(self.as_read)
        if self.items is not self.as_read:
            unlink(self.items)

    # Views

    @property
    def prompt(self) -> Any:
        return self.request.get(self.prompt_key) if self.prompt_key else None

    def list_calls(self) -> None:
        self.calls = [item.call for item in self.items if item.call]

    @property
    def has_calls(self) -> bool:
        return bool(self.calls) or self.hints.before.has_calls

    @property
    def at_start(self) -> bool:
        """Whether the first item is the first of the conversation."""
        return not self.open_start and self.hints.before is START

    def of_kind(self, *kinds: Kind) -> list[Item]:
        return [item for item in self.items if item.kind in kinds]

    def turns(self) -> list[Turn]:
        return in_turns(self.items, self.turn_is_message)

    def set_turns(self, turns: Iterable[Turn]) -> None:
        self.items = [item for turn in turns for item in turn]

    def steps(self) -> list[Item]:
        """What pairing sees: calls in batches, results that have no owner yet, and what was said between them."""
        steps: list[Item] = []
        batch = None
        for place, item in enumerate(self.items):
            if batch and (item.role != "assistant" or (self.turn_is_message and item.message is not batch.message)):
                batch = None
            if call := item.call:
                if call.is_paired_by_guess and not call.is_open:
                    if batch is None:
                        said = []
                        while steps and steps[-1].role == "assistant" and steps[-1].message is item.message:
                            said.append(steps.pop())
                        steps.append(batch := Batch(said, place))
                    batch.calls.append(call)
                    call.turn = batch
            elif item.kind == "result":
                if self.is_paired_by_guess(item):
                    steps.append(item)
            elif item.kind in ("speech", "reasoning"):
                (batch.said if batch else steps).append(item)
        return steps

    def is_paired_by_guess(self, result: Item) -> bool:
        return not (result.loose or result.owner)

    def stretches(self) -> Iterator[tuple[int, list[Item]]]:
        """The items, cut before each signed reply, each piece with the length of the client's request at its end.

        The request that drew that reply ended there. What a rule did to its end must be done there again, or the
        signature no longer fits.
        """
        start, unseen = 0, self.signed_replies().copy()
        for place, item in enumerate(self.items if unseen else ()):
            if item.role == "assistant" and item.index in unseen:
                unseen.remove(item.index)
                yield item.index or 0, self.items[start:place]
                start = place
        yield self.length, self.items[start:]

    def signed_replies(self) -> set[int | None]:
        """The indexes at which they start."""
        if self._signed_replies is None:
            self._signed_replies, follows_signed = set(), False
            signed = {item.index for item in self.as_read if item.kind == "reasoning" and item.signature}
            for _, group in groupby(self.as_read if signed else (), attrgetter("index")):
                first, *others = group
                # Some agents store a reply as one message for each item.
                if first.index in signed and (others or not follows_signed):
                    self._signed_replies.add(first.index)
                follows_signed = first.role == "assistant" and (follows_signed or first.index in signed)
        return self._signed_replies

    def is_prefill(self, item: Item) -> bool:
        """Whether the client marked its message as one to continue. It is never dropped, and nothing goes after it."""
        return False

    def is_paused(self, said: list[Item]) -> bool:
        """Whether a request that ends on these asks the provider to go on with them."""
        return False

    def may_open_with_system(self, is_refused: bool) -> bool:
        """Beside a key for the system prompt, even a first system message is a late one."""
        return True

    @staticmethod
    def split_prompt(prompt: Any) -> tuple[Any, Any]:
        """What is for the model, and what is for the server."""
        return prompt, None

    def lacks_reasoning(self, said: list[Item]) -> bool:
        """Whether this turn has none where providers look for it."""
        return not any(each.kind == "reasoning" and each.thought for each in takewhile(lambda e: not e.call, said))

    @classmethod
    def trailing_empties(cls, request: Json, end: int | None = None) -> int:
        """How many empty assistant messages the request ends on, or did when it was `end` entries long."""
        entries, count = cls.entries(request), 0
        for index in reversed(range(len(entries) if end is None else end)):
            if dig(entry := entries[index], "role") not in ("assistant", "system"):
                break  # as most do, which spares reading it
            items = cls.read_entry(entry, index)
            is_empty = all(
                each.role == "assistant" and each.is_blank_speech and not each.has_payload() for each in items
            )
            unlink(items)
            if not is_empty:
                break
            count += bool(items)
        return count

    # Tools

    def tools(self) -> list[Any]:
        """All that the request declares."""
        return [*as_list(self.request.get("tools")), *self.hints.before.tools, *self.entry_tools()]

    @staticmethod
    def is_stored(request: Json) -> bool:
        """Whether its entries are only the tail of a conversation that the provider holds."""
        return False

    def tool_holders(self) -> list[Item]:
        """The items that declare some under a key `tools` of their own."""
        return []

    def entry_tools(self) -> list[Any]:
        return [tool for item in self.tool_holders() for tool in as_list(item.raw.get("tools"))]

    def tool_names(self) -> set[str]:
        return {each["name"] for each in self.tools() if isinstance(each, dict) and isinstance(each.get("name"), str)}

    @abstractmethod
    def declare_tool(self, name: str, description: str) -> None: ...

    @staticmethod
    @abstractmethod
    def with_tool_edited(tool: Json, edit: Callable[[Json, str], Json]) -> Json:
        """Pass each function's definition in it, with the key of its schema, through `edit`."""

    def edit_tools(self, edit: Callable[[Json, str], Json]) -> None:
        """The same for all that are declared. It reports what changes."""

        def edited(holder: Json, where: Item | None) -> Json:
            def reporting(function: Json, key: str) -> Json:
                if (new := edit(function, key)) is not function:
                    self.report(where)
                return new

            given = holder.get("tools")
            tools = with_parts_edited(
                given, lambda e: self.with_tool_edited(e, reporting) if isinstance(e, dict) else e
            )
            return holder if tools is given else {**holder, "tools": tools}

        self.request = edited(self.request, None)
        for item in self.tool_holders():
            item.raw = edited(item.raw, item)

    def edit_chosen_tools(self, edit: Callable[[Any], Any]) -> None:
        """Pass each object in `tool_choice`, any of which may name a tool, through `edit`."""

        def edited(value: Any, depth: int = 5) -> Any:
            if isinstance(value, list) and depth:
                return [edited(each, depth - 1) for each in value]
            is_object = isinstance(value, dict) and depth
            return edit({key: edited(each, depth - 1) for key, each in value.items()}) if is_object else value

        if (choice := edited(given := self.request.get("tool_choice"))) != given:
            self.set("tool_choice", choice)
            self.report(None)

    # Changes

    def set(self, key: str, value: Any) -> None:
        self.request = {**self.request, key: value}

    @abstractmethod
    def speech(self, role: str, content: Any) -> Item:
        """A new message."""

    def in_place_of(self, items: Sequence[Item], role: str, content: Any) -> Item:
        """A new message that stands for these."""
        new = self.speech(role, content)
        new.sources = tuple(sorted({index for item in items for index in item.sources}))
        new.index = next(iter(new.sources), None)
        return new

    @abstractmethod
    def new_call(self, call: TextCall, beside: Item) -> Item: ...

    def add_calls(self, said: list[Item], calls: list[Item]) -> None:
        """At the end of this turn."""
        said += calls

    @abstractmethod
    def answer(self, call: Call, text: str) -> Item | None:
        """A new result. None if this kind of call cannot be answered in words."""

    @abstractmethod
    def add_reasoning(self, said: list[Item], text: str) -> bool:
        """Put it at the start of this turn. False if it is as good as there."""

    @abstractmethod
    def merge(self, items: list[Item]) -> list[Item]:
        """Make one message of these neighbours. Their other keys are united, and the earlier wins a tie."""

    def make_user_text(self, items: list[Item], label: str) -> list[Item]:
        """Turn one system message into a user's."""
        items[0].set_role("user")
        items[0].set_content(join([label, items[0].content]))
        return items

    def seat_results(self, turn: Turn) -> None:  # noqa: B027
        """Called when a turn has gained results."""

    def set_apart(self, item: Item) -> None:  # noqa: B027
        """Called when a call is parted from the start of its message."""

    def fill_content(self, reasoning: Item) -> bool:
        """Give a message that has only this whatever else it must have. True if it lacked anything."""
        return False

    def join_results(self, results: list[Item]) -> None:
        """Give the first the content of all. The others are left to be removed."""
        if (content := join(each.sendable_content() for each in results if not is_blank(each.content))) is not None:
            results[0].set_content(content)

    def remove(self, items: Iterable[Item]) -> None:
        gone = set(items)
        self.items = [item for item in self.items if item not in gone]
        self.list_calls()

    def drop(self, items: Iterable[Item]) -> None:
        """Remove them, and report that."""
        gone = list(dict.fromkeys(items))
        for item in gone:
            for index in item.sources or (None,):
                self._record(index, item, None, False, item.content, "dropped")
            self._dropped.update(((index, block), self.rule) for index in item.sources for block in (item.block, None))
        if gone:
            self.remove(gone)

    # What a refusal can have removed

    def removable(self, rule: str) -> list[tuple[Piece, list[Item]]]:
        """All are found at once, before any is removed, so that removing one changes no other's name."""
        if self._removable is None:
            self._removable = {}
            for piece, items in self.find_removable():
                self._removable.setdefault(piece.rule, []).append((piece, items))
        return self._removable.get(rule, [])

    def find_removable(self) -> Found:
        yield from media_pieces(self.as_read, self.state("media", Namer), not self.hints.open_end)
        yield from self.find_reasoning(self.state("signatures", Namer), self.state("reasoning", Namer))

    def find_reasoning(self, signatures: Namer, thoughts: Namer) -> Found:
        return reasoning_pieces(self.as_read, signatures, thoughts)

    def remove_reasoning(self, holders: list[Item], signed_only: bool) -> None:
        """From the items that `find_reasoning` gave, and report that."""
        present = set(self.items)
        self.drop(item for item in holders if item in present)

    @abstractmethod
    def extra_keys(self) -> Iterator[tuple[int, str]]:
        """Optional keys that a strict provider might refuse, each with its message's index."""

    # For a rule that is marked as local, and so may be given one part of a history at a time

    def state(self, name: str, make: Callable[[], _Carried]) -> _Carried:
        """What a rule builds up as it goes through a history, as the earlier parts left it."""
        if name not in self.states:
            earlier = self.hints.before.carried.get(name)
            self.states[name] = make() if earlier is None else earlier.copy()
        return cast(_Carried, self.states[name])

    def must_leave(self, item: Item) -> bool:
        """Whether what the running rule takes for a defect is a dataset's own form."""
        return (self.rule, item.index) in self.hints.own_forms

    def need_whole(self) -> None:
        """If this is a part, the repair starts again with the whole history."""
        if self.hints.open_end or self.hints.before is not START:
            raise NeedsFullHistory

    def reaches_across(self) -> bool:
        """Whether an item that only this API has ties this part to another."""
        return False

    # Reports

    def report(
        self,
        where: Item | Call | None,
        *,
        harmless: bool = False,
        preview: Any = None,
        way: str = "",
        left_out: int = 0,
    ) -> None:
        item, call = (where.item, where) if isinstance(where, Call) else (where, None)
        if item or not self.hints.open_end:  # the last part speaks for the request as a whole
            self._record(item.index if item else None, item, call, harmless, preview, way, left_out)

    def reported(self) -> tuple[Repair, ...]:
        """In message order. What was dropped counts only under the rule that dropped it."""
        kept = self.repairs
        if self._dropped:
            # The items of a merged message share their sources.
            indexes = {index for index, _ in self._dropped}
            shared = {(id(item.sources), item.block): item for item in self.items}.values()
            near = [item for item in shared if not indexes.isdisjoint(item.sources)]
            left = {(index, block) for item in near for index in item.sources for block in (item.block, None)}
            dropped = {place: rule for place, rule in self._dropped.items() if place not in left}
            kept = [each for each in kept if dropped.get((each.index, each.block), each.rule) == each.rule]
        placed = sorted((each for each in kept if each.index is not None), key=lambda r: (r.index, r.block or 0))
        return (*placed, *in_order([each for each in kept if each.index is None]))

    def _record(
        self,
        index: int | None,
        item: Item | None,
        call: Call | None,
        harmless: bool,
        preview: Any,
        way: str,
        left_out: int = 0,
    ) -> None:
        call = call or (item.owner if item else None)
        call_id = (call.client_id or call.id) if call else item.call_id if item and item.kind == "result" else None
        self.repairs.append(
            Repair(
                self.rule,
                index,
                call_id if isinstance(call_id, str) else None,
                sys.intern(call.name) if call and call.name else None,
                self.is_damage and not harmless,
                preview[:PREVIEW_LENGTH] if isinstance(preview, str) and preview else None,
                item.block if item else None,
                way,
                left_out,
            )
        )
