"""Finding out at start-up whether an upstream takes connections. Nothing is sent."""

import threading

import structlog

from proxy.upstream.failures import why_no_connection
from proxy.upstream.proxied import proxy_for
from proxy.upstream.upstream import Upstream

_ADVICE = "Start the server, or correct --upstream. chatmend keeps running, and tries again with each request."

log = structlog.get_logger()


def why_down(upstream: Upstream) -> str | None:
    origin = upstream.address.origin
    # A direct connection would say nothing about the route through an outgoing proxy.
    return None if proxy_for(origin) else why_no_connection(origin, upstream.settings.connect_timeout)


def warn_if_unreachable(upstream: Upstream) -> None:
    """Nothing waits for it."""

    def check() -> None:
        if reason := why_down(upstream):
            about = {"upstream": upstream.name, "url": str(upstream.address)}
            log.warning("the upstream does not take connections", **about, reason=reason, advice=_ADVICE)

    threading.Thread(target=check, name="reachable", daemon=True).start()
