"""Runs inside Hermes, in its Python, and so imports nothing from chatmend. Any other Python passes it by."""

import importlib
import importlib.util
import json
import os
import sys
from contextlib import suppress
from typing import Any


def _answer(question: dict[str, Any]) -> None:
    """Print where Hermes would send its requests, without any key, and end."""
    given = os.environ.pop("CUSTOM_BASE_URL", "")
    importlib.import_module("hermes_cli.main")  # this applies the profile and its .env
    has_fixed_url = "CUSTOM_BASE_URL" in os.environ
    os.environ.setdefault("CUSTOM_BASE_URL", given)
    runtime = importlib.import_module("hermes_cli.runtime_provider")
    model = importlib.import_module("hermes_cli.config").load_config().get("model")
    model = model if isinstance(model, dict) else {"default": model}
    chosen, providers = runtime.resolve_requested_provider(question["provider"]), {}
    for name in filter(None, (chosen, question["also"])):
        with suppress(runtime.AuthError):  # it is not set up
            found = runtime.resolve_runtime_provider(requested=name, target_model=question["model"])
            if found.get("api_key"):
                providers[name] = {"url": found["base_url"], "api": found["api_mode"]}
    about = {"chosen": chosen, "model": model.get("default") or None, "has_context": bool(model.get("context_length"))}
    print("\n" + json.dumps({"providers": providers, "has_fixed_url": has_fixed_url, **about}), flush=True)
    os._exit(0)


def _reroute(stem: str, proxy: str, headers: dict[str, str]) -> None:
    """Requests under `stem` go to the proxy. All others, and so their keys, go where they would have gone."""
    import httpx

    prefix = str(httpx.URL(stem)).rstrip("/") + "/"
    # Of their own, because Hermes's may lead to an outgoing proxy. It has many event loops, so no connection is kept.
    options: dict[str, Any] = {"limits": httpx.Limits(max_keepalive_connections=0), "verify": False}
    plain, asynchronous = httpx.HTTPTransport(**options), httpx.AsyncHTTPTransport(**options)
    send, send_async = httpx.HTTPTransport.handle_request, httpx.AsyncHTTPTransport.handle_async_request

    def rerouted(request: httpx.Request) -> httpx.Request | None:
        if not str(request.url).startswith(prefix):
            return None
        url = httpx.URL(f"{proxy}/{str(request.url).removeprefix(prefix)}")
        new = httpx.Request(request.method, url, headers=request.headers, stream=request.stream)
        new.headers.update({"host": url.netloc.decode(), **headers})
        new.extensions = request.extensions
        return new

    def handle(self: httpx.HTTPTransport, request: httpx.Request) -> httpx.Response:
        return send(plain, new) if (new := rerouted(request)) else send(self, request)

    async def handle_async(self: httpx.AsyncHTTPTransport, request: httpx.Request) -> httpx.Response:
        return await (send_async(asynchronous, new) if (new := rerouted(request)) else send_async(self, request))

    httpx.HTTPTransport.handle_request = handle  # type: ignore[method-assign]
    httpx.AsyncHTTPTransport.handle_async_request = handle_async  # type: ignore[method-assign]


def _load_the_one_that_this_hides() -> None:
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    with suppress(ImportError):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, this)


_load_the_one_that_this_hides()
if importlib.util.find_spec("hermes_cli"):
    if "VIA_CHATMEND_QUESTION" in os.environ:
        _answer(json.loads(os.environ.pop("VIA_CHATMEND_QUESTION")))
    elif "VIA_CHATMEND_ROUTE" in os.environ:
        _reroute(**json.loads(os.environ["VIA_CHATMEND_ROUTE"]))
