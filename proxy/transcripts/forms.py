"""Telling from a file's content what it is."""

import json
import re
from enum import Enum, auto
from typing import Any

from proxy.apis import APIS, CHAT
from proxy.apis.api import Api

_USE_CAPTURE = (
    "chatmend reads the histories of chat, Responses and Messages requests; "
    "to get those, run the agent through `chatmend run --capture DIR -- AGENT`"
)
_THROUGH_OPENCODE = (
    "run `chatmend run --capture DIR -- opencode --continue` and send a message. "
    "If the history is damaged, DIR then has it"
)
_SHOWS_A_ROLE = re.compile(rb"role[\"']?\s*:")
_SHOWS_A_RESULT = re.compile(rb"role\W+tool\b|tool_result")  # in chat and Messages
_FOREIGN_PARTS = ("tool-call", "tool-result", "toolCall")


class BrokenLine(Enum):
    """Stands for a line that is not JSON."""

    RESULT = auto()  # it may be one, and it is not cut off, so it can still be put right
    OTHER = auto()

    @classmethod
    def of(cls, line: bytes) -> "BrokenLine":
        is_whole = line.rstrip(b", \t\r\n").endswith(b"}")
        # One in Responses has no role, and nor has the end of one that runs over several lines.
        may_be_result = not _SHOWS_A_ROLE.search(line) or _SHOWS_A_RESULT.search(line)
        return cls.RESULT if is_whole and may_be_result else cls.OTHER


class Unreadable(Exception):
    """The message says why."""


def recoded(data: bytes, old: str, new: str) -> bytes:
    """A broken character stays broken, for invalid-unicode to find."""
    errors = "surrogateescape" if old.startswith("utf-8") and new.startswith("utf-8") else "surrogatepass"
    return data.decode(old, errors).encode(new, errors)


def to_utf8(data: bytes) -> tuple[bytes, str]:
    """All work is done on UTF-8. Returns that, and the file's own encoding."""
    if data.startswith(b"SQLite format 3\0"):
        raise Unreadable(
            "this is an agent's SQLite database. For Hermes, run `hermes sessions export sessions.jsonl`, and check "
            f"that file. For opencode, {_THROUGH_OPENCODE}"
        )
    if data.startswith((b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd")):
        raise Unreadable("this file is compressed; unpack it first")
    encoding = json.detect_encoding(data)
    try:
        return recoded(data, encoding, "utf-8"), encoding
    except UnicodeError as error:
        raise Unreadable(f"this is not a whole text file: {error}") from None


def is_message(entry: Any, api: Api = CHAT) -> bool:
    return api.role_of(entry) is not None


def is_turn(entry: Any, api: Api) -> bool:
    """Anything that may have been said, so that no rule merges across it. The rest is metadata."""
    return isinstance(entry, BrokenLine) or api.is_entry(entry)


def api_of(request: dict[str, Any], entries: list[Any]) -> Api:
    """Which API these show. Plain text is the same in all three, and counts as chat."""
    objects = [entry for entry in entries if isinstance(entry, dict)]
    shown = [api for api in APIS.values() if any(map(api.is_shown_by, objects))]
    if len(shown) > 1:
        raise Unreadable(
            f"this mixes the {' and '.join(sorted(api.name for api in shown))} APIs; choose one with --api"
        )
    by_keys = (api for api in APIS.values() if api.telling_keys and api.telling_keys <= request.keys())
    return shown[0] if shown else next(by_keys, CHAT)


def refuse_other_formats(entries: list[Any]) -> None:
    """Repairing one of these as an API's history would destroy it."""
    for entry in entries:
        if isinstance(entry, dict) and "parts" in entry and is_message(entry.get("info")):
            raise Unreadable(f"this is a session file of opencode; {_THROUGH_OPENCODE}")
        if isinstance(entry, dict) and (name := _other_format(entry)):
            raise Unreadable(f"this is in {name} format. {_USE_CAPTURE}")


def no_messages() -> Unreadable:
    return Unreadable(f"no chat messages found. {_USE_CAPTURE}")


def _other_format(entry: dict[str, Any]) -> str | None:
    if "messages" in entry:
        return None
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
