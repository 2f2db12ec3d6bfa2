"""Noticing that a stream has stopped bringing content. Comments and pings are none."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from time import monotonic

_SIGN_OF_LIFE = re.compile(
    rb'(?:\s++|:[^\n]*+|event: ?(?:ping|keepalive)|data: ?\{"type": ?"(?:ping|keepalive)"[^\n]*+)*+'
)


class StallWatch:
    """It calls `on_stall` after so many seconds without content, and `on_resume` if content follows after all.

    Time that is spent waiting for the client does not count.
    """

    def __init__(self, seconds: float, on_stall: Callable[[], bool], on_resume: Callable[[], None]) -> None:
        """`on_stall` returns whether it takes this for a stall."""
        self._seconds, self._on_stall, self._on_resume = seconds, on_stall, on_resume
        self._since = monotonic()
        self._is_stalled = False
        self._read: asyncio.Timeout | None = None
        self._timer = asyncio.get_running_loop().call_later(seconds, self._look_back)
        self.is_waiting = True  # for the upstream

    def note(self, chunk: bytes) -> None:
        """Take a chunk that has been passed on."""
        self.is_waiting = True
        if not _SIGN_OF_LIFE.fullmatch(chunk):
            self.restart()

    def restart(self) -> None:
        self._since, self.is_waiting = monotonic(), True
        if self._is_stalled:
            self._is_stalled = False
            self._on_resume()

    async def interruptible(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Yield the chunks. After `interrupt`, raise TimeoutError."""
        while True:
            async with asyncio.timeout(None) as self._read:
                chunk = await anext(chunks, None)
            if chunk is None:
                return
            yield chunk

    def interrupt(self) -> None:
        assert self._read
        self._read.reschedule(0)

    def stop(self) -> float:
        """Return for how many seconds the stream has had no content, unless that has been called a stall already."""
        self._timer.cancel()
        return monotonic() - self._since if self.is_waiting and not self._is_stalled else 0

    def _look_back(self) -> None:
        """One timer looks back, because a new one for each chunk would cost more."""
        left = self._since + self._seconds - monotonic()
        self._timer = asyncio.get_running_loop().call_later(left if left > 0 else self._seconds, self._look_back)
        if left <= 0 and self.is_waiting and not self._is_stalled:
            self._is_stalled = self._on_stall()
