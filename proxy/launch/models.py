"""Asking the upstream which model it has, for an agent that must be told."""

import asyncio
from contextlib import suppress
from typing import Any

from proxy.config import ConfigError
from proxy.errors import ProxyError
from proxy.repair.codec import object_in
from proxy.repair.content import dig, listed
from proxy.repair.plan import listing
from proxy.upstream.upstream import Upstream

from .keys import Key

USUAL_CONTEXT = 128_000
_MAX_OUTPUT = 32_000
_MAX_SECONDS = 5
_MAX_BYTES = 16 * 1024 * 1024
_CONTEXT_KEYS = (("meta", "n_ctx"), ("max_model_len",), ("context_length",), ("context_window",))


def model_and_limit(upstream: Upstream, key: Key, model: str | None, context: int | None) -> tuple[str, dict[str, int]]:
    status, offered = (None, {}) if model and context else asyncio.run(_offered(upstream, key.value))
    if model is None and status in (401, 403):
        raise ConfigError(f"the upstream at {upstream.address} does not accept the key. {key.note}".strip())
    if model is None:
        if len(offered) != 1:
            seen = f"offers {listing([*offered])}" if offered else "did not list its models"
            raise ConfigError(f"choose a model with --model: the upstream at {upstream.address} {seen}")
        (model,) = offered
    sizes = (dig(offered.get(model), *path) for path in _CONTEXT_KEYS)
    context = context or next((size for size in sizes if isinstance(size, int) and size > 0), USUAL_CONTEXT)
    return model, {"context": context, "output": min(_MAX_OUTPUT, context // 4)}


async def _offered(upstream: Upstream, key: str | None) -> tuple[int | None, dict[str, Any]]:
    headers = [(b"authorization", b"Bearer " + key.strip().encode())] if key else []
    status, models = None, []
    with suppress(ProxyError, TimeoutError):
        async with asyncio.timeout(_MAX_SECONDS):
            reply = await upstream.send("GET", b"/v1/models", b"", headers, b"")
            try:
                await reply.hold(_MAX_BYTES)
            finally:
                await reply.close()
            status, models = reply.status, listed(object_in(bytes(reply.held)).get("data"))
    await upstream.client.close()
    return status, {each["id"]: each for each in models if isinstance(dig(each, "id"), str)}
