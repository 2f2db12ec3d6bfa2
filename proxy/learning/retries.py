"""What to send when the agent asks again after a breakdown.

A breakdown is a 500, a lost connection or an error inside a 200. The model may have run, so the request is not sent
again at the time. Each of the agent's own retries gets one thing to try instead.
"""

from collections.abc import Iterator

from . import candidates
from .attempts import Candidate, Upstream, Version, key_of
from .candidates import ORIGINAL, likeliest_first, lossless_of
from .notes import Failure, Notes
from .removals import Removable, is_unstated


async def next_retry(
    upstream: Upstream, first: Version, failure: Failure, notes: Notes
) -> tuple[Candidate, Version, int] | None:
    """Return the next thing to try, with its version and a key for `failure.tried`. None means the usual version."""
    for candidate in await _candidates(upstream, first, failure, notes):
        version = await upstream.prepare(candidate.cures)
        if version and version.body != first.body:
            key = key_of(version)
            if key not in failure.tried:
                return candidate, version, key
    return None


async def _candidates(upstream: Upstream, first: Version, failure: Failure, notes: Notes) -> list[Candidate]:
    """A known cure that loses nothing applies at once. All else waits for a second breakdown, since one may pass."""
    error = await upstream.read_error(failure.body, first, failure.is_repeat)
    if error.unrelated:
        return []
    rules = likeliest_first(list(filter(is_unstated, error.likely_cures)), error) if failure.is_repeat else []
    survey = await upstream.survey(first, rules) if rules else None
    removable = [Removable(rule, survey, error, notes, frozenset()) for rule in rules if survey]
    cures = candidates.for_known_error(first, error, [each for each in removable if each.pieces])
    return [*(cures if failure.is_repeat else _lossless(cures, first)), *[ORIGINAL] * (failure.times > 1)]


def _lossless(listed: Iterator[Candidate], first: Version) -> Iterator[Candidate]:
    for each in listed:
        added = {rule: override for rule, override in (each.cures or {}).items() if override != first.learned.get(rule)}
        if each.basis == "cure" and lossless_of(added) == added:
            yield each
