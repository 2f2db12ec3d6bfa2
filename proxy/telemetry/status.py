"""The status page and its data."""

import base64
import hashlib
import re
from collections import Counter as Tally
from importlib import resources
from typing import Any

from prometheus_client import Counter

from proxy import __version__
from proxy.repair.order import RULES
from proxy.upstream.routing import Upstreams

from .reporter import Reporter

STATUS_PATH = "/_chatmend/"


def page() -> tuple[str, str]:
    """The HTML, and a content security policy that lets only its own script and style run."""
    html = (resources.files(__package__) / "status.html").read_text("utf-8")

    def allowed(tag: str) -> str:
        (source,) = re.findall(rf"<{tag}>(.*?)</{tag}>", html, re.DOTALL)
        return f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"

    policy = ["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'"]
    return html, "; ".join([*policy, allowed("script"), allowed("style")])


def data(upstreams: Upstreams, reporter: Reporter) -> dict[str, Any]:
    metrics = reporter.metrics
    repairs, new = _totals(metrics.repairs, "rule"), _totals(metrics.new_defects, "rule")
    return {
        "version": __version__,
        "upstreams": [
            {
                "name": name,
                "url": str(upstream.address),
                "path": upstreams.base_path(upstream),
                "profile": upstream.profile_label,
                "mode": upstream.settings.mode,
                "learned": {
                    model if api == "chat" else f"{model} ({api})": cures
                    for api, memory in upstream.cures.items()
                    for model, cures in memory.everything().items()
                },
            }
            for name, upstream in upstreams.by_name.items()
        ],
        "requests": _totals(metrics.requests, "outcome"),
        "rules": {
            name: {"defect": rule.defect, "lossy": rule.lossy, "repairs": repairs[name], "new": new[name]}
            for name, rule in RULES.items()
        },
        "recent": reporter.recent.as_json() if reporter.recent else [],
    }


def _totals(counter: Counter, by: str) -> Tally[str]:
    totals: Tally[str] = Tally()
    for family in counter.collect():
        for sample in family.samples:
            if sample.name.endswith("_total"):
                totals[sample.labels[by]] += int(sample.value)
    return totals
