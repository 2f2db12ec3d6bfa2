"""What all requests share. The settings are taken apart here, so that each part gets only its own."""

import asyncio
from collections.abc import Mapping

from proxy.config import Settings
from proxy.pipeline.checkpoints import Checkpoints
from proxy.pipeline.policy import LoopLimits, ShapeLimits
from proxy.pipeline.worker import Worker
from proxy.replies.recall import ReasoningStore
from proxy.store.opening import open_backend
from proxy.telemetry.capture import Capture
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.reporter import Reporter
from proxy.upstream.routing import Upstreams

from .body import BodyLimits, Load
from .guard import Guard, RunToken
from .store_sync import StoreSync


def guard_for(settings: Settings, upstreams: Upstreams, run: RunToken | None = None) -> Guard:
    holds_secret = any(each.holds_secret for each in upstreams.by_name.values())
    return Guard(settings.client_token, holds_secret, settings.allowed_hosts, run)


class Services:
    """Raises ConfigError if the settings cannot work."""

    def __init__(self, settings: Settings, environment: Mapping[str, str], run: RunToken | None = None) -> None:
        self.upstreams = Upstreams(settings, environment)
        self.guard = guard_for(settings, self.upstreams, run)
        self.load = Load(settings.max_in_flight, settings.max_buffered_bytes)
        self._take_limits(settings)
        self.reasoning = (
            ReasoningStore(settings.recall_max_bytes, settings.reasoning_max_age) if settings.recall_reasoning else None
        )
        self.checkpoints = Checkpoints(settings.checkpoint_max_bytes) if settings.checkpoints else None
        metrics = Metrics(self.upstreams.by_name)
        metrics.in_flight.set_function(lambda: self.load.in_flight)
        metrics.buffered.set_function(lambda: self.load.buffered)
        metrics.checkpoints.set_function(lambda: self.checkpoints.filed.used if self.checkpoints else 0)
        capture = Capture(settings.capture, settings.capture_max_bytes, metrics.captures) if settings.capture else None
        self.reporter = Reporter(metrics, capture, settings.status_page)
        self._tell_reporter()
        self.worker = Worker()
        self.sync: StoreSync | None = None
        if settings.store:
            backend = open_backend(settings.store, settings)
            self.sync = StoreSync(backend, self.reasoning, metrics, self.forget)
            self.sync.follow(self.upstreams.by_name.values())

    async def reload(self, settings: Settings, upstreams: Upstreams) -> None:
        """Take new settings. An upstream that keeps its name and its address keeps what was learned of it."""
        before, self.upstreams = self.upstreams, upstreams
        for name, upstream in upstreams.by_name.items():
            if (old := before.by_name.get(name)) and str(old.address) == str(upstream.address):
                upstream.cures, upstream.announced = old.cures, old.announced
        guard, self.guard = self.guard, guard_for(settings, upstreams)
        if guard.page_is_open and self.guard.page_is_open:
            self.guard.page_token = guard.page_token
        self._take_limits(settings)
        self.reporter.metrics.add_upstreams(upstreams.by_name)
        self._tell_reporter()
        if self.sync:
            self.sync.follow(upstreams.by_name.values())
        for old in before.by_name.values():
            await old.close()

    def _take_limits(self, settings: Settings) -> None:
        self.settings = settings
        self.load.limit_to(settings.max_in_flight, settings.max_buffered_bytes)
        self.body_limits = BodyLimits(settings.max_body_bytes, settings.upload_timeout)
        self.shape_limits = ShapeLimits(settings.max_depth, settings.max_messages)
        self.loops = LoopLimits(settings.loop_warn, settings.loop_nudge, settings.loop_reject, settings.loop_nudge_text)

    def _tell_reporter(self) -> None:
        renews_ids = {name for name, each in self.upstreams.by_name.items() if each.settings.unique_call_ids}
        self.reporter.configure(self.settings.log_previews, self.settings.log_requests, renews_ids)

    def start(self) -> None:
        """Optional. It spares the first request the wait for a connection to the store."""
        if self.sync:
            self.sync.store.start()

    def forget(self, model: str | None) -> None:
        """From this process's memory: a model's cures, or else everything."""
        for upstream in self.upstreams.by_name.values():
            for memory in upstream.cures.values():
                memory.clear(model)
        if model is None and self.reasoning is not None:
            self.reasoning.clear()
        if model is None and self.checkpoints:  # they hold reasoning too
            self.checkpoints.filed.clear()

    async def close(self) -> None:
        for upstream in self.upstreams.by_name.values():
            await upstream.close()
        self.worker.close()
        if self.sync:
            await asyncio.to_thread(self.sync.store.close)
        if self.reporter.capture:
            self.reporter.capture.close()
