"""The versions to try after a refusal, in order.

`for_known_error`, `on_first_sight` and `when_stuck` are the rows of the table in docs/refusals.md, and
`when_too_long` follows docs/overflow.md.
"""

from collections.abc import Collection, Iterable, Iterator

from proxy.apis import RULES
from proxy.rules.reasoning import missing_reasoning, refused_reasoning, refused_signature
from proxy.rules.rule import Overrides

from .attempts import Basis, Candidate, Version, in_effect
from .overflow import FITTING, Bulk, less_output, less_room_to_answer
from .overrides import Part, combine, without
from .reading import ParsedError
from .removals import REMOVALS, Removable, is_unstated
from .survey import Survey

ORIGINAL = Candidate(None, "original", is_essential=True)
_REASONING = (refused_signature.name, refused_reasoning.name)


class RuleGuesses:
    """The guesses that the rules declare for themselves, sorted by what they could cost this request.

    The safe ones lose nothing, and no provider is known to refuse them. The risky ones lose nothing either.
    """

    def __init__(self, survey: Survey) -> None:
        keys = {each.name for each in survey.pieces}
        safe: list[Overrides] = []
        self.risky: list[Overrides] = []
        self.lossy: list[Overrides] = []
        for rule in survey.api.rules.values():
            for each in rule.guesses:
                loses = each.loses if isinstance(each.loses, bool) else any(key.startswith(each.loses) for key in keys)
                group = self.lossy if loses else self.risky if each.risky else safe
                group.append({**each.also, rule.name: each.settings or True})
        self.safe = combine(*safe)
        self.lossless = combine(*safe, *self.risky)


def for_known_error(refused: Version, error: ParsedError, removable: list[Removable]) -> Iterator[Candidate]:
    """Yield the cures that the error states. If it calls for pieces to be removed, yield ever more of those."""
    # The request may hold the words of this error too, pasted by the user. Then only acceptance shows that they fit.
    basis: Basis = "cure" if error.cures else "hint"
    stated = {rule: override for rule, override in error.likely_cures.items() if not is_unstated(rule)}
    yield from _on_top(refused, [lossless_of(stated), stated], basis)
    if removable and all(each.was_all_accepted for each in removable):
        yield Candidate(refused.learned, "again")
    for each in removable:
        yield from _on_top(refused, each.stated(), basis)
        yield from _on_top(refused, [*each.suspected(), *each.new(), *each.oldest(), *each.by_kind()], "hint")
        yield from _on_top(refused, [each.everything()], "hint", is_essential=True)


def on_first_sight(refused: Version, guesses: RuleGuesses, more_of_the_same: list[Removable]) -> Iterator[Candidate]:
    """Yield only what could do no harm whatever the cause is, be it a ban, an overflow or an outage.

    `more_of_the_same` is for the rules that have had to remove something since this conversation was last stuck.
    """
    yield Candidate(refused.learned, "again")
    for each in more_of_the_same:
        yield from _on_top(refused, [*each.suspected(), *each.new()], "guess")
    yield from _losing_nothing(refused, guesses)
    yield ORIGINAL


def when_stuck(
    refused: Version, guesses: RuleGuesses, removable: list[Removable], was_ever_accepted: bool
) -> Iterator[Candidate]:
    """Yield what loses nothing, and then what loses ever more."""
    yield from _losing_nothing(refused, guesses)
    yield ORIGINAL
    removals = list(_one_thing_at_a_time(guesses, removable))
    # A conversation that comes from elsewhere often has a second fault, and has no cached prompt to lose.
    with_safe_rules = [combine(guesses.safe, each) for each in removals]
    yield from _on_top(refused, removals if was_ever_accepted else with_safe_rules, "guess")
    yield from _on_top(refused, _many_things_at_once(guesses, removable), "guess", is_essential=True)
    # Few providers need these, so they get only the attempts that are left, here or in later turns.
    yield from _on_top(refused, with_safe_rules if was_ever_accepted else removals, "guess")
    yield from _on_top(refused, [combine(guesses.safe, each) for each in guesses.risky], "guess")
    yield from _on_top(
        refused, [{rule: False} for rule in dict.fromkeys(each.rule for each in refused.repairs)], "guess"
    )


def when_too_long(refused: Version, error: ParsedError, bulk: Bulk) -> tuple[list[Candidate], list[Candidate]]:
    """Return the request with less room for its answer, and with less of its old tool output. Either may be missing."""
    less_room, trimmed = less_room_to_answer(error.excess, bulk), less_output(error.excess, bulk)
    return _on_top(refused, [less_room], "fit"), _on_top(refused, [trimmed], "fit")


def _losing_nothing(refused: Version, guesses: RuleGuesses) -> Iterator[Candidate]:
    if learned := [rule for rule in in_effect(refused) if rule not in FITTING]:
        yield Candidate(without(refused.learned, map(Part, learned)), "guess")
    yield from _on_top(refused, [guesses.safe, guesses.lossless], "guess")


def _one_thing_at_a_time(guesses: RuleGuesses, removable: list[Removable]) -> Iterator[Overrides]:
    for each in removable:
        yield from each.stated()
        yield from each.suspected()
    for each in removable:
        yield from each.new()
    yield from guesses.lossy
    for each in removable:
        yield from each.by_kind()
    for each in removable:
        yield from each.oldest()


def _many_things_at_once(guesses: RuleGuesses, removable: list[Removable]) -> Iterator[Overrides]:
    """Yield all that can be removed, at first sparing the images that look fine. Checks take back the needless.

    Some providers demand reasoning and others refuse it, so it is either kept and completed, or removed.
    """
    lacking_reasoning = without(guesses.lossless, [Part(missing_reasoning.name)])
    for spares_media in (True, False):
        removed = {each.rule: each.everything(spares_good_media=spares_media) for each in removable}
        others = combine(*guesses.lossy, *(each for rule, each in removed.items() if rule not in _REASONING))
        yield combine(guesses.safe, others, *removed.values())
        yield combine(guesses.lossless, others, removed.get(refused_signature.name, {}))
    yield combine(lacking_reasoning, others, *removed.values())


def likeliest_first(rules: Collection[str], error: ParsedError) -> list[str]:
    """Return those of the rules that remove pieces. Any that the error hints at come first, and then the least loss."""
    return sorted(
        (each for each in REMOVALS if each in rules), key=lambda each: not error.mentions(REMOVALS[each].pattern)
    )


def _on_top(
    refused: Version, changes: Iterable[Overrides], basis: Basis, is_essential: bool = False
) -> list[Candidate]:
    return [Candidate(combine(refused.learned, each), basis, is_essential) for each in changes if each]


def lossless_of(cures: Overrides) -> Overrides:
    return {rule: override for rule, override in cures.items() if RULES[rule].everywhere or not RULES[rule].lossy}
