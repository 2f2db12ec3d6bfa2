"""Calls and results as the shared rules see them. Each API implements these on the client's own dicts.

There is no neutral model of a message: going through one would risk changing what needs no repair.
"""

from collections.abc import Sequence
from typing import Any

import orjson

from .content import as_content, is_blank, join
from .crowding import MAX_VALUES, has_more_values

Json = dict[str, Any]
SYSTEM_ROLES = ("system", "developer")


class Step:
    """One thing in a history: what a speaker said, or a result."""

    __slots__ = ("calls", "index", "role", "sources")

    role: str | None  # "tool" for a result
    index: int | None  # of the client's message; None for what a rule supplied
    sources: tuple[int, ...]  # all the client's messages that it was made from
    calls: Sequence["Call"]

    @property
    def block(self) -> int | None:
        """Its place in the content of the client's message, in an API whose calls and results are blocks."""
        return None

    @property
    def content(self) -> Any:
        raise NotImplementedError

    @property
    def calls_otherwise(self) -> bool:
        """Whether it holds a call in a form that is not this API's, which a result may answer all the same."""
        return False

    @property
    def other_call_ids(self) -> Sequence[Any]:
        """The ids of such calls, where they have any."""
        return ()


class Result(Step):
    __slots__ = ("owner",)

    owner: "Call | None"  # the call that it answers

    @property
    def call_id(self) -> Any:
        """As it is written."""
        raise NotImplementedError

    @property
    def tool_name(self) -> Any:
        raise NotImplementedError

    @property
    def stands_alone(self) -> bool:
        """Whether it is right without an owner, as when the provider has stored its call."""
        return False

    @property
    def needs_text(self) -> bool:
        """Whether providers refuse it when it is blank."""
        return False

    def sendable_content(self) -> Any:
        """The very same object, unless it is data that has to become text."""
        return as_content(self.content)

    def add_note(self, note: str) -> None:
        self.set_content(join([note, None if is_blank(self.content) else self.sendable_content()]))

    def set_call_id(self, call_id: str | None) -> None:
        raise NotImplementedError

    def set_tool_name(self, name: str) -> None:
        raise NotImplementedError

    def set_content(self, content: Any) -> None:
        raise NotImplementedError


class Call:
    __slots__ = ("client_id", "id", "index", "name", "raw", "results", "sound", "turn")

    raw: Json
    turn: Step  # the same for calls that were made together
    index: int | None
    id: str | None
    client_id: str | None  # before any repair
    name: str | None
    sound: bool  # its arguments need no repair
    results: list[Any]  # of this API's kind of Result

    @property
    def block(self) -> int | None:
        return None

    @property
    def arguments(self) -> Any:
        raise NotImplementedError

    @property
    def written_id(self) -> Any:
        raise NotImplementedError

    @property
    def is_hollow(self) -> bool:
        """Usually left by a stream that was put together wrongly. Only a result shows that it was a call."""
        raise NotImplementedError

    @property
    def has_checked_name(self) -> bool:
        """False for a kind of call whose name providers leave alone."""
        return True

    def set_arguments(self, text: str) -> None:
        """From the JSON text of an object."""
        raise NotImplementedError

    def set_name(self, name: str) -> None:
        raise NotImplementedError

    def write_id(self, new_id: str) -> None:
        raise NotImplementedError

    def set_id(self, new_id: str) -> None:
        """Always on the call and its results alike."""
        self.id = new_id
        if self.written_id != new_id:
            self.write_id(new_id)
        for result in self.results:
            if result.call_id != new_id:
                result.set_call_id(new_id)

    def link(self, result: Result) -> None:
        result.owner = self
        self.results.append(result)


def is_json_object(text: Any) -> bool:
    """Strictly so: Python's own parser takes NaN and lone surrogates, which servers refuse."""
    if not isinstance(text, str):
        return False
    if len(text) > MAX_VALUES and has_more_values(text):  # too costly to parse, so its ends must do
        return text.startswith("{") and text.endswith("}")
    try:
        return isinstance(orjson.loads(text), dict)
    except orjson.JSONDecodeError:
        return False


def read_id(value: Any) -> str | None:
    if isinstance(value, str):
        return value if value and not value.isspace() else None
    return str(value) if type(value) is int else None
