"""Putting a refused request's guesses in order, and choosing those to spend the attempts on."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from math import inf
from time import monotonic

from proxy.apis import RULES
from proxy.rules.reasoning import refused_reasoning
from proxy.rules.rule import Overrides

from .reading import ParsedError
from .recognise import combine, common
from .removals import Survey, everything, is_unstated, removals
from .steps import Basis, Guess, Knowledge, Notes, Prepare, Steps, Version

_MAX_LIKELY = 2
_MAX_NARROWER = _MAX_SINGLES = 5


def stated(cures: Overrides, basis: Basis = "cure") -> list[Guess]:
    """Where an error points to several rules, those that lose nothing get their chance first."""
    whole = {rule: override for rule, override in cures.items() if not is_unstated(rule)}
    lossless = {rule: override for rule, override in whole.items() if RULES[rule].everywhere or not RULES[rule].lossy}
    return [Guess(each, basis) for each in (lossless, whole if whole != lossless else {}) if each]


def guesses_for(
    base: Version, survey: Survey, error: ParsedError, known: Knowledge, deadline: float
) -> Steps[list[Guess]]:
    """The last request's guess, fewer repairs, what loses nothing, the client's own bytes, and then what removes."""
    lossless, slight = yield from _that_apply(base, survey, error, known, deadline)
    removing, last = [*slight, *removals(survey, error, known.notes)], known.notes.guess
    safe, risky = _together(each for each in lossless if not each.risky), [each for each in lossless if each.risky]
    likeliest = sorted(lossless, key=lambda each: each.rank)
    learned = in_effect(base.learned, base)
    by_profile = [rule for rule in dict.fromkeys(each.rule for each in base.repairs) if rule not in learned]
    return [
        Guess(last, name="again", rank=-2),
        *(Guess({}, "undo", drops=[rule], rank=2) for rule in learned if learned[1:]),
        Guess({}, "undo", drops=learned, rank=-1),
        *_also_with(last, [replace(each, rank=2 * each.rank) for each in likeliest[:_MAX_LIKELY]]),
        *(replace(each, rank=each.rank + 2) for each in likeliest[_MAX_LIKELY:]),
        safe,
        replace(_together([Guess(last), safe]), rank=2),
        *(replace(_together([safe, each]), rank=3) for each in risky),
        replace(_together(lossless), rank=1),
        replace(_together([safe, *risky[:1]]), drops=learned, rank=4, risky=True),
        *(Guess({rule: False}, rank=3, risky=True) for rule in by_profile),
        Guess({rule: False for rule in by_profile if not RULES[rule].everywhere}, rank=2, risky=True),
        Guess(None, "undo"),
        *_removing(safe, _together(lossless), removing, [*slight, *everything(survey, known.notes)], known.notes),
    ]


def last_guess_again(survey: Survey, error: ParsedError, notes: Notes) -> list[Guess]:
    """If it removed more than one thing, each is first tried alone. More of the same may have come since."""
    if not (last := notes.guess):
        return []
    removing = removals(survey, error, notes, last.keys())
    parts = [
        each for each in removing if each.overrides != last and common(last, each.overrides or {}) == each.overrides
    ]
    narrower = [replace(each, rank=1) for each in parts if each.key not in notes.tried]
    more = [each for each in removing if each.rank <= 0]
    return [*narrower[:_MAX_NARROWER], Guess(last, name="again"), *_also_with(last, more[:_MAX_LIKELY])]


def best(
    guesses: list[Guess],
    base: Version,
    room: int,
    sent: Collection[int],
    avoided: Collection[int] = (),
    deadline: float = inf,
) -> Steps[list[Guess]]:
    """The best ranked that give different bodies, in their own order. The client's own bytes need no room."""
    places: dict[int, int] = {}
    for place, guess in sorted(enumerate(guesses), key=lambda pair: (pair[1].key in avoided, pair[1].rank)):
        if len(places) >= room or not (guess.overrides or guess.drops):
            continue
        if monotonic() > deadline:  # so some may prove to be the same
            places.setdefault(guess.key, place)
        else:
            version = yield Prepare(guess.applied_to(base.learned))
            if version and hash(version.body) not in sent:
                places[hash(version.body)] = min(place, places.get(hash(version.body), place))
    return [guess for place, guess in enumerate(guesses) if place in places.values() or guess.overrides is None]


def in_effect(rules: Iterable[str], version: Version) -> list[str]:
    """Those of its learned cures that may have changed it."""
    return [r for r in rules if version.learned.get(r) is False or any(each.rule == r for each in version.repairs)]


def needed(accepted: Version, given: Overrides, known: Overrides) -> Steps[Overrides]:
    """Its new switches, without each rule, and each key to remove, that made no difference to the body."""
    new = {
        rule: on
        for rule, on in accepted.learned.items()
        if known.get(rule) != on and (rule in known or rule not in given)
    }
    for rule, override in list(new.items()):
        without = {name: each for name, each in new.items() if name != rule}
        plainer = yield Prepare({**given, **({rule: known[rule]} if rule in known else {}), **without})
        if plainer and plainer.body == accepted.body:
            new = without
        elif not isinstance(override, bool) and len(keys := override.get("remove", ())) > 1:
            for key in list(keys):
                fewer = {**override, "remove": [each for each in keys if each != key]}
                plainer = yield Prepare({**given, **new, rule: fewer})
                if plainer and plainer.body == accepted.body:
                    new[rule], keys = fewer, fewer["remove"]
    return new


def _that_apply(
    base: Version, survey: Survey, error: ParsedError, known: Knowledge, deadline: float
) -> Steps[tuple[list[Guess], list[Guess]]]:
    """Those that lose nothing, and the others. One ranks best if it changes only what is new, and worst if nothing."""
    lossless: list[Guess] = []
    slight: list[Guess] = []
    keys, accepted = survey.keys, known.notes.accepted
    clues = [(rule.name, clue) for rule in survey.api.rules.values() for clue in rule.clues]
    for name, clue in sorted(clues, key=lambda each: (each[1].loses is True, each[1].breadth)):
        guess = Guess({**clue.also, name: clue.settings or True}, risky=clue.risky)
        is_lossless = not clue.loses if isinstance(clue.loses, bool) else keys.isdisjoint(clue.loses)
        if monotonic() > deadline and not clue.is_limit:  # if it changes nothing, it does no harm in a combination
            (lossless if is_lossless else slight).append(replace(guess, rank=2))
            continue
        are_new = yield from _changes(guess, base, accepted)
        limit = clue.settings.get("max_length", 0)
        while clue.is_limit and limit < known.notes.length and are_new and are_new != {True}:
            guess = Guess({name: {"max_length": (limit := limit * 5 // 4)}})
            are_new = yield from _changes(guess, base, accepted)
        if are_new is None:
            continue
        is_suggested = error.mentions(clue.pattern) or (is_lossless and guess.rules <= known.liked)
        rank = 0 if is_suggested or are_new == {True} else 2 if are_new == {False} else 1
        (lossless if is_lossless else slight).append(replace(guess, rank=rank))
    return lossless, slight


def _changes(guess: Guess, base: Version, accepted: int) -> Steps[set[bool | None] | None]:
    """None if it changes nothing. Otherwise whether each change is in a new message, where that is known."""
    version = yield Prepare(guess.applied_to(base.learned))
    if version is None or version.body == base.body:
        return None
    after, before = (Counter((each.rule, each.index) for each in one.repairs) for one in (version, base))
    return {index >= accepted if accepted and index is not None else None for _, index in after - before}


def _also_with(last: Overrides, guesses: list[Guess]) -> Iterator[Guess]:
    """A second cause may have come before the first was confirmed. Each goes alone first, as that may be chance."""
    for guess in guesses:
        yield guess
        if last and guess.rank <= 0:
            yield _together([Guess(last), guess])


def _removing(safe: Guess, lossless: Guess, singles: list[Guess], whole: list[Guess], notes: Notes) -> list[Guess]:
    """One thing at a time, then each with the lossless repairs in case there are two causes, and then ever more."""
    # Of a conversation that has never been accepted, any part may be at fault.
    is_crowded = not notes.accepted and sum(each.rank <= 1 for each in singles) > _MAX_SINGLES
    keeping_reasoning = [each for each in whole if refused_reasoning.name not in each.rules]
    content = {name for name, rule in RULES.items() if rule.removal and rule.removal.is_content}
    return [
        *_also_with(
            notes.guess, [replace(each, rank=each.rank + 2 * (is_crowded and each.rank > 0)) for each in singles]
        ),
        *(replace(_together([safe, each]), rank=max(each.rank, 0) + 2 * (not is_crowded)) for each in singles),
        replace(_together([safe, *(each for each in keeping_reasoning if not each.rules & content)]), rank=2),
        replace(_together([lossless, *keeping_reasoning]), rank=2),
        replace(_together([safe, *whole]), rank=int(not is_crowded)),
    ]


def _together(guesses: Iterable[Guess]) -> Guess:
    several = list(guesses)
    overrides: Overrides = reduce(combine, (each.overrides or {} for each in several), {})
    return Guess(overrides, risky=any(each.risky for each in several))
