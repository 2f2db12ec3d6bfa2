"""Reading a client's body: streamed on other paths, and whole, within the limits, where it is repaired."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

import httpx
from starlette.types import Receive

from proxy.errors import ProxyError
from proxy.headers import Headers, first
from proxy.inflate import Inflater, Unreadable, is_identity
from proxy.pipeline.prepare import Body

from .limits import Allowance


@dataclass(frozen=True, slots=True)
class BodyLimits:
    max_bytes: int
    silence: float


class Upload(httpx.AsyncByteStream):
    def __init__(self, receive: Receive, timeout: float) -> None:
        self._receive = receive
        self._timeout = timeout

    async def __aiter__(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            try:
                async with asyncio.timeout(self._timeout):
                    message = await self._receive()
            except TimeoutError:
                raise ProxyError(
                    "upload_timeout", f"the upload stalled for {self._timeout:g} s (upload_timeout)"
                ) from None
            if message["type"] != "http.request":
                raise asyncio.CancelledError  # the client is gone; half a body must not pass for a whole one
            more = message.get("more_body", False)
            if chunk := message.get("body"):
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
    upload = Upload(receive, limits.silence)
    if int(first(headers, b"content-length") or 0) or first(headers, b"transfer-encoding"):
        return upload
    start = await anext(chunks := aiter(upload), None)
    return _Resumed(start, chunks) if start else None


async def read_body(receive: Receive, headers: Headers, limits: BodyLimits, allowance: Allowance) -> Body:
    declared = int(first(headers, b"content-length") or 0)
    _check_size(declared, limits)
    allowance.take(declared)
    chunks, size = [], 0
    async for chunk in Upload(receive, limits.silence):
        if not declared:
            size += len(chunk)
            _check_size(size, limits)
            allowance.take(len(chunk))
        chunks.append(chunk)
    sent = b"".join(chunks)
    chunks.clear()
    encoding = first(headers, b"content-encoding")
    if is_identity(encoding):
        return Body(sent, sent)
    try:
        return Body(sent, await _inflate(sent, encoding, limits, allowance))
    except Unreadable as error:
        return Body(sent, b"", str(error))


async def _inflate(sent: bytes, encoding: bytes, limits: BodyLimits, allowance: Allowance) -> bytes:
    """Measures first and keeps nothing, so that a small bomb costs no memory."""
    inflater, size = Inflater(encoding), 0
    for start in range(0, len(sent), 64 * 1024):
        for piece in inflater.feed(sent[start : start + 64 * 1024]):
            size += len(piece)
            _check_size(size, limits)
        await asyncio.sleep(0)
    if not inflater.finished:
        raise Unreadable("the compressed body is cut off")
    allowance.take(size)
    return b"".join(Inflater(encoding).feed(sent))


def _check_size(size: int, limits: BodyLimits) -> None:
    if size > limits.max_bytes:
        raise ProxyError("body_too_large", f"the body is larger than {limits.max_bytes:d} bytes (max_body_bytes)")
