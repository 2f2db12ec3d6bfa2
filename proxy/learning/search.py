"""One request's search for a cure that no table states: a lossy rule's steps, or guesses."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from dataclasses import dataclass, field
from time import monotonic

from proxy.repair.plan import Switches

from .guesses import is_risky
from .reading import Reading
from .recognise import combine
from .schedule import Effect, climb, schedule
from .survey import Survey

MAX_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Refused:
    """An attempt, its error, and ways to look at the request again."""

    reading: Reading
    body: bytes = field(repr=False)  # as it went up, inflated
    learned: Switches  # in force for it
    survey: Callable[[], Awaitable[Survey]]
    body_with: Callable[[Switches], Awaitable[bytes]]


class Search:
    """Each queue is made once, from the attempt that first drew its error, and is then worked through."""

    def __init__(self) -> None:
        self._queues: dict[tuple[str, str], list[Switches]] = {}
        self._guessed_at: set[str] = set()
        self._guesses: list[Switches] = []  # for the latest of those errors
        self._base: Switches = {}
        self._last_guess: Switches = {}
        self._deadline: float | None = None

    async def steps(self, rule: str, refused: Refused, attempts: int) -> AsyncIterator[Switches]:
        key = rule, refused.reading.gist
        if key not in self._queues and self._has_time():
            added = await climb(rule, refused.reading, await refused.survey(), self._effect(refused), attempts)
            self._queues[key] = [combine(refused.learned, each) for each in added]
        while self._queues.get(key) and self._has_time():
            yield self._queues[key].pop(0)

    async def guesses(self, refused: Refused, attempts: int, worked_before: Collection[str]) -> AsyncIterator[Switches]:
        # A new error shows that the last guess cured one cause of several, unless that guess may have caused it.
        error = refused.reading.gist
        if error not in self._guessed_at and not is_risky(self._last_guess) and self._has_time():
            survey, effect = await refused.survey(), self._effect(refused)
            self._guesses = await schedule(refused.reading, survey, effect, attempts, worked_before)
            self._base = refused.learned
            self._guessed_at.add(error)
        while self._guesses and self._has_time():
            self._last_guess = self._guesses.pop(0)
            yield combine(self._base, self._last_guess)

    def _has_time(self) -> bool:
        self._deadline = self._deadline or monotonic() + MAX_SECONDS
        return monotonic() < self._deadline

    def _effect(self, refused: Refused) -> Effect:
        known: dict[str, int | None] = {}

        async def effect(added: Switches) -> int | None:
            if (key := repr(added)) not in known:
                body = await refused.body_with(combine(refused.learned, added)) if self._has_time() else refused.body
                known[key] = None if body == refused.body else hash(body)
            return known[key]

        return effect
