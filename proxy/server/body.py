"""Reading a client's body: streamed on other paths, and whole, within the limits, for a chat request."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

import httpx
from starlette.types import Receive

from proxy.config import Settings
from proxy.errors import ProxyError
from proxy.inflate import Inflater, Unreadable, is_identity
from proxy.upstream.headers import Headers, first

from .limits import Allowance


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
            more = message["more_body"]
            if message["body"]:
                yield message["body"]


@dataclass(frozen=True, slots=True)
class ChatBody:
    sent: bytes  # as it came
    plain: bytes  # inflated
    unreadable: str | None = None


async def read_chat_body(receive: Receive, headers: Headers, settings: Settings, allowance: Allowance) -> ChatBody:
    declared = int(first(headers, b"content-length") or 0)
    _check_size(declared, settings)
    allowance.take(declared)
    chunks, size = [], 0
    async for chunk in Upload(receive, settings.upload_timeout):
        if not declared:
            size += len(chunk)
            _check_size(size, settings)
            allowance.take(len(chunk))
        chunks.append(chunk)
    sent = b"".join(chunks)
    chunks.clear()
    encoding = first(headers, b"content-encoding")
    if is_identity(encoding):
        return ChatBody(sent, sent)
    try:
        return ChatBody(sent, await _inflate(sent, encoding, settings, allowance))
    except Unreadable as error:
        return ChatBody(sent, b"", str(error))


async def _inflate(sent: bytes, encoding: bytes, settings: Settings, allowance: Allowance) -> bytes:
    """Measures first and keeps nothing, so that a small bomb costs no memory."""
    inflater, size = Inflater(encoding), 0
    for start in range(0, len(sent), 64 * 1024):
        for piece in inflater.feed(sent[start : start + 64 * 1024]):
            size += len(piece)
            _check_size(size, settings)
        await asyncio.sleep(0)
    if not inflater.finished:
        raise Unreadable("the compressed body is cut off")
    allowance.take(size)
    return b"".join(Inflater(encoding).feed(sent))


def _check_size(size: int, settings: Settings) -> None:
    if size > settings.max_body_bytes:
        raise ProxyError(
            "body_too_large", f"the body is larger than {settings.max_body_bytes:d} bytes (max_body_bytes)"
        )
