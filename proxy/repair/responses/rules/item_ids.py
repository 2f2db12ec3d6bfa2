"""The ids of items. A turn's reasoning and its ids are one unit: OpenAI refuses either without the other."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import cast

from ...builders import assistant, user
from ...chat.rules import reasoning
from ...items.rules.removals import to_remove
from ...pieces import ONLY
from ...rule import Settings, rule, same_as
from ..handles import Entry, is_reference
from ..history import ResponsesHistory, may_lose_id

_PREFIXES = {
    "message": "msg",
    "": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "function_call_output": "fc",
    "custom_tool_call": "ctc",
    "custom_tool_call_output": "ctco",
}
_MAX_LENGTH = 64
_ENCRYPTED = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAAA"}


def _said(item_id: str, text: str = "Done.") -> dict[str, object]:
    return {"type": "message", "id": item_id, **assistant(text)}


@same_as(reasoning.hollow_reasoning)
def hollow_reasoning(history: ResponsesHistory, _: Settings) -> None:
    """With `store: false`, reasoning that is only an id cannot be looked up. It is removed, with the item ids of its
    turn. `store` is never changed."""
    history.rely_on(is_unstored := history.request.get("store") is False)
    if is_unstored and not history.open_start:
        history.drop(item for item in history.items if item.is_bound and not item.signature)


@rule(
    "An item's id is too long, or does not begin as those of its type do.",
    "item id(s) in the wrong form were removed",
    {"input": [user(), _said("item_1"), user("Thanks")]},
    everywhere=False,
    lossy=True,
)
def item_id_format(history: ResponsesHistory, _: Settings) -> None:
    """The id is removed, because a made-up one would be looked up. If it ties encrypted reasoning to its turn, that
    reasoning and the turn's other ids go too. `call_id` stays."""

    def is_unfit(item: Entry) -> bool:
        if item.id is None or item.type not in _PREFIXES:
            return False
        return not (
            isinstance(item.id, str) and item.id.startswith(_PREFIXES[item.type]) and len(item.id) <= _MAX_LENGTH
        )

    _remove_ids(history, is_unfit)


@rule(
    "Two items have the same id.",
    "repeated item id(s) were removed",
    {"input": [user(), _said("msg_1"), user("Again"), _said("msg_1", "Done again."), user("Thanks")]},
    everywhere=False,
    lossy=True,
)
def duplicate_item_id(history: ResponsesHistory, _: Settings) -> None:
    """An item that exactly repeats the one before it is dropped. Otherwise the later item loses its id, as in
    `item-id-format`."""
    neighbours = pairwise(history.items)
    repeats = {b for a, b in neighbours if b.id and b.kind in ("speech", "reasoning", "record") and a.raw == b.raw}
    for item in repeats:
        history.report(item)
    history.items = [item for item in history.items if item not in repeats]  # the first keeps their unit whole
    taken = history.carried("item ids taken", set[str])

    def is_taken(item: Entry) -> bool:
        if not isinstance(item.id, str):
            return False
        was_taken = item.id in taken
        taken.add(item.id)
        return was_taken

    _remove_ids(history, is_taken)


@rule(
    "A turn has item ids without its reasoning, or reasoning without the id of the item behind it.",
    "unmatched item id(s) or piece(s) of reasoning were removed",
    {"input": [user(), _said("msg_1"), user("Thanks")]},
    everywhere=False,
    lossy=True,
)
def unbound_item(history: ResponsesHistory, _: Settings) -> None:
    """The half that is left goes too. Only the provider knows whether a turn had reasoning, so this waits for a
    refusal."""
    broken = []
    follows_unseen = history.open_start
    for unit in history.units():
        made = [item for item in unit if item.kind != "reasoning"]
        if unit[0].role == "assistant" and made and not follows_unseen:
            has_reasoning = any(item.id for item in unit if item.kind == "reasoning")
            if not made[0].id if has_reasoning else any(item.id and may_lose_id(item) for item in made):
                broken.append(unit)
        follows_unseen = is_reference(unit[-1].raw)
    _unbind(history, broken)


@rule(
    "The provider refuses item ids, because they belong to another connection, resource or stored turn.",
    "item(s) were sent without an id, or dropped with it",
    {"input": [user(), _ENCRYPTED, _said("msg_1"), user("Thanks")]},
    settings={"only": ONLY},
    everywhere=False,
    damage=True,
    lossy=True,
)
def refused_item_id(history: ResponsesHistory, settings: Settings) -> None:
    """The ids are removed, with the encrypted reasoning that they tie to a turn. Items that come later keep theirs."""
    present = set(history.items)
    units = ([item for item in items if item in present] for _, items in to_remove(history, settings))
    _unbind(history, [unit for unit in cast(Iterable[list[Entry]], units) if any(item.id for item in unit)])


def _remove_ids(history: ResponsesHistory, is_refused: Callable[[Entry], bool]) -> None:
    broken = []
    for unit in history.units():
        if refused := [item for item in unit if is_refused(item) and may_lose_id(item)]:
            for item in refused:
                history.report(item)
            is_tied = any(item.kind == "reasoning" and item.id for item in unit)
            broken.append(unit if is_tied else refused)
    if broken:
        history.unbind(broken)


def _unbind(history: ResponsesHistory, units: list[list[Entry]]) -> None:
    for unit in units:
        history.report(unit[0])
    if units:
        history.unbind(units)
