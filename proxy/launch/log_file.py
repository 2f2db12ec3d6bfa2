"""Where a run's log goes, since the terminal is the command's."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from proxy.config import ConfigError

KEPT = 20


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
