"""The outputs whose call is certain or out of view, so that pairing must not guess about them."""

from collections import deque
from collections.abc import Sequence

from ..content import type_of
from ..handles import read_id
from ..items.item import ItemCall
from .handles import Entry, is_reference


def link_what_is_certain(items: Sequence[Entry], open_start: bool) -> bool:
    """Returns whether any output names something that is no earlier call."""
    has_strays = False
    waiting: dict[str | None, deque[ItemCall]] = {}  # of the latest turn with this id, those without an output yet
    latest: dict[str | None, ItemCall] = {}
    early: dict[str | None, Entry] = {}  # outputs of a fixed form that came before their call
    turn: set[ItemCall] = set()
    recent: list[ItemCall] = []  # since the user last spoke
    for item in items:
        if turn and item.role != "assistant":
            turn = set()
        if call := item.call:
            if latest.get(call.id) not in turn:
                waiting[call.id] = deque()
            if call.id in early and not (call.is_paired_by_guess or call.is_open):
                call.link(early.pop(call.id))
            else:
                waiting[call.id].append(call)
            latest[call.id] = call
            turn.add(call)
            recent.append(call)
        elif item.kind == "result":
            call_id = read_id(item.call_id)
            if call_id in latest and (call_id or not item.holds_text):
                _settle(item, waiting[call_id], latest[call_id])
                continue
            has_strays |= bool(call_id or item.tool_name or not item.holds_text)
            if open_start:
                item.loose = True
            elif not item.holds_text:
                early[call_id] = item
        elif item.role == "user":
            recent = []
        elif is_reference(item.raw):  # it may stand for a call, or for the output of one
            open_start = True
            for each in recent:
                each.may_be_answered = True
            recent = []
    if has_strays:
        _find_standalone_outputs(items)
    return has_strays


def _settle(output: Entry, waiting: deque[ItemCall], latest: ItemCall) -> None:
    is_first, call = (True, waiting.popleft()) if waiting else (False, latest)
    # Codex's scripts report their progress in further outputs for one custom call.
    if call.is_open or (not is_first and type_of(call.raw) == "custom_tool_call"):
        call.add_update(output)
    elif not (call.is_paired_by_guess and output.holds_text):
        is_repeat = bool(call.results) and call.results[0].content == output.content
        call.link(output) if is_first or is_repeat else call.add_update(output)


def _find_standalone_outputs(items: Sequence[Entry]) -> None:
    """An output with a name and no id is a message from a tool, unless a call of that name is waiting for it."""
    unanswered: dict[object, ItemCall] = {}
    named: list[Entry] = []

    def settle() -> None:
        names = {each.name for each in unanswered.values()}
        for each in named:
            each.loose = each.loose or each.tool_name not in names
        unanswered.clear()
        named.clear()

    answering = False
    for item in items:
        if item.role == "user" or (answering and item.call):
            settle()
            answering = False
        if item.call and not item.call.is_open:
            unanswered[item.call.id or item] = item.call
        elif item.kind == "result":
            answering = True
            if call_id := read_id(item.call_id):
                unanswered.pop(call_id, None)
            elif item.holds_text and isinstance(item.tool_name, str) and item.tool_name:
                named.append(item)
    settle()
