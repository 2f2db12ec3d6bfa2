"""Asking the upstream what it offers, before an agent is started on it."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from proxy.apis.api import Api
from proxy.codec import object_in
from proxy.errors import ProxyError
from proxy.history.content import dig, listed
from proxy.upstream.upstream import Upstream

_MAX_SECONDS = 5
_CONTEXT_KEYS = (("meta", "n_ctx"), ("max_model_len",), ("context_length",), ("context_window",))


@dataclass(frozen=True)
class Offer:
    models: dict[str, Any] = field(default_factory=dict)
    status: int | None = None  # of the list of models
    lacks_api: bool = False

    def context_of(self, model: str | None) -> int | None:
        """A server with one model answers to any name."""
        about = next(iter(self.models.values())) if len(self.models) == 1 else self.models.get(model or "")
        sizes = (dig(about, *path) for path in _CONTEXT_KEYS)
        return next((size for size in sizes if type(size) is int and size > 0), None)


def offer_of(upstream: Upstream, api: Api | None) -> Offer:
    """With `api`, its path is tried too, with an empty object that no server would run a model on."""

    async def ask() -> Offer:
        status, body = await _answer(upstream, "GET", b"/v1/models", b"")
        models = {each["id"]: each for each in listed(object_in(body).get("data")) if isinstance(dig(each, "id"), str)}
        on_path, words = await _answer(upstream, "POST", api.path.encode(), b"{}") if api else (None, b"")
        await upstream.close()
        # Some say 404 of a model that they lack.
        return Offer(models, status, on_path in (404, 405, 501) and b"model" not in words.lower())

    return asyncio.run(ask())


async def _answer(upstream: Upstream, method: str, path: bytes, body: bytes) -> tuple[int | None, bytes]:
    headers = [(b"content-type", b"application/json")] if body else []
    if path == b"/v1/models" and any(name == "x-api-key" for name in upstream.settings.headers):
        headers.append((b"anthropic-version", b"2023-06-01"))
    with suppress(ProxyError):
        return await upstream.ask(method, path, b"", headers, body, _MAX_SECONDS)
    return None, b""
