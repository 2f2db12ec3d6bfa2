"""Taking a port, and handing it to a successor without refusing a connection."""

import contextlib
import errno
import socket
import sys
from functools import partial

import httpx

from proxy.config import ConfigError

BACKLOG = 2048
_CAN_SHARE = sys.platform == "linux"


def listen(host: str, port: int, setting: str) -> socket.socket:
    """Bind the port. One that is in use is shared only with a chatmend that is shutting down."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    create = partial(socket.create_server, (host, port), family=family, backlog=BACKLOG, dualstack_ipv6=host == "::")
    try:
        try:
            return create()
        except OSError as error:
            if not (_CAN_SHARE and error.errno == errno.EADDRINUSE and _is_shutting_down(host, port)):
                raise
        return create(reuse_port=True)
    except (OSError, TypeError, ValueError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        hint = "; choose another port" * (getattr(error, "errno", None) == errno.EADDRINUSE)
        raise ConfigError(f"{setting}: cannot listen on {host}:{port}: {reason}{hint}") from None


def offer_port(listener: socket.socket) -> None:
    """Let a successor listen on the same port."""
    with contextlib.suppress(OSError):
        if _CAN_SHARE:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)


def last_connections(listener: socket.socket) -> list[socket.socket]:
    """Close the listener, and return the connections that were waiting for it. Closing alone would reset them."""
    waiting = []
    listener.setblocking(False)
    with listener, contextlib.suppress(OSError):
        while True:
            waiting.append(listener.accept()[0])
    return waiting


def url_of(listener: socket.socket) -> str:
    return _url(*listener.getsockname()[:2])


def _url(host: str, port: int) -> str:
    host = "127.0.0.1" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}"


def _is_shutting_down(host: str, port: int) -> bool:
    """Linux would let any later process join a port that has once been shared, so its owner is asked."""
    try:
        reply = httpx.head(f"{_url(host, port)}/readyz", timeout=1, trust_env=False)
    except httpx.HTTPError as error:
        return isinstance(error, httpx.ConnectError)  # It has let go of the port in the meantime.
    return reply.status_code == 503
