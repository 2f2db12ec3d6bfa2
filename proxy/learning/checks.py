"""Checks: a request goes up without some of its cures first, and if it is accepted, they were not needed.

A guess is on probation. It is checked whole on the next request, since it may have been accepted by chance, and then
half by half until only the needed parts are left. After that, it is checked from time to time, like any cure that
removes something. An accepted request is never sent again, so narrowing down takes a few of the agent's turns.
"""

from collections.abc import Callable, Iterable
from itertools import chain, groupby

from proxy.apis import RULES

from .attempts import Attempt, Upstream, Version, in_effect, is_same
from .notes import Doubt, Known
from .overrides import Part, parts_of, without

RECHECK_SECONDS = 600
RECHECK_AFTER_BREAKDOWN_SECONDS = 3600  # A check that breaks the request costs the agent an error.
MAX_PER_REQUEST = 4
MAX_PER_GUESS = 24


class Checks:
    """The checks of one request."""

    def __init__(self, usual: Version, known: Known) -> None:
        self._known = known
        self._at_start = _doubts_about(usual, known)
        self.doubts = list(self._at_start)
        self.made = known.notes.checks_made
        self.needless: list[Part] = []
        self._checked: set[str] = set()  # rules
        self._last: Doubt | None = None

    async def run(self, upstream: Upstream, usual: Version) -> Attempt | None:
        """Return the check whose reply the agent gets. None means that the request is to go up with its cures."""
        for _ in range(MAX_PER_REQUEST):
            if not (
                doubt := next((each for each in self.doubts if rules_in([each]).intersection(self._known.due)), None)
            ):
                break
            self.doubts.remove(doubt)
            self._checked |= rules_in([doubt])
            self.made += 1
            version = await upstream.prepare(without(usual.learned, [*self.needless, *doubt.parts]))
            if version is None or is_same(version, usual):
                self.needless += doubt.parts if version else ()
                continue
            verdict = await upstream.send(version, "check")
            if not verdict.is_about_this_version:
                self._last = doubt
                self.needless += doubt.parts if verdict.is_accepted else ()
                return Attempt(version, "check", verdict)
            self._narrow_down(doubt)
        return None

    def discount_refusals(self) -> None:
        """Call this if the request was refused with its cures too. The checks' refusals then show nothing."""
        self.doubts = [each for each in self._at_start if not each.is_final]

    def put_on_probation(self, parts: Iterable[Part]) -> None:
        """Have the parts of a new guess checked on the next request."""
        self.doubts.insert(0, Doubt(in_order_of_loss(parts)))
        self.made = 0

    def open_doubts(self) -> tuple[Doubt, ...]:
        return tuple(self.doubts) if self.made < MAX_PER_GUESS else ()

    def next_checks(self, new_rules: Iterable[str] = ()) -> dict[str, float]:
        """Return the seconds until the next check, for these rules and for each that was checked."""
        in_doubt = rules_in(self.open_doubts())
        rules = {*self._checked, *new_rules, *rules_in(self.doubts).difference(in_doubt)}
        return {rule: 0 if rule in in_doubt else RECHECK_SECONDS for rule in rules}

    def postpone_after_breakdown(self) -> dict[str, float]:
        """Call this if the last check has broken the request. Return the seconds until each rule's next check."""
        if self._last is None:
            return {}
        self._narrow_down(self._last)
        due, on_probation = self._known.due, self._known.on_probation
        return {rule: RECHECK_SECONDS if rule in on_probation else RECHECK_AFTER_BREAKDOWN_SECONDS for rule in due}

    def _narrow_down(self, doubt: Doubt) -> None:
        """Split a doubt whose check has failed. A single part is checked once more, as one refusal may be chance."""
        if smaller := halves(doubt.parts):
            self.doubts[:0] = map(Doubt, smaller)
        elif not doubt.is_final:
            self.doubts.append(doubt._replace(is_final=True))


def _doubts_about(usual: Version, known: Known) -> list[Doubt]:
    """Return the open doubts, and new ones for the rules that have become due."""
    doubts = [each for each in known.notes.doubts if rules_in([each]) & usual.learned.keys()]
    if not known.due:
        return doubts
    in_doubt = rules_in(doubts)
    due = {rule: each for rule, each in in_effect(usual).items() if rule in known.due and rule not in in_doubt}
    # The notes lack a guess that another process has made, so its narrowing down starts afresh.
    if on_probation := parts_of({rule: each for rule, each in due.items() if rule in known.on_probation}, {}):
        doubts.append(Doubt(in_order_of_loss(on_probation)))
    return doubts + [Doubt((Part(rule),), is_final=True) for rule in due if rule not in known.on_probation]


def rules_in(doubts: Iterable[Doubt]) -> set[str]:
    return {part.rule for doubt in doubts for part in doubt.parts}


def in_order_of_loss(parts: Iterable[Part]) -> tuple[Part, ...]:
    """Put first what is most worth having back: images before other losses, and the newest before older ones."""
    return tuple(sorted(parts, key=lambda part: (_loss(part), part.rule)))[::-1]


def halves(parts: tuple[Part, ...]) -> list[tuple[Part, ...]]:
    """Split the parts in two, between kinds of loss or between rules where that can be done. A single part has none."""
    ways: list[Callable[[Part], object]] = [_loss, lambda part: part.rule, lambda part: part]
    for way in ways:
        groups = [tuple(group) for _, group in groupby(parts, way)]
        if middle := len(groups) // 2:
            return [tuple(chain(*groups[:middle])), tuple(chain(*groups[middle:]))]
    return []


def _loss(part: Part) -> int:
    rule = RULES[part.rule]
    return rule.lossy + bool(rule.removal and rule.removal.is_content)
