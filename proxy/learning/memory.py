"""The cures that have worked on one upstream, by model."""

import re
from dataclasses import dataclass
from time import monotonic

from proxy.lru import Lru
from proxy.repair.plan import Switches

MAX_MODELS = 256
MAX_IDLE_SECONDS = 24 * 3600
_SERVED_MODEL = re.compile(rb'"model":\s*"([^"]{1,300})"')


@dataclass(slots=True)
class _Entry:
    switches: Switches
    served: bytes | None = None  # the model that replies name, which need not be the one asked for


class CureMemory:
    def __init__(self) -> None:
        self._entries: Lru[str, _Entry] = Lru(MAX_MODELS, max_idle=MAX_IDLE_SECONDS, clock=monotonic)

    def recall(self, model: str) -> Switches:
        """Use renews an entry, so a live conversation keeps its repairs and its cached prefix."""
        entry = self._entries.get(model)
        return entry.switches if entry else {}

    def remember(self, model: str, switches: Switches) -> None:
        earlier = self._entries.get(model)
        self._entries.put(model, _Entry(switches, earlier.served if earlier else None))

    def check_served(self, model: str, just_learned: Switches, reply_start: bytes) -> None:
        """When another model answers to the name, forget the cures that it has not asked for itself."""
        if (served := _SERVED_MODEL.search(reply_start)) and (entry := self._entries.get(model)):
            if entry.served not in (None, served[1]):
                entry.switches = just_learned
            entry.served = served[1]

    def everything(self) -> dict[str, Switches]:
        return {model: entry.switches for model, entry in self._entries.items() if entry.switches}
