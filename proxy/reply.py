"""An upstream's reply, of which nothing has reached the client yet."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

import httpx

from .codec import label
from .headers import Headers, first

_REQUEST_IDS = (b"x-request-id", b"request-id", b"apim-request-id", b"x-amzn-requestid")


class Reply:
    """Reading the body raises httpx.TransportError where the upstream cut it."""

    def __init__(
        self, status: int, headers: Headers, chunks: AsyncIterator[bytes], close: Callable[[], Awaitable[None]]
    ) -> None:
        self.status = status
        self.headers = headers
        self.held = bytearray()  # read ahead of the relay
        self._chunks = chunks
        self._close = close
        self._reading: asyncio.Task[bool] | None = None
        self._wanted = 0
        self._cut: httpx.TransportError | None = None

    def header(self, name: bytes) -> bytes:
        return first(self.headers, name)

    @property
    def request_id(self) -> str:
        """Return the upstream's own name for the request, which its support asks for."""
        return next((label(value) for name, value in self.headers if name in _REQUEST_IDS), "")

    @property
    def is_event_stream(self) -> bool:
        return self.header(b"content-type").lower().startswith(b"text/event-stream")

    async def hold(self, max_bytes: int, max_seconds: float | None = None) -> bool:
        """Read ahead, and say whether that was the whole body. A cut shows again when the rest is read."""
        # On a task that outlives the time limit, because a cancelled read would end the stream.
        self._wanted = max_bytes
        self._reading = reading = self._reading or asyncio.create_task(self._read_ahead())
        await asyncio.wait([reading], timeout=max_seconds)
        self._wanted = -1
        return reading.done() and reading.result()

    async def drain(self, max_bytes: int) -> None:
        """Read it into `held` and close it, which leaves the connection fit for another request."""
        try:
            await self.hold(max_bytes)
        finally:
            await self.close()

    def chunks(self) -> AsyncIterator[bytes]:
        """The body from its start, with what was held."""
        return self._held_and_rest(self._reading) if self._reading else self._chunks

    async def close(self) -> None:
        if self._reading:
            self._reading.cancel()
        await self._close()

    async def _read_ahead(self) -> bool:
        try:
            async for chunk in self._chunks:
                self.held += chunk
                if len(self.held) > self._wanted:
                    return False
        except httpx.TransportError as error:
            self._cut = error.with_traceback(None)
        return not self._cut

    async def _held_and_rest(self, reading: asyncio.Task[bool]) -> AsyncIterator[bytes]:
        while self.held or not reading.done():
            if chunk := bytes(self.held):
                self.held.clear()
                yield chunk
            else:
                await reading
        if self._cut:
            raise self._cut
        async for chunk in self._chunks:
            yield chunk
