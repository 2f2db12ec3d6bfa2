"""Showing the user what was learned, and forgetting it."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any, TypeVar

from proxy.errors import ProxyError
from proxy.learning.entry import CureEntry
from proxy.learning.overrides import combine
from proxy.store import records
from proxy.store.backend import Backend, Key
from proxy.store.records import Subject
from proxy.store.store import Store, reason
from proxy.telemetry.conversations import Card

from .services import Services

_T = TypeVar("_T")


async def describe(services: Services) -> dict[str, Any]:
    """What this process holds, and what any has put in the store. It has no message text."""
    entries: dict[Key, tuple[Subject, CureEntry]] = {}
    for upstream in services.upstreams.by_name.values():
        for api, memory in upstream.cures.items():
            for model, owner, entry in memory.entries():
                subject = Subject(str(upstream.address), api, model, owner)
                entries[subject.key] = subject, entry
    if services.sync is None:
        return _description("memory", entries.values(), 0 if services.reasoning is None else services.reasoning.used)

    def read(backend: Backend) -> dict[str, Any]:
        for key, value in backend.items("cures"):
            if held := records.read_cures(value):
                entries["cures", key] = held
        return _description(backend.label, entries.values(), backend.used("reasoning"))

    return await _unless_it_fails(services.sync.store, services.sync.store.inspect(read))


async def forget(services: Services, model: str | None) -> None:
    """A model's cures, or else all cures and all reasoning."""
    services.forget(model)
    if services.sync:
        await _unless_it_fails(services.sync.store, asyncio.to_thread(services.sync.store.forget, model))


def forget_on_card(services: Services, number: str, rule: str) -> None:
    """One cure or guess of the conversation that this card of the status page shows."""
    latest = card_numbered(services, number).latest
    if latest.api and latest.scope:
        services.upstreams.by_name[latest.upstream].cures[latest.api].forget(latest.scope, rule)


def card_numbered(services: Services, number: str) -> Card:
    for card in services.reporter.conversations.cards():
        if str(card.number) == number and card.key.upstream in services.upstreams.by_name:
            return card
    raise ProxyError("not_found", "that conversation is no longer shown")


async def _unless_it_fails(store: Store, work: Awaitable[_T]) -> _T:
    try:
        return await work
    except Exception as error:
        raise ProxyError("store_unavailable", f"the store {store.backend.label} failed: {reason(error)}") from None


def _description(place: str, entries: Iterable[tuple[Subject, CureEntry]], reasoning_bytes: int) -> dict[str, Any]:
    models: dict[Subject, dict[str, Any]] = {}
    for subject, entry in sorted(entries, key=lambda pair: pair[0][:3]):
        if not entry.rules:
            continue
        about = {"upstream": subject.upstream, "api": subject.api, "model": subject.model}
        blank: dict[str, Any] = {"rules": {}, "keys": {}, "conversations": {}, "guesses": {}}
        shown = models.setdefault(subject._replace(owner=None), {**about, **blank})
        if subject.reach != "conversation":
            shown["rules"] = combine(shown["rules"], entry.rules)
            for rule in entry.rules if subject.reach == "key" else ():
                shown["keys"][rule] = shown["keys"].get(rule, 0) + 1
        else:
            for rule in filter(entry.rules.get, entry.rules):
                shown["conversations"][rule] = shown["conversations"].get(rule, 0) + 1
                if rule in entry.guessed:
                    shown["guesses"][rule] = shown["guesses"].get(rule, 0) + 1
    return {"store": place, "models": list(models.values()), "reasoning_bytes": reasoning_bytes}
