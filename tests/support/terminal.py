"""A real pseudo-terminal, on which a test types."""

import contextlib
import fcntl
import os
import termios
import threading

from tests.support.program import with_usual_signals
from tests.support.running import eventually

CTRL_C, CTRL_Z = "\x03", "\x1a"


def _take_the_terminal():
    with_usual_signals()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Terminal:
    """Start a process with `options`, and this is its controlling terminal."""

    def __init__(self):
        self._ours, self._theirs = os.openpty()
        self.screen = ""
        self.options = {
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs),
            "start_new_session": True,
            "preexec_fn": _take_the_terminal,
        }
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def wait_for(self, words, seconds=60):
        with contextlib.suppress(AssertionError):
            eventually(lambda: words in self.screen, seconds)
        assert words in self.screen, self.screen

    def close(self):
        os.close(self._theirs)
        self._reader.join(2)
        os.close(self._ours)

    def _read(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._ours, 1 << 16):
                self.screen += data.decode(errors="replace")
