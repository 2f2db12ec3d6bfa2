"""Things in a history that a lossy rule can remove one by one, each with a name that holds from request to request.

The store keeps these names, so what goes into their digests must never change.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from proxy import codec
from proxy.codec import as_unicode

from .content import MARKER, plain_text, type_of, without_keys
from .item import Item
from .media import kind_of

_MAX_NAMES = 1000


@dataclass(frozen=True, slots=True)
class Piece:
    rule: str  # that removes it
    name: str
    index: int  # of the client's message
    position: int = 0  # in that message's content
    kind: str = ""  # a provider that refuses one piece may refuse all of its kind
    value: Any = field(default=None, repr=False)
    # Set for what the user has just attached: how many characters they have written since the model's last turn.
    new_text: int | None = None
    ids: tuple[str, ...] = ()  # by which an error may name it


Found = Iterator[tuple[Piece, list[Item]]]  # each with the items that hold it


class Namer:
    """A digest and a count, so that a newer copy of a removed piece is another piece."""

    def __init__(self) -> None:
        self.taken: Counter[str] = Counter()

    def copy(self) -> "Namer":
        other = Namer()
        other.taken = self.taken.copy()
        return other

    def name(self, value: Any) -> str:
        lasting = as_unicode(without_keys(value, (MARKER,)))  # the same before and after invalid-unicode
        digest = hashlib.sha256(codec.encode(lasting)).hexdigest()[:12]
        self.taken[digest] += 1
        return f"{digest}-{self.taken[digest]}"


def first_of_each(rule: str, names: Iterable[tuple[int, str]]) -> list[Piece]:
    """For keys and tokens, which are removed wherever they stand. Each name comes with a message's index."""
    places: dict[str, int] = {}
    for index, name in names:
        if len(places) < _MAX_NAMES:
            places.setdefault(name, index)
    return [Piece(rule, name, index, kind=name) for name, index in places.items()]


def piece_of(rule: str, namer: Namer, value: Any, items: list[Item]) -> tuple[Piece, list[Item]]:
    first = items[0]
    return Piece(rule, namer.name(value), first.index or 0, first.block or 0, type_of(value)), items


def media_pieces(items: list[Item], namer: Namer, is_end: bool) -> Found:
    """Whatever the user has sent since the model's last turn is new."""
    said = [item for item in items if item.role in ("user", "assistant") and not item.is_blank_speech]
    while said and said[-1].index == items[-1].index and _may_be_continued(said[-1]):
        said.pop()  # a prefill
    new = set(takewhile(lambda item: item.role == "user", reversed(said if is_end else [])))
    written = sum(len(plain_text(item.content)) for item in new)
    for item in items:
        content = item.content if item.kind in ("speech", "result") else None
        for position, part in enumerate(content if isinstance(content, list) else ()):
            # A compaction is the only copy of earlier turns.
            if (
                (kind := kind_of(part))
                and part["type"] != "compaction"
                and not (kind == "part" and item.calls_otherwise)
            ):
                name, place = namer.name(part), position if item.block is None else item.block
                new_text = written if item in new else None
                yield Piece("unsupported-media", name, item.index or 0, place, kind, part, new_text), [item]


def reasoning_pieces(items: list[Item], signatures: Namer, thoughts: Namer) -> Found:
    for item in items:
        if item.kind == "reasoning":
            value = {"signature": item.signature} if item.signature else {"text": item.thought}
            if item.signature or item.block is not None:  # Claude refuses a block without a signature in the same words
                yield piece_of("refused-signature", signatures, value, [item])
            yield piece_of("refused-reasoning", thoughts, value, [item])


def _may_be_continued(item: Item) -> bool:
    return item.role == "assistant" and item.kind in ("speech", "reasoning")
