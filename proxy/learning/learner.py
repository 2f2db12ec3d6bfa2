"""All that one request learns: what is known beforehand, what to try after a refusal, and what to keep."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Protocol

from proxy.repair.plan import Switches

from .memory import CureMemory, Scope
from .minimal import GivesSameBody, that_mattered
from .probes import probe_after_refusal
from .recognise import combine

_BUSY = (402, 429, 502, 503, 504, 529)


class Counterpart(Protocol):
    """The upstream, for one caller. It is asked each time, because a refusal may be what shows who it is."""

    @property
    def caller(self) -> bytes: ...

    @property
    def refusal_statuses(self) -> tuple[int, ...]: ...

    @property
    def can_render(self) -> bool: ...

    async def render(self, body: bytes) -> int:
        """The status that it gives this body, without running the model."""


@dataclass(frozen=True, slots=True)
class Refused:
    body: bytes = field(repr=False)  # as it went up, inflated
    learned: Switches  # in force for it
    cures: Switches  # that the error's text points to


class Learner:
    def __init__(self, memory: CureMemory, counterpart: Counterpart, enabled: bool) -> None:
        self._memory = memory
        self._counterpart = counterpart
        self._enabled = enabled
        self._scope = Scope("")
        self._remembered: Switches = {}
        self._proven: Switches | None = None  # by probes
        self._probed = False
        self._cures: Switches = {}

    def known(self, scope: Scope) -> Switches:
        self._scope = scope
        if not self._memory.is_empty:
            self._remembered = self._memory.recall(self._own_scope)
        return self._remembered

    def is_refusal(self, status: int) -> bool:
        return status in self._counterpart.refusal_statuses

    def is_past_refusal(self, status: int) -> bool:
        """A busy upstream has stopped objecting, and the agent's retry should not have to learn that again."""
        return 200 <= status < 300 or status in _BUSY

    async def candidates(self, refused: Refused) -> AsyncIterator[Switches]:
        """What to try next, likeliest first."""
        if not self._enabled:
            return
        if refused.cures:
            yield combine(refused.learned, refused.cures)
        if self._counterpart.can_render and not self._probed:
            self._probed = True
            # What the probes show replaces what was remembered, which may be from another model.
            self._proven = await probe_after_refusal(refused.body, self._counterpart.render)
            if self._proven is not None:
                yield combine(refused.cures, self._proven)

    async def confirm(self, worked: Switches, gives_same_body: GivesSameBody) -> Switches:
        """Remember what worked, and return the part of it that is new."""
        before = {rule: switch for rule, switch in self._remembered.items() if rule in worked}
        proven = {rule: worked[rule] for rule in self._proven or () if rule in worked}
        new = {rule: switch for rule, switch in worked.items() if before.get(rule) != switch and rule not in proven}
        new = {**proven, **await that_mattered({**before, **proven}, new, gives_same_body)}
        # Only the difference is written, because another request may have learned something meanwhile.
        self._memory.forget(self._own_scope, self._remembered.keys() - worked.keys())
        self._memory.remember(self._own_scope, new)
        self._cures = new
        return {rule: switch for rule, switch in new.items() if switch and before.get(rule) != switch}

    def note_reply(self, start: bytes) -> None:
        self._memory.check_served(self._scope, self._cures, start)

    @property
    def _own_scope(self) -> Scope:
        return self._scope._replace(conversation=self._counterpart.caller.hex() + self._scope.conversation)
