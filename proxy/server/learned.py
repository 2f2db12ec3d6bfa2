"""Showing the user what was learned, and forgetting it."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from proxy.errors import ProxyError
from proxy.learning.memory import Entry
from proxy.store import records
from proxy.store.backend import Backend
from proxy.store.records import Subject
from proxy.store.store import Store, reason

from .services import Services

_T = TypeVar("_T")


async def describe(services: Services) -> dict[str, Any]:
    """With a store, what any process has put there. It holds no message text."""
    if services.keeper is None:
        in_memory = [
            (Subject(str(upstream.address), api, model, conversation), entry)
            for upstream in services.upstreams.by_name.values()
            for api, memory in upstream.cures.items()
            for model, conversation, entry in memory.entries()
        ]
        return _description("memory", in_memory, services.reasoning.used if services.reasoning is not None else 0)

    def read(backend: Backend) -> dict[str, Any]:
        stored = filter(None, (records.read_cures(value) for _, value in backend.items("cures")))
        return _description(backend.label, stored, backend.used("reasoning"))

    return await _with_store(services.keeper.store, read)


async def forget(services: Services, model: str | None) -> None:
    """A model's cures, or else all cures and all reasoning."""
    if services.keeper:
        store = services.keeper.store

        def remove(backend: Backend) -> None:
            if model is None:
                backend.clear("cures")
                backend.clear("reasoning")
                store.mark_forgotten("reasoning")
            else:
                backend.put(
                    {("cures", key): None for key, held in backend.items("cures") if records.model_of(held) == model}
                )
            store.mark_forgotten("cures")

        await _with_store(store, remove)
    for upstream in services.upstreams.by_name.values():
        for memory in upstream.cures.values():
            memory.clear(model)
    if model is None and services.reasoning is not None:
        services.reasoning.clear()
    if model is None and services.checkpoints:  # they hold reasoning too
        services.checkpoints.filed.clear()


async def _with_store(store: Store, work: Callable[[Backend], _T]) -> _T:
    try:
        return await store.settled(work)
    except Exception as error:
        raise ProxyError("store_unavailable", f"the store {store.backend.label} failed: {reason(error)}") from None


def _description(place: str, entries: Iterable[tuple[Subject, Entry]], reasoning_bytes: int) -> dict[str, Any]:
    models: dict[Subject, dict[str, Any]] = {}
    for subject, entry in sorted(entries, key=lambda pair: pair[0][:3]):
        if not entry.rules:
            continue
        about = {"upstream": subject.upstream, "api": subject.api, "model": subject.model}
        shown = models.setdefault(subject._replace(conversation=None), {**about, "rules": {}, "conversations": {}})
        if subject.conversation is None:
            shown["rules"] = entry.rules
        else:
            for rule in filter(entry.rules.get, entry.rules):
                shown["conversations"][rule] = shown["conversations"].get(rule, 0) + 1
    return {"store": place, "models": list(models.values()), "reasoning_bytes": reasoning_bytes}
