"""Keeps the memory of this process and the store in step. Requests read only the memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from time import monotonic

from proxy.learning.entry import CureEntry
from proxy.learning.memory import MAX_CONVERSATIONS, CureMemory, all_owners_of
from proxy.learning.notes import Scope, turns_in
from proxy.lru import Lru
from proxy.pipeline.prepare import Prepared
from proxy.replies.recall import ReasoningStore, Recall
from proxy.store import records
from proxy.store.backend import Backend, Key
from proxy.store.records import Subject
from proxy.store.store import Store
from proxy.telemetry.metrics import Metrics
from proxy.upstream.upstream import Upstream

_RENEW_SECONDS = 600
_MAX_ASKED = 50_000
_ASKS = 2  # for a turn's reasoning, because another replica's write may still be on its way the first time


@dataclass(slots=True)
class _Visit:
    """A conversation's latest request to this process."""

    turns: int | None = None  # the model's; None until the store has been asked about it
    asked_at: float = -float("inf")
    renewed_at: float = -float("inf")


class StoreSync:
    def __init__(
        self,
        backend: Backend,
        reasoning: ReasoningStore | None,
        metrics: Metrics,
        on_forgotten: Callable[[str | None], None],
    ) -> None:
        self.store = Store(backend, lambda operation: metrics.store_errors.labels(operation).inc(), on_forgotten)
        self._reasoning = reasoning
        self._lookups = metrics.store_lookups
        self._renew_after = min(_RENEW_SECONDS, reasoning.max_idle / 10) if reasoning is not None else _RENEW_SECONDS
        self._visits: Lru[Key, _Visit] = Lru(4 * MAX_CONVERSATIONS)
        self._asked: Lru[bytes, int] = Lru(_MAX_ASKED)
        if reasoning is not None:
            reasoning.on_reply = self._save_reply

    def follow(self, upstreams: Iterable[Upstream]) -> None:
        """Save what is learned of these."""
        for upstream in upstreams:
            upstream.on_announced = partial(self._save_server, upstream)
            for api, memory in upstream.cures.items():
                memory.on_change = partial(self._save_cures, upstream, api)

    async def catch_up(
        self, upstream: Upstream, api: str, scope: Scope, attempt: Prepared, with_reasoning: bool
    ) -> bool:
        """Fetch, in one look-up, what this request may lack. True if it has to be prepared again."""
        subjects, turns = _subjects(upstream, api, scope), turns_in(attempt.findings.roles)
        visit = self._visits.get(key := subjects[2].key) or _Visit()
        self._visits.put(key, visit)
        # With one more turn than last time, no other process has answered a request of this conversation.
        was_elsewhere = visit.turns is None or not 0 <= turns - visit.turns <= 1
        with_cures = was_elsewhere or monotonic() - visit.asked_at > self._renew_after  # or it might renew stale ones
        missing = self._worth_asking_for(attempt.recall) if with_reasoning else []
        keys: list[Key] = [("reasoning", each) for pair in missing for each in pair if each]
        if with_cures:
            keys += [*(each.key for each in subjects), records.server_key(subjects[0].upstream)]
        if (found := await self._look_up(keys)) is None:
            return False
        visit.turns = turns
        is_changed = self._adopt_reasoning(missing, found)
        if with_cures:
            visit.asked_at = monotonic()
            is_changed |= upstream.recall_announced(records.read_server(found.get(keys[-1], b"")))
            is_changed |= _adopt_cures(upstream, subjects, found)
        if not is_changed and monotonic() - visit.renewed_at > self._renew_after:
            visit.renewed_at = monotonic()
            self._renew(upstream, subjects, upstream.cures[api], attempt.recall)
        return is_changed

    async def before_learning(self, upstream: Upstream, api: str, scope: Scope) -> None:
        """What is about to be learned must not be written over what another process has learned meanwhile."""
        subjects = _subjects(upstream, api, scope)
        _adopt_cures(upstream, subjects, await self._look_up([each.key for each in subjects]) or {})

    async def _look_up(self, keys: list[Key]) -> dict[Key, bytes] | None:
        if not keys:
            return {}
        self._lookups.inc()
        return await self.store.get(keys)

    def _worth_asking_for(self, recall: Recall | None) -> list[tuple[bytes, bytes | None]]:
        missing = recall.cursor.missing if recall else ()
        asked = self._asked.peek([in_place for in_place, _ in missing]) if missing else ()
        return [pair for pair, times in zip(missing, asked, strict=True) if (times or 0) < _ASKS]

    def _adopt_reasoning(self, missing: list[tuple[bytes, bytes | None]], found: dict[Key, bytes]) -> bool:
        is_changed = False
        for in_place, by_id in missing:
            own, other = (records.read_reasoning(found.get(("reasoning", each or b""))) for each in (in_place, by_id))
            self._asked.put(in_place, 0 if own or other else (self._asked.get(in_place) or 0) + 1)
            if (own or other) and self._reasoning is not None:
                self._reasoning.put(in_place, own or other)
                is_changed = True
                if not own:  # so that every replica finds the same from now on
                    self._save_reply({in_place: other})
        return is_changed

    def _renew(
        self, upstream: Upstream, subjects: Iterable[Subject], memory: CureMemory, recall: Recall | None
    ) -> None:
        """What is in use is written again now and then. That keeps it from ageing, and refills an emptied store."""
        fresh: dict[Key, bytes] = {}
        for each in subjects:
            if (entry := memory.entry(each.model, each.owner)) and (
                each.reach == "conversation" or self._is_due(each.key)
            ):
                fresh[each.key] = records.write_cures(each, entry)
        if upstream.announced and self._is_due(records.server_key(str(upstream.address))):
            self._save_server(upstream)
        turns = zip(recall.cursor.keys, recall.cursor.texts, strict=True) if recall else ()
        fresh |= {("reasoning", key): records.write_reasoning(text) for key, text in turns if text}
        if fresh:
            self.store.put(fresh)

    def _is_due(self, shared: Key) -> bool:
        visit = self._visits.get(shared)
        if is_due := visit is None or monotonic() - visit.renewed_at > self._renew_after:
            self._visits.put(shared, _Visit(renewed_at=monotonic()))
        return is_due

    def _save_reply(self, texts: dict[bytes, str | None]) -> None:
        for key in (key for key, text in texts.items() if text is None):  # no other process can have any either
            self._asked.put(key, _ASKS)
        if said := {key: records.write_reasoning(text) for key, text in texts.items() if text is not None}:
            self.store.put({("reasoning", key): value for key, value in said.items()})

    def _save_cures(self, upstream: Upstream, api: str, model: str, owner: str | None, entry: CureEntry) -> None:
        subject = Subject(str(upstream.address), api, model, owner)
        self.store.put({subject.key: records.write_cures(subject, entry)})

    def _save_server(self, upstream: Upstream) -> None:
        address = str(upstream.address)
        self.store.put({records.server_key(address): records.write_server(address, upstream.announced)})


def _subjects(upstream: Upstream, api: str, scope: Scope) -> list[Subject]:
    """Return the model, the API key's use of it, and then the conversation under each of its names."""
    return [Subject(str(upstream.address), api, scope.model, each) for each in all_owners_of(scope)]


def _adopt_cures(upstream: Upstream, subjects: list[Subject], found: dict[Key, bytes]) -> bool:
    is_changed = False
    for each in subjects if upstream.settings.learn else ():
        if held := records.read_cures(found.get(each.key, b"")):
            is_changed |= upstream.cures[each.api].adopt(each.model, each.owner, held[1])
    return is_changed
