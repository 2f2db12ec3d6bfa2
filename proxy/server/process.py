"""Listening, and stopping without cutting anyone off."""

import asyncio
import json
import signal
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from functools import partial
from time import monotonic
from types import FrameType

import uvicorn
from prometheus_client import disable_created_metrics

from proxy import __version__
from proxy.config import ConfigError, Settings
from proxy.log import log
from proxy.telemetry import logs
from proxy.telemetry.status import STATUS_PATH
from proxy.upstream.address import is_loopback
from proxy.upstream.routing import Upstreams
from proxy.upstream.upstream import Upstream

from .app import App
from .connection import ClientConnection
from .guard import Guard, RunToken
from .listening import BACKLOG, last_connections, listen, offer_port, url_of
from .services import Services, guard_for
from .tuning import tune_process

_KEEP_ALIVE_SECONDS = 650  # longer than clients' pools, so that we never close a connection as it is reused

NEED_A_RESTART = (
    *("host", "port", "admin_host", "admin_port", "upload_timeout", "reader_timeout", "status_page", "store"),
    *("capture", "capture_max_bytes", "recall_reasoning", "recall_max_bytes", "recall_max_age"),
    *("checkpoints", "checkpoint_max_bytes"),
)


class Server(uvicorn.Server):
    """Binds at once, so that a port in use is a ConfigError and port 0 is known before serving."""

    def __init__(self, settings: Settings, environment: Mapping[str, str], run: RunToken | None = None) -> None:
        self.settings, self._environment = settings, environment
        self._read_settings: Callable[[], Settings] | None = None
        self._is_to_reload = False
        self.services = Services(settings, environment, run)
        _check(settings, self.services.upstreams, self.services.guard)
        self.sockets = [listen(settings.host, settings.port, "port")]
        if settings.admin_port is not None:
            self.sockets.append(listen(settings.admin_host or settings.host, settings.admin_port, "admin_port"))
        ports, self.url = [each.getsockname()[1] for each in self.sockets], url_of(self.sockets[0])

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
            proxy_headers=False,
            server_header=False,
            date_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        super().__init__(config)
        self._connect = partial(Connection, config=config, server_state=self.server_state, app_state={})

    @property
    def page_url(self) -> str:
        """With the token that was made up, if other machines can reach it."""
        guard = self.services.guard
        is_needed = guard.page_is_open and not is_loopback(self.settings.host)
        return self.url + STATUS_PATH + (f"?token={guard.page_token}" if is_needed else "")

    def banner(self) -> str:
        """Return where it listens and forwards to. Beside a log in JSON it is one line of JSON too."""
        upstreams, store = self.services.upstreams, self.services.sync and self.services.sync.store.backend.label
        each_upstream = [
            {
                "name": name,
                "url": str(each.address),
                "profile": each.profile_label,
                "mode": each.settings.mode,
                "base_url": f"{self.url}{upstreams.base_path(each)}",
            }
            for name, each in upstreams.by_name.items()
        ]
        admin = next(map(url_of, self.sockets[1:]), None)
        others = {"store": store, "status_page": self.settings.status_page and self.page_url, "metrics": admin}
        others = {name: value for name, value in others.items() if value}
        if not logs.is_text(self.settings.log_format):
            about = {"url": self.url, "version": __version__, "upstreams": each_upstream, **others}
            return json.dumps({**about, "event": "listening", "level": "info"})
        lines = [f"chatmend {__version__} is listening on {self.url}"]
        for each in each_upstream:
            mode = ", observing only" if each["mode"] == "observe" else ""
            lines += [
                f"  {each['name']}: {each['url']}, profile {each['profile']}{mode}",
                f"    base_url: {each['base_url']}",
            ]
        return "\n".join([*lines, *(f"  {name.replace('_', ' ')}: {value}" for name, value in others.items())])

    def reload_on_sighup(self, read_settings: Callable[[], Settings]) -> None:
        self._read_settings = read_settings
        if sys.platform != "win32":
            signal.signal(signal.SIGHUP, lambda *_: setattr(self, "_is_to_reload", True))

    async def on_tick(self, counter: int) -> bool:
        if self._is_to_reload:
            self._is_to_reload = False
            await self._reload()
        return await super().on_tick(counter)

    async def _reload(self) -> None:
        """Requests that are under way finish with the old settings."""
        assert self._read_settings
        try:
            given = await asyncio.to_thread(self._read_settings)
            fixed = [name for name in NEED_A_RESTART if getattr(given, name) != getattr(self.settings, name)]
            settings = given.model_copy(update={name: getattr(self.settings, name) for name in fixed})
            upstreams = await asyncio.to_thread(Upstreams, settings, self._environment)
            _check(settings, upstreams, guard_for(settings, upstreams))
        except ConfigError as error:
            log.error("configuration not reloaded; the old one stays", reason=str(error))
            return
        self.settings = settings
        logs.configure(settings.log_level, settings.log_format)
        await self.services.reload(settings, upstreams)
        log.info("configuration reloaded")
        if fixed:
            log.warning("some settings change only with a restart", settings=fixed)

    def serve_forever(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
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
        for each in self.sockets:
            offer_port(each)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The admin listener stays open to the end, so that probes and scrapes are answered while streams finish."""
        load, settings = self.services.load, self.settings
        log.info("shutting down", in_flight=load.in_flight, shutdown_timeout=settings.shutdown_timeout)
        accept_until = monotonic() + settings.shutdown_delay
        while monotonic() < accept_until and not self.force_exit:
            await asyncio.sleep(0.05)
        await self._release_port()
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

    async def _release_port(self) -> None:
        listener = self.sockets[0].dup()
        self.servers[0].close()
        self.sockets[0].close()
        for each in last_connections(listener):
            await asyncio.get_running_loop().connect_accepted_socket(self._connect, each)

    def _clients(self) -> list[ClientConnection]:
        return [each for each in self.server_state.connections if isinstance(each, ClientConnection)]

    def _is_busy(self) -> bool:
        return self.services.load.in_flight > 0 or any(each.is_busy for each in self._clients())


def _check(settings: Settings, upstreams: Upstreams, guard: Guard) -> None:
    if guard.local_only and not is_loopback(settings.host):
        raise ConfigError(f"client_token: it must be set to hold an API key and listen on {settings.host}")
    origins = ((name, each.origin) for name, upstream in upstreams.by_name.items() for each in upstream.addresses)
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
