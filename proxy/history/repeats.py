"""Noticing that a history ends in the same calls with the same results, many times over."""

from itertools import chain, groupby
from operator import itemgetter

from proxy import codec

from .item import Item

_MAX_ROUND = 40  # items

Step = tuple[bool, int]  # whether it is a call or a result, and its digest
Round = tuple[Step, ...]  # some results and the calls before them, from the last


def last_rounds(items: list[Item], earlier: tuple[Round, ...], most: int) -> tuple[Round, ...]:
    """Return the last round, and those just before it that are the same, up to `most`.

    `earlier` is what this returned for the part of the history before these items.
    """
    recent = reversed(items[-most * _MAX_ROUND :])
    steps = chain((_step(each) for each in recent if each.call or each.kind == "result"), *earlier)
    runs = (tuple(run) for _, run in groupby(steps, itemgetter(0)))
    rounds: list[Round] = []
    for results, calls in zip(runs, runs, strict=False):
        if len(rounds) == most or (rounds and results + calls != rounds[0]):
            break
        rounds.append(results + calls)
    return tuple(rounds)


def _step(item: Item) -> Step:
    value = (item.call.name, item.call.arguments) if item.call else item.content
    return bool(item.call), hash(value if isinstance(value, str) else codec.encode(value))
