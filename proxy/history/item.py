"""Items and calls. Each is a view of the client's own dict, and copies it only to change it.

An item is one thing that was said or done: a text, some reasoning, a call or a result. Several can share a message.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any, ClassVar, Literal, TypeVar

from proxy.codec import Json, to_text

from .content import (
    as_content,
    is_blank,
    join,
    joined_text,
    plain_text,
    read_id,
    type_of,
    with_parts_edited,
    without_keys,
)
from .text_calls import TextCall, call_ids_in, has_calls_in, without_calls

# A record is of a tool that the provider ran itself. No rule knows what "other" is.
Kind = Literal["speech", "reasoning", "call", "result", "record", "other"]

_Item = TypeVar("_Item", bound="Item")
_BOOKKEEPING = {
    *("type", "role", "content", "name", "id", "tool_call_id", "api_content", "phase"),
    *("cache_control", "copilot_cache_control"),
    *("status", "model", "stop_reason", "finish_reason", "usage", "timestamp", "created_at"),
}


class Item:
    """Whatever the model made has the role "assistant", a result has "tool", and an item of kind "other" has none."""

    __slots__ = ("block", "call", "index", "kind", "loose", "owner", "raw", "role", "sources")

    calls: Sequence["Call"] = ()  # only a Batch has any
    key_of_calls: ClassVar[str | None] = None  # in a message, if they are not part of its content

    def __init__(self, raw: Any, kind: Kind, role: str | None, index: int | None, block: int | None = None) -> None:
        self.raw = raw
        self.kind = kind
        self.role = role
        self.index = index  # of the client's message; None for what a rule supplied
        self.block = block  # its place in that message's content, in an API whose calls and results are blocks
        self.sources: tuple[int, ...] = () if index is None else (index,)  # all the messages that it was made from
        self.call: Call | None = None
        self.owner: Call | None = None  # the call that it answers
        self.loose = False  # a result that is right without an owner, as when the provider has stored its call

    # Its message

    @property
    def message(self) -> object:
        """The same for all the items of one message."""
        return self

    @property
    def message_keys(self) -> Json:
        return self.raw if self.kind != "other" else {}

    @property
    def single_keys(self) -> set[str]:
        """What its message holds that a message has room for only once. "signed" stands for signed reasoning."""
        return set()

    @property
    def stays_apart(self) -> bool:
        """Whether its message may never be merged with another."""
        return False

    def has_payload(self, unknown_keys: bool = True) -> bool:
        """Whether its message holds anything for the model beside its items."""
        return unknown_keys and any(
            isinstance(value, str | list | dict) and not (key.startswith("_") or "metadata" in key or is_blank(value))
            for key, value in self.message_keys.items()
            if key not in _BOOKKEEPING and key != self.key_of_calls
        )

    def set(self, key: str, value: Any) -> None:
        self.raw = {**self.raw, key: value}

    def set_role(self, role: str) -> None:
        self.role = role
        self.set("role", role)

    def remove_keys(self, keys: Collection[str]) -> None:
        self.raw = without_keys(self.raw, keys)

    # Speech and results

    @property
    def content(self) -> Any:
        return None

    def set_content(self, content: Any) -> None:
        raise NotImplementedError

    def edit_parts(self, edit: Callable[[Any], Any]) -> bool:
        """True if that changed any."""
        if is_changed := (new := with_parts_edited(old := self.content, edit)) is not old:
            self.set_content(new)
        return is_changed

    @property
    def is_blank_speech(self) -> bool:
        return self.kind == "speech" and is_blank(self.content)

    @property
    def only_text(self) -> str | None:
        """The text of speech that holds nothing else."""
        content = self.content if self.kind == "speech" else None
        return content if isinstance(content, str) else joined_text(content)

    @property
    def calls_otherwise(self) -> bool:
        """Whether it holds a call in a form that is not this API's, which a result may answer all the same."""
        return self.role == "assistant" and has_calls_in(self.thought if self.kind == "reasoning" else self.content)

    @property
    def other_call_ids(self) -> Sequence[Any]:
        """The ids of such calls, where they have any."""
        return call_ids_in(self.content) if self.role == "assistant" else ()

    def take_other_calls(self) -> list[TextCall]:
        """Remove those that can be read, and return them."""
        found: list[TextCall] = []
        if (rest := without_calls(self.content, found)) != self.content:
            self.set_content(rest)
        return found

    # Results

    @property
    def call_id(self) -> Any:
        """As it is written."""
        raise NotImplementedError

    def set_call_id(self, call_id: str | None) -> None:
        raise NotImplementedError

    @property
    def tool_name(self) -> Any:
        return self.raw.get("name")

    @property
    def holds_text(self) -> bool:
        """Whether a result's content can be replaced by words, as that of a structured one cannot."""
        return True

    @property
    def needs_text(self) -> bool:
        """Whether providers refuse it when it is blank."""
        return False

    @property
    def is_seated(self) -> bool:
        """False for a result that is in a message of the wrong role."""
        return True

    def sendable_content(self) -> Any:
        """The very same object, unless it is data that has to become text. Whatever has a `type` may be a new part."""
        content = self.content
        return content if isinstance(content, list) and all(map(type_of, content)) else as_content(content)

    def add_note(self, note: str) -> None:
        self.set_content(join([note, None if is_blank(self.content) else self.sendable_content()]))

    def add_note_once(self, note: str) -> bool:
        """False if it is there already."""
        if is_new := not plain_text(self.content).startswith(note):
            self.add_note(note)
        return is_new

    # Reasoning

    @property
    def thought(self) -> str:
        raise NotImplementedError

    def set_thought(self, text: str) -> None:
        raise NotImplementedError

    def edit_thought(self, edit: Callable[[str], str]) -> bool:
        """True if that changed it."""
        if is_changed := (text := edit(self.thought)) != self.thought:
            self.set_thought(text)
        return is_changed

    @property
    def signature(self) -> Any:
        """Return the signature or the encrypted content."""
        raise NotImplementedError

    @property
    def is_plain(self) -> bool:
        """Whether it is in the form that providers who sign theirs refuse."""
        return not self.signature

    @property
    def is_bound(self) -> bool:
        """Whether this is reasoning that providers take only together with the item behind it."""
        return False

    @property
    def needs_next(self) -> bool:
        return self.is_bound


class Call:
    __slots__ = (
        *("client_id", "id", "is_open", "item", "may_be_answered", "name", "results", "sound", "turn", "updates"),
    )

    id_key: ClassVar[str] = "id"

    def __init__(self, item: Item, name: Any, sound: bool) -> None:
        self.item = item
        self.turn = item  # once results are paired, the same for calls that were made together
        self.id = self.client_id = read_id(item.raw.get(self.id_key))  # the latter stays as it came
        self.name = name if isinstance(name, str) and name.strip() else None
        self.sound = sound  # its arguments need no repair
        self.results: list[Item] = []
        self.updates: tuple[Item, ...] | list[Item] = ()  # further results, which are right wherever they stand
        self.is_open = False  # it runs in the background, so all its results are updates
        self.may_be_answered = False  # by something that we cannot read

    @property
    def raw(self) -> Json:
        raw: Json = self.item.raw
        return raw

    @property
    def arguments(self) -> Any:
        raise NotImplementedError

    def set_arguments(self, text: str) -> None:
        """From the JSON text of an object."""
        raise NotImplementedError

    @property
    def arguments_text(self) -> str:
        return to_text(given) if not isinstance(given := self.arguments, str | None) else given or ""

    @property
    def has_checked_name(self) -> bool:
        """False for a kind of call whose name providers leave alone."""
        return True

    def set_name(self, name: str) -> None:
        self.name = name
        self.item.set("name", name)

    @property
    def is_hollow(self) -> bool:
        """Usually left by a stream that was put together wrongly. Only a result shows that it was a call."""
        return self.has_checked_name and not (self.id or self.name) and is_blank(self.arguments)

    @property
    def is_paired_by_guess(self) -> bool:
        """False for a kind of call that only a result with its very id can answer."""
        return True

    @property
    def wants_result(self) -> bool:
        return not (self.is_open or (self.may_be_answered and not self.results))

    def set_id(self, new_id: str) -> None:
        """Always on the call and its results alike."""
        self.id = new_id
        if self.raw.get(self.id_key) != new_id:
            self.item.set(self.id_key, new_id)
        for result in (*self.results, *self.updates):
            if result.call_id != new_id:
                result.set_call_id(new_id)

    def link(self, result: Item) -> None:
        result.owner = self
        self.results.append(result)

    def add_update(self, result: Item) -> None:
        result.loose = True
        if not isinstance(self.updates, list):
            self.updates = []
        self.updates.append(result)


class Batch(Item):
    """For pairing: calls that the model made together, and what it said in their message."""

    __slots__ = ("calls", "said")

    def __init__(self, said: list[Item], place: int) -> None:
        self.kind, self.role, self.sources = "call", "assistant", (place,)  # only the order of sources counts
        self.calls: list[Call] = []
        self.said = said

    @property
    def message(self) -> object:
        return self.calls[0].item.message

    @property
    def calls_otherwise(self) -> bool:
        return any(each.calls_otherwise for each in self.said)

    @property
    def other_call_ids(self) -> Sequence[Any]:
        return [call_id for each in self.said for call_id in each.other_call_ids]


@dataclass(slots=True)
class Turn:
    """What the model made in one go, the results straight behind it, and all else up to its next turn."""

    said: list[Item] = field(default_factory=list)
    results: list[Item] = field(default_factory=list)
    rest: list[Item] = field(default_factory=list)

    def __iter__(self) -> Iterator[Item]:
        return iter((*self.said, *self.results, *self.rest))


def in_messages(items: Iterable[_Item]) -> Iterator[list[_Item]]:
    return (list(group) for _, group in groupby(items, attrgetter("message")))


def in_turns(items: Iterable[Item], by_message: bool) -> list[Turn]:
    """Calls that nothing later answers end their turn, because the model then spoke again without their results."""
    turns = [turn := Turn()]
    asked = answered = False
    passed: set[Item] = set()
    for item in items:
        if item.role == "assistant":
            may_end = turn.said and (by_message or (asked and not answered))
            if turn.results or turn.rest or (may_end and _starts_anew(turn.said[-1], item)):
                turns.append(turn := Turn())
                asked = answered = False
            turn.said.append(item)
            if item.call and not by_message and item.call.wants_result:
                asked, answered = True, answered or not passed.issuperset(item.call.results)
        elif item.role == "tool":
            (turn.rest if turn.rest else turn.results).append(item)
            passed.add(item)
        else:
            turn.rest.append(item)
    return turns


def _starts_anew(before: Item, item: Item) -> bool:
    is_own_message = item.message is item  # as in Responses, where parallel calls are neighbours
    return item.message is not before.message and not (is_own_message and item.call)


def unlink(items: Iterable[Item]) -> None:
    """Calls and their items point at each other, which would keep the messages alive until a collection."""
    for item in items:
        if call := item.call:
            del call.turn, call.results, call.updates
            item.call = None
