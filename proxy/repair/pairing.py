"""Decide which call each result answers. This changes no message; the rules act on the links.

There is no global set of ids, because some servers give every call the same one.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from .content import is_blank
from .handles import Call, Result, Step, read_id


@dataclass(slots=True)
class _Block:
    """Neighbouring assistant turns, and the results behind them that no id could place."""

    turns: list[Step] = field(default_factory=list)
    loose: list[Result] = field(default_factory=list)
    has_idless_call: bool = False


def pair(turns: Sequence[Step]) -> None:
    nearest: dict[str, list[Call]] = {}  # an id's calls in the latest turn that has it; next to answer last
    fallbacks: dict[Result, Call] = {}
    unresolved: list[_Block] = []
    block = _Block()
    results_began = False
    for turn in turns:
        if turn.role == "tool" and isinstance(turn, Result):
            results_began = True
            waiting = nearest.get(read_id(turn.call_id) or "")
            if waiting:
                call = waiting.pop() if len(waiting) > 1 else waiting[0]
                if not (call.results and block.has_idless_call and _is_older(call, block)):
                    call.link(turn)
                    continue
                # A reused id on a result whose own call lost it is likelier than a late repeat.
                fallbacks[turn] = call
            if not block.loose:
                unresolved.append(block)
            block.loose.append(turn)
        elif turn.calls:
            if results_began:
                block, results_began = _Block(), False
            block.turns.append(turn)
            for call in reversed(turn.calls):
                if call.id is None:
                    block.has_idless_call = True
                elif (same := nearest.get(call.id)) and same[0].turn is turn:
                    same.append(call)
                else:
                    nearest[call.id] = [call]
        elif block.turns and (results_began or turn.role != "assistant") and not is_blank(turn.content):
            block, results_began = _Block(), False
    # Only now, so that a result with an id has first claim on its call wherever it stands.
    for block in unresolved:
        _place_loose_results(block)
    for turn, call in fallbacks.items():
        if turn.owner is None:
            call.link(turn)


def _is_older(call: Call, block: _Block) -> bool:
    return call.turn.sources < block.turns[0].sources


def _place_loose_results(block: _Block) -> None:
    """By name, then by position."""
    calls = [call for turn in block.turns for call in turn.calls if not call.results]
    if len(calls) > len(block.loose):
        spare = {*[call for call in calls if call.is_hollow][: len(calls) - len(block.loose)]}
        calls = [call for call in calls if call not in spare]
    first_with_id: dict[str, Result] = {}
    results = [r for r in block.loose if not (key := _id_of(r)) or first_with_id.setdefault(key, r) is r]
    if len(calls) >= len(block.loose):
        results = block.loose  # there are calls for all, so a shared id is no repeat

    by_name: dict[str | None, tuple[list[Call], list[Result]]] = {}
    for call in calls:
        by_name.setdefault(call.name, ([], []))[0].append(call)
    for result in results:
        name = result.tool_name
        if isinstance(name, str) and name in by_name:
            by_name[name][1].append(result)
    for named_calls, named_results in by_name.values():
        _by_position(named_calls, named_results)
    _by_position([call for call in calls if not call.results], [r for r in results if r.owner is None])

    for result in block.loose:
        first = first_with_id.get(_id_of(result) or "")
        if result.owner is None and first and first.owner:
            first.owner.link(result)


def _by_position(calls: list[Call], results: list[Result]) -> None:
    """A result with an unknown id can answer only a call without one, so enough of those are saved."""
    if not calls or not results:
        return
    # Reach back from the nearest turn only as far as there are results to place.
    earliest = calls[max(0, len(calls) - len(results))].turn.sources
    near = [(place, call) for place, call in enumerate(calls) if call.turn.sources >= earliest]
    with_id = deque(entry for entry in near if entry[1].id)
    idless = deque(entry for entry in near if not entry[1].id)
    needing_idless = sum(1 for result in results if _id_of(result))
    for result in results:
        if _id_of(result):
            needing_idless -= 1
            queue = idless
        elif len(idless) > needing_idless and (not with_id or idless[0][0] < with_id[0][0]):
            queue = idless
        else:
            queue = with_id
        if queue:
            queue.popleft()[1].link(result)


def _id_of(result: Result) -> str | None:
    return read_id(result.call_id)
