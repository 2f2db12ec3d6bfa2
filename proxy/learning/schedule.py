"""Choosing which guesses to spend a few attempts on, and in what order."""

from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import reduce

from proxy.repair.plan import Switches

from . import guesses
from .guesses import Guess
from .ladders import Step, steps
from .reading import Reading
from .recognise import combine
from .survey import Survey

# A digest of the body that these switches, added to those in force, would give. None if they change nothing.
Effect = Callable[[Switches], Awaitable[int | None]]

_MAX_SUGGESTED = 3


@dataclass(frozen=True, slots=True)
class _Entry:
    switches: Switches
    rank: int  # when attempts are short, the highest are left out
    guess: Guess | None = None  # None for a combination


async def schedule(
    reading: Reading, survey: Survey, effect: Effect, attempts: int, worked_before: Collection[str]
) -> list[Switches]:
    """Single repairs come before combinations, and those that lose nothing before those that do."""

    async def that_apply(some: Iterable[Guess]) -> list[Guess]:
        return [g for g in some if reading.status != 413 and g.suits(survey.dialect) and await effect(g.switches)]

    lossless, slight = await that_apply(guesses.LOSSLESS), await that_apply(guesses.SLIGHT)
    ladders = [
        (each, climbing)
        for each in guesses.LADDERS
        if reading.status != 413 or "unsupported-media" in each.switches
        if (climbing := await _that_differ(steps(next(iter(each.switches)), survey, reading), effect))
    ]
    entries = [_Entry(each.switches, 1 if place < 2 else 4 + place, each) for place, each in enumerate(lossless)]
    safe = _together(each.switches for each in lossless if not each.risky)
    everything = _together(each.switches for each in lossless)
    entries += [_Entry(safe, 0), _Entry(everything, 1), _Entry(_together([safe, *_first_risky(lossless)]), 3)]
    entries += [_Entry(each.switches, 1, each) for each in slight]
    entries += [_Entry(step.switches, step.rank, each) for each, climbing in ladders for step in climbing]
    entries += _for_two_causes(safe, everything, slight, [climbing[-1].switches for _, climbing in ladders])

    applicable = [*lossless, *slight, *(each for each, _ in ladders)]
    likeliest = [each for each in applicable if each.switches.keys() & worked_before]
    again = [_Entry(_together(each.switches for each in likeliest if each in lossless), -9)]
    likeliest += [each for each in applicable if each.is_suggested_by(reading.words[:500])][:_MAX_SUGGESTED]
    gentler = {rule for each in likeliest for rule in each.gentler}
    likeliest = [*(each for each in lossless if each.switches.keys() & gentler), *likeliest]
    first = [
        replace(each, rank=min(each.rank, 0)) if each.guess in lossless else replace(each, rank=each.rank - 2)
        for guess in likeliest
        for each in entries
        if each.guess is guess
    ]
    return await _best([*again, *first, *entries], effect, attempts)


async def climb(rule: str, reading: Reading, survey: Survey, effect: Effect, attempts: int) -> list[Switches]:
    """For an error that is known to be about this rule."""
    climbing = await _that_differ(steps(rule, survey, reading), effect)
    return await _best([_Entry(step.switches, step.rank) for step in climbing], effect, attempts)


def _for_two_causes(safe: Switches, everything: Switches, slight: list[Guess], tops: list[Switches]) -> list[_Entry]:
    """The lossless repairs together, with ever more of the lossy ones."""
    lossy = [*(each.switches for each in slight), *tops]
    keeping_reasoning = [each for each in lossy if "refused-reasoning" not in each]
    keeping_content = [
        each
        for each in keeping_reasoning
        if not each.keys() & {"unsupported-media", "refused-signature", "unsupported-item"}
    ]
    return [
        _Entry(_together([safe, *keeping_content]), 2),
        *(_Entry(_together([safe, each]), 6) for each in lossy if each not in keeping_content),
        _Entry(_together([everything, *keeping_reasoning]), 1),
        _Entry(_together([safe, *lossy]), 0),
    ]


def _first_risky(lossless: list[Guess]) -> list[Switches]:
    return [each.switches for each in lossless if each.risky][:1]


def _together(several: Iterable[Switches]) -> Switches:
    return reduce(combine, several, {})


async def _that_differ(climbing: list[Step], effect: Effect) -> list[Step]:
    """One for each body, with the best rank of those that give it. The last is always kept among the best."""
    by_body: dict[int, Step] = {}
    for step in climbing:
        if body := await effect(step.switches):
            earlier = by_body.get(body, step)
            by_body[body] = Step(earlier.switches, min(earlier.rank, step.rank))
    return list(by_body.values())


async def _best(entries: list[_Entry], effect: Effect, attempts: int) -> list[Switches]:
    """The best ranked that give different bodies, in their own order."""
    places: dict[int, int] = {}
    for place, entry in sorted(enumerate(entries), key=lambda pair: pair[1].rank):
        if len(places) < attempts and (body := await effect(entry.switches)):
            places[body] = min(place, places.get(body, place))
    return [entries[place].switches for place in sorted(places.values())]
