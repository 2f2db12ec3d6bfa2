"""Who speaks when."""

from bisect import bisect_left
from collections.abc import Collection
from itertools import groupby, pairwise, takewhile

from ...chat.rules import roles
from ...content import is_blank, is_text
from ...handles import SYSTEM_ROLES
from ...rule import Settings, same_as
from ..history import ItemHistory
from ..item import Item
from ..turns import Turn, in_messages


@same_as(roles.trailing_assistant)
def trailing_assistant(history: ItemHistory, settings: Settings) -> None:
    """These APIs have no mark for a prefill. Nothing is put after a turn that the provider itself paused."""
    indexes = [item.index or 0 for item in history.as_read]
    ended: list[Item] = []
    for end, stretch in history.stretches():
        ended += stretch
        last_sent = indexes[place - 1] if (place := bisect_left(indexes, end)) else None
        refused = settings["refuses_prefill"] or (settings["before_signed"] and end < history.length)
        if not ended:
            if end and not (history.open_start or history.is_resumed):  # no server takes an empty list
                history.report_opening()
                ended.append(history.speech("user", settings["text"]))
            continue
        said = [*takewhile(lambda item: item.role == "assistant", reversed(stretch))][::-1]
        if not said or any(item.call and not item.call.is_open for item in said) or history.is_paused(Turn(said)):
            continue
        last = said[-1]
        if refused or last.index != last_sent:
            history.report(last, harmless=last.index == last_sent)
            ended.append(history.speech("user", settings["text"]))
        elif settings["trim"] and last.kind == "speech" and end == history.length and _trim(last):
            history.report(last, harmless=True)
    history.items = ended


def _trim(item: Item) -> bool:
    content = item.content
    last = content[-1] if isinstance(content, list) and content else content
    text = last if isinstance(last, str) else last["text"] if is_text(last) else ""
    if not text[-1:].isspace():
        return False
    trimmed = text.rstrip() if isinstance(last, str) else {**last, "text": text.rstrip()}
    item.set_content([*content[:-1], trimmed] if isinstance(content, list) else trimmed)
    return True


@same_as(roles.late_system)
def late_system(history: ItemHistory, settings: Settings) -> None:
    """Beside `instructions` or `system`, even a first system message is a late one. None is ever moved into those keys,
    which would break the cached prefix and signed reasoning."""
    history.rely_on(may_lead := not (settings["leading_too"] or history.open_start or history.has_own_system()))
    if not any(item.role in SYSTEM_ROLES for item in history.items):
        return
    leading = _system_block(history) if may_lead else []
    items = _merged(history, leading)
    for message in in_messages(history.items[len(leading) :]):
        if message[0].role in SYSTEM_ROLES:
            history.report(message[0])
            message = history.make_user_text(message, settings["label"])
        items += message
    history.items = items


@same_as(roles.missing_user)
def missing_user(history: ItemHistory, settings: Settings) -> None:
    place = len(_system_block(history))
    first = history.items[place] if place < len(history.items) else None
    # An item of a kind that we do not know may stand for earlier turns.
    is_start = not (history.open_start or history.is_resumed)
    if history.items and is_start and (first is None or first.role not in ("user", None)):
        history.items = [*history.items[:place], history.speech("user", settings["text"]), *history.items[place:]]
        history.report(first)


@same_as(roles.role_alternation)
def role_alternation(history: ItemHistory, settings: Settings) -> None:
    merge_neighbours(history, ("user", "assistant", *SYSTEM_ROLES))
    if is_blank(settings["filler"]):
        return
    items = history.items[:1]
    for before, item in pairwise(history.items):
        if before.role == "tool" and item.role == "user":
            items.append(history.speech("assistant", settings["filler"]))
            history.report(item)
        items.append(item)
    history.items = items


def merge_neighbours(history: ItemHistory, of_roles: Collection[str]) -> None:
    def role_if_it_may_merge(item: Item) -> str | None:
        return item.role if item.role in of_roles and (item.kind == "speech" or item.message is not item) else None

    runs = groupby(history.items, role_if_it_may_merge)
    history.items = [item for role, run in runs for item in (_merged(history, list(run)) if role else run)]


def _merged(history: ItemHistory, items: list[Item]) -> list[Item]:
    later = list(in_messages(items))[1:]
    for message in later:
        history.report(message[0])
    return history.merge(items) if later else list(items)


def _system_block(history: ItemHistory) -> list[Item]:
    return list(takewhile(lambda item: item.role in SYSTEM_ROLES, history.items))
