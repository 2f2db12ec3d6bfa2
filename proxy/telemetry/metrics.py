"""Prometheus metrics. No label takes a value that a client chooses."""

import functools
import itertools
from collections import Counter as Tally
from collections.abc import Callable, Iterable
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
)
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from proxy.apis import APIS, RULES
from proxy.errors import STATUS_BY_CODE
from proxy.history.records import Repair
from proxy.learning.unrelated import Unrelated
from proxy.replies.rules import REPLY_RULES

from .outcome import Findings, LoopAction, Outcome, OutcomeKind, RefusalResult
from .stderr import STDERR

_USUAL_STATUSES = ("200", "400", "401", "403", "429", "500", "502", "503", "504", "529")


class _DroppedLogLines(Collector):
    def collect(self) -> Iterable[CounterMetricFamily]:
        yield CounterMetricFamily("chatmend_log_lines_dropped", "Log lines that could not be written.", STDERR.dropped)


class Metrics:
    def __init__(self, upstreams: Iterable[str]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_DroppedLogLines())
        self._series: list[tuple[Counter | Histogram, dict[str, Iterable[str]]]] = []
        names: tuple[str, ...] = ()  # `add_upstreams` gives them.

        def counter(name: str, meaning: str, **labels: Iterable[str]) -> Counter:
            self._series.append((made := Counter(f"chatmend_{name}", meaning, list(labels), registry=registry), labels))
            return made

        def histogram(name: str, meaning: str, *buckets: float) -> Callable[[str], Histogram]:
            made = Histogram(f"chatmend_{name}", meaning, ["upstream"], registry=registry, buckets=buckets)
            self._series.append((made, {"upstream": names}))
            return functools.cache(made.labels)

        self.requests = counter("requests", "Requests, by outcome.", upstream=names, outcome=get_args(OutcomeKind))
        self.api_requests = counter("api_requests", "Requests to an API that is repaired.", upstream=names, api=APIS)
        self.repairs = counter("repairs", "Repairs, once for each client request.", rule=RULES, upstream=names)
        self.new_defects = counter("new_defects", "Defects not seen before.", rule=RULES, upstream=names)
        self.rule_errors = counter("rule_errors", "Rules that raised.", rule=RULES, upstream=names)
        self.cures = counter("cures", "Rules learned from a refusal.", rule=RULES, upstream=names)
        self.refusals = counter("refusals", "Refused requests.", upstream=names, result=get_args(RefusalResult))
        self.unrelated = counter(
            "unrelated_refusals", "Refusals that are not about the history.", upstream=names, kind=get_args(Unrelated)
        )
        self.guesses = counter("guesses", "Attempts that were a guess.", upstream=names, result=["accepted", "refused"])
        self.left_out = counter("left_out_characters", "Characters left out so that a request fits.", upstream=names)
        self.late_errors = counter("late_errors", "Replies that opened with an error behind a 200.", upstream=names)
        self.reply_defects = counter("reply_defects", "Defects in replies.", rule=REPLY_RULES, upstream=names)
        self.reply_repairs = counter("reply_repairs", "Those that were mended.", rule=REPLY_RULES, upstream=names)
        self.repeating = counter("repeating_requests", "Requests that end in one call many times over.", upstream=names)
        self.responses = counter(
            "upstream_responses", "Upstream replies, by status.", upstream=names, status=_USUAL_STATUSES
        )
        codes = [f"chatmend_{code}" for code in STATUS_BY_CODE]
        self.errors = counter("errors", "Errors that chatmend itself answered with.", upstream=names, code=codes)
        self.cut_replies = counter(
            "cut_replies", "Replies that the upstream cut, or that met read_timeout.", upstream=names
        )
        self.loops = counter(
            "runaway_loops", "Requests past a loop threshold.", upstream=names, action=get_args(LoopAction)
        )
        self.lookups = counter(
            "reasoning_lookups", "Turns whose reasoning was sought.", upstream=names, result=["hit", "miss"]
        )
        self.replaced_ids = counter("call_ids_replaced", "Calls in replies given a fresh id.", upstream=names)
        self.resumes = counter(
            "checkpoint_lookups", "Requests for which a checkpoint was sought.", upstream=names, result=["hit", "miss"]
        )
        self.store_lookups = Counter("chatmend_store_lookups", "Batched look-ups in the store.", registry=registry)
        self.store_errors = counter("store_errors", "Uses of the store that failed.", operation=["read", "write"])
        self.captures = counter("captures", "Requests to capture.", result=["saved", "dropped"])
        self.repair_time = histogram(
            "repair_seconds",
            "Time to decode, repair and encode.",
            0.0005,
            0.001,
            0.0025,
            0.005,
            0.01,
            0.05,
            0.25,
            1,
        )
        self.first_byte = histogram(
            "time_to_first_byte_seconds",
            "From sending to the reply's headers.",
            0.05,
            0.25,
            1,
            2.5,
            5,
            15,
            60,
            300,
        )
        self.empties = histogram(
            "trailing_empty_assistants", "Empty assistant turns at a request's end.", 0, 1, 2, 5, 10, 24, 100
        )
        self.in_flight = Gauge("chatmend_requests_in_flight", "Requests being relayed.", registry=registry)
        self.buffered = Gauge("chatmend_buffered_bytes", "Request bytes held in memory.", registry=registry)
        self.checkpoints = Gauge("chatmend_checkpoint_bytes", "About what checkpoints hold.", registry=registry)
        # Every request finds these series, and labels() is slow at it.
        self._requests, self._responses = functools.cache(self.requests.labels), functools.cache(self.responses.labels)
        self._api_requests = functools.cache(self.api_requests.labels)
        self._lookups = functools.cache(self.lookups.labels)
        self._resumes, self._repairs = functools.cache(self.resumes.labels), functools.cache(self.repairs.labels)

        self.add_upstreams(upstreams)

    def add_upstreams(self, names: Iterable[str]) -> None:
        """Start every series at 0, so that increase() sees the first event."""
        for metric, labels in self._series:
            for values in itertools.product(*(names if key == "upstream" else each for key, each in labels.items())):
                metric.labels(*values)

    def count_response(self, upstream: str, status: int) -> None:
        self._responses(upstream, status).inc()

    def record(self, outcome: Outcome, new: list[Repair]) -> None:
        upstream = outcome.upstream
        self._requests(upstream, outcome.kind).inc()
        if outcome.api:
            self._api_requests(upstream, outcome.api).inc()
        if outcome.first_byte_seconds is not None:
            self.first_byte(upstream).observe(outcome.first_byte_seconds)
        if outcome.error:
            self.errors.labels(upstream, f"chatmend_{outcome.error.code}").inc()
        if outcome.refusal:
            self.refusals.labels(upstream, outcome.refusal.result).inc()
            if outcome.refusal.kind:
                self.unrelated.labels(upstream, outcome.refusal.kind).inc()
        if outcome.guesses:
            self.guesses.labels(upstream, "accepted").inc(outcome.cured_by_guess)
            self.guesses.labels(upstream, "refused").inc(outcome.guesses - outcome.cured_by_guess)
        for rule in outcome.cures:
            self.cures.labels(rule, upstream).inc()
        if new:
            for rule, count in Tally(repair.rule for repair in new).items():
                self.new_defects.labels(rule, upstream).inc(count)
        if outcome.findings:
            self.repair_time(upstream).observe(outcome.repair_seconds)
            self._record_findings(upstream, outcome.findings)

    def _record_findings(self, upstream: str, findings: Findings) -> None:
        self.empties(upstream).observe(findings.trailing_empties)
        if findings.repairs:
            for rule, count in findings.counts().items():
                self._repairs(rule, upstream).inc(count)
        if findings.tally.left_out:
            self.left_out.labels(upstream).inc(findings.tally.left_out)
        if findings.resumed is not None:
            self._resumes(upstream, "hit" if findings.resumed else "miss").inc()
        if findings.failed_rule:
            self.rule_errors.labels(findings.failed_rule, upstream).inc()
        if findings.loop_action:
            self.loops.labels(upstream, findings.loop_action).inc()
        if findings.reasoning_hits or findings.reasoning_misses:
            self._lookups(upstream, "hit").inc(findings.reasoning_hits)
            self._lookups(upstream, "miss").inc(findings.reasoning_misses)


def totals(counter: Counter, by: str) -> Tally[str]:
    sums: Tally[str] = Tally()
    for family in counter.collect():
        for sample in family.samples:
            if sample.name.endswith("_total"):
                sums[sample.labels[by]] += int(sample.value)
    return sums
