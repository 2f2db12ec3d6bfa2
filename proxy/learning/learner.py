"""All that one request learns: what is known beforehand, what to try after a refusal, and what to keep."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from proxy.repair.plan import Switches

from .memory import CureMemory
from .probes import probe_after_refusal
from .recognise import combine

Post = Callable[[bytes, bytes], Awaitable[int]]  # sends a body to a path, and gives the status


class Refuser(Protocol):
    """What learning needs to know of a provider."""

    @property
    def refusal_statuses(self) -> tuple[int, ...]: ...

    @property
    def probe_path(self) -> bytes | None: ...


@dataclass(frozen=True, slots=True)
class Refused:
    body: bytes = field(repr=False)  # as it went up, inflated
    learned: Switches  # in force for it
    cures: Switches  # that the error's text points to


class Learner:
    """`provider` is asked each time, because the refusal itself may show who the upstream is."""

    def __init__(self, memory: CureMemory, provider: Callable[[], Refuser], post: Post, enabled: bool) -> None:
        self._memory = memory
        self._provider = provider
        self._post = post
        self._enabled = enabled
        self._probed = False
        self._model = ""
        self._cures: Switches = {}

    def known(self, model: str) -> Switches:
        self._model = model
        return self._memory.recall(model)

    def is_refusal(self, status: int) -> bool:
        return status in self._provider().refusal_statuses

    async def candidates(self, refused: Refused) -> AsyncIterator[Switches]:
        """What to try next, likeliest first."""
        if not self._enabled:
            return
        if refused.cures:
            yield combine(refused.learned, refused.cures)
        if (path := self._provider().probe_path) and not self._probed:
            self._probed = True
            # What the probes show replaces what was remembered, which may be from another model.
            if (needs := await probe_after_refusal(refused.body, partial(self._post, path))) is not None:
                yield combine(refused.cures, needs)

    def confirm(self, before: Switches, worked: Switches) -> Switches:
        """Remember what worked, and return the part of it that is new."""
        self._memory.remember(self._model, worked)
        self._cures = {rule: on for rule, on in worked.items() if on and before.get(rule) != on}
        return self._cures

    def note_reply(self, start: bytes) -> None:
        self._memory.check_served(self._model, self._cures, start)
