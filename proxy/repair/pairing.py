"""Decide which call each result answers. This changes no message; the rules act on the links.

There is no global set of ids, because some servers give every call the same one. docs/design.md has the steps.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import cast

from .content import is_blank
from .handles import Call, Result, Step, read_id
from .matching import by_name_and_position, by_near_id, reach_back

# Ids that differ slightly are compared pair by pair, so only with this many calls.
_MAX_OWN_CALLS = 64
_MAX_EARLIER_CALLS = 8


@dataclass(slots=True)
class Doubts:
    """Results without an owner that are no orphans either."""

    likely: dict[Result, Call] = field(default_factory=dict)
    asked_by: dict[Result, Step] = field(default_factory=dict)  # a turn that wrote its call another way


@dataclass(slots=True)
class _Block:
    """Calls with no result between them, and the results that follow, up to the next call."""

    calls: list[Call]
    results: list[Result]
    asker: Step | None = None  # in place of calls
    near: int | None = None  # how many results came before the conversation moved on; None if all did
    touches_next: bool = False  # nothing is said between its results and the next call


def pair(steps: Sequence[Step]) -> Doubts:
    blocks, doubts = _blocks(steps), Doubts()
    repeats = _pair_by_id(blocks)
    # Only now, so that a result with an id has first claim on its call wherever it stands.
    loose = [[result for result in block.results if result.owner is None] for block in blocks]
    if not any(loose):
        return doubts
    unclaimed = [[call for call in block.calls if not call.results] for block in blocks]
    earlier: deque[Call] = deque(maxlen=_MAX_EARLIER_CALLS)
    for block, results, own, following in zip(blocks, loose, unclaimed, [*unclaimed[1:], []], strict=True):
        if results:
            _pair_with_later_calls(results, following, repeats)
            unknown = [result for result in results if result not in repeats]
            by_near_id([*earlier, *own[:_MAX_OWN_CALLS]], unknown)
            by_near_id(block.calls[:_MAX_OWN_CALLS], unknown, answered=True)
            _pair_in_place(block, repeats, doubts)
            _find_likely_owners(block.results, own, doubts)
        earlier += own
    for block, after in pairwise(blocks):
        if block.touches_next and after.calls:
            _find_likely_owners(block.results, [c for c in after.calls[0].turn.calls if not c.results], doubts)
    return doubts


def _blocks(steps: Sequence[Step]) -> list[_Block]:
    blocks = [block := _Block([], [])]
    spoken: list[Step] = []  # since the last call or result
    for step in steps:
        if step.role == "tool":
            if spoken:
                block = _after_speech(blocks, spoken)
                spoken = []
            block.results.append(cast(Result, step))
        elif step.calls:
            if block.results:
                block.touches_next = not spoken or all(is_blank(each.content) for each in spoken)
                blocks.append(block := _Block([], []))
            block.calls += step.calls
            spoken = []
        else:
            spoken.append(step)
    return blocks


def _after_speech(blocks: list[_Block], spoken: list[Step]) -> _Block:
    """The block for a result that has other messages before it."""
    block, user_spoke = blocks[-1], False
    for step in spoken:
        if step.calls_otherwise:
            blocks.append(block := _Block([], [], step))
            user_spoke = False
        elif step.role == "user":
            user_spoke = True
        elif step.role == "function" or (user_spoke and step.role == "assistant" and not is_blank(step.content)):
            block.near = len(block.results) if block.near is None else block.near
    return block


def _pair_by_id(blocks: list[_Block]) -> dict[Result, Call]:
    """Returns the results whose id is that of an answered call. They are repeats unless a better owner turns up."""
    latest: dict[str | None, Call] = {}
    waiting: dict[str | None, list[Call]] = {}  # the next to answer last
    repeats: dict[Result, Call] = {}
    for block in blocks:
        ids = [call.id for call in block.calls]
        latest.update(zip(ids, block.calls, strict=True))
        if not waiting and None not in ids and ids == [result.call_id for result in block.results]:
            for call, result in zip(block.calls, block.results, strict=True):
                call.link(result)
            continue
        groups: dict[str | None, tuple[list[Call], list[Result]]] = {}
        for call in block.calls:
            groups.setdefault(call.id, ([], []))[0].append(call)
        for result in block.results:
            groups.setdefault(read_id(result.call_id), ([], []))[1].append(result)
        groups.pop(None, None)
        for call_id, (calls, results) in groups.items():
            earlier = waiting.pop(call_id, [])
            queue = reach_back(calls, len(results))[::-1] if calls else earlier
            for result in results:
                if queue:
                    queue.pop().link(result)
                elif call_id in latest:
                    repeats[result] = latest[call_id]
            if queue:
                waiting[call_id] = queue
    return repeats


def _pair_with_later_calls(results: list[Result], later: list[Call], repeats: dict[Result, Call]) -> None:
    unanswered = {call.id: call for call in reversed(later) if call.id}
    for result in results:
        repeated = repeats[result].results[:1] if result in repeats else []
        if not (repeated and repeated[0].content == result.content) and (
            call := unanswered.pop(read_id(result.call_id) or "", None)
        ):
            call.link(result)


def _pair_in_place(block: _Block, repeats: dict[Result, Call], doubts: Doubts) -> None:
    near = [result for result in block.results[: block.near] if result.owner is None]
    # A reused id on a result whose own call lost it is likelier than a late repeat of an older call's.
    own = set(block.calls)
    by_name_and_position(block.calls, [result for result in near if repeats.get(result) not in own])
    asker = block.asker
    if not asker and all(call.results for call in block.calls):  # a turn may call in both ways at once
        asker = next((turn for turn in dict.fromkeys(c.turn for c in block.calls) if turn.calls_otherwise), None)
        near = [result for result in near if result not in repeats]
    if asker:
        doubts.asked_by.update((result, asker) for result in near if result.owner is None)
    for result in block.results:
        if result.owner is None and result in repeats and result not in doubts.asked_by:
            repeats[result].link(result)


def _find_likely_owners(results: list[Result], unclaimed: list[Call], doubts: Doubts) -> None:
    """In order, and any that are left over go with the last."""
    loose = [r for r in results if not (r.owner or r in doubts.asked_by or r in doubts.likely or is_blank(r.content))]
    unanswered = [call for call in unclaimed if not (call.results or call.is_hollow)]
    if calls := reach_back(unanswered, len(loose)) or [call for call in unclaimed if call.results][-1:]:
        doubts.likely.update((result, calls[min(place, len(calls) - 1)]) for place, result in enumerate(loose))
