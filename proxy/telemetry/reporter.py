"""Hands each Outcome to every view."""

from collections.abc import Iterable

import structlog

from proxy.config import Settings

from . import logs
from .capture import Capture
from .identity import SeenDefects
from .metrics import Metrics
from .outcome import Outcome
from .recent import Recent

log = structlog.get_logger()


class Reporter:
    def __init__(self, settings: Settings, upstreams: Iterable[str]) -> None:
        self.metrics = Metrics(upstreams)
        self.recent = Recent() if settings.status_page else None
        folder = settings.capture
        self.capture = Capture(folder, settings.capture_max_bytes, self.metrics.captures) if folder else None
        self._previews = settings.log_previews
        self._seen = SeenDefects()
        self._warned_apis: set[bytes] = set()

    def record(self, outcome: Outcome) -> None:
        """Never raises: a bug in a view must not fail the request."""
        try:
            self._record(outcome)
        except Exception as error:
            log.error("reporting raised", request_id=outcome.request_id, error=logs.where_raised(error))

    def _record(self, outcome: Outcome) -> None:
        findings, new = outcome.findings, []
        if findings:
            pairs = zip(findings.repairs, findings.fingerprints, strict=True)
            new = [repair for repair, mark in pairs if self._seen.is_new(outcome.upstream, findings.conversation, mark)]
        self.metrics.record(outcome, new)
        logs.write(outcome, new, self._previews)
        if self.recent:
            self.recent.add(outcome)
        worth_keeping = outcome.refusal or any(repair.corruption for repair in new)
        if self.capture and worth_keeping and findings and not findings.unparsed:
            self.capture.save(outcome)

    def note_other_post(self, path: bytes) -> None:
        for api in (b"/responses", b"/messages"):
            if path.endswith(api) and api not in self._warned_apis:
                self._warned_apis.add(api)
                log.warning("this API passes through unrepaired; only /chat/completions is repaired", api=api.decode())
