"""The ASGI application: a few routes of our own on FastAPI, and the relay for everything else."""

from typing import Any

import orjson
from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from prometheus_client import generate_latest
from starlette.types import Receive, Scope, Send

from proxy.errors import ProxyError
from proxy.telemetry import status

from .exchange import Exchange, send_error
from .services import Services

ADMIN_PATHS = ("/metrics", "/healthz", "/readyz")
STATUS_PATH = "/_chatmend/"


class App:
    def __init__(self, services: Services, admin_port: int | None) -> None:
        self._services = services
        self._admin_port = admin_port
        self._routes = _own_routes(services)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if path in ADMIN_PATHS:
            await self._routes(scope, receive, send)
        elif scope["server"][1] == self._admin_port:
            await send_error(ProxyError("not_found", f"this port serves only {', '.join(ADMIN_PATHS)}"), scope, send)
        elif (path + "/").startswith(STATUS_PATH):
            try:
                self._services.guard.check(scope["headers"], authorization_is_ours=True)
            except ProxyError as error:
                await send_error(error, scope, send, [(b"www-authenticate", b'Basic realm="chatmend"')])
            else:
                await self._routes(scope, receive, send)
        else:
            await Exchange(self._services, scope, receive, send).run()


def _own_routes(services: Services) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)

    @app.exception_handler(404)
    async def not_found(*_: Any) -> Response:
        hint = f"see {STATUS_PATH}" if services.settings.status_page else "the status page is off (status_page)"
        return Response(ProxyError("not_found", hint).body(), 404, media_type="application/json")

    @app.api_route("/healthz", methods=["GET", "HEAD"])
    async def healthz() -> Response:
        return JSONResponse({"status": "ok"})

    @app.api_route("/readyz", methods=["GET", "HEAD"])
    async def readyz() -> Response:
        ready = services.load.ready
        return JSONResponse({"status": "ok" if ready else "shutting down"}, 200 if ready else 503)

    @app.get("/metrics")
    async def metrics() -> Response:
        text = generate_latest(services.reporter.metrics.registry)
        return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")

    if services.settings.status_page:
        _add_status_routes(app, services)
    return app


def _add_status_routes(app: FastAPI, services: Services) -> None:
    html, policy = status.page()
    private = {"cache-control": "no-store", "x-content-type-options": "nosniff"}

    @app.get(STATUS_PATH.rstrip("/"))
    async def add_slash() -> Response:
        return RedirectResponse(STATUS_PATH.lstrip("/"))

    @app.get(STATUS_PATH)
    async def page() -> Response:
        return HTMLResponse(html, headers={**private, "content-security-policy": policy})

    @app.get(STATUS_PATH + "status.json")
    async def data() -> Response:
        body = orjson.dumps(status.data(services.upstreams, services.reporter))
        return Response(body, headers=private, media_type="application/json")
