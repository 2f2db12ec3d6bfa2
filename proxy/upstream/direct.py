"""A connection straight to the upstream, on asyncio."""

import asyncio
import socket
from time import monotonic
from typing import cast

import aiohappyeyeballs
import httptools
import httpx

from proxy.headers import Headers, first

from . import failures
from .failures import Tls
from .idle import keep_alive
from .pool import MAX_HEAD_BYTES, NOT_HTTP, InPieces, WholeBody

_MAX_UNREAD_BYTES = 256 * 1024


class NotHttp(Exception):
    pass


class ReplyParser:
    def __init__(self, method: str) -> None:
        self.status = 0  # until the headers are whole
        self.headers: Headers = []
        self.body: list[bytes] = []  # the reader takes from this
        self.has_begun = self.complete = False
        self.keep_alive = False
        self._has_body = method != "HEAD"
        self._head_bytes = 0
        self._parser = httptools.HttpResponseParser(self)
        # Small servers fold headers and get line ends wrong, and agents' own clients put up with it.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def feed(self, data: bytes) -> None:
        self.has_begun = True
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.keep_alive = False
            if not self.complete:
                raise NotHttp from None
        if not self.status:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                raise NotHttp

    def feed_eof(self) -> None:
        """A clean close ends a reply that has no other way to end."""
        chunked = b"chunked" in first(self.headers, b"transfer-encoding").lower()
        if self.status and not chunked and not first(self.headers, b"content-length"):
            self.complete = True

    def release(self) -> None:
        """Once complete. It and httptools' parser point at each other, which would leave both to the collector."""
        del self._parser

    def on_message_begin(self) -> None:
        self._refuse_more()
        self.headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # else a trailer
            self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status // 100 != 1 or status == 101:
            self.status = status or 999
            self.keep_alive = self._parser.should_keep_alive()
            self.complete = not self._has_body or status in (204, 304)

    def on_body(self, data: bytes) -> None:
        self._refuse_more()
        self.body.append(data)

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)

    def _refuse_more(self) -> None:
        """Bytes behind a reply must never pass for the next caller's."""
        if self.complete:
            raise NotHttp


class DirectConnection(asyncio.Protocol):
    # Reading is paused below TLS, which would discard what it holds if the upstream closed meanwhile.
    _tcp: asyncio.Transport
    _transport: asyncio.Transport  # the same, or TLS over it
    _reply: ReplyParser
    sock: socket.socket

    def __init__(self, tls: Tls | None) -> None:
        self._tls = tls
        self._loop = asyncio.get_running_loop()
        self._connected = self._idle = False
        self._failure: Exception | None = None
        self._arrival: asyncio.Future[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()
        self._upload: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._active_at = 0.0
        self._unread = self._unsent = 0

    @property
    def reusable(self) -> bool:
        if not self._idle or self._failure or self._upload or self._tcp.is_closing():
            return False
        return self._reply.keep_alive and not self._tcp.get_write_buffer_size()

    async def send(self, request: httpx.Request) -> tuple[int, Headers]:
        timeouts = request.extensions["timeout"]
        self._idle, self._reply = False, ReplyParser(request.method)
        if not self._connected:
            await self._connect(request.url, timeouts["connect"])
        self._write(request)
        self._active_at = monotonic()
        self._watch_silence(timeouts["read"])
        while not self._reply.status:
            await self._wait()
        return self._reply.status, self._reply.headers

    async def read(self) -> bytes:
        reply = self._reply
        while not (reply.body or reply.complete):
            await self._wait()
        chunk = b"".join(reply.body)
        reply.body.clear()
        self._mark_read()
        if not chunk:
            self._idle = True
            reply.release()
            self._stop_timer()
        return chunk

    def close(self) -> None:
        self._idle = False
        self._stop_timer()
        self._fail(httpx.ReadError("the connection was closed"))
        self._failure = httpx.ReadError("the connection was closed")  # a raised one holds frames, and so bodies

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = self._tcp = cast(asyncio.Transport, transport)
        self._connected = True

    def data_received(self, data: bytes) -> None:
        self._active_at = monotonic()
        self._unread += len(data)
        try:
            if self._reply.complete:
                raise NotHttp
            self._reply.feed(data)
        except NotHttp:
            self._fail(httpx.RemoteProtocolError(NOT_HTTP))
            return
        if self._waits_for_reader():
            self._tcp.pause_reading()
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        if exc is None and self._failure is None:
            self._reply.feed_eof()
        self._fail(httpx.ReadError("the reply was cut") if self._reply.has_begun else failures.NoReply())

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    async def _connect(self, url: httpx.URL, seconds: float) -> None:
        host, port = url.raw_host.decode(), url.port or (443 if self._tls else 80)
        try:
            async with asyncio.timeout(seconds):
                addresses = await self._loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
                # Racing the addresses keeps a broken IPv6 route from using up the time.
                sock = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=0.25)
                keep_alive(sock)
                await self._loop.create_connection(lambda: self, sock=sock)
                self.sock = self._tcp.get_extra_info("socket")
                if self._tls:
                    secure = self._loop.start_tls(self._tcp, self, self._tls.context, server_hostname=host.rstrip("."))
                    self._transport = cast(asyncio.Transport, await secure)
        except TimeoutError:
            raise failures.no_connection(seconds) from None
        except (OSError, UnicodeError) as error:
            raise httpx.ConnectError(failures.why_unreachable(error, self._tls)) from None

    def _write(self, request: httpx.Request) -> None:
        if self._tcp.is_closing():
            raise failures.NoReply
        line = b"%s %s HTTP/1.1" % (request.method.encode(), request.extensions["target"])
        head = b"\r\n".join([line, *map(b": ".join, request.headers.raw), b"\r\n"])
        assert isinstance(request.stream, httpx.AsyncByteStream)
        if isinstance(request.stream, WholeBody) and not self._tls:
            self._transport.writelines([head, request.stream.take()])
        else:
            self._transport.write(head)
            self._upload = asyncio.create_task(self._stream(request.stream, "transfer-encoding" in request.headers))

    async def _stream(self, body: httpx.AsyncByteStream, chunked: bool) -> None:
        """Runs beside the reading of the reply, which may begin before the upload ends."""
        try:
            async for chunk in InPieces(body):
                if self._tcp.is_closing():
                    return  # the reply, or its absence, tells the rest
                self._transport.writelines([b"%x\r\n" % len(chunk), chunk, b"\r\n"] if chunked else [chunk])
                await self._writable.wait()
                self._active_at = monotonic()
            if chunked and not self._tcp.is_closing():
                self._transport.write(b"0\r\n\r\n")
            self._upload = None
        except Exception as error:
            self._fail(error)

    async def _wait(self) -> None:
        if self._failure:
            raise self._failure
        self._mark_read()  # there was only framing
        self._arrival = self._loop.create_future()
        await self._arrival

    def _wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    def _fail(self, failure: Exception) -> None:
        self._failure = self._failure or failure
        if self._upload:
            self._upload.cancel()
        if self._connected:
            self._tcp.abort()  # close() would wait for an upstream that has stopped reading
        self._wake()

    def _waits_for_reader(self) -> bool:
        return self._unread > _MAX_UNREAD_BYTES

    def _mark_read(self) -> None:
        if self._waits_for_reader() and not self._tcp.is_closing():
            self._active_at = monotonic()
            self._tcp.resume_reading()
        self._unread = 0

    def _watch_silence(self, seconds: float) -> None:
        """One timer that looks back, instead of a new one for each chunk."""
        if self._failure:
            return
        before, self._unsent = self._unsent, self._tcp.get_write_buffer_size()
        if self._waits_for_reader() or 0 < self._unsent < before:
            self._active_at = monotonic()
        left = self._active_at + seconds - monotonic()
        if left > min(0.01, seconds / 2):
            self._timer = self._loop.call_later(left, self._watch_silence, seconds)
        else:
            self._fail(failures.silence(seconds))

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
