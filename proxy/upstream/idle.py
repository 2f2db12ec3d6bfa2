"""How long a connection may wait for its next request, and how to notice one that has died meanwhile.

A server or a middlebox may close, reset or forget an idle connection at any time. A request that meets such a
connection is sent again on a new one, so these limits only make that rare and quick.
"""

import re
import socket
from contextlib import suppress
from time import monotonic

from proxy.headers import Headers, first

SAFE_SECONDS = 1  # Gunicorn has the shortest usual limit, which is two seconds.
MAX_UNACKNOWLEDGED_SECONDS = 10
_LONGEST_SECONDS = 55  # Many load balancers close at 60.
_MARGIN_SECONDS = 1
_DISTRUST_SECONDS = 3600
_STATED_LIMIT = re.compile(rb"timeout=(\d{1,6})")
# macOS calls the first of these TCP_KEEPALIVE.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 8}


def lifetime_by(reply_headers: Headers) -> float:
    """Return the seconds for which a connection may be kept after this reply."""
    stated = (header := first(reply_headers, b"keep-alive")) and _STATED_LIMIT.search(header)
    limit = int(stated[1]) if stated else _LONGEST_SECONDS + _MARGIN_SECONDS
    return min(_LONGEST_SECONDS, max(limit - _MARGIN_SECONDS, limit / 2))


class Trust:
    """Once an old connection to a server has failed, only young ones are used for a while."""

    def __init__(self) -> None:
        self._distrusted_until = 0.0

    def allows(self, age: float) -> bool:
        return age <= SAFE_SECONDS or monotonic() >= self._distrusted_until

    def note_failure(self, age: float) -> None:
        if age > SAFE_SECONDS:
            self._distrusted_until = monotonic() + _DISTRUST_SECONDS


def keep_alive(sock: socket.socket) -> None:
    """Have the system probe a silent connection. That keeps middleboxes from forgetting it while a model thinks."""
    with suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        _set_if_known(sock, name, value)


def limit_unacknowledged(sock: socket.socket, is_limited: bool) -> None:
    """Have the system give up on a connection whose data draws no answer. Only Linux can do that.

    The limit also ends an upload that a busy server is slow to read, so it suits only a request that can be sent again.
    """
    _set_if_known(sock, "TCP_USER_TIMEOUT", int(1000 * MAX_UNACKNOWLEDGED_SECONDS) if is_limited else 0)


def _set_if_known(sock: socket.socket, name: str, value: int) -> None:
    if hasattr(socket, name):
        with suppress(OSError):  # The socket may have been closed.
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
