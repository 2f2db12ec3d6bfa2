"""What to send for a conversation that is too long: less room for the answer, or else less of the old tool output.

Sizes here are weights. A weight counts bytes, but an image or a file weighs what text of as many tokens would.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, Self

from proxy import codec
from proxy.history.content import MEDIA_KINDS, dig, is_image, plain_text, type_of
from proxy.history.history import History
from proxy.rules.overflow import answer_limit, context_overflow, outputs_in
from proxy.rules.rule import Overrides

from .excess import Excess

FITTING = (context_overflow.name, answer_limit.name)
_IMAGE_WEIGHT, _FILE_BYTES_PER_WEIGHT = 6000, 5
_BYTES_PER_TOKEN, _MOST_BYTES_PER_TOKEN = 3.5, 5
_USEFUL_ANSWER = 4096  # tokens, or an eighth of a small context
_NOTE_WEIGHT = 60
_LEAST_KEPT = 400  # characters of a result that loses its middle
# Each of these is a share of the room that is left for outputs. What stays free lasts for some turns, during which the
# prompt only grows at its end, and so stays in the server's cache.
_FOR_OLD, _FOR_LATEST, _FOR_ALL = 0.35, 0.5, 0.7
_FIT_OF_UNKNOWN = 0.8  # the share of a request that is taken to fit, if the error has no numbers
_MARGIN_OF_ERROR = 1.3  # Tokens are not spread evenly, so a request that seems a little too large is still tried.


class _Output(NamedTuple):
    name: str
    weight: int
    characters: int


@dataclass(frozen=True, slots=True)
class Bulk:
    """The weight of one version of a request, and the outputs that it still has. Each list has the oldest first."""

    weight: int
    old_results: list[_Output]
    latest_results: list[_Output]  # those of the model's last calls
    old_images: list[_Output]  # the user's, from before the model's last turn

    @classmethod
    def of(cls, history: History, sent: Any, learned: Overrides, by_bytes: bool) -> Self:
        """`history` is the client's, and `sent` the decoded version. With `by_bytes`, an image has its full size."""
        cure, items = learned.get(context_overflow.name), history.as_read
        gone, limits = set(dig(cure, "only") or ()), dig(cure, "shorten") or {}
        last_call = max((item.index or 0 for item in items if item.call or item.calls_otherwise), default=0)
        last_turn = max((item.index or 0 for item in items if item.role == "assistant"), default=0)
        bulk = cls(_weight_of(sent, by_bytes), [], [], [])
        for each in outputs_in(history):
            characters, index = len(plain_text(each.parts)), each.item.index or 0
            kept = min(characters, limits.get(each.name, characters))
            output = _Output(each.name, _weight_of(each.parts, by_bytes) * max(kept, 1) // max(characters, 1), kept)
            if each.name in gone or output.weight < 2 * _NOTE_WEIGHT:
                continue
            if each.item.kind == "result":
                (bulk.latest_results if index > last_call else bulk.old_results).append(output)
            elif index < last_turn:
                bulk.old_images.append(output)
        return bulk


def _total(outputs: list[_Output]) -> int:
    return sum(each.weight for each in outputs)


def _weight_of(value: Any, by_bytes: bool) -> int:
    weight, waiting = len(codec.encode(value)), [] if by_bytes else [value]
    for each in waiting:
        if type_of(each) in MEDIA_KINDS:
            size = len(codec.encode(each))
            weight += (_IMAGE_WEIGHT if is_image(each) else size // _FILE_BYTES_PER_WEIGHT) - size
        elif isinstance(each, dict | list):
            waiting += each.values() if isinstance(each, dict) else each
    return weight


def less_room_to_answer(excess: Excess, bulk: Bulk) -> Overrides:
    """Return a lower limit on the answer, if the prompt itself fits and leaves room for a useful one."""
    limit, prompt, asked = excess.limit, excess.prompt, excess.answer
    if not (limit and asked):
        return {}
    useful = min(_USEFUL_ANSWER, limit // 8)
    if prompt:
        room = limit - prompt - max(16, prompt // 100)  # Some gateways only estimate the prompt.
    elif limit - bulk.weight / _MOST_BYTES_PER_TOKEN >= useful:
        room = max(useful, min(asked // 2, int(limit - bulk.weight / _BYTES_PER_TOKEN)))
    else:
        room = 0
    return {answer_limit.name: {"max_tokens": room}} if useful <= room < asked else {}


def less_output(excess: Excess, bulk: Bulk) -> Overrides:
    """Return the outputs to leave out or shorten. There are none if the rest would not fit either."""
    old, latest = [*bulk.old_results, *bulk.old_images], _total(bulk.latest_results)
    capacity, rest = _capacity(excess, bulk.weight), bulk.weight - _total(old) - latest
    if rest > capacity * _MARGIN_OF_ERROR:
        return {}
    room = max(0.0, capacity - rest - _NOTE_WEIGHT * len(old))
    # The room is an estimate. So where the old outputs weigh more, leaving those out is tried before any shortening.
    shorten = dict(_shortened(bulk.latest_results, room * _FOR_LATEST)) if latest > max(room, _total(old)) else {}
    for_old = room * _FOR_ALL - (room * _FOR_LATEST if shorten else latest)
    gone = _oldest_beyond(bulk.old_results, min(room * _FOR_OLD, for_old - _total(bulk.old_images)))
    gone += _oldest_beyond(bulk.old_images, for_old)
    return {context_overflow.name: {"only": gone, "shorten": shorten}} if gone or shorten else {}


def _oldest_beyond(outputs: list[_Output], room: float) -> list[str]:
    """Return the names of the oldest outputs, without which the others fit the room."""
    from_the_newest = accumulate(each.weight for each in reversed(outputs))
    return [each.name for each in outputs[: sum(weight > room for weight in from_the_newest)]]


def _capacity(excess: Excess, weight: int) -> float:
    """Return the weight that fits, with room for an answer. It is always less than the weight that was refused."""
    if not excess.limit:
        return weight * _FIT_OF_UNKNOWN
    for_prompt = excess.limit - max(excess.limit // 16, min(excess.answer or 0, excess.limit // 4))
    if excess.prompt:
        return weight * min(0.95, for_prompt / excess.prompt)
    return min(weight * _FIT_OF_UNKNOWN, for_prompt * _BYTES_PER_TOKEN)


def _shortened(results: list[_Output], room: float) -> Iterator[tuple[str, int]]:
    """Yield a length for each result that is larger than its share of the room. Small ones leave the others more."""
    for place, each in enumerate(sorted(results, key=lambda each: each.weight)):
        share = room / (len(results) - place)
        room -= min(share, each.weight)
        if (length := max(_LEAST_KEPT, int(each.characters * share / each.weight))) < each.characters:
            yield each.name, length
