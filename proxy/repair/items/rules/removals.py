"""Removing what a provider has refused. These run first, while each item and part is still as the client sent it."""

from ...chat.rules import removals
from ...content import with_parts_edited
from ...media import note_for
from ...pieces import Piece, chosen
from ...rule import Settings, same_as
from ..history import ItemHistory
from ..item import Item


def to_remove(history: ItemHistory, settings: Settings) -> list[tuple[Piece, list[Item]]]:
    """The pieces of the running rule that its settings choose."""
    found = history.removable(history.rule)
    names = {piece.name for piece in chosen([piece for piece, _ in found], settings)}
    return [(piece, items) for piece, items in found if piece.name in names]


@same_as(removals.unsupported_media)
def unsupported_media(history: ItemHistory, settings: Settings) -> None:
    parts: dict[Item, set[int]] = {}
    for piece, (item,) in to_remove(history, settings):
        parts.setdefault(item, set()).add(id(piece.value))
        history.report(item)
    for item, gone in parts.items():
        _replace_parts(item, gone, settings["note"])


def _replace_parts(item: Item, gone: set[int], note: str) -> None:
    item.set_content(with_parts_edited(item.content, lambda part: note_for(part, note) if id(part) in gone else part))


@same_as(removals.refused_signature)
def refused_signature(history: ItemHistory, settings: Settings) -> None:
    """After a refusal, all the signed or encrypted reasoning in that request goes at once, in Responses together with
    the item ids of its turn. It stays out of later requests, and newer reasoning passes."""
    _drop_chosen(history, settings)


@same_as(removals.refused_reasoning)
def refused_reasoning(history: ItemHistory, settings: Settings) -> None:
    _drop_chosen(history, settings)


def _drop_chosen(history: ItemHistory, settings: Settings) -> None:
    present = set(history.items)
    history.drop(item for _, items in to_remove(history, settings) for item in items if item in present)
