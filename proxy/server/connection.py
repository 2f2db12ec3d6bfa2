"""A client's connection: uvicorn's protocol, with what a proxy needs on top."""

import asyncio
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

SCOPE_KEY = "chatmend.connection"
_MAX_HEAD_BYTES = 1024 * 1024


class ClientConnection(HttpToolsProtocol):
    upload_timeout: float
    reader_timeout: float

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self.lost = False
        # Cancelled when the client hangs up, whatever they are waiting for.
        self.exchanges: set[asyncio.Task[Any]] = set()
        self._head_bytes: int | None = None
        self._reader_timer: asyncio.TimerHandle | None = None

    def cut(self) -> None:
        """Close after what has been written, without ending the reply."""
        if not self.lost:
            self.cycle.disconnected = True
            self.transport.close()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_if_silent_for(self.timeout_keep_alive)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self._stop_reader_timer()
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
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self.send_400_response("The request's headers are too large.")
                return
        if self.cycle is None or self.cycle.response_complete:  # half a head, or the rest of a refused body
            self._close_if_silent_for(self.upload_timeout if self._head_bytes else self.timeout_keep_alive)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0
        self.scope[SCOPE_KEY] = self  # type: ignore[literal-required]

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if not self.cycle.body:
            self.cycle.body = b""  # type: ignore[assignment]  # unlike a bytearray, this spares two copies
        super().on_body(body)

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

    def _close_if_silent_for(self, seconds: float) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(seconds, self.timeout_keep_alive_handler)

    def _stop_reader_timer(self) -> None:
        if self._reader_timer:
            self._reader_timer.cancel()
