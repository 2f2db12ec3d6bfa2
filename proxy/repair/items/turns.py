"""Ways to cut a list of items into messages and turns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from .item import Item


@dataclass(slots=True)
class Turn:
    """What the model made in one go, the results straight behind it, and all else up to its next turn."""

    said: list[Item] = field(default_factory=list)
    results: list[Item] = field(default_factory=list)
    rest: list[Item] = field(default_factory=list)

    def __iter__(self) -> Iterator[Item]:
        return iter((*self.said, *self.results, *self.rest))


def in_messages(items: Iterable[Item]) -> Iterator[list[Item]]:
    return (list(group) for _, group in groupby(items, lambda item: item.message))


def in_turns(items: Iterable[Item]) -> list[Turn]:
    """Calls that nothing later answers end their turn, because the model then spoke again without their results."""
    turns = [turn := Turn()]
    asked = answered = False
    for item in items:
        if item.role == "assistant":
            if turn.results or turn.rest or (asked and not answered and _starts_anew(turn.said[-1], item)):
                turns.append(turn := Turn())
                asked = answered = False
            turn.said.append(item)
            if item.call and item.call.wants_result:
                asked, answered = True, answered or any(each.sources > item.sources for each in item.call.results)
        elif item.role == "tool" and not turn.rest:
            turn.results.append(item)
        else:
            turn.rest.append(item)
    return turns


def _starts_anew(before: Item, item: Item) -> bool:
    is_own_message = item.message is item  # as in Responses, where parallel calls are neighbours
    return item.message is not before.message and not (is_own_message and item.call)
