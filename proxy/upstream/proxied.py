"""A connection through the proxy that HTTPS_PROXY, HTTP_PROXY or ALL_PROXY names, on httpx's own transport."""

import asyncio
import socket
import ssl
import urllib.request
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote_from_bytes

import httpx

from proxy.headers import Headers

from . import failures
from .address import is_this_machine
from .failures import Tls
from .idle import keep_alive
from .pool import NOT_HTTP, InPieces

_ASCII = bytes(range(128))
_closing: set[asyncio.Task[None]] = set()


class ProxiedConnection:
    """Has a transport to itself, so that closing this closes its socket whatever state that is in."""

    _response: httpx.Response
    _chunks: AsyncIterator[bytes]
    _timeouts: dict[str, float]
    sock: socket.socket

    def __init__(self, proxy: httpx.URL, tls: Tls) -> None:
        self._tls = tls
        through = httpx.Proxy(proxy, ssl_context=tls.context if proxy.scheme == "https" else None)
        limits = httpx.Limits(keepalive_expiry=None)  # our pool decides that
        self._transport = httpx.AsyncHTTPTransport(proxy=through, verify=tls.context, limits=limits)
        self._idle = self._is_reading = False

    @property
    def reusable(self) -> bool:
        """An idle connection has something to read only once it is closed."""
        return self._idle and not self._response.extensions["network_stream"].get_extra_info("is_readable")

    async def send(self, request: httpx.Request) -> tuple[int, Headers]:
        assert isinstance(request.stream, httpx.AsyncByteStream)
        self._idle, self._timeouts = False, request.extensions["timeout"]
        # httpx would use a `target` extension for the CONNECT as well, so here it goes in the URL.
        url = request.url.copy_with(raw_path=quote_from_bytes(request.extensions["target"], _ASCII).encode())
        onward = httpx.Request(request.method, url, headers=request.headers, stream=InPieces(request.stream))
        onward.extensions = {"timeout": self._timeouts, "trace": self._note_socket}
        try:
            self._response = await self._transport.handle_async_request(onward)
        except (httpx.TransportError, ssl.SSLError) as error:
            raise self._reworded(error) from None
        self._chunks = self._response.aiter_raw()
        return self._response.status_code, [(name.lower(), value) for name, value in self._response.headers.raw]

    async def read(self) -> bytes:
        if self._is_reading:  # httpx ends a reply whose reading was cancelled
            raise httpx.ReadError("the reply was given up")
        self._is_reading = True
        try:
            chunk = await anext(self._chunks, b"")
        except (httpx.TransportError, ssl.SSLError) as error:
            raise self._reworded(error) from None
        self._idle, self._is_reading = not chunk, False
        return chunk

    def close(self) -> None:
        self._idle = False
        _closing.add(task := asyncio.create_task(self._transport.aclose()))
        task.add_done_callback(_closing.discard)

    async def _note_socket(self, event: str, about: dict[str, Any]) -> None:
        """httpx applies its `socket_options` to no connection that goes through a proxy, but its trace shows each."""
        if event.endswith(".connect_tcp.complete"):
            self.sock = about["return_value"].get_extra_info("socket")
            keep_alive(self.sock)

    def _reworded(self, error: Exception) -> httpx.TransportError:
        """httpx's texts can quote the upstream's bytes."""
        if isinstance(error, httpx.ConnectTimeout):
            return failures.no_connection(self._timeouts["connect"])
        if isinstance(error, httpx.TimeoutException) and not _is_from_the_system(error):
            return failures.silence(self._timeouts["read"])
        if isinstance(error, httpx.ProxyError):
            answer = f"answered {str(error)[:3]}" if str(error)[:3].isdigit() else "refused the connection"
            return httpx.ConnectError(f"the proxy in the environment {answer}")
        if isinstance(error, httpx.ConnectError):
            whose = "" if failures.cause(error, ssl.SSLError) else "the proxy in the environment: "
            return httpx.ConnectError(whose + failures.why_unreachable(error, self._tls))
        if isinstance(error, httpx.ProtocolError) and "disconnected" not in str(error):
            return httpx.RemoteProtocolError(NOT_HTTP)
        return failures.NoReply()


def _is_from_the_system(timeout: Exception) -> bool:
    """httpx takes a connection that the system has given up on for one of its own time limits."""
    inner = failures.cause(timeout, TimeoutError)
    return bool(inner and inner.errno)


def proxy_for(origin: httpx.URL) -> httpx.URL | None:
    """Raises ValueError with a message that quotes nothing, because a proxy's URL can hold a password."""
    if is_this_machine(
        origin.host
    ):  # A proxy would take that for its own machine, and would see the key and the prompt.
        return None
    proxies = urllib.request.getproxies()
    kind = origin.scheme if proxies.get(origin.scheme) else "all"
    if not (text := proxies.get(kind)) or any(map(urllib.request.proxy_bypass, (origin.netloc.decode(), origin.host))):
        return None
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
        httpx.Proxy(url)
    except (ValueError, httpx.InvalidURL):
        raise ValueError(
            f"{kind.upper()}_PROXY must be an http://, https:// or socks5:// URL; "
            f"to go without it, add {origin.host} to NO_PROXY"
        ) from None
    return url
