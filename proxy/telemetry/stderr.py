"""Writing the log without waiting. A reader that stalls, a closed pipe or a full disk loses lines, not requests."""

import atexit
import contextlib
import os
import stat
import sys
import threading
from collections import deque

_MAX_WAITING_BYTES = 1024 * 1024
_LAST_LINES_SECONDS = 1


class Stderr:
    def __init__(self) -> None:
        self.dropped = 0
        self._waiting: deque[bytes] = deque()
        self._size = 0
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def write(self, line: str) -> None:
        try:
            data = (line + "\n").encode(sys.stderr.encoding, "backslashreplace")
            if not stat.S_ISREG(os.fstat(sys.stderr.fileno()).st_mode):
                self._queue(data)  # a pipe or a terminal blocks for as long as nobody reads it
                return
        except (OSError, ValueError, AttributeError, TypeError):
            pass  # a host may have put any object there
        try:
            print(line + "\n", end="", file=sys.stderr, flush=True)  # in one write, as two threads log
        except (OSError, ValueError):
            self.dropped += 1

    debug = info = warning = error = write

    def _queue(self, data: bytes) -> None:
        with self._changed:
            if self._size > _MAX_WAITING_BYTES:
                self.dropped += 1
                return
            self._waiting.append(data)
            self._size += len(data)
            self._changed.notify_all()
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._write_forever, name="log", daemon=True)
                self._thread.start()
                atexit.register(self._wait_for_last_lines)

    def _write_forever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                line = rest = self._waiting.popleft()
            # Not through sys.stderr, whose lock a blocked write would hold when Python wants to exit.
            with contextlib.suppress(OSError, ValueError):
                while rest:
                    rest = rest[os.write(sys.stderr.fileno(), rest) :]
            with self._changed:
                self.dropped += bool(rest)
                self._size -= len(line)
                self._changed.notify_all()

    def _wait_for_last_lines(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._size, _LAST_LINES_SECONDS)


STDERR = Stderr()
