"""What `chatmend serve` adds to uvicorn's protocol. This is the one file that uses another library's internals."""

import asyncio
import socket
import struct
import sys
from collections.abc import Coroutine
from functools import partial
from typing import Any

import httptools
from starlette.types import Message, Receive, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from proxy.errors import ProxyError
from proxy.headers import first

from .body import Allowance, Load
from .client import CLIENT_KEY, Client

_MAX_HEAD_BYTES = 1024 * 1024
_SMALL_PIECE, _READ_AHEAD = 4096, 256 * 1024
_GRACE_SECONDS = 1  # for a request to arrive on a new connection while the proxy stops
_MAX_HEADERS = 1000  # each costs more memory than its bytes


class ClientConnection(HttpToolsProtocol):
    upload_timeout: float
    reader_timeout: float
    load: Load

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self.access_log = False  # uvicorn's own setting for this would also silence the host program's access log.
        self.lost = False
        # Cancelled when the client hangs up, whatever they are waiting for.
        self.exchanges: set[asyncio.Task[Any]] = set()
        self._head_bytes: int | None = None
        self._head_began = self.loop.time()
        self._head_allowance = Allowance(self.load)
        self._reader_timer: asyncio.TimerHandle | None = None

    def cut(self, reset: bool) -> None:
        """Close after what has been written, without ending the reply."""
        if not self.lost:
            if reset:
                no_linger = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)
                self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            self.cycle.disconnected = True
            self.transport.close()

    @property
    def has_whole_request(self) -> bool:
        return not (self.lost or self.pipeline or self.cycle.more_body)

    @property
    def is_busy(self) -> bool:
        """Return whether closing now could lose a request, or the end of a reply."""
        is_expected = self.cycle is None or self._head_bytes is not None
        is_fresh = self.loop.time() - self._head_began < _GRACE_SECONDS
        return bool(self.transport.get_write_buffer_size()) or (
            is_fresh and (is_expected or not self.cycle.response_complete)
        )

    def expect_unframed(self, size: int) -> None:
        """Make uvicorn write the body as it is, as though that length had been declared."""
        if not self.lost:
            self.cycle.chunked_encoding, self.cycle.expected_content_length = False, size

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_if_silent_for(self.timeout_keep_alive)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self._stop_reader_timer()
        self._head_allowance.release()
        self.lost = True
        # Both point back at us, which would keep an unread body alive until a collection.
        self.scope = self.cycle = None  # type: ignore[assignment]
        for task in self.exchanges:
            task.cancel()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
            return
        if self._head_bytes is not None and not self._hold_head(len(data)):
            return
        if self.cycle is None or self.cycle.response_complete:  # half a head, or the rest of a refused body
            head_left = self._head_began + self.upload_timeout - self.loop.time()
            self._close_if_silent_for(head_left if self._head_bytes else self.timeout_keep_alive)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes, self._head_began = 0, self.loop.time()
        self.scope[CLIENT_KEY] = partial(_OwnClient, self)  # type: ignore[literal-required]

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._head_allowance.release()
        super().on_headers_complete()
        if not self.load.ready:  # The client's next request is then for the successor.
            self.cycle.keep_alive = False

    def on_body(self, body: bytes) -> None:
        cycle: Any = self.cycle
        if not cycle.body:
            cycle.body = b""  # unlike a bytearray, this spares two copies
        elif len(body) < _SMALL_PIECE and isinstance(cycle.body, bytes):
            cycle.body = bytearray(cycle.body)  # or each of many pieces would copy all before it
        super().on_body(body)
        if len(cycle.body) < _READ_AHEAD and not self.pipeline:
            self.flow.resume_reading()  # so that most bodies are whole before anything has to wait for them

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if not self.pipeline:
            self.flow.resume_reading()  # a large body leaves reading paused, which would hide a hang-up

    def pause_writing(self) -> None:
        super().pause_writing()
        self._reader_timer = self.loop.call_later(self.reader_timeout, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop_reader_timer()

    def _should_upgrade(self) -> bool:
        return True  # makes uvicorn ignore the first reading of a request that asks for an upgrade

    def _parse(self, data: bytes) -> None:
        """The parser skips the body of a request with `Upgrade: h2c`, so it is read again without that."""
        while True:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                method, version = self.parser.get_method(), self.parser.get_http_version()
                if method == b"CONNECT":
                    raise httptools.HttpParserError from None
                lines = [b"%s: %s" % pair for pair in self.headers if pair[0] != b"upgrade"]
                head = b"\r\n".join([b"%s %s HTTP/%s" % (method, self.url, version.encode()), *lines, b"\r\n"])
                data = head + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)

    def _hold_head(self, size: int) -> bool:
        """False if the connection was closed instead."""
        self._head_bytes = (self._head_bytes or 0) + size
        if self._head_bytes > _MAX_HEAD_BYTES or len(self.headers) > _MAX_HEADERS:
            self.send_400_response("The request's headers are too large.")
            return False
        try:
            self._head_allowance.take(size)
        except ProxyError as error:
            head = b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\ncontent-type: application/json\r\n"
            self.transport.write(head + b"connection: close\r\n\r\n" + error.body())
            self.transport.close()
            return False
        return True

    def _close_if_silent_for(self, seconds: float) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(seconds, self.timeout_keep_alive_handler)

    def _stop_reader_timer(self) -> None:
        if self._reader_timer:
            self._reader_timer.cancel()


class _OwnClient(Client):
    """The connection itself tells of a hang-up, so no task has to watch for one, and a cut leaves no traceback."""

    def __init__(self, connection: ClientConnection, version: str, receive: Receive, send: Send) -> None:
        self._connection = connection
        self._send = send
        self._unframed = False
        self.receive = receive
        self.send = self._send_without_chunks if version == "1.0" else send
        self.body_has_arrived = connection.has_whole_request

    async def attend(self, work: Coroutine[Any, Any, None]) -> None:
        task, connection = asyncio.current_task(), self._connection
        if connection.lost or task is None:
            work.close()
            return
        connection.exchanges.add(task)
        try:
            await work
        except asyncio.CancelledError:
            if not connection.lost:
                raise
        finally:
            connection.exchanges.discard(task)

    def cut(self) -> None:
        self._connection.cut(reset=self._unframed)  # there, a plain close is how a whole reply ends

    async def _send_without_chunks(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._unframed = not first(message["headers"], b"content-length")
        if self._unframed:
            self._connection.expect_unframed(len(message.get("body", b"")))
        await self._send(message)
