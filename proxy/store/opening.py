"""From the `store` setting to a backend."""

from pathlib import Path

from proxy.config import ConfigError, Settings
from proxy.learning.memory import MAX_IDLE_SECONDS

from .backend import Backend, Bounds, Kind
from .sqlite import SqliteBackend

_MAX_CURE_BYTES = 16 * 1024 * 1024


def open_backend(place: str, settings: Settings) -> Backend:
    bounds: dict[Kind, Bounds] = {
        "reasoning": Bounds(settings.recall_max_bytes, settings.reasoning_max_age),
        "cures": Bounds(_MAX_CURE_BYTES, MAX_IDLE_SECONDS),
        "marks": Bounds(_MAX_CURE_BYTES, MAX_IDLE_SECONDS),
    }
    if "://" not in place:
        return SqliteBackend(Path(place).expanduser(), bounds)
    try:
        from .valkey import ValkeyBackend
    except ModuleNotFoundError:
        raise ConfigError("store: a redis:// URL needs the package redis; install chatmend[redis]") from None
    return ValkeyBackend(place, bounds)
