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


class Services:
    """Raises ConfigError if the settings cannot work."""

    def __init__(self, settings: Settings, environment: Mapping[str, str], run: RunToken | None = None) -> None:
        self.settings = settings
        self.upstreams = Upstreams(settings, environment)
        holds_secret = any(each.holds_secret for each in self.upstreams.by_name.values())
        self.guard = Guard(settings.client_token, holds_secret, settings.allowed_hosts, run)
        self.load = Load(settings.max_in_flight, settings.max_buffered_bytes)
        self.body_limits = BodyLimits(settings.max_body_bytes, settings.upload_timeout)
        self.shape_limits = ShapeLimits(settings.max_depth, settings.max_messages)
        self.loops = LoopLimits(settings.loop_warn, settings.loop_nudge, settings.loop_reject, settings.loop_nudge_text)
        self.reasoning = (
            ReasoningStore(settings.recall_max_bytes, settings.reasoning_max_age) if settings.recall_reasoning else None
        )
        self.checkpoints = Checkpoints(settings.checkpoint_max_bytes) if settings.checkpoints else None
        metrics = Metrics(self.upstreams.by_name)
        metrics.in_flight.set_function(lambda: self.load.in_flight)
        metrics.buffered.set_function(lambda: self.load.buffered)
        metrics.checkpoints.set_function(lambda: self.checkpoints.filed.used if self.checkpoints else 0)
        capture = Capture(settings.capture, settings.capture_max_bytes, metrics.captures) if settings.capture else None
        renews_ids = {name for name, each in self.upstreams.by_name.items() if each.settings.unique_call_ids}
        self.reporter = Reporter(metrics, capture, settings.log_previews, settings.status_page, renews_ids)
        self.worker = Worker()
        self.sync: StoreSync | None = None
        if settings.store:
            backend = open_backend(settings.store, settings)
            self.sync = StoreSync(backend, self.upstreams.by_name.values(), self.reasoning, metrics, self.forget)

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
