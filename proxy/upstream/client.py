"""The httpx client for one upstream. It adds nothing to a request and keeps nothing from a reply."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from proxy.headers import Headers, end_to_end
from proxy.reply import Reply

from .direct import DirectConnection
from .pool import Connection, Pool
from .proxied import ProxiedConnection, proxy_for
from .tls import Tls


class Client:
    """Raises ValueError if the CA file or the proxy in the environment cannot be used."""

    def __init__(
        self,
        origin: httpx.URL,
        timeout: httpx.Timeout,
        ca_file: Path | None,
        ends_connection: Callable[[Headers], bool],
    ) -> None:
        proxy = proxy_for(origin)
        tls = Tls(ca_file) if ca_file or proxy or origin.scheme == "https" else None
        connect: Callable[[], Connection] = partial(DirectConnection, tls if origin.scheme == "https" else None)
        if proxy and tls:
            connect = partial(ProxiedConnection, proxy, tls)
        self._origin = origin
        self._pool = Pool(connect, ends_connection)
        self._httpx = _WithoutCookies(
            transport=self._pool, timeout=timeout, event_hooks={"response": [_set_headers_aside]}
        )

    async def send(self, method: str, target: bytes, headers: Headers, body: bytes | httpx.AsyncByteStream) -> Reply:
        """Raises httpx.TransportError, with a text that quotes nothing from the request."""
        # Given a stream, httpx adds no header. The target stays out of the URL, which httpx would tidy and log.
        stream = _ForgottenOnceRead(body) if isinstance(body, bytes) else body
        request = httpx.Request(method, self._origin, headers=headers, stream=stream, extensions={"target": target})
        response = await self._httpx.send(request, stream=True)
        return Reply(response.status_code, response.extensions["headers"], response.aiter_raw(), response.aclose)

    async def close(self) -> None:
        """Closes the idle connections. It can go on sending afterwards."""
        await self._pool.aclose()


class _ForgottenOnceRead(httpx.ByteStream):
    """A response holds on to its request, and would keep the body in memory for as long as it streams."""

    def __init__(self, body: bytes) -> None:
        self._unread = [body]

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._unread:
            yield self._unread.pop()


class _NoCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        """A cookie belongs to one caller, and the client serves them all."""


class _WithoutCookies(httpx.AsyncClient):
    cookies: Any = _NoCookies()


async def _set_headers_aside(response: httpx.Response) -> None:
    """httpx parses a redirect's Location even when it does not follow it, and fails on an odd one."""
    response.extensions["headers"] = end_to_end(response.headers.raw)
    if response.has_redirect_location:
        del response.headers["location"]
