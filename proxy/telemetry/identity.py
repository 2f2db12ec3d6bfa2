"""Telling callers, conversations and defects apart."""

import functools
import hashlib
import re
from collections.abc import Hashable, Iterable
from itertools import islice
from secrets import token_bytes
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from proxy.codec import MAX_LABEL, label
from proxy.headers import Headers, first, names_a_secret
from proxy.history.content import dig, listed, plain_text, text_of, type_of
from proxy.history.media import url_of
from proxy.history.records import Repair
from proxy.lru import Lru

_MAX_MARKS, _MAX_ENTRIES, _MAX_NAMES = 6, 24, 32768
_NAME_KEY = token_bytes(16)  # so that nobody can check a guess at a name
_CREDENTIAL = re.compile(
    rb"(\A|(api|access|auth|subscription|virtual|user)[-_]?)(key|token)\Z|authorization|secret|password|credential"
)
_SESSION_HEADERS = (b"x-session-id", b"x-session-affinity")
_PER_REQUEST = re.compile(rb"idempot|request|nonce|trace|[cx]srf|cache|tokens")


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


class Thread(NamedTuple):
    """Tells a conversation from those that only open alike, by how it goes on."""

    start: str  # a digest of so little that it holds even if the agent adds to its first message
    marks: tuple[str, ...]  # digests of the first user message, of that and the next message, and so on
    answered: int = 0  # the last of `marks` that ends on the model's turn
    unread: int = _MAX_ENTRIES

    @classmethod
    def of(cls, opening: str, entries: list[Any], roles: str, earlier: "Thread | None") -> "Thread":
        """`roles` has a letter for each entry. With `earlier`, these entries follow on its own."""
        if earlier and not earlier.unread:
            return earlier
        asked = -1 if earlier else roles.find("u")
        if earlier is None:
            content = dig(entries[asked], "content") if entries and asked >= 0 else None
            part = content[0] if isinstance(content, list) and content else {"text": opening}
            said = text_of(dig(part, "text")).partition("\n\n")[0] or str(len(url_of(part) if type_of(part) else ""))
            digest = hashlib.sha256(opening.encode("utf-8", "surrogatepass")).hexdigest()[:12]
            earlier = cls(_digest(said), (digest,), unread=_MAX_ENTRIES - asked - 1)
        start, marks, answered, unread = earlier
        for entry, role in islice(zip(entries, roles, strict=False), asked + 1, asked + 1 + max(unread, 0)):
            if role in "ua" and len(marks) < _MAX_MARKS and (said := _said_in(entry)):
                marks = (*marks, _digest(marks[-1] + said))
                answered = len(marks) - 1 if role == "a" else answered
        return cls(start, marks, answered, max(0, unread - len(entries) + asked + 1))


def _said_in(entry: Any) -> str:
    """The start of its text and its first call's id, which agents leave alone when they shorten a history."""
    content = entry.get("content") if entry.get("type") != "reasoning" else None
    calls = listed(entry.get("tool_calls")) or [each for each in listed(content) if type_of(each) == "tool_use"]
    return plain_text(content)[:200] + text_of(dig(calls[0], "id") if calls else entry.get("call_id"))


def _digest(text: str) -> str:
    return xxh3_64_hexdigest(text.encode("utf-8", "surrogatepass"))[:12]


def shown_name(conversation: str) -> str:
    """A client's own name for one can be an e-mail address, so a page shows a digest of it."""
    if not conversation or re.fullmatch(r"[0-9a-f]{12}", conversation):
        return conversation
    return hashlib.blake2b(conversation.encode(), digest_size=6, key=_NAME_KEY).hexdigest()


class Names:
    """A lasting name for each conversation that has none of its own, for the log and the status page."""

    def __init__(self) -> None:
        self._known: Lru[int, tuple[str, bool]] = Lru(_MAX_NAMES)  # by mark: the name, and whether it has gone on

    def of(self, place: Hashable, marks: tuple[str, ...]) -> str:
        keys = [hash((place, each)) for each in marks]
        if latest := self._known.get(keys[-1]):
            return latest[0]
        name, has_gone_on = marks[0], False
        for key, mark in zip(keys, marks, strict=True):
            name, has_gone_on = self._known.get(key) or (mark if has_gone_on else name, False)
            self._known.put(key, (name, has_gone_on or key != keys[-1]))
        return name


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
