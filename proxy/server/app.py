"""The ASGI application: a few routes of our own on FastAPI, and the relay for everything else."""

import asyncio

from starlette.types import ASGIApp, Receive, Scope, Send

from proxy.errors import ProxyError
from proxy.telemetry.status import STATUS_PATH

from .exchange import Exchange, send_error
from .services import Services

ADMIN_PATHS = ("/metrics", "/healthz", "/readyz")


class App:
    def __init__(self, services: Services, admin_port: int | None) -> None:
        self._services = services
        self._admin_port = admin_port
        self._routes: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if path in ADMIN_PATHS:
            await self._answer_own(scope, receive, send)
        elif scope["server"][1] == self._admin_port:
            await send_error(ProxyError("not_found", f"this port serves only {', '.join(ADMIN_PATHS)}"), scope, send)
        elif (path + "/").startswith(STATUS_PATH):
            try:
                self._services.guard.check(scope["headers"], authorization_is_ours=True)
            except ProxyError as error:
                await send_error(error, scope, send, [(b"www-authenticate", b'Basic realm="chatmend"')])
            else:
                await self._answer_own(scope, receive, send)
        else:
            await Exchange(self._services, scope, receive, send).run()

    async def _answer_own(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._routes = self._routes or await asyncio.to_thread(self._load_routes)
        await self._routes(scope, receive, send)

    def _load_routes(self) -> ASGIApp:
        """Importing FastAPI would be a quarter of the start-up time, and the relay does not need it."""
        from .routes import own_routes

        return own_routes(self._services)
