"""Decide which call each result answers. This changes no message; the rules act on the links.

There is no global set of ids, because some servers give every call the same one. A result goes to the first of
these that fits:

1. The nearest earlier unanswered call with its id, or else a later one.
2. A call whose id is clearly its own, but cut, joined to another or spelt differently.
3. An unanswered call just before it, by name and then by position, if either has no id.
4. A call written another way, such as `<tool_call>` text. Both then stay as they are.
5. An answered call with its id. It is then a second result.
6. A neighbouring call that no id answered. It is kept there, marked as uncertain.
7. The assistant's text straight before it, unless it has an id and the history has real calls.
"""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from .content import is_blank, read_id
from .item import Call, Item

# Ids that differ slightly are compared pair by pair, so only with this many calls.
_MAX_OWN_CALLS = 64
_MAX_EARLIER_CALLS = 8
_SHORTEST_CUT_ID = 8
_NOT_ALPHANUMERIC = re.compile(r"[\W_]")


@dataclass(slots=True)
class _Block:
    """Calls with no result between them, and the results that follow, up to the next call."""

    calls: list[Call]
    results: list[Item]
    lead_in: Sequence[Item] = ()  # what was said just before its first call
    asker: Item | None = None  # a turn that wrote its call another way
    closed: bool = False  # that call got its result in its own way
    near: int | None = None  # how many results came before the conversation moved on; None if all did
    touches_next: bool = False  # nothing is said between its results and the next call


@dataclass(slots=True)
class Unpaired:
    """Results without an owner that are no orphans either."""

    likely: dict[Item, Call] = field(default_factory=dict)
    asked_by: dict[Item, Item] = field(default_factory=dict)  # a turn that wrote its call another way
    # What matters when a history is repaired in parts:
    has_loose_results: bool = False  # which a call in another block might own
    has_placed_results: bool = False  # without an id, and paired by where they stand in their block
    counts_on_no_calls: bool = False  # a result was kept only because the history has none
    has_waiting_calls: bool = False  # whose id no later result has


def pair(steps: Sequence[Item], has_calls: bool) -> Unpaired:
    """`has_calls`: the history has some in its API's own form."""
    if _pair_if_in_order(steps):
        return Unpaired()
    blocks, unpaired = _in_blocks(steps), Unpaired()
    repeats = _pair_by_id(blocks)
    # Only now, so that a result with an id has first claim on its call wherever it stands.
    unclaimed = [[call for call in block.calls if not call.results] for block in blocks]
    unpaired.has_waiting_calls = any(unclaimed)
    if not (unowned := [(each, read_id(each.call_id)) for block in blocks for each in block.results if not each.owner]):
        return unpaired
    _pair_with_later_calls(blocks, repeats)
    askers = {read_id(each): step for step in steps for each in step.other_call_ids if read_id(each)}
    earlier: deque[Call] = deque(maxlen=_MAX_EARLIER_CALLS)
    for block, own, following in zip(blocks, unclaimed, [*unclaimed[1:], []], strict=True):
        if loose := [result for result in block.results if result.owner is None]:
            unknown = [result for result in loose if result not in repeats]
            unpaired.asked_by |= {each: asker for each in unknown if (asker := askers.get(read_id(each.call_id)))}
            unknown = [result for result in unknown if result not in unpaired.asked_by]
            _by_near_id([*earlier, *own[:_MAX_OWN_CALLS]], unknown)
            _by_near_id(following[:_MAX_EARLIER_CALLS], unknown)
            _by_near_id(block.calls[:_MAX_OWN_CALLS], unknown, answered=True)
            _pair_in_place(block, repeats, unpaired)
            _find_likely_owners(block.results, own, unpaired)
            idless = [result for result in loose if not read_id(result.call_id)]
            _find_likely_owners(idless, [call for call in earlier if not call.results], unpaired)
        earlier += own
    for block, after in pairwise(blocks):
        if block.touches_next and after.calls:
            _find_likely_owners(block.results, [c for c in after.calls[0].turn.calls if not c.results], unpaired)
    _find_askers_in_text(steps, has_calls, unpaired)
    unpaired.has_placed_results = True
    unpaired.has_loose_results = any(call_id or not result.owner for result, call_id in unowned)
    return unpaired


def _pair_if_in_order(steps: Sequence[Item]) -> bool:
    """The usual history, in which each turn's calls are answered by id and in order before the next are made."""
    calls: list[Call] = []
    results: list[Item] = []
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


def _pair_by_id(blocks: list[_Block]) -> dict[Item, Call]:
    """Returns the results whose id is that of an answered call. They are repeats unless a better owner turns up."""
    latest: dict[str | None, Call] = {}
    waiting: dict[str | None, list[Call]] = {}  # the next to answer last
    repeats: dict[Item, Call] = {}
    for block in blocks:
        latest.update((call.id, call) for call in block.calls)
        groups: dict[str | None, tuple[list[Call], list[Item]]] = {}
        for call in block.calls:
            groups.setdefault(call.id, ([], []))[0].append(call)
        for result in block.results:
            groups.setdefault(read_id(result.call_id), ([], []))[1].append(result)
        groups.pop(None, None)
        for call_id, (calls, results) in groups.items():
            earlier = waiting.pop(call_id, [])
            queue = _reach_back(calls, len(results))[::-1] if calls else earlier
            for result in results:
                if queue:
                    queue.pop().link(result)
                elif call_id in latest:
                    repeats[result] = latest[call_id]
            if queue:
                waiting[call_id] = queue
    return repeats


def _pair_with_later_calls(blocks: list[_Block], repeats: dict[Item, Call]) -> None:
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


def _pair_in_place(block: _Block, repeats: dict[Item, Call], unpaired: Unpaired) -> None:
    near = [result for result in block.results[: block.near] if not (result.owner or result in unpaired.asked_by)]
    # A reused id on a result whose own call lost it is likelier than a late repeat of an older call's.
    own = set(block.calls)
    _by_name_and_position(block.calls, [result for result in near if repeats.get(result) not in own])
    asker = block.asker
    if asker and not near and not block.closed:  # it is still waiting, however far off its result stands
        near = [result for result in block.results[:1] if result not in unpaired.asked_by]
    if not asker and all(call.results for call in block.calls):  # a turn may call in both ways at once
        turns = dict.fromkeys([*block.lead_in, *(call.turn for call in block.calls)])
        asker = next((turn for turn in turns if turn.calls_otherwise), None)
    if asker:
        unpaired.asked_by |= {each: asker for each in near if each.owner is None and repeats.get(each) not in own}
    for result in block.results:
        if result.owner is None and result in repeats and result not in unpaired.asked_by:
            repeats[result].link(result)


def _find_askers_in_text(steps: Sequence[Item], has_calls: bool, unpaired: Unpaired) -> None:
    """A model can write a call in any notation. But beside real calls, a result with an id has lost one of those."""
    asker = None
    for step in steps:
        if step.role != "tool":
            asker = step if step.role == "assistant" and not is_blank(step.content) else None
        elif asker and not (step.owner or step in unpaired.likely or step in unpaired.asked_by):
            has_id = bool(read_id(step.call_id))
            if not (has_id and has_calls):
                unpaired.asked_by[step] = asker
                unpaired.counts_on_no_calls |= has_id


def _find_likely_owners(results: list[Item], unclaimed: list[Call], unpaired: Unpaired) -> None:
    """In order, and any that are left over go with the last."""
    loose = [
        r for r in results if not (r.owner or r in unpaired.asked_by or r in unpaired.likely or is_blank(r.content))
    ]
    unanswered = [call for call in unclaimed if not (call.results or call.is_hollow)]
    if calls := _reach_back(unanswered, len(loose)) or [call for call in unclaimed if call.results][-1:]:
        unpaired.likely.update((result, calls[min(place, len(calls) - 1)]) for place, result in enumerate(loose))


def _in_blocks(steps: Sequence[Item]) -> list[_Block]:
    blocks = [block := _Block([], [])]
    spoken: list[Item] = []  # since the last call or result
    for step in steps:
        if step.role == "tool":
            if spoken:
                block = _after_speech(blocks, spoken)
                spoken = []
            block.results.append(step)
        elif step.calls:
            if block.results:
                block.touches_next = not spoken or all(is_blank(each.content) for each in spoken)
                blocks.append(block := _Block([], []))
            if spoken:
                block.lead_in, spoken = block.lead_in if block.calls else spoken[-1:], []
            block.calls += step.calls
        else:
            spoken.append(step)
    return blocks


def _after_speech(blocks: list[_Block], spoken: list[Item]) -> _Block:
    """The block for a result that has other messages before it."""
    block, user_spoke = blocks[-1], False
    for step in spoken:
        if step.calls_otherwise:
            if block.results or user_spoke or block.near is not None:
                blocks.append(block := _Block([], []))
            block.asker, user_spoke = step, False
        elif step.role == "user":
            user_spoke = True
        elif step.role == "function" or (user_spoke and step.role == "assistant" and not is_blank(step.content)):
            block.near = len(block.results) if block.near is None else block.near
            block.closed |= step.role == "function"
    return block


def _reach_back(calls: list[Call], count: int) -> list[Call]:
    """The calls of the nearest turn, and of as many turns before it as it takes to have `count`."""
    if not calls:
        return []
    earliest = calls[max(0, len(calls) - max(count, 1))].turn.sources
    return [call for call in calls if call.turn.sources >= earliest]


def _by_near_id(calls: list[Call], results: list[Item], answered: bool = False) -> None:
    """Pairs only where the evidence is clear: as many results have an id as there are calls that it resembles."""
    spellings = [(call, _Spelling(call.id)) for call in calls if call.id and bool(call.results) == answered]
    with_id: dict[str, list[Item]] = {}
    for result in results if spellings else ():
        if result.owner is None and (result_id := read_id(result.call_id)):
            with_id.setdefault(result_id, []).append(result)
    for result_id, same in with_id.items():
        theirs = _Spelling(result_id)
        alike = [call for call, own in spellings if own.resembles(theirs) and (answered or not call.results)]
        if len(alike) in (1, len(same)):
            for place, result in enumerate(same):
                alike[min(place, len(alike) - 1)].link(result)


class _Spelling:
    def __init__(self, call_id: str) -> None:
        self._whole = call_id.strip()
        self._plain = _NOT_ALPHANUMERIC.sub("", call_id)
        self._halves = self._whole.split("|", 1)  # clients of the Responses API join a call's two ids

    def resembles(self, other: "_Spelling") -> bool:
        if self._plain == other._plain != "" or self._whole in other._halves or other._whole in self._halves:
            return True
        short, long = sorted((self._whole, other._whole), key=len)
        if len(short) < _SHORTEST_CUT_ID or not (long.startswith(short) or long.endswith(short)):
            return False
        counts_on = long.removeprefix(short).isdigit() and len(long) - len(short) < 3  # as call_10 does from call_1
        return not counts_on


def _by_name_and_position(calls: list[Call], loose: list[Item]) -> None:
    calls = [call for call in calls if not call.results]
    if len(calls) > len(loose):
        spare = {*[call for call in calls if call.is_hollow][: len(calls) - len(loose)]}
        calls = [call for call in calls if call not in spare]
    first_with_id: dict[str, Item] = {}
    results = [r for r in loose if not (key := read_id(r.call_id)) or first_with_id.setdefault(key, r) is r]
    if len(calls) >= len(loose):
        results = loose  # there are calls for all, so a shared id is no repeat

    by_name: dict[str | None, tuple[list[Call], list[Item]]] = {}
    for call in calls:
        by_name.setdefault(call.name, ([], []))[0].append(call)
    for result in results:
        if isinstance(result.tool_name, str) and result.tool_name in by_name:
            by_name[result.tool_name][1].append(result)
    tells_nothing = len(by_name) == 1 and len(results) == len(calls)
    for named_calls, named_results in () if tells_nothing else by_name.values():
        _by_position(named_calls, named_results)
    _by_position([call for call in calls if not call.results], [r for r in results if r.owner is None])

    for result in loose:
        first = first_with_id.get(read_id(result.call_id) or "")
        if result.owner is None and first and first.owner:
            first.owner.link(result)


def _by_position(calls: list[Call], results: list[Item]) -> None:
    """A result with an unknown id surely answers only a call without one, so enough of those are saved."""
    near = list(enumerate(_reach_back(calls, len(results))))
    with_id = deque(entry for entry in near if entry[1].id)
    idless = deque(entry for entry in near if not entry[1].id)
    needing_idless = sum(1 for result in results if read_id(result.call_id))
    for result in results:
        if read_id(result.call_id):
            needing_idless -= 1
            queue = idless
        elif len(idless) > needing_idless and (not with_id or idless[0][0] < with_id[0][0]):
            queue = idless
        else:
            queue = with_id
        if queue:
            queue.popleft()[1].link(result)
