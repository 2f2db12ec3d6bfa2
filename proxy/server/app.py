"""The ASGI application: a few routes of our own on FastAPI, and the relay for everything else."""

import asyncio
import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

import structlog
from starlette.types import ASGIApp, Receive, Scope, Send

from proxy.config import Settings, load_settings, settings_from
from proxy.errors import ProxyError
from proxy.headers import first
from proxy.log import log
from proxy.telemetry import logs
from proxy.telemetry.status import STATUS_PATH

from .client import client_of
from .exchange import Exchange, send_error
from .services import Services

ADMIN_PATHS = ("/metrics", "/healthz", "/readyz")


class App:
    def __init__(self, services: Services, admin_port: int | None = None) -> None:
        self._services = services
        self._admin_port = admin_port
        self._routes: ASGIApp | None = None
        self._has_told_token = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._answer(_from_own_root(scope), receive, send)
        elif scope["type"] == "lifespan":
            await self._live(receive, send)
        else:
            await send({"type": "websocket.close"})

    async def aclose(self) -> None:
        """Close connections and finish writing captures and the store. A mounted app needs this called."""
        await self._services.close()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        try:
            self._services.guard.check_host(scope)
        except ProxyError as error:
            self._services.reporter.note_foreign_host(error)
            await send_error(error, scope, send)
            return
        if path in ADMIN_PATHS or (path == "/favicon.ico" and _comes_from_own_page(scope)):
            await self._answer_own(scope, receive, send)
        elif self._admin_port and scope["server"][1] == self._admin_port:
            await send_error(ProxyError("not_found", f"this port serves only {', '.join(ADMIN_PATHS)}"), scope, send)
        elif (path + "/").startswith(STATUS_PATH):
            try:
                self._services.guard.check_page(scope)
            except ProxyError as error:
                self._tell_page_token()
                await _turn_away(error, scope, send)
            else:
                await self._answer_own(scope, receive, send)
        elif scope["method"] == "GET" and first(scope["headers"], b"sec-websocket-key"):
            # After this status Codex uses HTTP at once. After any other, it tries seven times.
            await send_error(ProxyError("no_websocket", "WebSockets are not relayed; use HTTP"), scope, send)
        else:
            client = client_of(scope, receive, send)
            await client.attend(Exchange(self._services, scope, client).run())

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        self._services.start()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.aclose()
        await send({"type": "lifespan.shutdown.complete"})

    async def _answer_own(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._routes = self._routes or await asyncio.to_thread(self._load_routes)
        await self._routes(scope, receive, send)

    def _tell_page_token(self) -> None:
        """Once, since under another server or behind a reverse proxy nothing was said at start-up."""
        guard = self._services.guard
        if guard.page_is_open and not self._has_told_token:
            self._has_told_token = True
            log.warning(
                "from another machine, the status page needs its token", page=f"{STATUS_PATH}?token={guard.page_token}"
            )

    def _load_routes(self) -> ASGIApp:
        """Importing FastAPI would be a quarter of the start-up time, and the relay does not need it."""
        from .routes import own_routes

        return own_routes(self._services)


async def _turn_away(error: ProxyError, scope: Scope, send: Send) -> None:
    if error.code == "bad_token":
        error = ProxyError(error.code, f"{error.message}. In a browser, give it as the password, with any name")
    # The page's own polling would open a password box every two seconds.
    is_polling = first(scope["headers"], b"x-requested-with")
    await send_error(error, scope, send, [] if is_polling else [(b"www-authenticate", b'Basic realm="chatmend"')])


def _comes_from_own_page(scope: Scope) -> bool:
    """A browser asks for an icon of its own accord. A page of the upstream's should still get the upstream's."""
    page = first(scope["headers"], b"referer").decode("latin-1").partition("?")[0]
    return not page or STATUS_PATH in page + "/" or page.endswith(ADMIN_PATHS)


def _from_own_root(scope: Scope) -> Scope:
    """Without the path that the app is mounted at, and with the raw path, which ASGI makes optional."""
    root = scope.get("root_path", "").rstrip("/")
    if not root and scope.get("raw_path"):
        return scope
    raw = scope.get("raw_path") or quote(scope["path"]).encode()
    segments, depth = raw.split(b"/"), root.count("/") + 1
    if unquote(b"/".join(segments[:depth])) == root:  # some servers have taken it off already
        raw = b"/" + b"/".join(segments[depth:])
    return {**scope, "root_path": "", "path": unquote(raw), "raw_path": raw}


def make_app(given: Settings | Mapping[str, Any] | None) -> App:
    settings = load_settings({}, os.environ) if given is None else given
    if not isinstance(settings, Settings):
        settings = settings_from(settings, os.environ)
    if not structlog.is_configured():  # else the host's own set-up takes our events too
        logs.configure(settings.log_level, settings.log_format)
    return App(Services(settings, os.environ))
