"""Listening, and stopping without cutting anyone off."""

import asyncio
import errno
import signal
import socket
import threading
from collections.abc import Mapping
from time import monotonic
from types import FrameType

import structlog
import uvicorn
from prometheus_client import disable_created_metrics

from proxy.config import ConfigError, Settings
from proxy.telemetry.status import STATUS_PATH
from proxy.upstream.address import is_loopback
from proxy.upstream.upstream import Upstream

from .app import App
from .connection import ClientConnection
from .guard import RunToken
from .services import Services
from .tuning import tune_process

_KEEP_ALIVE_SECONDS = 650  # longer than clients' pools, so that we never close a connection as it is reused
_BACKLOG = 2048

log = structlog.get_logger()


class Server(uvicorn.Server):
    """Binds at once, so that a port in use is a ConfigError and port 0 is known before serving."""

    def __init__(self, settings: Settings, environment: Mapping[str, str], run: RunToken | None = None) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.settings = settings
        self.services = Services(settings, environment, run)
        if self.services.guard.local_only and not is_loopback(settings.host):
            raise ConfigError(f"client_token: it must be set to hold an API key and listen on {settings.host}")
        _refuse_to_forward_to_itself(settings, self.services)
        self.sockets = [_listen(settings.host, settings.port, "port")]
        if settings.admin_port is not None:
            self.sockets.append(_listen(settings.admin_host or settings.host, settings.admin_port, "admin_port"))
        ports = [each.getsockname()[1] for each in self.sockets]

        class Connection(ClientConnection):
            upload_timeout = settings.upload_timeout
            reader_timeout = settings.reader_timeout
            load = self.services.load

        config = uvicorn.Config(
            App(self.services, admin_port=ports[1] if ports[1:] else None),
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        super().__init__(config)

    @property
    def url(self) -> str:
        return _url_of(self.sockets[0])

    @property
    def page_url(self) -> str:
        """With the token that was made up, if other machines can reach it."""
        guard = self.services.guard
        is_needed = guard.page_is_open and not is_loopback(self.settings.host)
        return self.url + STATUS_PATH + (f"?token={guard.page_token}" if is_needed else "")

    def banner(self) -> str:
        upstreams = self.services.upstreams
        lines = [f"chatmend is listening on {self.url}"]
        for name, upstream in upstreams.by_name.items():
            mode = ", observing only" if upstream.settings.mode == "observe" else ""
            lines.append(f"  {name}: {upstream.address}, profile {upstream.profile_label}{mode}")
            lines.append(f"    base_url: {self.url}{upstreams.base_path(upstream)}")
        if self.services.sync:
            lines.append(f"  store: {self.services.sync.store.backend.label}")
        if self.settings.status_page:
            lines.append(f"  status page: {self.page_url}")
        lines += [f"  metrics and health: {_url_of(each)}" for each in self.sockets[1:]]
        return "\n".join(lines)

    def serve_forever(self) -> None:
        tune_process()
        self.services.start()
        for upstream in self.services.upstreams.by_name.values():
            threading.Thread(target=_warn_if_down, args=(upstream,), name="reachable", daemon=True).start()
        self.run(self.sockets)

    def stop_at_once(self) -> None:
        self.force_exit = self.should_exit = True

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, this does not raise the signal again, so a clean stop exits with 0."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True
        self.services.load.ready = False

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The listeners stay open to the end, so that probes and scrapes are answered while streams finish."""
        load, settings = self.services.load, self.settings
        log.info("shutting down", in_flight=load.in_flight, shutdown_timeout=settings.shutdown_timeout)
        accept_until = monotonic() + settings.shutdown_delay
        while monotonic() < accept_until and not self.force_exit:
            await asyncio.sleep(0.05)
        load.accepting = False
        deadline = monotonic() + settings.shutdown_timeout
        while self._is_busy() and monotonic() < deadline and not self.force_exit:
            await asyncio.sleep(0.05)
        if load.in_flight:
            log.warning("cutting the requests that are still open", in_flight=load.in_flight)
        for server in self.servers:
            server.close()
        for connection in self._clients():
            connection.transport.abort()
        if self.server_state.tasks:
            await asyncio.wait(self.server_state.tasks, timeout=5)
        await self.services.close()

    def _clients(self) -> list[ClientConnection]:
        return [each for each in self.server_state.connections if isinstance(each, ClientConnection)]

    def _is_busy(self) -> bool:
        unsent = (each.transport.get_write_buffer_size() for each in self._clients())
        return self.services.load.in_flight > 0 or any(unsent)


def _listen(host: str, port: int, setting: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::")
    except (OSError, TypeError, ValueError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        hint = "; choose another port" * (getattr(error, "errno", None) == errno.EADDRINUSE)
        raise ConfigError(f"{setting}: cannot listen on {host}:{port}: {reason}{hint}") from None


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = "127.0.0.1" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}"


def _refuse_to_forward_to_itself(settings: Settings, services: Services) -> None:
    origins = (
        (name, each.origin) for name, upstream in services.upstreams.by_name.items() for each in upstream.addresses
    )
    for name, origin in origins:
        same_host = origin.host == settings.host or (
            origin.host in ("127.0.0.1", "localhost") and _covers_loopback(settings.host)
        )
        if same_host and origin.port == settings.port:
            raise ConfigError(f"the upstream {name!r} is chatmend's own address; give the server's, or another --port")


def _covers_loopback(host: str) -> bool:
    return host in ("0.0.0.0", "::") or is_loopback(host)


def _warn_if_down(upstream: Upstream) -> None:
    if reason := upstream.why_down():
        advice = "Start the server, or correct --upstream. chatmend keeps running, and tries again with each request."
        about = {"upstream": upstream.name, "url": str(upstream.address)}
        log.warning("the upstream does not take connections", **about, reason=reason, advice=advice)
