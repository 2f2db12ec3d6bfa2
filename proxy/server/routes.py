"""The few routes that chatmend keeps for itself."""

from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from prometheus_client import generate_latest

from proxy.errors import ProxyError
from proxy.telemetry import status
from proxy.telemetry.status import STATUS_PATH

from . import learned
from .services import Services


def own_routes(services: Services) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)

    @app.exception_handler(404)
    async def not_found(*_: Any) -> Response:
        hint = f"see {STATUS_PATH}" if services.settings.status_page else "the status page is off (status_page)"
        return _error_response(ProxyError("not_found", hint))

    @app.exception_handler(ProxyError)
    async def own_error(_: Request, error: ProxyError) -> Response:
        return _error_response(error)

    @app.api_route("/healthz", methods=["GET", "HEAD"])
    async def healthz() -> Response:
        return JSONResponse({"status": "ok"})

    @app.api_route("/readyz", methods=["GET", "HEAD"])
    async def readyz() -> Response:
        ready = services.load.ready
        return JSONResponse({"status": "ok" if ready else "shutting down"}, 200 if ready else 503)

    @app.get("/favicon.ico")
    async def no_icon() -> Response:
        return Response(status_code=204)

    @app.get("/metrics")
    async def metrics() -> Response:
        text = generate_latest(services.reporter.metrics.registry)
        return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")

    if services.settings.status_page:
        _add_status_routes(app, services)
    return app


def _error_response(error: ProxyError) -> Response:
    return Response(error.body(), error.status, media_type="application/json")


def _add_status_routes(app: FastAPI, services: Services) -> None:
    html, policy = status.page()
    private = {"cache-control": "no-store", "x-content-type-options": "nosniff", "referrer-policy": "same-origin"}

    @app.get(STATUS_PATH.rstrip("/"))
    async def add_slash(request: Request) -> Response:
        return RedirectResponse(STATUS_PATH.lstrip("/") + (f"?{request.url.query}" if request.url.query else ""))

    @app.get(STATUS_PATH)
    async def page() -> Response:
        return HTMLResponse(html, headers={**private, "content-security-policy": policy})

    @app.get(STATUS_PATH + "status.json")
    async def data() -> Response:
        has_token, in_flight = bool(services.settings.client_token), services.load.in_flight
        body = orjson.dumps(status.data(services.upstreams, services.reporter, has_token, in_flight))
        return Response(body, headers=private, media_type="application/json")

    @app.get(STATUS_PATH + "learned")
    async def show_learned() -> Response:
        return Response(orjson.dumps(await learned.describe(services)), headers=private, media_type="application/json")

    @app.delete(STATUS_PATH + "learned")
    async def forget(request: Request, model: str | None = None) -> Response:
        if request.query_params.keys() - {"model", "token"}:  # a misspelt one must not mean "everything"
            raise ProxyError("bad_path", "the only parameter is `model`")
        await learned.forget(services, model)
        return JSONResponse({"status": "forgotten"})

    @app.delete(STATUS_PATH + "cards/{number}/{rule}")
    async def forget_on_card(number: str, rule: str) -> Response:
        learned.forget_on_card(services, number, rule)
        return JSONResponse({"status": "forgotten"})

    @app.delete(STATUS_PATH + "cards/{number}")
    async def dismiss(number: str) -> Response:
        services.reporter.conversations.dismiss(learned.card_numbered(services, number))
        return JSONResponse({"status": "dismissed"})
