"""The status page and its data."""

import base64
import hashlib
from importlib import resources
from typing import Any

from proxy import __version__
from proxy.apis import RULES
from proxy.upstream.routing import Upstreams

from .cards import card_as_json
from .metrics import totals
from .reporter import Reporter

STATUS_PATH = "/_chatmend/"


def page() -> tuple[str, str]:
    """The HTML with its style and script inside, and a content security policy that lets only those run."""
    folder = resources.files(__package__) / "page"
    html = (folder / "status.html").read_text("utf-8")
    policy = ["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'"]
    for tag, names in (("style", ["status.css"]), ("script", ["patch.js", "strip.js", "cards.js", "status.js"])):
        source = "".join((folder / name).read_text("utf-8") for name in names)
        html = html.replace(f"<{tag}></{tag}>", f"<{tag}>{source}</{tag}>")
        policy.append(f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'")
    return html, "; ".join(policy)


def data(upstreams: Upstreams, reporter: Reporter, has_token: bool, in_flight: int) -> dict[str, Any]:
    metrics = reporter.metrics
    repairs, new = totals(metrics.repairs, "rule"), totals(metrics.new_defects, "rule")
    return {
        "version": __version__,
        "started": reporter.started,
        "upstreams": [
            {
                "name": name,
                "url": str(upstream.address),
                "path": upstreams.base_path(upstream),
                "profile": upstream.profile_label,
                "mode": upstream.settings.mode,
                "mends_replies": upstream.mends,
                "token": None if not has_token else "key" if upstream.holds_key else "header",
                "advice": " ".join(reporter.notices.get(name, ())) or None,
                "learned": {
                    f"{model} ({api})": cures
                    for api, memory in upstream.cures.items()
                    for model, cures in memory.everything().items()
                },
            }
            for name, upstream in upstreams.by_name.items()
        ],
        "requests": totals(metrics.requests, "outcome"),
        "rules": {
            name: {
                "defect": rule.defect,
                "lossy": rule.lossy,
                "loss": rule.loss,
                "repairs": repairs[name],
                "new": new[name],
            }
            for name, rule in RULES.items()
        },
        "totals": reporter.conversations.totals(),
        "mended_replies": reporter.mended_lines(),
        "in_flight": in_flight,
        "conversations": [
            card_as_json(card, upstreams.by_name[card.key.upstream].cures.get(card.key.api or ""))
            for card in reporter.conversations.cards()
            if card.key.upstream in upstreams.by_name  # A reload may have removed it.
        ],
        "left_out": reporter.conversations.left_out(),
    }
