"""What recent searches for a cure have shown on one upstream. None of it changes a request that is not refused."""

from collections.abc import Hashable, Iterable
from time import monotonic
from typing import NamedTuple

from proxy.lru import Lru

FAILURE_SECONDS = 300
_MAX_ENTRIES = 1024
_MAX_ERROR_LENGTH = 4096


class Size(NamedTuple):
    """Tells a retry from an edited request, even where each retry carries a new id of its own."""

    messages: int
    length: int


class LateError(NamedTuple):
    body: str
    size: Size
    tries: int  # how many cures have drawn it again


class Trials:
    def __init__(self) -> None:
        self._failed_at: Lru[Hashable, float] = Lru(_MAX_ENTRIES)
        self._good_guesses: Lru[tuple[str, str], frozenset[str]] = Lru(_MAX_ENTRIES)
        self._late_errors: Lru[Hashable, LateError] = Lru(_MAX_ENTRIES, max_idle=3600)

    def clear(self) -> None:
        for each in (self._failed_at, self._good_guesses, self._late_errors):
            each.clear()

    def note_failure(self, request: Hashable) -> None:
        self._failed_at.put(request, monotonic())

    def has_failed(self, request: Hashable) -> bool:
        failed_at = self._failed_at.get(request)
        return failed_at is not None and monotonic() - failed_at < FAILURE_SECONDS

    def note_good_guess(self, model: str, error: str, rules: Iterable[str]) -> None:
        self._good_guesses.put((model, error), frozenset(rules))

    def good_guesses(self, model: str, error: str) -> frozenset[str]:
        """The rules that last cured this error, in any conversation."""
        return self._good_guesses.get((model, error)) or frozenset()

    @property
    def has_late_errors(self) -> bool:
        return len(self._late_errors) > 0

    def keep_late_error(self, conversation: Hashable, error: LateError) -> None:
        self._late_errors.put(conversation, error._replace(body=error.body[:_MAX_ERROR_LENGTH]))

    def take_late_error(self, conversation: Hashable) -> LateError | None:
        error = self._late_errors.get(conversation)
        self._late_errors.remove(conversation)
        return error
