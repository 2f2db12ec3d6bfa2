"""A run from start to end."""

import contextlib
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import click
import httpx

from proxy.config import ConfigError
from proxy.display.terminal import complain, printable
from proxy.log import log
from proxy.server.process import Server
from proxy.telemetry import logs

from .agents import AGENTS
from .child import Child
from .command import Command, without_proxy_for
from .plan import Wishes, make_plan
from .summary import summary

_CANNOT_RUN, _NOT_FOUND = 126, 127  # as a shell has them

KEPT = 20


def launch(
    words: tuple[str, ...], agent_name: str | None, wishes: Wishes, flags: Mapping[str, Any], log_file: str | None
) -> int:
    """The command's status, as `Child.wait` gives it. Raises ConfigError before the command starts."""
    if sys.stderr is None:  # it was closed, and a socket would take its number
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    program = words[0]
    if not (shutil.which(program) or (os.sep in program and os.path.exists(program))):
        complain(f"{program}: command not found")
        return _NOT_FOUND
    os.environ.update(without_proxy_for(os.environ))  # for a local upstream too
    name = agent_name or PurePath(program).stem
    agent = AGENTS[name](Command.of(words, name), os.environ) if name in AGENTS else None
    plan = make_plan(agent, wishes, flags, os.environ)
    server = Server(plan.settings, os.environ, plan.token)
    upstream, redirect = server.services.upstreams.default, plan.redirect(agent, server.url, os.environ)
    if agent is None and (reason := upstream.why_down()):  # the command may be about to start it
        complain(f"the upstream at {upstream.address} is down: {reason}. The command is started all the same")
    if agent and not (plan.provider or plan.context):
        complain(f"the upstream does not state its context size. If {agent.title} compacts too late, add --context")
    words = tuple(agent.command.with_flags(redirect)) if agent else words
    environment = {**(agent.environment if agent else os.environ), **redirect.variables}
    environment |= without_proxy_for(environment, httpx.URL(server.url).host)
    descriptor, path = open_log(log_file, os.environ)
    try:
        child = Child(words, environment)
    except OSError as error:
        complain(f"{program}: {error.strerror}")
        return _CANNOT_RUN
    with stderr_to(descriptor):
        status = _serve_until_it_ends(server, child)
    lines = summary(server.services, agent, plan, status, redirect.resuming)
    first, *others = map(printable, [*lines, f"Log: {path}"])
    with contextlib.suppress(OSError):  # the terminal may be gone
        click.echo("\n  ".join([f"chatmend: {first}", *others]), err=True)
    return status


def _serve_until_it_ends(server: Server, child: Child) -> int:
    settings = server.settings
    logs.configure(settings.log_level, "text" if settings.log_format == "auto" else settings.log_format)
    logs.adopt_library_logs()
    page = {"status_page": server.page_url} if settings.status_page else {}
    log.info("listening", url=server.url, upstream=str(server.services.upstreams.default.address), **page)
    serving = threading.Thread(target=server.serve_forever, name="proxy", daemon=True)
    serving.start()
    status = child.wait()
    server.stop_at_once()
    serving.join()
    return status


def open_log(chosen: str | None, environment: Mapping[str, str]) -> tuple[int, str]:
    """Its descriptor and its path."""
    if chosen:
        try:
            return os.open(chosen, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), chosen
        except OSError as error:
            raise ConfigError(f"--log-file: {chosen}: {error.strerror}") from None
    folder = Path(environment.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")) / "chatmend/logs"
    name = time.strftime("run-%Y%m%d-%H%M%S-")
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for old in sorted(folder.glob("run-*.log"))[: 1 - KEPT]:
            old.unlink(missing_ok=True)
        return tempfile.mkstemp(".log", name, folder)
    try:
        return tempfile.mkstemp(".log", f"chatmend-{name}")
    except OSError:
        raise ConfigError(f"no log can be written in {folder}; give --log-file") from None


@contextlib.contextmanager
def stderr_to(descriptor: int) -> Iterator[None]:
    """All of it, so that no library's warning lands in the middle of the agent's screen."""
    terminal = os.dup(2)
    os.dup2(descriptor, 2)
    try:
        yield
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)
