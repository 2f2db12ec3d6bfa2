"""How long a connection may wait for its next request.

A request must not cross a close that is on its way, because it could not safely be sent again. A close that has arrived
does no harm. So a connection is kept long, and avoided only at the ages at which its server may be closing it.
"""

import re
from time import monotonic

from proxy.headers import Headers, first

_LONGEST_SECONDS = 55  # many load balancers close at 60
_USUAL_LIMIT = 5  # that of uvicorn, Node and Apache
_SAFE_SECONDS = 4
_WARY_SECONDS = 3600
_STATED_LIMIT = re.compile(rb"timeout=(\d{1,6})")


class IdleLimits:
    """What is known of one server."""

    def __init__(self) -> None:
        self._limits: dict[str, float] = {"usual": _USUAL_LIMIT}
        self._wary_until = 0.0

    def lifetime(self, reply_headers: Headers) -> float:
        longest = _SAFE_SECONDS if self._wary_until and monotonic() < self._wary_until else _LONGEST_SECONDS
        stated = (header := first(reply_headers, b"keep-alive")) and _STATED_LIMIT.search(header)
        return min(longest, int(stated[1]) - _margin(int(stated[1]))) if stated else longest

    def may_use(self, age: float) -> bool:
        """For one that is still open, which disproves any limit that it has outlived."""
        for source, limit in list(self._limits.items()):
            if age > limit + _margin(limit):
                del self._limits[source]
            elif age > limit - _margin(limit):
                return False
        return True

    def note_close(self, age: float) -> None:
        self._limits["seen"] = age

    def note_failure(self, age: float) -> None:
        """Something on the way may drop idle connections without a word."""
        if age > _SAFE_SECONDS:
            self._wary_until = monotonic() + _WARY_SECONDS


def _margin(limit: float) -> float:
    return min(1, limit / 5)
