"""One connection to an upstream, and the reply body that is read from it."""

import asyncio
from collections.abc import AsyncIterator
from time import monotonic

import httpx
from aiohttp import StreamReader
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

_UNREAD_LIMIT = 256 * 1024


class Wire(ResponseHandler):
    """aiohttp's protocol, changed so that a cut reply yields every byte that arrived and then fails.

    On its own, aiohttp discards buffered bytes on an error, ends a close-delimited body cleanly after a
    reset, and hangs on bad chunk framing.
    """

    failure: Exception | None = None
    active_at = 0.0
    _unread = 0

    def data_received(self, data: bytes) -> None:
        self.active_at = monotonic()
        self._unread += len(data)
        super().data_received(data)
        if self._unread > _UNREAD_LIMIT and self.transport:
            if self._payload is None:
                self.fail(httpx.RemoteProtocolError("its reply's headers are too large"))
            else:
                self.transport.pause_reading()

    def begin_request(self) -> None:
        self.active_at = monotonic()
        self._payload = None

    def connection_lost(self, exc: BaseException | None) -> None:
        body, self._payload = self._payload, None
        unfinished = body is not None and not body.is_eof()
        super().connection_lost(exc)  # this ends a close-delimited body
        if body is not None and unfinished and (exc or not body.is_eof()):
            self.failure = self.failure or httpx.ReadError("the reply was cut")
            body.feed_eof()

    @property
    def waits_for_reader(self) -> bool:
        return self._unread > _UNREAD_LIMIT

    def mark_read(self) -> None:
        if self._unread > _UNREAD_LIMIT and self.transport and not self.transport.is_closing():
            self.active_at = monotonic()
            self.transport.resume_reading()
        self._unread = 0

    def fail(self, failure: Exception) -> None:
        self.failure = self.failure or failure
        if self.transport:
            self.transport.abort()


class Lease(httpx.AsyncByteStream):
    """A wire in use for one request. Iterating gives the reply's body; a cancelled read loses nothing."""

    body: StreamReader

    def __init__(self, connection: Connection, silence: float) -> None:
        assert isinstance(connection.protocol, Wire)
        self.wire = connection.protocol
        self.wire.begin_request()
        self.upload: asyncio.Task[None] | None = None
        self._connection = connection
        self._silence = silence
        self._unsent = 0
        self._finished = False
        # One timer that looks back, instead of a new one for each chunk.
        self._timer = asyncio.get_running_loop().call_later(silence, self._check_silence)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        chunk = await self.body.readany()
        self.wire.mark_read()
        if chunk:
            return chunk
        if self.wire.failure:
            raise self.wire.failure
        self._finished = True
        raise StopAsyncIteration

    async def aclose(self) -> None:
        self._timer.cancel()
        uploading = self.upload is not None and self.upload.cancel()
        if self._connection.protocol is None:
            return  # already given back, and perhaps serving another request
        if self._finished and not uploading and not self.note_unsent():
            self._connection.release()
        else:
            self.wire.abort()  # close() would wait for an upstream that has stopped reading
            self._connection.close()
            self.wire.failure = None  # its traceback leads back here, and to the request's body

    def note_unsent(self) -> int:
        self._unsent = self.wire.transport.get_write_buffer_size() if self.wire.transport else 0
        return self._unsent

    def _check_silence(self) -> None:
        before = self._unsent
        if self.wire.waits_for_reader or 0 < self.note_unsent() < before:
            self.wire.active_at = monotonic()
        left = self.wire.active_at + self._silence - monotonic()
        if left > 0.01:
            self._timer = asyncio.get_running_loop().call_later(left, self._check_silence)
        else:
            self.wire.fail(httpx.ReadTimeout(f"silent for {self._silence:g} s (read_timeout)"))
