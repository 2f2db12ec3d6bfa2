"""Telling conversations apart, and new defects from old ones."""

import functools
import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

from proxy.headers import Headers, first
from proxy.lru import Lru
from proxy.repair import Repair, codec
from proxy.repair.content import plain_text

MAX_FINGERPRINTS = 50_000
MAX_LABEL = 128  # clients choose ids and names, and can make them any length


def label(value: Any) -> str:
    """A client's text, made safe to keep and to write as JSON."""
    text = value.decode("latin-1") if isinstance(value, bytes) else value if isinstance(value, str) else ""
    return codec.SURROGATE.sub("\ufffd", text[:MAX_LABEL])


def conversation_id(headers: Headers, named: str, opening: str) -> str:
    """From a header, or else the request's own name for it, or else the first thing that the user said."""
    given = label(first(headers, b"x-session-id") or first(headers, b"x-session-affinity") or named)
    return given or hashlib.sha256(opening[:65536].encode("utf-8", "surrogatepass")).hexdigest()[:12]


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
        self._seen: Lru[int, bool] = Lru(MAX_FINGERPRINTS)

    def is_new(self, upstream: str, conversation: str, fingerprint: int) -> bool:
        key = hash((upstream, conversation, fingerprint))
        if self._seen.get(key):
            return False
        self._seen.put(key, True)
        return True
