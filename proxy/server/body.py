"""Reading a client's body, within the limits on what the proxy takes on at once."""

import asyncio
import math
from collections.abc import AsyncIterator
from dataclasses import dataclass
from time import monotonic

import httpx
from starlette.types import Receive

from proxy.errors import ProxyError
from proxy.headers import Headers, first
from proxy.inflate import Inflater, Unreadable, is_identity
from proxy.pipeline.prepare import Body
from proxy.pipeline.worker import THREAD_FROM_BYTES

from .client import Client

_WHOLE_TIME_FACTOR = 10
_SMALL_CHUNK = 1024
_MIN_STREAMED_RATE = 16 * 1024  # bytes a second, for uploads that have no limit on their size


class Load:
    def __init__(self, max_in_flight: int, max_buffered: int) -> None:
        self.limit_to(max_in_flight, max_buffered)
        self.in_flight = 0
        self.buffered = 0
        self.ready = True

    def limit_to(self, max_in_flight: int, max_buffered: int) -> None:
        self._max_in_flight, self._max_buffered = max_in_flight, max_buffered

    def check_room_for_request(self) -> None:
        if self.in_flight >= self._max_in_flight:
            raise ProxyError("too_many_requests", f"{self.in_flight} requests are in flight already (max_in_flight)")

    def has_to_spare(self, size: int) -> bool:
        """Return whether so many bytes can be kept for a reply. Half of the room is always left for requests."""
        return self.buffered + size <= self._max_buffered // 2

    def check_room_for_bytes(self, size: int) -> None:
        limit = self._max_buffered
        if self.buffered + size > limit:
            raise ProxyError("buffers_full", f"requests would hold more than {limit:d} bytes (max_buffered_bytes)")


class Allowance:
    """One request's share of the buffered bytes."""

    def __init__(self, load: Load) -> None:
        self._load = load
        self._size = 0

    def check_room(self, size: int) -> None:
        self._load.check_room_for_bytes(size)

    def take(self, size: int) -> None:
        self.check_room(size)
        self.add(size)

    def take_if_spare(self, size: int) -> bool:
        if is_spare := self._load.has_to_spare(size):
            self.add(size)
        return is_spare

    def add(self, size: int) -> None:
        """For bytes that exist already, where refusing would save nothing."""
        self._size += size
        self._load.buffered += size

    def release(self) -> None:
        self.add(-self._size)


@dataclass(frozen=True, slots=True)
class BodyLimits:
    max_bytes: int
    silence: float


class Upload(httpx.AsyncByteStream):
    """Only time spent waiting for the client counts. With `min_rate`, each byte that arrives earns more of it."""

    def __init__(self, receive: Receive, silence: float, min_rate: float = math.inf) -> None:
        self._receive = receive
        self._silence = silence
        self._min_rate = min_rate

    async def __aiter__(self) -> AsyncIterator[bytes]:
        left, more = _WHOLE_TIME_FACTOR * self._silence, True
        while more:
            started = monotonic()
            try:
                async with asyncio.timeout(min(self._silence, left)):
                    message = await self._receive()
            except TimeoutError:
                fault = f"stalled for {self._silence:g} s" if left >= self._silence else "took too long in all"
                raise ProxyError("upload_timeout", f"the upload {fault} (upload_timeout)") from None
            if message["type"] != "http.request":
                raise asyncio.CancelledError  # the client is gone; half a body must not pass for a whole one
            chunk, more = message.get("body", b""), message.get("more_body", False)
            left += len(chunk) / self._min_rate - (monotonic() - started)
            if chunk:
                yield chunk


class _Resumed(httpx.AsyncByteStream):
    def __init__(self, start: bytes, rest: AsyncIterator[bytes]) -> None:
        self._start = start
        self._rest = rest

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._start
        async for chunk in self._rest:
            yield chunk


async def open_upload(receive: Receive, headers: Headers, limits: BodyLimits) -> Upload | _Resumed | None:
    """None if there is no body. Over HTTP/2, only reading can tell that."""
    upload = Upload(receive, limits.silence, _MIN_STREAMED_RATE)
    if int(first(headers, b"content-length") or 0) or first(headers, b"transfer-encoding"):
        return upload
    start = await anext(chunks := aiter(upload), None)
    return _Resumed(start, chunks) if start else None


async def read_body(client: Client, headers: Headers, limits: BodyLimits, allowance: Allowance) -> Body:
    declared = int(first(headers, b"content-length") or 0)
    _check_size(declared, limits)
    if declared and client.body_has_arrived:  # spares a timer
        allowance.take(declared)
        sent = (await client.receive()).get("body", b"")
    else:
        allowance.check_room(declared)
        sent = await _collect(client.receive, limits, allowance)
    encoding = first(headers, b"content-encoding")
    if is_identity(encoding):
        return Body(sent, sent)
    try:
        return Body(sent, await _inflate(sent, encoding, limits, allowance))
    except Unreadable as error:
        return Body(sent, b"", str(error))


async def _collect(receive: Receive, limits: BodyLimits, allowance: Allowance) -> bytes:
    chunks: list[bytes] = []
    small, size = bytearray(), 0
    async for chunk in Upload(receive, limits.silence):
        size += len(chunk)
        _check_size(size, limits)
        allowance.take(len(chunk))  # not what was declared, which costs a client nothing
        if len(chunk) < _SMALL_CHUNK:  # kept one by one, single bytes would cost forty each
            small += chunk
        else:
            chunks += [bytes(small), chunk] if small else [chunk]
            small.clear()
    return b"".join([*chunks, small] if small else chunks)


async def _inflate(sent: bytes, encoding: bytes, limits: BodyLimits, allowance: Allowance) -> bytes:
    """Measures first and keeps nothing, so that a small bomb costs no memory."""
    inflater, size = Inflater(encoding), 0
    for start in range(0, len(sent), 64 * 1024):
        for piece in inflater.feed(sent[start : start + 64 * 1024]):
            size += len(piece)
            _check_size(size, limits)
            await asyncio.sleep(0)
        await asyncio.sleep(0)
    if not inflater.finished:
        raise Unreadable("the compressed body is cut off")
    allowance.take(size)
    pieces = Inflater(encoding).feed(sent)
    return b"".join(pieces) if size < THREAD_FROM_BYTES else await asyncio.to_thread(b"".join, pieces)


def _check_size(size: int, limits: BodyLimits) -> None:
    if size > limits.max_bytes:
        raise ProxyError("body_too_large", f"the body is larger than {limits.max_bytes:d} bytes (max_body_bytes)")
