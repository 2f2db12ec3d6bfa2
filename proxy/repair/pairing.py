"""Decide which call each result answers. This changes no message; the rules act on the links.

There is no global set of ids, because some servers give every call the same one. docs/design.md has the steps.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from .blocks import Block, in_blocks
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
    # What matters when a history is repaired in parts:
    has_loose_results: bool = False  # which a call in another block might own
    has_placed_results: bool = False  # without an id, and paired by where they stand in their block
    has_waiting_calls: bool = False  # whose id no later result has


def pair(steps: Sequence[Step]) -> Doubts:
    if _pair_if_in_order(steps):
        return Doubts()
    blocks, doubts = in_blocks(steps), Doubts()
    repeats = _pair_by_id(blocks)
    # Only now, so that a result with an id has first claim on its call wherever it stands.
    unclaimed = [[call for call in block.calls if not call.results] for block in blocks]
    doubts.has_waiting_calls = any(unclaimed)
    if not (unowned := [(each, read_id(each.call_id)) for block in blocks for each in block.results if not each.owner]):
        return doubts
    _pair_with_later_calls(blocks, repeats)
    askers = {read_id(each): step for step in steps for each in step.other_call_ids if read_id(each)}
    earlier: deque[Call] = deque(maxlen=_MAX_EARLIER_CALLS)
    for block, own, following in zip(blocks, unclaimed, [*unclaimed[1:], []], strict=True):
        if loose := [result for result in block.results if result.owner is None]:
            unknown = [result for result in loose if result not in repeats]
            doubts.asked_by |= {each: asker for each in unknown if (asker := askers.get(read_id(each.call_id)))}
            unknown = [result for result in unknown if result not in doubts.asked_by]
            by_near_id([*earlier, *own[:_MAX_OWN_CALLS]], unknown)
            by_near_id(following[:_MAX_EARLIER_CALLS], unknown)
            by_near_id(block.calls[:_MAX_OWN_CALLS], unknown, answered=True)
            _pair_in_place(block, repeats, doubts)
            _find_likely_owners(block.results, own, doubts)
            idless = [result for result in loose if not read_id(result.call_id)]
            _find_likely_owners(idless, [call for call in earlier if not call.results], doubts)
        earlier += own
    for block, after in pairwise(blocks):
        if block.touches_next and after.calls:
            _find_likely_owners(block.results, [c for c in after.calls[0].turn.calls if not c.results], doubts)
    doubts.has_placed_results = True
    doubts.has_loose_results = any(call_id or not result.owner for result, call_id in unowned)
    return doubts


def _pair_if_in_order(steps: Sequence[Step]) -> bool:
    """The usual history, in which each turn's calls are answered by id and in order before the next are made."""
    calls: list[Call] = []
    results: list[Any] = []
    for step in steps:
        if step.role == "tool":
            results.append(step)
        elif step.calls:
            if len(calls) != len(results):
                return False
            calls += step.calls
    ids = [call.id for call in calls]
    if None in ids or ids != [result.call_id for result in results]:
        return False
    for call, result in zip(calls, results, strict=True):
        call.link(result)
    return True


def _pair_by_id(blocks: list[Block]) -> dict[Result, Call]:
    """Returns the results whose id is that of an answered call. They are repeats unless a better owner turns up."""
    latest: dict[str | None, Call] = {}
    waiting: dict[str | None, list[Call]] = {}  # the next to answer last
    repeats: dict[Result, Call] = {}
    for block in blocks:
        latest.update((call.id, call) for call in block.calls)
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


def _pair_with_later_calls(blocks: list[Block], repeats: dict[Result, Call]) -> None:
    """An id that an earlier call has too is weak evidence, so then the later call must stand straight behind."""
    later: dict[str | None, Call] = {}
    for block, after in reversed(list(pairwise(blocks))):
        later.update((call.id, call) for call in reversed(after.calls) if call.id and not call.results)
        touched = after.calls[0].turn if block.touches_next and after.calls else None
        for result in block.results:
            if result.owner is None and (call := later.get(read_id(result.call_id))):
                repeated = repeats[result].results[:1] if result in repeats else []
                if not repeated or (call.turn is touched and repeated[0].content != result.content):
                    later.pop(call.id).link(result)


def _pair_in_place(block: Block, repeats: dict[Result, Call], doubts: Doubts) -> None:
    near = [result for result in block.results[: block.near] if not (result.owner or result in doubts.asked_by)]
    # A reused id on a result whose own call lost it is likelier than a late repeat of an older call's.
    own = set(block.calls)
    by_name_and_position(block.calls, [result for result in near if repeats.get(result) not in own])
    asker = block.asker
    if asker and not near and not block.closed:  # it is still waiting, however far off its result stands
        near = [result for result in block.results[:1] if result not in doubts.asked_by]
    if not asker and all(call.results for call in block.calls):  # a turn may call in both ways at once
        turns = dict.fromkeys([*block.lead_in, *(call.turn for call in block.calls)])
        asker = next((turn for turn in turns if turn.calls_otherwise), None)
    if asker:
        doubts.asked_by |= {each: asker for each in near if each.owner is None and repeats.get(each) not in own}
    for result in block.results:
        if result.owner is None and result in repeats and result not in doubts.asked_by:
            repeats[result].link(result)


def _find_likely_owners(results: list[Result], unclaimed: list[Call], doubts: Doubts) -> None:
    """In order, and any that are left over go with the last."""
    loose = [r for r in results if not (r.owner or r in doubts.asked_by or r in doubts.likely or is_blank(r.content))]
    unanswered = [call for call in unclaimed if not (call.results or call.is_hollow)]
    if calls := reach_back(unanswered, len(loose)) or [call for call in unclaimed if call.results][-1:]:
        doubts.likely.update((result, calls[min(place, len(calls) - 1)]) for place, result in enumerate(loose))
