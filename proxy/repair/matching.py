"""Finding the call of a result that does not carry that call's exact id."""

import re
from collections import deque

from .handles import Call, Result, read_id

_SHORTEST_CUT_ID = 8
_NOT_ALPHANUMERIC = re.compile(r"[\W_]")


def reach_back(calls: list[Call], count: int) -> list[Call]:
    """The calls of the nearest turn, and of as many turns before it as it takes to have `count`."""
    if not calls:
        return []
    earliest = calls[max(0, len(calls) - max(count, 1))].turn.sources
    return [call for call in calls if call.turn.sources >= earliest]


def by_near_id(calls: list[Call], results: list[Result], answered: bool = False) -> None:
    """Pairs only where the evidence is clear: as many results have an id as there are calls that it resembles."""
    spellings = [(call, _Spelling(call.id)) for call in calls if call.id and bool(call.results) == answered]
    with_id: dict[str, list[Result]] = {}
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


def by_name_and_position(calls: list[Call], loose: list[Result]) -> None:
    calls = [call for call in calls if not call.results]
    if len(calls) > len(loose):
        spare = {*[call for call in calls if call.is_hollow][: len(calls) - len(loose)]}
        calls = [call for call in calls if call not in spare]
    first_with_id: dict[str, Result] = {}
    results = [r for r in loose if not (key := read_id(r.call_id)) or first_with_id.setdefault(key, r) is r]
    if len(calls) >= len(loose):
        results = loose  # there are calls for all, so a shared id is no repeat

    by_name: dict[str | None, tuple[list[Call], list[Result]]] = {}
    for call in calls:
        by_name.setdefault(call.name, ([], []))[0].append(call)
    for result in results:
        if isinstance(result.tool_name, str) and result.tool_name in by_name:
            by_name[result.tool_name][1].append(result)
    for named_calls, named_results in by_name.values():
        _by_position(named_calls, named_results)
    _by_position([call for call in calls if not call.results], [r for r in results if r.owner is None])

    for result in loose:
        first = first_with_id.get(read_id(result.call_id) or "")
        if result.owner is None and first and first.owner:
            first.owner.link(result)


def _by_position(calls: list[Call], results: list[Result]) -> None:
    """A result with an unknown id surely answers only a call without one, so enough of those are saved."""
    near = list(enumerate(reach_back(calls, len(results))))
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
