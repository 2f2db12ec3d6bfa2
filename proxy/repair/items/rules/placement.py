"""Where calls and results stand."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

from ...chat.rules import calls, placement
from ...content import is_image, text_part
from ...rule import Settings, same_as
from ..history import ItemHistory
from ..item import Item
from ..turns import Turn


def move_results(history: ItemHistory, may_come_late: bool) -> None:
    """Put each result straight behind the turn of its call."""
    turns = history.turns()
    home = {item.call: place for place, turn in enumerate(turns) for item in turn.said if item.call}
    moving: dict[Item, Turn] = {}
    for place, turn in enumerate(turns):
        for item in turn.results:
            there = home[item.owner] if item.owner else place
            if there > place or not (may_come_late or item.owner is None or (there == place and item.is_seated)):
                moving[item] = turns[there]
        for item in turn.rest:
            if item.owner and (home[item.owner] > place or not may_come_late):
                moving[item] = turns[home[item.owner]]
    if not moving:
        return
    for turn in turns:
        turn.results, turn.rest = ([each for each in some if each not in moving] for some in (turn.results, turn.rest))
    for item, turn in moving.items():
        history.report(item)
        turn.results.append(item)
    for turn in {id(turn): turn for turn in moving.values()}.values():
        history.seat_results(turn)
    history.set_turns(turns)


@same_as(calls.parallel_calls)
def parallel_calls(history: ItemHistory, _: Settings) -> None:
    items: list[Item] = []
    moved: set[Item] = set()
    for turn in history.turns():
        made = [item.call for item in turn.said if item.call]
        if len(made) < 2 or not all(each.results for each in made):
            items += [item for item in turn if item not in moved]
            continue
        history.report(made[0])
        for item in turn.said:
            items.append(item)
            if item.call and item.call is not made[-1]:
                items += item.call.results
        items += made[-1].results
        moved.update(answer for each in made for answer in each.results)
        items += [item for item in (*turn.results, *turn.rest) if item not in moved]
    history.items = list(dict.fromkeys(items))


@same_as(placement.image_in_result)
def image_in_result(history: ItemHistory, settings: Settings) -> None:
    move_out_of_results(history, lambda _, part: is_image(part), settings)


def move_out_of_results(history: ItemHistory, goes: Callable[[Item, Any], bool], settings: Settings) -> None:
    """Such parts move to a labelled user message behind the results."""
    items: list[Item] = []
    for is_result, group in groupby(history.items, lambda item: item.kind == "result"):
        run, parts = list(group), []
        for answer in run if is_result else ():
            if isinstance(answer.content, list) and (found := [part for part in answer.content if goes(answer, part)]):
                parts += found
                answer.set_content([part for part in answer.content if not goes(answer, part)] or settings["text"])
                history.report(answer)
        items += [*run, history.speech("user", [text_part(settings["label"]), *parts])] if parts else run
    history.items = items
