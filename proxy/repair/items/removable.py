"""What the lossy rules could remove from a list of items, each piece with the items that hold it."""

from collections.abc import Iterator
from typing import Any

from ..media import kind_of
from ..pieces import Namer, Piece
from ..rules.unicode import as_unicode
from .item import Item

Found = Iterator[tuple[Piece, list[Item]]]


def piece_of(rule: str, namer: Namer, value: Any, items: list[Item]) -> tuple[Piece, list[Item]]:
    """Its name is the same before and after invalid-unicode."""
    return Piece(rule, namer.name(as_unicode(value)), items[0].index or 0, items[0].block or 0), items


def media(items: list[Item], namer: Namer, is_end: bool) -> Found:
    """What the user has just attached is protected: if that is refused, the error is theirs to see."""
    said = [item for item in items if item.role in ("user", "assistant", "tool") and not item.is_blank_speech]
    while said and said[-1].role == "assistant" and said[-1].kind == "speech" and said[-1].index == items[-1].index:
        said.pop()  # a prefill
    newest = said[-1].message if said and is_end else None
    for item in items:
        content = item.content if item.kind in ("speech", "result") else None
        for position, part in enumerate(content if isinstance(content, list) else ()):
            if kind := kind_of(part):
                name, place = namer.name(as_unicode(part)), position if item.block is None else item.block
                protected = item.message is newest and item.role == "user"
                yield Piece("unsupported-media", name, item.index or 0, place, kind, part, protected), [item]


def reasoning(items: list[Item], signatures: Namer, thoughts: Namer) -> Found:
    for item in items:
        if item.kind == "reasoning":
            value = {"signature": item.signature} if item.signature else {"text": item.thought}
            if item.signature or item.block is not None:  # Claude refuses a block without a signature in the same words
                yield piece_of("refused-signature", signatures, value, [item])
            yield piece_of("refused-reasoning", thoughts, value, [item])
