"""The client's transport: connections to one origin, each reused while that is safe.

httpx's own pool looks at every connection on every request, which is too slow with hundreds of open streams.
"""

import asyncio
import re
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from time import time
from typing import NamedTuple, Protocol

import httpx

from proxy.headers import Headers, first, without

from .failures import NoReply
from .idle import SAFE_SECONDS, Trust, lifetime_by, limit_unacknowledged

MAX_HEAD_BYTES = 256 * 1024
NOT_HTTP = "its reply is not valid HTTP, or has an oversized header"
_MAX_HEADER_BYTES = 64 * 1024
_PIECE_BYTES = 128 * 1024
_LINGER_SECONDS, _SWEEP_SECONDS = 0.25, 0.5
_NOT_IN_A_NAME = re.compile(rb"[^a-z0-9!#$%&'*+.^_`|~-]")
_NOT_IN_A_VALUE = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


class StaleConnection(httpx.TransportError):
    """A connection that had been used before ended without a byte of the reply."""


class Connection(Protocol):
    """One request at a time. Every failure is an httpx.TransportError, and nothing is ever sent twice."""

    sock: socket.socket  # It is there once the connection is made.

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


class _Idle(NamedTuple):
    since: float  # by the clock on the wall, which also counts the time that a laptop sleeps
    lifetime: float


class Pool(httpx.AsyncBaseTransport):
    """`ends_connection` says from a reply's headers that its server will close without a word."""

    def __init__(self, connect: Callable[[], Connection], ends_connection: Callable[[Headers], bool]) -> None:
        self._connect = connect
        self._ends_connection = ends_connection
        self._trust = Trust()
        self._idle: dict[Connection, _Idle] = {}
        self._lingering: set[asyncio.Task[None]] = set()
        self._new_and_waiting = 0  # for their first reply
        self._sweeper: asyncio.TimerHandle | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        connection, age = self._take(request.extensions["max_idle"])
        status, headers = await (
            self._send_on_new(connection, request) if age is None else self._send_on_used(connection, request, age)
        )
        if first(headers, b"transfer-encoding"):
            headers = without(headers, (b"content-length",))
        # uvicorn, for one, closes after a 500 without saying so.
        is_last = status == 500 or request.extensions["is_last"] or self._ends_connection(headers)
        body = _Body(connection, partial(self._release, connection, 0 if is_last else lifetime_by(headers)))
        # Beside the response and not on it: httpx would parse a Location that it never follows, and fail on an odd one.
        # It would also wrap the body in a generator, which each chunk pays for.
        return httpx.Response(status, stream=body, extensions={"headers": headers, "body": body})

    async def aclose(self) -> None:
        if self._lingering and self._loop is asyncio.get_running_loop():
            await asyncio.wait(self._lingering)
        for connection in list(self._idle):
            self._discard(connection)

    async def _send_on_new(self, connection: Connection, request: httpx.Request) -> tuple[int, Headers]:
        self._new_and_waiting += 1
        try:
            return await _send(connection, request)
        finally:
            self._new_and_waiting -= 1

    async def _send_on_used(self, connection: Connection, request: httpx.Request, age: float) -> tuple[int, Headers]:
        if is_old := age > SAFE_SECONDS:
            limit_unacknowledged(connection.sock, True)
        try:
            head = await _send(connection, request)
        except BaseException as error:
            self._trust.note_failure(age)  # A client that gives up may have been waiting on a dead connection too.
            if isinstance(error, NoReply):
                raise StaleConnection(str(error)) from None
            raise
        if is_old:
            limit_unacknowledged(connection.sock, False)
        return head

    def _take(self, max_idle: float) -> tuple[Connection, float | None]:
        """Return a connection, with the seconds for which it has been idle, or with None if it is new."""
        if self._loop is not (loop := asyncio.get_running_loop()):  # test clients run a loop for each request
            self._loop, self._idle, self._lingering, self._sweeper = loop, {}, set(), None
        while self._idle:
            connection = next(reversed(self._idle))  # the latest, so that spare ones expire
            idle = self._idle[connection]
            age = time() - idle.since
            if connection.reusable and age < idle.lifetime and self._trust.allows(age):
                if age > max_idle:
                    break
                del self._idle[connection]
                return connection, age
            self._discard(connection)
        return self._connect(), None

    def _release(self, connection: Connection, lifetime: float, may_end_soon: bool) -> None:
        if lifetime and connection.reusable:
            self._idle[connection] = _Idle(time(), lifetime)
            self._sweeper = self._sweeper or asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)
        elif lifetime and may_end_soon:
            self._lingering.add(task := asyncio.create_task(self._linger(connection, lifetime)))
            task.add_done_callback(self._lingering.discard)
        else:
            connection.close()

    async def _linger(self, connection: Connection, lifetime: float) -> None:
        """Agents hang up at a stream's last event, which may be just before its end. Any more of it closes at once."""
        has_ended = False
        try:
            with suppress(httpx.TransportError, TimeoutError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    has_ended = not await connection.read()
        finally:
            self._release(connection, lifetime if has_ended else 0, may_end_soon=False)

    def _sweep(self) -> None:
        for connection, idle in list(self._idle.items()):
            # A server that serves one connection at a time answers a new one only once the old one has gone.
            lifetime = min(idle.lifetime, SAFE_SECONDS) if self._new_and_waiting else idle.lifetime
            if not (connection.reusable and time() - idle.since < lifetime):
                self._discard(connection)
        self._sweeper = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep) if self._idle else None

    def _discard(self, connection: Connection) -> None:
        del self._idle[connection]
        connection.close()


class _Body(httpx.AsyncByteStream):
    def __init__(self, connection: Connection, release: Callable[[bool], None]) -> None:
        self._connection = connection
        self._release = release
        self._open, self._is_under_way = True, False

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        if self._open and (chunk := await self._connection.read()):
            self._is_under_way = True
            return chunk
        self._is_under_way = False
        await self.aclose()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        if self._open:  # else the connection may be serving another request by now
            self._open = False
            self._release(self._is_under_way)


async def _send(connection: Connection, request: httpx.Request) -> tuple[int, Headers]:
    try:
        status, headers = await connection.send(request)
        _check(status, headers)
    except BaseException:
        connection.close()
        raise
    return status, headers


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
