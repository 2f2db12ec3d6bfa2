"""Telling callers, conversations and defects apart."""

import functools
import hashlib
import re
from collections.abc import Iterable
from typing import Any

from proxy.headers import Headers, first, names_a_secret
from proxy.repair import Repair, codec
from proxy.repair.content import plain_text

MAX_LABEL = 128  # clients choose ids and names, and can make them any length
_CREDENTIAL = re.compile(
    rb"(\A|(api|access|auth|subscription|virtual|user)[-_]?)(key|token)\Z|authorization|secret|password|credential"
)
_SESSION_HEADERS = (b"x-session-id", b"x-session-affinity")
_PER_REQUEST = re.compile(rb"idempot|request|nonce|trace|[cx]srf|cache|tokens")


def label(value: Any) -> str:
    """A client's text, made safe to keep and to write as JSON."""
    text = value.decode("latin-1") if isinstance(value, bytes) else value if isinstance(value, str) else ""
    return codec.SURROGATE.sub("\ufffd", text[:MAX_LABEL])


@functools.lru_cache(256)
def _is_credential(name: bytes) -> bool:
    return bool(_CREDENTIAL.search(name))


def caller_id(headers: Headers, query: bytes, key_header: bytes) -> bytes:
    """A digest of the credentials. Vaguer names count only if no plainer one is there: they may change each time."""
    parameters = (pair.partition(b"=") for pair in query.split(b"&")) if query else ()
    pairs = headers + [(name.lower(), value) for name, _, value in parameters]
    secrets = (
        [pair for pair in pairs if pair[0] == key_header or _is_credential(pair[0][-MAX_LABEL:])]
        or [pair for pair in pairs if names_a_secret(pair[0]) and not _PER_REQUEST.search(pair[0])]
        or [pair for pair in pairs if pair[0] == b"cookie"]
    )
    return hashlib.sha256(repr(sorted(secrets)).encode()).digest()


def conversation_name(headers: Headers, named: str, api_headers: tuple[bytes, ...]) -> str:
    """From the first of the headers that is there, or else the request's own name for it. Blank if it has none."""
    given = next(filter(None, (first(headers, name) for name in (*_SESSION_HEADERS, *api_headers))), b"")
    agent = first(headers, b"x-claude-code-agent-id") if given else b""
    return label(b"%s/%s" % (given, agent) if agent else given or named)


def opening_id(opening: str) -> str:
    """Stands for the name of a conversation that has none."""
    return hashlib.sha256(opening.encode("utf-8", "surrogatepass")).hexdigest()[:12]


def anchor_of(entry: Any) -> int:
    if not isinstance(entry, dict):
        return 0
    return hash((plain_text(entry.get("content"))[:200], label(entry.get("tool_call_id") or entry.get("call_id"))))


def kinds_of(entries: list[Any], repairs: Iterable[Repair], first_anchor: int = 0) -> tuple[int, ...]:
    """From what stands around a defect and not from its index, which shifts when history is compressed."""
    anchors: dict[int | None, int] = {None: 0, 0: first_anchor}
    kinds = []
    for repair in repairs:
        if not repair.call_id and repair.index not in anchors:
            anchors[repair.index] = anchor_of(entries[(repair.index or 0) - 1])
        kinds.append(hash((repair.rule, repair.call_id or anchors[repair.index], repair.preview)))
    return tuple(kinds)


def fingerprints(kinds: Iterable[int]) -> tuple[int, ...]:
    """Defects of one kind are told apart by their order."""
    seen: dict[int, int] = {}
    found = []
    for kind in kinds:
        seen[kind] = count = seen.get(kind, 0) + 1
        found.append(hash((kind, count)))
    return tuple(found)
