"""Messages and calls as the rules see them. Both copy on write, so the client's request never changes."""

from typing import Any

import orjson

from . import codec
from .content import is_blank

Json = dict[str, Any]

REASONING_TEXT = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
REASONING = (*REASONING_TEXT, "reasoning_details", "reasoning_opaque", "thinking_blocks")
SYSTEM_ROLES = ("system", "developer")
PREFILL_MARKS = ("prefix", "partial")

_PAYLOAD = {"content", "refusal", "audio", "function_call", *REASONING}
_BOOKKEEPING = {
    *("role", "name", "tool_calls", "tool_call_id", "api_content", "cache_control", "copilot_cache_control"),
    *("id", "model", "finish_reason", "timestamp", "created_at", "usage", "metadata"),
}


def is_json_object(text: Any) -> bool:
    """Strictly so: Python's own parser takes NaN and lone surrogates, which servers refuse."""
    try:
        return isinstance(text, str) and isinstance(orjson.loads(text), dict)
    except orjson.JSONDecodeError:
        return False


def read_id(value: Any) -> str | None:
    if isinstance(value, str):
        return value if value and not value.isspace() else None
    return str(value) if type(value) is int else None


class Call:
    __slots__ = ("client_id", "function", "id", "index", "name", "raw", "results", "sound", "turn")

    def __init__(self, raw: Json, turn: "Turn") -> None:
        self.turn = turn
        self.index = turn.index  # stays when the turn is merged into another
        self.id = self.client_id = read_id(raw.get("id"))
        self.results: list[Turn] = []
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
    def is_hollow(self) -> bool:
        """Usually left by a stream that was put together wrongly. Only a result shows that it was a call."""
        return self.function is not None and not (self.id or self.name) and is_blank(self.arguments)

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

    def set_id(self, new_id: str) -> None:
        """Always on the call and its results alike."""
        self.id = new_id
        if self.raw.get("id") != new_id:
            self.set("id", new_id)
        for result in self.results:
            if result.message.get("tool_call_id") != new_id:
                result.set("tool_call_id", new_id)


class Turn:
    """One entry of `messages`. An entry that is no object has no role, so no rule touches it."""

    __slots__ = ("calls", "calls_changed", "entry", "index", "junk", "message", "owner", "role", "sources")

    def __init__(self, entry: Any, index: int | None = None) -> None:
        self.entry = entry
        self.message: Json = entry if isinstance(entry, dict) else {}
        role = self.message.get("role")
        self.role: str | None = role if isinstance(role, str) else None
        self.index = index  # in the client's messages; None for a turn that a rule supplied
        self.sources: tuple[int, ...] = () if index is None else (index,)
        self.owner: Call | None = None  # the call that this result answers
        self.calls: list[Call] = []
        self.junk: tuple[Any, ...] = ()  # entries of tool_calls that are no call
        self.calls_changed = False
        if role == "assistant" and (listed := self.message.get("tool_calls")):
            entries = listed if isinstance(listed, list) else _as_entries(listed)
            for raw in entries:
                if _is_call(raw):
                    self.calls.append(Call(raw, self))
            if len(self.calls) < len(entries):
                self.junk = tuple(raw for raw in entries if not _is_call(raw))

    @property
    def content(self) -> Any:
        return self.message.get("content")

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

    def set_role(self, role: str) -> None:
        self.role = role
        self.set("role", role)

    def set_calls(self, calls: list[Call]) -> None:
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
    if isinstance(value, str):
        try:
            data = value.encode()
            orjson.loads(data)
            value = codec.load(data)
        except ValueError:
            return [value]
    return value if isinstance(value, list) else [value]
