"""Messages and parts with nothing in them."""

from itertools import pairwise

from ...chat.rules import empties
from ...content import is_blank_part
from ...handles import SYSTEM_ROLES
from ...markers import marked, without_blank_parts
from ...rule import Settings, same_as
from ..history import ItemHistory
from ..item import Item
from ..turns import in_messages


@same_as(empties.empty_assistant)
def empty_assistant(history: ItemHistory, settings: Settings) -> None:
    """User messages that become neighbours are not merged. An empty message stays if encrypted reasoning needs it as
    its next item."""
    empty = [each for each in _blank_messages(history, settings["keep_unknown"]) if each[0].role == "assistant"]
    needed = _behind_bound_reasoning(history) if empty else set()
    _drop(history, [message for message in empty if message[0] not in needed])


@same_as(empties.empty_content)
def empty_content(history: ItemHistory, settings: Settings) -> None:
    blank = _blank_messages(history, keep_unknown=False)
    whole = {item for message in blank for item in message}
    stray = []
    for item in history.of_kind("speech", "result"):
        if item in whole:
            continue
        if item.is_blank_speech:
            history.report(item, harmless=True)
            stray.append(item)
        elif isinstance(item.content, list) and any(map(is_blank_part, item.content)):
            kept, homeless = without_blank_parts(item.content)
            item.set_content(kept or "")
            item.raw = marked(item.raw, homeless)
            history.report(item, harmless=True)
    if stray:
        history.remove(stray)
    if empty := [each for each in blank if each[0].role != "assistant" and not each[0].has_payload]:
        _drop_or_fill(history, empty, settings["fill"])


def _drop_or_fill(history: ItemHistory, empty: list[list[Item]], fill: str) -> None:
    is_empty = {item for message in empty for item in message}
    needed = {_needed(stretch, is_empty) for _, stretch in history.stretches()}
    for message in empty:
        if (last := message[-1]) in needed and (fill or last.content is None):
            last.set_content(fill)
            history.report(last)
    _drop(history, [message for message in empty if message[-1] not in needed])


def _needed(items: list[Item], is_empty: set[Item]) -> Item | None:
    """The end of the empty message without which there would be nothing to answer."""
    last_user = None
    for item in reversed(items):
        if item in is_empty:
            last_user = last_user or (item if item.role == "user" else None)
        elif item.role not in SYSTEM_ROLES:
            return last_user if item.role == "assistant" and not item.call else None
    return last_user or (items[-1] if items and is_empty.issuperset(items) else None)


def _blank_messages(history: ItemHistory, keep_unknown: bool) -> list[list[Item]]:
    if not any(item.is_blank_speech for item in history.items):
        return []
    blank = (message for message in in_messages(history.items) if all(item.is_blank_speech for item in message))
    return [message for message in blank if not (keep_unknown and message[0].has_payload)]


def _behind_bound_reasoning(history: ItemHistory) -> set[Item]:
    return {item for before, item in pairwise(history.items) if before.needs_next}


def _drop(history: ItemHistory, messages: list[list[Item]]) -> None:
    """Each counts once, however many blank blocks it has."""
    if others := [item for message in messages for item in message[1:]]:
        history.remove(others)
    history.drop(message[0] for message in messages)
