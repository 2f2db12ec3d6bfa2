"""Messages and calls as the rules see them. Both copy on write, so the client's request never changes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from .. import codec
from ..content import MEDIA_KINDS, is_blank
from ..crowding import has_more_values
from ..handles import Call, Json, Result, is_json_object, read_id
from .other_calls import has_other_calls, other_call_ids

REASONING_TEXT = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
REASONING_BLOCKS = (("reasoning_details", "text"), ("thinking_blocks", "thinking"))  # and the key of their text
REASONING = (*REASONING_TEXT, "reasoning_details", "reasoning_opaque", "thinking_blocks")
PREFILL_MARKS = ("prefix", "partial")

_PAYLOAD = {"content", "refusal", "audio", "function_call", *REASONING}
_BOOKKEEPING = {
    *("role", "name", "tool_calls", "tool_call_id", "api_content", "cache_control", "copilot_cache_control"),
    *("id", "model", "finish_reason", "timestamp", "created_at", "usage", "metadata"),
}


class ChatCall(Call):
    __slots__ = ("function",)

    turn: "Turn"
    results: list["Turn"]

    def __init__(self, raw: Json, turn: "Turn") -> None:
        self.turn = turn
        self.index = turn.index  # stays when the turn is merged into another
        self.id = self.client_id = read_id(raw.get("id"))
        self.results = []
        self._read(raw)

    def _read(self, raw: Json) -> None:
        self.raw = raw
        function = raw.get("function")
        self.function: Json | None = function if isinstance(function, dict) else None
        self.sound = self.function is None or is_json_object(self.function.get("arguments"))
        holder = self.function or raw.get("custom") or raw
        name = holder.get("name") if isinstance(holder, dict) else None
        self.name: str | None = name if isinstance(name, str) and name.strip() else None

    @property
    def arguments(self) -> Any:
        return self.function.get("arguments") if self.function else None

    @property
    def written_id(self) -> Any:
        return self.raw.get("id")

    @property
    def is_hollow(self) -> bool:
        return self.function is not None and not (self.id or self.name) and is_blank(self.arguments)

    @property
    def has_checked_name(self) -> bool:
        return bool(self.function)

    def replace(self, raw: Json) -> None:
        if raw.get("function") is self.function is not None:
            self.raw = raw  # spares parsing the arguments again
        else:
            self._read(raw)
        self.turn.calls_changed = True

    def set(self, key: str, value: Any) -> None:
        self.replace({**self.raw, key: value})

    def update_function(self, **values: Any) -> None:
        self.set("function", {**(self.function or {}), **values})

    def set_arguments(self, text: str) -> None:
        self.update_function(arguments=text)

    def set_name(self, name: str) -> None:
        self.update_function(name=name)

    def write_id(self, new_id: str) -> None:
        self.set("id", new_id)


class Turn(Result):
    """One entry of `messages`. An entry that is no object has no role, so no rule touches it."""

    __slots__ = ("calls_changed", "entry", "junk", "message")

    def __init__(self, entry: Any, index: int | None = None) -> None:
        self.entry = entry
        self.message: Json = entry if isinstance(entry, dict) else {}
        role = self.message.get("role")
        self.role: str | None = role if isinstance(role, str) else None
        self.index = index
        self.sources: tuple[int, ...] = () if index is None else (index,)
        self.owner: Call | None = None
        self.calls: list[ChatCall] = []
        self.junk: tuple[Any, ...] = ()  # entries of tool_calls that are no call
        self.calls_changed = False
        if role == "assistant" and (listed := entry.get("tool_calls")):
            entries = listed if isinstance(listed, list) else _as_entries(listed)
            for raw in entries:
                if _is_call(raw):
                    self.calls.append(ChatCall(raw, self))
            if len(self.calls) < len(entries):
                self.junk = tuple(raw for raw in entries if not _is_call(raw))

    @property
    def content(self) -> Any:
        return self.message.get("content")

    @property
    def calls_otherwise(self) -> bool:
        return self.role == "assistant" and has_other_calls(self.message)

    @property
    def other_call_ids(self) -> list[Any]:
        return other_call_ids(self.message) if self.role == "assistant" else []

    @property
    def is_signed(self) -> bool:
        """Whether it has reasoning with a signature, which may cover all that came before it."""
        if self.role != "assistant":
            return False
        lists = [self.message.get(key) for key in ("reasoning_details", "thinking_blocks", "content")]
        blocks = [block for each in lists if isinstance(each, list) for block in each]
        return bool(self.message.get("reasoning_opaque")) or any(map(is_signed_block, blocks))

    @property
    def call_id(self) -> Any:
        return self.message.get("tool_call_id")

    @property
    def tool_name(self) -> Any:
        return self.message.get("name")

    def set_call_id(self, call_id: str | None) -> None:
        self.set("tool_call_id", call_id)

    def set_tool_name(self, name: str) -> None:
        self.set("name", name)

    def replace(self, message: Json) -> None:
        self.entry = self.message = message

    def set(self, key: str, value: Any) -> None:
        self.replace({**self.message, key: value})

    def remove(self, *keys: str) -> None:
        self.replace({key: value for key, value in self.message.items() if key not in keys})

    def set_content(self, content: Any) -> None:
        # api_content wins over content on replay, so a stale one would undo the repair.
        if "api_content" in self.message and content != self.content:
            self.remove("api_content")
        self.set("content", content)

    def remove_parts(self, goes: Callable[[Any], bool]) -> None:
        if isinstance(self.content, list) and any(map(goes, self.content)):
            self.set_content([part for part in self.content if not goes(part)] or (None if self.calls else ""))

    def set_role(self, role: str) -> None:
        self.role = role
        self.set("role", role)

    def set_calls(self, calls: list[ChatCall]) -> None:
        self.calls = calls
        self.calls_changed = True
        for call in calls:
            call.turn = self

    def payload(self, unknown_keys: bool = True) -> list[str]:
        """The keys, other than tool_calls, that hold something for the model."""
        return [
            key
            for key, value in self.message.items()
            if (key in _PAYLOAD or (unknown_keys and _may_be_payload(key, value))) and not is_blank(value)
        ]

    def is_empty(self, unknown_keys: bool = True) -> bool:
        return not self.calls and is_blank(self.message.get("content")) and not self.payload(unknown_keys)

    def finished(self) -> Any:
        """The entry to send. The call list is built only here, so that editing many calls stays linear."""
        if self.calls_changed:
            if self.calls or self.junk:
                self.set("tool_calls", [*(call.raw for call in self.calls), *self.junk])
            else:
                self.remove("tool_calls")
        return self.entry


def calls_in(message: Json) -> list[tuple[str | None, str | None, Any]]:
    """The id, name and arguments of each. The usual form is read without the work of making a Turn."""
    with suppress(LookupError, TypeError):
        found = [
            (each["id"], each["function"]["name"], each["function"]["arguments"]) for each in message["tool_calls"]
        ]
        if all(type(call_id) is type(name) is str and call_id.strip() and name.strip() for call_id, name, _ in found):
            return found
    return [(each.id, each.name, each.arguments) for each in Turn(message).calls]


def is_signed_block(block: Any) -> bool:
    if not isinstance(block, dict):
        return False
    return bool(block.get("signature") or (block.get("data") and block.get("type") not in MEDIA_KINDS))


def is_chat_request(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("messages"), list)


def trailing_empties(request: Json, end: int | None = None) -> int:
    """How many empty assistant messages the request ends on, or did when it was `end` messages long."""
    messages, count = request["messages"], 0
    for place in reversed(range(len(messages) if end is None else end)):
        turn = Turn(messages[place])
        if turn.role != "assistant" or not turn.is_empty() or (count == 0 and is_marked_prefill(turn, request)):
            break
        count += 1
    return count


def is_marked_prefill(turn: Turn, request: Json) -> bool:
    """Whether the client asks for this final message to be continued."""
    return turn.role == "assistant" and (
        bool(request.get("continue_final_message")) or any(turn.message.get(mark) for mark in PREFILL_MARKS)
    )


def _may_be_payload(key: str, value: Any) -> bool:
    return key not in _BOOKKEEPING and not key.startswith("_") and isinstance(value, str | list | dict)


def _is_call(raw: Any) -> bool:
    return isinstance(raw, dict) and bool(raw.get("id") or raw.get("function") or raw.get("custom") or raw.get("name"))


def _as_entries(value: Any) -> list[Any]:
    """Calls stored as one object, or as JSON text straight from a database column."""
    if isinstance(value, str) and not has_more_values(value):
        try:
            data = value.encode()
            orjson.loads(data)
            value = codec.load(data)
        except ValueError:
            return [value]
    return value if isinstance(value, list) else [value]
