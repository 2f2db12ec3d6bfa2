"""The httpx client for one upstream. It adds nothing to a request and keeps nothing from a reply."""

from collections.abc import Callable
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

import httpx

from proxy.headers import Headers, end_to_end
from proxy.reply import Reply

from .direct import DirectConnection
from .failures import Tls
from .idle import SAFE_SECONDS
from .pool import Connection, Pool, StaleConnection, WholeBody
from .proxied import ProxiedConnection, proxy_for

LAST_REQUEST = b"connection", b"close"  # on its connection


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
        self._origin, self._timeouts = origin, timeout.as_dict()
        self._pool = Pool(connect, ends_connection)
        self._httpx = _WithoutCookies(transport=self._pool, auth=httpx.Auth())

    async def send(self, method: str, target: bytes, headers: Headers, body: bytes | httpx.AsyncByteStream) -> Reply:
        """Raises httpx.TransportError, with a text that quotes nothing from the request."""
        if not isinstance(body, bytes):  # An upload that is passed on as it comes cannot be sent again.
            return await self._send(method, target, headers, body, max_idle=SAFE_SECONDS)
        try:
            return await self._send(method, target, headers, WholeBody(body), max_idle=inf)
        except StaleConnection:
            return await self._send(method, target, headers, WholeBody(body), max_idle=-inf)

    async def _send(
        self, method: str, target: bytes, headers: Headers, body: httpx.AsyncByteStream, max_idle: float
    ) -> Reply:
        """Use a new connection, unless there is one that has been idle for no more than `max_idle` seconds."""
        # Given a stream, httpx adds no header. The target stays out of the URL, which httpx would tidy and log.
        extensions = {"target": target, "timeout": self._timeouts, "max_idle": max_idle}
        extensions["is_last"] = LAST_REQUEST in headers
        request = httpx.Request(method, self._origin, headers=headers, stream=body, extensions=extensions)
        response = await self._httpx.send(request, stream=True)
        own = response.extensions
        return Reply(response.status_code, end_to_end(own["headers"]), own["body"], own["body"].aclose)

    async def close(self) -> None:
        """Closes the idle connections. It can go on sending afterwards."""
        await self._pool.aclose()


class _NoCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        """The transport shows httpx no header, so there is no cookie to keep. Looking for one would only cost time."""


class _WithoutCookies(httpx.AsyncClient):
    cookies: Any = _NoCookies()
