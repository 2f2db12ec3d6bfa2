"""Telling from a file's content what it is."""

import codecs
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from proxy.repair.content import dig, type_of
from proxy.repair.responses.handles import role_of

BROKEN = object()  # stands for a line that is not JSON
CHAT_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_USE_CAPTURE = (
    "chatmend reads the histories of chat, Responses and Messages requests; "
    "to get those, run the agent through `chatmend run --capture DIR -- AGENT`"
)
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_FOREIGN_PARTS = ("tool-call", "tool-result", "toolCall")
_API_OF_PART = {
    **dict.fromkeys(("tool_use", "tool_result", "server_tool_use"), "messages"),
    **dict.fromkeys(("input_text", "output_text"), "responses"),
}


class Unreadable(Exception):
    """The message says why."""


@dataclass(frozen=True)
class Encoding:
    """All work is done on UTF-8, and this gives the file its own encoding back."""

    name: str
    mark: bytes
    tail: bytes  # half a code unit, left by a crash

    def restore(self, text: bytes) -> bytes:
        if self.name != "utf-8":
            text = text.decode("utf-8", "surrogatepass").encode(self.name, "surrogatepass")
        return self.mark + text + self.tail


def to_utf8(data: bytes) -> tuple[bytes, Encoding]:
    if data.startswith(b"SQLite format 3\0"):
        raise Unreadable(f"this is an agent's SQLite database. {_USE_CAPTURE}")
    if data.startswith((b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd")):
        raise Unreadable("this file is compressed; unpack it first")
    mark, name = next(
        (pair for pair in _BYTE_ORDER_MARKS if data.startswith(pair[0])), (b"", json.detect_encoding(data))
    )
    data = data[len(mark) :]
    if name == "utf-8":
        return data, Encoding(name, mark, b"")
    whole = len(data) - len(data) % (2 if "16" in name else 4)
    try:
        text = data[:whole].decode(name, "surrogatepass").encode("utf-8", "surrogatepass")
    except UnicodeError:
        raise Unreadable("this is not a text file") from None
    return text, Encoding(name, mark, data[whole:])


def role_in(entry: Any, api: str = "chat") -> str | None:
    if api == "responses":
        return role_of(entry)
    return entry["role"] if isinstance(entry, dict) and entry.get("role") in CHAT_ROLES else None


def is_message(entry: Any, api: str = "chat") -> bool:
    return role_in(entry, api) is not None


def is_turn(entry: Any, api: str = "chat") -> bool:
    """Anything that may have been said, so that no rule merges across it. The rest is metadata."""
    if entry is BROKEN or is_message(entry, api) or (api == "responses" and type_of(entry)):
        return True
    return isinstance(entry, dict) and {"role", "content"} <= entry.keys()


def api_of(request: dict[str, Any]) -> str:
    """Which API the entries of `messages` show. Plain text is the same in all three, and counts as chat."""
    shown = {api for entry in request["messages"] for api in _apis_shown_by(entry)}
    if "system" in request and "max_tokens" in request and not shown:
        return "messages"
    if len(shown) > 1:
        raise Unreadable(f"this mixes the {' and '.join(sorted(shown))} APIs; choose one with --api")
    return shown.pop() if shown else "chat"


def _apis_shown_by(entry: Any) -> Iterator[str]:
    if not isinstance(entry, dict):
        return
    if entry.get("role") in ("tool", "function") or entry.get("tool_calls"):
        yield "chat"
    if type_of(entry) in ("function_call", "function_call_output"):
        yield "responses"
    content = dig(entry, "content") if entry.get("role") in ("user", "assistant") else None
    yield from filter(None, (_API_OF_PART.get(type_of(part)) for part in content)) if isinstance(content, list) else ()


def refuse_other_formats(entries: list[Any]) -> None:
    """Repairing one of these as an API's history would destroy it."""
    for entry in entries:
        if isinstance(entry, dict) and (name := _other_format(entry)):
            raise Unreadable(f"this is in {name} format. {_USE_CAPTURE}")


def no_messages() -> Unreadable:
    return Unreadable(f"no chat messages found. {_USE_CAPTURE}")


def _other_format(entry: dict[str, Any]) -> str | None:
    if "messages" in entry:
        return None
    if entry.get("type") == "response_item":
        return "an agent's own session"
    if "contents" in entry or ("parts" in entry and "role" in entry and not entry.get("content")):
        return "Gemini's or another SDK's"
    if "role" not in entry and is_message(entry.get("message")):
        return "an agent's own session"
    if entry.keys() & {"toolCalls", "toolCallId"}:
        return "another SDK's"
    content = entry.get("content") if entry.get("role") in ("user", "assistant") else None
    for part in content if isinstance(content, list) else ():
        if isinstance(part, dict):
            if part.keys() & {"toolUse", "toolResult"}:
                return "Bedrock's Converse"
            if part.get("type") in _FOREIGN_PARTS:
                return "another SDK's"
    return None
