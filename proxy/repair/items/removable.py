"""What the lossy rules could remove from a list of items, each piece with the items that hold it."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from ..content import plain_text, type_of
from ..media import kind_of
from ..pieces import Namer, Piece
from ..rules.unicode import as_unicode
from .item import Item

Found = Iterator[tuple[Piece, list[Item]]]


def piece_of(rule: str, namer: Namer, value: Any, items: list[Item]) -> tuple[Piece, list[Item]]:
    """Its name is the same before and after invalid-unicode."""
    first = items[0]
    return Piece(rule, namer.name(as_unicode(value)), first.index or 0, first.block or 0, type_of(value)), items


def media(items: list[Item], namer: Namer, is_end: bool) -> Found:
    """Whatever the user has sent since the model's last turn is new."""
    said = [item for item in items if item.role in ("user", "assistant") and not item.is_blank_speech]
    while said and said[-1].role == "assistant" and said[-1].kind == "speech" and said[-1].index == items[-1].index:
        said.pop()  # a prefill
    new = set(takewhile(lambda item: item.role == "user", reversed(said if is_end else [])))
    written = sum(len(plain_text(item.content)) for item in new)
    for item in items:
        content = item.content if item.kind in ("speech", "result") else None
        for position, part in enumerate(content if isinstance(content, list) else ()):
            if (kind := kind_of(part)) and part["type"] != "compaction":  # the only copy of earlier turns
                name, place = namer.name(as_unicode(part)), position if item.block is None else item.block
                new_text = written if item in new else None
                yield Piece("unsupported-media", name, item.index or 0, place, kind, part, new_text), [item]


def reasoning(items: list[Item], signatures: Namer, thoughts: Namer) -> Found:
    for item in items:
        if item.kind == "reasoning":
            value = {"signature": item.signature} if item.signature else {"text": item.thought}
            if item.signature or item.block is not None:  # Claude refuses a block without a signature in the same words
                yield piece_of("refused-signature", signatures, value, [item])
            yield piece_of("refused-reasoning", thoughts, value, [item])
