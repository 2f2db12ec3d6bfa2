"""The cures that have worked on one upstream, by model."""

import re
import threading
from collections import OrderedDict
from dataclasses import dataclass
from time import monotonic

from proxy.repair.plan import Switches

MAX_MODELS = 256
MAX_IDLE_SECONDS = 24 * 3600
_SERVED_MODEL = re.compile(rb'"model":\s*"([^"]{1,300})"')


@dataclass(slots=True)
class _Entry:
    switches: Switches
    used_at: float
    served: bytes | None = None  # the model that replies name, which need not be the one asked for


class CureMemory:
    """Large requests are prepared on a thread, hence the lock."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[str, _Entry] = OrderedDict()

    def recall(self, model: str) -> Switches:
        """Use renews an entry, so a live conversation keeps its repairs and its cached prefix."""
        with self._lock:
            entry = self._entries.pop(model, None)
            if entry is None or monotonic() - entry.used_at > MAX_IDLE_SECONDS:
                return {}
            entry.used_at = monotonic()
            self._entries[model] = entry
            return entry.switches

    def remember(self, model: str, switches: Switches) -> None:
        with self._lock:
            earlier = self._entries.pop(model, None)
            if switches:
                self._entries[model] = _Entry(switches, monotonic(), earlier.served if earlier else None)
            if len(self._entries) > MAX_MODELS:
                self._entries.popitem(last=False)

    def check_served(self, model: str, just_learned: Switches, reply_start: bytes) -> None:
        """When another model answers to the name, forget the cures that it has not asked for itself."""
        served = _SERVED_MODEL.search(reply_start)
        with self._lock:
            if served and (entry := self._entries.get(model)):
                if entry.served not in (None, served[1]):
                    entry.switches = just_learned
                entry.served = served[1]
                if not entry.switches:
                    del self._entries[model]

    def everything(self) -> dict[str, Switches]:
        oldest = monotonic() - MAX_IDLE_SECONDS
        with self._lock:
            return {model: entry.switches for model, entry in self._entries.items() if entry.used_at > oldest}
