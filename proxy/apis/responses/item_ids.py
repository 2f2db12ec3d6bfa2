"""The rules for the ids of items. A turn's reasoning and its ids are one unit: OpenAI refuses either without the other."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import cast

from proxy.history.builders import assistant, user
from proxy.history.history import History
from proxy.rules import reasoning
from proxy.rules.rule import Chosen, Cure, Guess, Options, Removal, rule, same_as, to_remove

from .items import InputItem, is_reference
from .request import ResponsesHistory, may_lose_id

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


def _is_unstored(history: History, _: Options) -> bool:
    return history.request.get("store") is False


@same_as(reasoning.hollow_reasoning, local=_is_unstored)
def hollow_reasoning(history: ResponsesHistory, options: Options) -> None:
    """With `store: false`, reasoning that is only an id cannot be looked up. It is removed, with the item ids of its
    turn. `store` is never changed."""
    if _is_unstored(history, options) and not history.open_start:
        history.drop(item for item in history.items if item.is_bound and not item.signature)


@rule(
    "An item's id is too long, or does not begin as those of its type do.",
    "item id(s) in the wrong form were removed",
    {"input": [user(), _said("item_1"), user("Thanks")]},
    stage="in place", everywhere=False, lossy=True, scope="model", local=True,
    guesses=[Guess(also={"duplicate-item-id": True, "unbound-item": True}, loses=True)],
    cures=[
        Cure("OpenAI", "Invalid 'input[N].id': 'X'. «Expected an ID that begins with» 'rs'.", also={"refused-item-id": True}),
        Cure("OpenAI", "Invalid '«input[N].id': string too long»."),
    ],
)  # fmt: skip
def item_id_format(history: ResponsesHistory, _: Options) -> None:
    """The id is removed, because a made-up one would be looked up. If it ties encrypted reasoning to its turn, that
    reasoning and the turn's other ids go too. `call_id` stays."""

    def is_unfit(item: InputItem) -> bool:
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
    stage="in place", everywhere=False, lossy=True, scope="model", local=True,
    cures=[Cure("OpenAI", "«Duplicate item found with id» X. Remove duplicate items from your input and try again.", also={"refused-item-id": True})],
)  # fmt: skip
def duplicate_item_id(history: ResponsesHistory, _: Options) -> None:
    """An item that exactly repeats the one before it is dropped. Otherwise the later item loses its id, as in
    `item-id-format`."""
    neighbours = pairwise(history.items)
    repeats = {b for a, b in neighbours if b.id and b.kind in ("speech", "reasoning", "record") and a.raw == b.raw}
    for item in repeats:
        history.report(item)
    history.items = [item for item in history.items if item not in repeats]  # the first keeps their unit whole
    taken = history.state("item ids taken", set[str])

    def is_taken(item: InputItem) -> bool:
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
    stage="structure", everywhere=False, lossy=True, local=True,
    cures=[
        Cure("OpenAI", "Item 'rs_X' of type 'reasoning' was «provided without its required following item».", also={"reasoning-only": True, "refused-item-id": True}),
        Cure("OpenAI", "Item 'fc_X' of type 'function_call' was «provided without its required 'reasoning' item»: 'rs_X'.", also={"refused-item-id": True}),
    ],
)  # fmt: skip
def unbound_item(history: ResponsesHistory, _: Options) -> None:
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
    "item(s) were sent without an id, and without any reasoning that needs it",
    {"input": [user(), _ENCRYPTED, _said("msg_1"), user("Thanks")]},
    stage="in place", everywhere=False, damage=True, lossy=True, local=True,
    removal=Removal(r"\bids?\b", weight=4),
    cures=[
        Cure("Copilot", "401 «input item ID does not belong to this connection»"),
        Cure("OpenAI", "404 «Item with id 'KEY' not found»."),
        Cure("Azure", "The requested «item was created under a different» Azure OpenAI resource."),
    ],
)  # fmt: skip
def refused_item_id(history: ResponsesHistory, options: Chosen) -> None:
    """The ids are removed, with the encrypted reasoning that they tie to a turn. Items that come later keep theirs."""
    present = set(history.items)
    units = ([item for item in items if item in present] for _, items in to_remove(history, options))
    _unbind(history, [unit for unit in cast(Iterable[list[InputItem]], units) if any(item.id for item in unit)])


def _remove_ids(history: ResponsesHistory, is_refused: Callable[[InputItem], bool]) -> None:
    broken = []
    for unit in history.units():
        if refused := [item for item in unit if is_refused(item) and may_lose_id(item)]:
            for item in refused:
                history.report(item)
            is_tied = any(item.kind == "reasoning" and item.id for item in unit)
            broken.append(unit if is_tied else refused)
    if broken:
        history.unbind(broken)


def _unbind(history: ResponsesHistory, units: list[list[InputItem]]) -> None:
    for unit in units:
        history.report(unit[0])
    if units:
        history.unbind(units)
