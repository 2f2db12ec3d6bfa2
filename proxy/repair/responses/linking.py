"""The outputs whose call is certain or out of view, so that pairing must not guess about them."""

from collections import deque
from collections.abc import Sequence

from ..handles import read_id
from ..items.item import ItemCall
from .handles import Entry, is_reference


def link_what_is_certain(items: Sequence[Entry], open_start: bool) -> None:
    latest: dict[str | None, ItemCall] = {}
    waiting: dict[str | None, deque[ItemCall]] = {}  # of the kinds with a fixed answer
    early: dict[str | None, Entry] = {}
    recent: list[ItemCall] = []  # since the user last spoke
    for item in items:
        if call := item.call:
            recent.append(call)
            latest[call.id] = call
            if not (call.is_paired_by_guess or call.is_open):
                if call.id in early:
                    call.link(early.pop(call.id))
                else:
                    waiting.setdefault(call.id, deque()).append(call)
        elif item.kind == "result":
            call_id = read_id(item.call_id)
            owner = latest.get(call_id) if call_id or not item.holds_text else None
            if owner and owner.is_open:
                owner.add_update(item)
            elif waiting.get(call_id) and not (item.holds_text and (not owner or owner.is_paired_by_guess)):
                waiting[call_id].popleft().link(item)
            elif owner and not (owner.is_paired_by_guess and item.holds_text):
                is_repeat = bool(owner.results) and owner.results[0].content == item.content
                owner.link(item) if is_repeat or not owner.results else owner.add_update(item)
            elif open_start and not owner:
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
    _find_standalone_outputs(items)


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
