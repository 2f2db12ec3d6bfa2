"""What to send when the agent asks again after a breakdown.

A breakdown is an error that is not searched, such as a 500, a lost connection or an error inside a 200. The request is
not sent again at the time. Each of the agent's own retries gets one thing to try instead.
"""

from collections.abc import Iterator
from itertools import chain

from . import candidates
from .attempts import Candidate, Upstream, Version, is_same, key_of
from .candidates import ORIGINAL, likeliest_first, lossless_of
from .notes import Failure, Notes
from .removals import Removable, is_unstated

# The breakdowns in a row after which the agent's own bytes go up. Rate limits and busy servers often give a few.
_TIMES, _TIMES_IF_UNRELATED = 2, 5


async def next_retry(
    upstream: Upstream, usual: Version, failure: Failure, notes: Notes
) -> tuple[Candidate, Version, int] | None:
    """Return the next thing to try, with its version and a key for `failure.tried`. None means the usual version."""
    for candidate in await _candidates(upstream, usual, failure, notes):
        version = await upstream.prepare(candidate.cures)
        if version and not is_same(version, usual):
            key = key_of(version)
            if key not in failure.tried:
                return candidate, version, key
    return None


async def _candidates(upstream: Upstream, usual: Version, failure: Failure, notes: Notes) -> list[Candidate]:
    """A known cure that loses nothing applies at once. All else waits for another breakdown, since one may pass."""
    error = await upstream.read_error(failure.status, failure.body, usual, failure.is_repeat)
    if error.unrelated == "overflow":  # This one would come every time, and the agent has not compacted.
        return list(chain(*candidates.when_too_long(usual, error, await upstream.weigh(usual, by_bytes=False))))
    if error.unrelated or failure.status in (503, 529):
        return [ORIGINAL] if failure.times >= _TIMES_IF_UNRELATED else []
    rules = likeliest_first(list(filter(is_unstated, error.likely_cures)), error) if failure.is_repeat else []
    survey = await upstream.survey(usual, rules) if rules else None
    removable = [Removable(rule, survey, error, notes, frozenset()) for rule in rules if survey]
    cures = candidates.for_known_error(usual, error, [each for each in removable if each.pieces])
    listed = list(cures if failure.is_repeat else _lossless(cures, usual))
    return [*listed, ORIGINAL] if failure.times >= _TIMES else listed


def _lossless(listed: Iterator[Candidate], usual: Version) -> Iterator[Candidate]:
    for each in listed:
        added = {rule: override for rule, override in (each.cures or {}).items() if override != usual.learned.get(rule)}
        if each.basis == "cure" and lossless_of(added) == added:
            yield each
