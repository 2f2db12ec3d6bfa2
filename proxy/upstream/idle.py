"""How long a connection may wait for its next request.

A request must not cross a close that is on its way, because it could not safely be sent again. A close that has arrived
does no harm. So a connection is kept long, and avoided only at the ages at which its server may be closing it.
"""

import re
from time import monotonic

from proxy.headers import Headers, first

SAFE_SECONDS = 4  # under any usual limit
_LONGEST_SECONDS = 55  # many load balancers close at 60
_USUAL_LIMIT = 5  # that of uvicorn, Node and Apache
_MARGIN_SECONDS = 1
_MAX_LIMITS = 8
_WARY_SECONDS = 3600
_STATED_LIMIT = re.compile(rb"timeout=(\d{1,6})")


def lifetime_by(reply_headers: Headers) -> float:
    stated = (header := first(reply_headers, b"keep-alive")) and _STATED_LIMIT.search(header)
    limit = int(stated[1]) if stated else _LONGEST_SECONDS + _MARGIN_SECONDS
    return min(_LONGEST_SECONDS, max(limit - _MARGIN_SECONDS, limit / 2))


class IdleLimits:
    """What is known of one server."""

    def __init__(self) -> None:
        self._limits: list[float] = [_USUAL_LIMIT]
        self._wary_until = 0.0

    def may_use(self, age: float) -> bool:
        """For one that is still open, which disproves any limit that it has outlived."""
        if age <= SAFE_SECONDS:
            return True
        if monotonic() < self._wary_until:
            return False
        self._limits = [each for each in self._limits if age < each + _MARGIN_SECONDS]
        return all(age < each - _MARGIN_SECONDS for each in self._limits)

    def note_close(self, age: float) -> None:
        if age > SAFE_SECONDS and all(abs(age - each) > _MARGIN_SECONDS / 2 for each in self._limits):
            self._limits = [*self._limits[1 - _MAX_LIMITS :], age]

    def note_failure(self, age: float) -> None:
        """Something on the way may drop idle connections without a word."""
        if age > SAFE_SECONDS:
            self._wary_until = monotonic() + _WARY_SECONDS
