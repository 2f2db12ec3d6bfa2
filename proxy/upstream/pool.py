"""The client's transport: connections to one origin, each reused while that is safe.

httpx's own pool looks at every connection on every request, which is too slow with hundreds of open streams.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from typing import Protocol

import httpx

from proxy.headers import Headers, first, without

MAX_HEAD_BYTES = 256 * 1024
NOT_HTTP = "its reply is not valid HTTP, or has an oversized header"
_MAX_HEADER_BYTES = 64 * 1024
_PIECE_BYTES = 128 * 1024
_IDLE_SECONDS = 4  # under the 5 s after which many servers close an idle connection
_NOT_IN_A_NAME = re.compile(rb"[^a-z0-9!#$%&'*+.^_`|~-]")
_NOT_IN_A_VALUE = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


class Connection(Protocol):
    """One request at a time. Every failure is an httpx.TransportError, and nothing is ever sent twice."""

    async def send(self, request: httpx.Request) -> tuple[int, Headers]:
        """Connects if need be. Returns the reply's status and its headers, named in lower case."""

    async def read(self) -> bytes:
        """More of the body, or nothing at its end. A cut reply gives every byte that arrived, and then fails."""

    @property
    def reusable(self) -> bool: ...

    def close(self) -> None: ...


class WholeBody(httpx.AsyncByteStream):
    """Forgotten once taken: a response holds on to its request, and would keep the body for as long as it streams."""

    def __init__(self, body: bytes) -> None:
        self._body = body

    def take(self) -> bytes:
        body, self._body = self._body, b""
        return body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self.take()


class InPieces(httpx.AsyncByteStream):
    """TLS keeps a buffer as large as the largest write, and a timeout for each write should count silence."""

    def __init__(self, body: httpx.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._body:
            for start in range(0, len(chunk), _PIECE_BYTES):
                yield chunk[start : start + _PIECE_BYTES]


class Pool(httpx.AsyncBaseTransport):
    """`ends_connection` says from a reply's headers that its server will close without a word."""

    def __init__(self, connect: Callable[[], Connection], ends_connection: Callable[[Headers], bool]) -> None:
        self._connect = connect
        self._ends_connection = ends_connection
        self._idle: dict[Connection, asyncio.TimerHandle] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        connection = self._take()
        try:
            status, headers = await connection.send(request)
            _check(status, headers)
        except BaseException:
            connection.close()
            raise
        if first(headers, b"transfer-encoding"):
            headers = without(headers, (b"content-length",))
        keep = None if self._ends_connection(headers) else self._keep
        # Beside the response and not on it: httpx would parse a Location that it never follows, and fail on an odd one.
        return httpx.Response(status, stream=_Body(connection, keep), extensions={"headers": headers})

    async def aclose(self) -> None:
        for connection in list(self._idle):
            self._discard(connection)

    def _take(self) -> Connection:
        if self._loop is not (loop := asyncio.get_running_loop()):  # test clients run a loop for each request
            self._loop, self._idle = loop, {}
        while self._idle:
            connection, expiry = self._idle.popitem()  # the latest, so that spare ones expire
            expiry.cancel()
            if connection.reusable:
                return connection
            connection.close()
        return self._connect()

    def _keep(self, connection: Connection) -> None:
        self._idle[connection] = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._discard, connection)

    def _discard(self, connection: Connection) -> None:
        if expiry := self._idle.pop(connection, None):
            expiry.cancel()
        connection.close()


class _Body(httpx.AsyncByteStream):
    def __init__(self, connection: Connection, keep: Callable[[Connection], None] | None) -> None:
        self._connection = connection
        self._keep = keep
        self._open = True

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        if self._open and (chunk := await self._connection.read()):
            return chunk
        await self.aclose()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        if not self._open:
            return  # the connection may be serving another request by now
        self._open = False
        if self._keep and self._connection.reusable:
            self._keep(self._connection)
        else:
            self._connection.close()


def _check(status: int, headers: Headers) -> None:
    """What our own server could not send on is the upstream's failure, and must be found before the reply begins."""
    names, values = zip(*headers, strict=True) if headers else ((), ())
    all_values = b"".join(values)
    if (
        not 200 <= status < 600
        or len(all_values) > MAX_HEAD_BYTES
        or max(map(len, values), default=0) > _MAX_HEADER_BYTES
        or _NOT_IN_A_NAME.search(b"".join(names))
        or _NOT_IN_A_VALUE.search(all_values)
    ):
        raise httpx.RemoteProtocolError(NOT_HTTP)
