"""A warning at start-up for an upstream that takes no connection. It sends nothing, and nothing waits for it."""

import socket
import threading

import structlog

from proxy.upstream.failures import why_unreachable
from proxy.upstream.proxied import proxy_for
from proxy.upstream.upstream import Upstream

_ADVICE = "Start the server, or correct --upstream. chatmend keeps running, and tries again with each request."

log = structlog.get_logger()


def warn_if_unreachable(upstream: Upstream) -> None:
    if not proxy_for(upstream.address.origin):  # a direct connection would say nothing about that route
        threading.Thread(target=_connect, args=(upstream,), name="reachable", daemon=True).start()


def _connect(upstream: Upstream) -> None:
    origin = upstream.address.origin
    port = origin.port or (443 if origin.scheme == "https" else 80)
    try:
        socket.create_connection((origin.raw_host.decode(), port), upstream.settings.connect_timeout).close()
    except (OSError, UnicodeError) as error:
        reason = "no answer" if isinstance(error, TimeoutError) else why_unreachable(error, None)
        about = {"upstream": upstream.name, "url": str(upstream.address)}
        log.warning("the upstream does not take connections", **about, reason=reason, advice=_ADVICE)
