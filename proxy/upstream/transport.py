"""An httpx transport on aiohttp's connection pool, TLS and parser.

It stays below aiohttp's session, which would add headers and cookies, re-encode header bytes, resend
some methods, and keep the request's body for as long as the reply streams.
"""

import asyncio
import base64
import functools
import os
import re
import ssl
import urllib.request
from pathlib import Path
from time import monotonic

import aiohttp
import certifi
import httpx
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from multidict import CIMultiDict
from yarl import URL

from .wire import Lease, Wire

_POOL_SECONDS = 4  # under the 5 s after which many servers close an idle connection
_MAX_HEADER_BYTES = 64 * 1024
_NEVER_PAUSE = 2**30  # Wire does the flow control
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


class Transport(httpx.AsyncBaseTransport):
    """Serves one origin. Each error's text is written here, because aiohttp's quote the URL's query."""

    def __init__(self, origin: httpx.URL, connect_timeout: float, read_timeout: float, ca_file: Path | None) -> None:
        self._origin = URL(str(origin))
        self._connect_timeout = aiohttp.ClientTimeout(connect=connect_timeout)
        self._read_timeout = read_timeout
        self._proxy, self._proxy_headers = _proxy_for(origin)
        uses_tls = "https" in (origin.scheme, self._proxy and self._proxy.scheme)
        self._tls = _tls_context(ca_file) if uses_tls or ca_file else None
        self._pool: tuple[aiohttp.TCPConnector, aiohttp.ClientRequest] | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """The raw path and query come in the `target` extension, as they do for httpx's own transport."""
        lease = Lease(await self._connect(), self._read_timeout)
        try:
            self._send(request, lease)
            head = await _read_head(lease)
        except BaseException:
            await lease.aclose()
            raise
        if head.chunked and head.headers.get("server") == "llama.cpp":
            lease.wire.force_close()  # it closes after a stream without saying so, and the next request would race that
        return httpx.Response(head.code, headers=head.raw_headers, stream=lease)

    async def aclose(self) -> None:
        if self._pool:
            await self._pool[0].close()

    async def _connect(self) -> aiohttp.connector.Connection:
        self._pool = self._pool or self._open_pool()
        connector, destination = self._pool
        try:
            return await connector.connect(destination, [], self._connect_timeout)
        except TimeoutError:
            seconds = self._connect_timeout.connect
            raise httpx.ConnectTimeout(f"no connection within {seconds:g} s (connect_timeout)") from None
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            raise httpx.ConnectError(_why_unreachable(error)) from None

    def _open_pool(self) -> tuple[aiohttp.TCPConnector, aiohttp.ClientRequest]:
        loop = asyncio.get_running_loop()
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_POOL_SECONDS, ssl=self._tls or True)
        connector._factory = functools.partial(Wire, loop=loop)  # type: ignore[assignment]
        headers = CIMultiDict(self._proxy_headers)
        return connector, aiohttp.ClientRequest(
            "GET", self._origin, loop=loop, proxy=self._proxy, proxy_headers=headers
        )

    def _send(self, request: httpx.Request, lease: Lease) -> None:
        target, headers = request.extensions["target"], request.headers.raw
        if self._proxy and self._origin.scheme == "http":  # no tunnel: the proxy reads this request
            target = str(self._origin.origin()).encode() + target
            headers += [(name.encode(), value.encode()) for name, value in self._proxy_headers.items()]
        lines = [b"%s %s HTTP/1.1" % (request.method.encode(), target), *map(b": ".join, headers), b"\r\n"]
        wire = lease.wire
        wire.set_response_params(
            skip_payload=request.method == "HEAD",
            read_until_eof=True,
            auto_decompress=False,
            read_bufsize=_NEVER_PAUSE,
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
            max_headers=1000,
        )
        if wire.transport is None or wire.transport.is_closing():
            raise httpx.WriteError("it closed the connection before the request was sent")
        if isinstance(request.stream, httpx.ByteStream):
            wire.transport.writelines([b"\r\n".join(lines), *request.stream])
            lease.note_unsent()
        else:
            wire.transport.write(b"\r\n".join(lines))
            lease.upload = asyncio.create_task(_upload(request, wire))


async def _upload(request: httpx.Request, wire: Wire) -> None:
    """Runs beside the reading of the reply, which may begin before the upload ends."""
    assert isinstance(request.stream, httpx.AsyncByteStream)
    writer = StreamWriter(wire, asyncio.get_running_loop())
    if "transfer-encoding" in request.headers:
        writer.enable_chunking()
    try:
        async for chunk in request.stream:
            await writer.write(chunk)
            wire.active_at = monotonic()
        await writer.write_eof()
    except (aiohttp.ClientError, OSError):
        wire.force_close()  # the reply, or its absence, tells the rest
    except Exception as error:
        wire.fail(error)


async def _read_head(lease: Lease) -> RawResponseMessage:
    try:
        head, lease.body = await lease.wire.read()
        while 100 <= head.code < 200 and head.code != 101:
            head, lease.body = await lease.wire.read()
    except HttpProcessingError:
        raise httpx.RemoteProtocolError("its reply is not valid HTTP, or has an oversized header") from None
    except (aiohttp.ClientError, aiohttp.EofStream, OSError):
        raise lease.wire.failure or httpx.ReadError("it closed the connection without a reply") from None
    if not 200 <= head.code < 600 or _CONTROL_CHARACTER.search(b"".join(map(b"".join, head.raw_headers))):
        raise httpx.RemoteProtocolError("its reply is not valid HTTP")
    return head


def _why_unreachable(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = getattr(error.certificate_error, "verify_message", "not valid")
        return f"its certificate was refused ({reason}); for a private CA, set ca_file"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy in the environment answered {error.status}"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the host name was not found"
    number = getattr(error, "errno", None)
    cause = os.strerror(number).lower() if number else "the connection failed"
    return f"the proxy in the environment: {cause}" if isinstance(error, aiohttp.ClientProxyConnectionError) else cause


def _proxy_for(origin: httpx.URL) -> tuple[URL | None, dict[str, str]]:
    """From HTTPS_PROXY, HTTP_PROXY and NO_PROXY. aiohttp's own look-up would also send .netrc passwords."""
    text = urllib.request.getproxies().get(origin.scheme)
    if not text or any(urllib.request.proxy_bypass(host) for host in (origin.netloc.decode(), origin.host)):
        return None, {}
    proxy = URL(text if "://" in text else f"http://{text}")
    if proxy.scheme not in ("http", "https"):
        raise ValueError(f"{origin.scheme.upper()}_PROXY must be an http:// or https:// proxy")
    login = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
    return proxy.with_user(None), {"Proxy-Authorization": f"Basic {login}"} if proxy.user else {}


def _tls_context(ca_file: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if "SSL_CERT_FILE" not in os.environ:
        context.load_verify_locations(certifi.where())  # some Pythons come without a system store
    try:
        if ca_file:
            context.load_verify_locations(ca_file)
    except OSError as error:
        reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise ValueError(f"ca_file {ca_file}: {reason}") from None
    return context
