"""Asking the upstream what it offers, before an agent is started on it."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any
from urllib.parse import urlencode

from proxy.apis.api import Api
from proxy.codec import object_in
from proxy.errors import ProxyError
from proxy.history.content import dig, listed, text_of
from proxy.upstream.providers import USER_AGENT
from proxy.upstream.upstream import Upstream

_MAX_SECONDS = 5
# Where a model's entry states its context size.
_CONTEXT_KEYS = (
    ("meta", "n_ctx"),  # llama-server
    ("default_generation_settings", "n_ctx"),  # its /props
    ("max_model_len",),  # vLLM
    ("context_length",),  # OpenRouter, and Ollama's /api/ps
    ("context_window",),  # Groq
    ("config", "context_length"),  # LM Studio's loaded instance
    ("capabilities", "limits", "max_prompt_tokens"),  # Copilot
    ("max_input_tokens",),  # Anthropic
)


@dataclass(frozen=True)
class Offer:
    models: dict[str, Any] = field(default_factory=dict)
    status: int | None = None  # of the list of models
    lacks_api: bool = False


def offer_of(upstream: Upstream, api: Api | None) -> Offer:
    """With `api`, its path is tried too, with an empty object that no server would run a model on."""
    status, body = _answer(upstream, "GET", b"/v1/models")
    models = {each["id"]: each for each in listed(object_in(body).get("data")) if isinstance(dig(each, "id"), str)}
    on_path, words = _answer(upstream, "POST", api.path.encode(), body=b"{}") if api else (None, b"")
    # Some say 404 of a model that they lack.
    return Offer(models, status, on_path in (404, 405, 501) and b"model" not in words.lower())


def context_of(model: str | None, offer: Offer, upstream: Upstream) -> int | None:
    """Return the model's context size, if the server states it. A server with one model answers to any name."""
    name = next(iter(offer.models)) if len(offer.models) == 1 else model or ""
    size = _size_in(offer.models.get(name))
    if size or not (name and offer.models and upstream.is_local):
        return size
    return next(
        filter(None, (_size_in(find(upstream, name)) for find in (_in_ollama, _in_lm_studio, _in_router))), None
    )


def _size_in(entry: Any) -> int | None:
    sizes = [dig(entry, *path) for path in _CONTEXT_KEYS]
    flags = pairwise(map(text_of, listed(dig(entry, "status", "args"))))  # of a model in llama-server's router
    sizes += [int(value) for flag, value in flags if flag in ("-c", "--ctx-size") and value.isdecimal()]
    return next((size for size in sizes if type(size) is int and size > 0), None)


# These three know the size only of a model that is loaded.


def _in_ollama(upstream: Upstream, name: str) -> Any:
    loaded = listed(_page(upstream, b"/api/ps").get("models"))
    return next((each for each in loaded if dig(each, "name") in (name, f"{name}:latest")), None)


def _in_lm_studio(upstream: Upstream, name: str) -> Any:
    models = listed(_page(upstream, b"/api/v1/models").get("models"))
    return next(
        (each for one in models for each in listed(dig(one, "loaded_instances")) if dig(each, "id") == name), None
    )


def _in_router(upstream: Upstream, name: str) -> Any:
    return _page(upstream, b"/props", urlencode({"model": name, "autoload": "false"}).encode())


def _page(upstream: Upstream, path: bytes, query: bytes = b"") -> dict[str, Any]:
    return object_in(_answer(upstream, "GET", path, query)[1])


def _answer(
    upstream: Upstream, method: str, path: bytes, query: bytes = b"", body: bytes = b""
) -> tuple[int | None, bytes]:
    headers = [(b"content-type", b"application/json")] if body else []
    if path == b"/v1/models" and any(name == "x-api-key" for name in upstream.settings.headers):
        headers.append((b"anthropic-version", b"2023-06-01"))
    if not path.startswith(b"/v1/"):
        headers.append((b"user-agent", USER_AGENT))

    async def ask() -> tuple[int | None, bytes]:
        try:
            with suppress(ProxyError):
                return await upstream.ask(method, path, query, headers, body, _MAX_SECONDS)
            return None, b""
        finally:
            await upstream.close()

    return asyncio.run(ask())
