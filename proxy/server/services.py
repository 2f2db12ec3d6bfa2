"""What all requests share."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from proxy.config import Settings
from proxy.replies.reasoning_store import ReasoningStore
from proxy.telemetry.reporter import Reporter
from proxy.upstream.routing import Upstreams

from .guard import Guard
from .limits import Load


class Services:
    """Raises ConfigError if the settings cannot work."""

    def __init__(self, settings: Settings, environment: Mapping[str, str]) -> None:
        self.settings = settings
        self.upstreams = Upstreams(settings, environment)
        self.guard = Guard(settings, self.upstreams)
        self.load = Load(settings)
        self.reporter = Reporter(settings, self.upstreams.by_name)
        self.reporter.metrics.in_flight.set_function(lambda: self.load.in_flight)
        self.reporter.metrics.buffered.set_function(lambda: self.load.buffered)
        self.reasoning = ReasoningStore(settings.recall_max_bytes, settings.recall_max_age)
        # One thread, so that only one large request is unpacked in memory at a time.
        self.worker = ThreadPoolExecutor(1, "repair")

    async def close(self) -> None:
        for upstream in self.upstreams.by_name.values():
            await upstream.transport.aclose()
        self.worker.shutdown(cancel_futures=True)
        if self.reporter.capture:
            self.reporter.capture.close()
