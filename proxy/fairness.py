"""Keeps work on a huge text from pausing the event loop for long."""

import threading
import time

_HUGE_BYTES = 8 * 1024 * 1024
_REST_SECONDS = 0.02  # This is enough for several usual requests.


def rest_after_pass(size: int) -> None:
    """Let the event loop catch up after one call that has gone through so many bytes.

    A parser keeps Python's lock until it returns. Without a rest, one request would wait for several passes in turn.
    """
    if size > _HUGE_BYTES and threading.current_thread() is not threading.main_thread():
        time.sleep(_REST_SECONDS)
