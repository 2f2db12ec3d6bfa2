"""Hands each Outcome to every view."""

import structlog

from proxy.errors import where_raised

from . import logs
from .capture import Capture
from .metrics import Metrics
from .outcome import Outcome
from .recent import Recent
from .seen import SeenDefects

log = structlog.get_logger()


class Reporter:
    def __init__(self, metrics: Metrics, recent: Recent | None, capture: Capture | None, previews: bool) -> None:
        self.metrics = metrics
        self.recent = recent
        self.capture = capture
        self._previews = previews
        self._seen = SeenDefects()

    def record(self, outcome: Outcome) -> None:
        """Never raises: a bug in a view must not fail the request."""
        try:
            self._record(outcome)
        except Exception as error:
            log.error("reporting raised", request_id=outcome.request_id, error=where_raised(error))

    def _record(self, outcome: Outcome) -> None:
        findings = outcome.findings
        new = self._seen.new_in(outcome.upstream, findings) if findings and findings.repairs else []
        self.metrics.record(outcome, new)
        logs.write(outcome, new, self._previews)
        if self.recent:
            self.recent.add(outcome)
        refused = outcome.refusal and outcome.refusal.kind not in ("key", "quota")  # those say nothing of the body
        worth_keeping = refused or any(repair.corruption for repair in new)
        if self.capture and worth_keeping and findings and not findings.unparsed:
            self.capture.save(outcome)

    def note_late_error(self, upstream: str, conversation: str, model: str, body: str) -> None:
        self.metrics.late_errors.labels(upstream).inc()
        logs.write_late_error(upstream, conversation, model, body, self._previews)
