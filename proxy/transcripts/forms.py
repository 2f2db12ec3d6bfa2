"""Telling from a file's content what it is."""

import codecs
import json
from dataclasses import dataclass
from typing import Any

BROKEN = object()  # stands for a line that is not JSON
CHAT_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_USE_CAPTURE = "chatmend reads OpenAI chat messages; to get those, run the agent through `chatmend serve --capture DIR`"
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_FOREIGN_PARTS = {
    "Anthropic's Messages": ("tool_use", "tool_result"),
    "OpenAI's Responses": ("input_text", "output_text"),
    "another SDK's": ("tool-call", "tool-result", "toolCall"),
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


def is_message(entry: Any) -> bool:
    return isinstance(entry, dict) and entry.get("role") in CHAT_ROLES


def is_turn(entry: Any) -> bool:
    """Anything that may have been said, so that no rule merges across it. The rest is metadata."""
    return entry is BROKEN or is_message(entry) or (isinstance(entry, dict) and {"role", "content"} <= entry.keys())


def refuse_other_formats(entries: list[Any]) -> None:
    """Repairing one of these as chat messages would destroy it."""
    for entry in entries:
        if isinstance(entry, dict) and (name := _other_format(entry)):
            raise Unreadable(f"this is in {name} format. {_USE_CAPTURE}")


def no_messages() -> Unreadable:
    return Unreadable(f"no chat messages found. {_USE_CAPTURE}")


def _other_format(entry: dict[str, Any]) -> str | None:
    if "messages" in entry:
        return "Anthropic's Messages" if "system" in entry and "max_tokens" in entry else None
    is_request = "model" in entry and isinstance(entry.get("input"), str | list)
    if is_request or entry.get("type") in ("function_call", "function_call_output", "response_item"):
        return "OpenAI's Responses"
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
            if name := next((name for name, kinds in _FOREIGN_PARTS.items() if part.get("type") in kinds), None):
                return name
    return None
