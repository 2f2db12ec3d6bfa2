"""Telling conversations apart, and new defects from old ones."""

import functools
import hashlib
from collections import Counter, OrderedDict
from collections.abc import Iterable
from typing import Any

from proxy.repair import Repair, codec
from proxy.repair.content import plain_text
from proxy.repair.turns import Json
from proxy.upstream.headers import Headers, first

MAX_FINGERPRINTS = 50_000
MAX_LABEL = 128  # clients choose ids and names, and can make them any length
_LETTERS = {"system": "s", "developer": "s", "user": "u", "assistant": "a", "tool": "t", "function": "t"}


def label(value: Any) -> str:
    """A client's text, made safe to keep and to write as JSON."""
    text = value.decode("latin-1") if isinstance(value, bytes) else value if isinstance(value, str) else ""
    return codec.SURROGATE.sub("\ufffd", text[:MAX_LABEL])


def conversation_id(request: Json, headers: Headers) -> str:
    given = first(headers, b"x-session-id") or first(headers, b"x-session-affinity") or request.get("prompt_cache_key")
    if named := label(given):
        return named
    opening = next((m for m in request["messages"] if isinstance(m, dict) and m.get("role") == "user"), {})
    text = plain_text(opening.get("content"))  # text alone: agents move cache markers from turn to turn
    return hashlib.sha256(text[:65536].encode("utf-8", "surrogatepass")).hexdigest()[:12]


def role_letters(messages: list[Any]) -> str:
    roles = [message.get("role") if isinstance(message, dict) else None for message in messages]
    return "".join([_LETTERS.get(role, "?") if isinstance(role, str) else "?" for role in roles])


def fingerprints(messages: list[Any], repairs: Iterable[Repair]) -> tuple[int, ...]:
    """From what stands around a defect and not from its index, which shifts when history is compressed."""

    @functools.cache
    def anchor(index: int | None) -> int:
        before = messages[index - 1] if index else None
        if not isinstance(before, dict):
            return 0
        return hash((plain_text(before.get("content"))[:200], label(before.get("tool_call_id"))))

    seen: Counter[int] = Counter()
    found = []
    for repair in repairs:
        kind = hash((repair.rule, repair.call_id or anchor(repair.index), repair.preview))
        seen[kind] += 1
        found.append(hash((kind, seen[kind])))
    return tuple(found)


class SeenDefects:
    def __init__(self) -> None:
        self._seen: OrderedDict[int, None] = OrderedDict()

    def is_new(self, upstream: str, conversation: str, fingerprint: int) -> bool:
        key = hash((upstream, conversation, fingerprint))
        if key in self._seen:
            self._seen.move_to_end(key)
            return False
        self._seen[key] = None
        if len(self._seen) > MAX_FINGERPRINTS:
            self._seen.popitem(last=False)
        return True
