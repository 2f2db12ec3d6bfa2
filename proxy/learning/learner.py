"""All that one request learns: what is known beforehand, what to try after a refusal, and what to keep."""

from collections.abc import AsyncGenerator, AsyncIterator, Collection
from dataclasses import dataclass
from typing import Literal, Protocol

from proxy.repair.order import DIALECTS, RULES
from proxy.repair.plan import Switches
from proxy.repair.rule import Settings

from .guesses import STEPPED_RULES
from .memory import CureMemory, Scope, is_shareable
from .minimal import GivesSameBody, that_mattered
from .probes import is_rendered, is_template_error, probe_after_refusal
from .reading import Reading
from .recognise import combine
from .search import Refused, Search
from .texts import gist, words_of
from .trials import LateError, Size

MAX_ATTEMPTS = 12
_MAX_ATTEMPTS_BY_TABLE = 8
_MAX_RENDERED_GUESSES = 40
_BUSY = (402, 429, 502, 503, 504, 529)
_MAY_CARRY_A_KNOWN_TEXT = (401, 404, 500)
_WORTH_NAMING = (402, 403, 429)


class Counterpart(Protocol):
    """The upstream, for one caller. It is asked each time, because a refusal may be what shows who it is."""

    @property
    def caller(self) -> bytes: ...

    @property
    def refusal_statuses(self) -> tuple[int, ...]: ...

    @property
    def can_render(self) -> bool: ...

    async def render(self, body: bytes, api: str) -> int:
        """The status that it gives this body, without running the model."""


@dataclass(frozen=True, slots=True)
class Candidate:
    learned: Switches
    # A cure follows from the error. A step or a guess is on trial: only its acceptance shows anything.
    source: Literal["cure", "step", "guess"] = "cure"


class Learner:
    def __init__(
        self, memory: CureMemory, counterpart: Counterpart, learns: bool, guesses: bool, api: str = "chat"
    ) -> None:
        self.api = api
        self._memory, self._trials = memory, memory.trials
        self._counterpart = counterpart
        self._learns = learns
        self._guesses = guesses
        self._scope = Scope("")
        self._remembered: Switches = {}
        self._proven: Switches | None = None  # by probes
        self._probed = False
        self._search = Search()
        self._first_error = ""
        self._cures: Switches = {}  # learned by this request, and shared
        self._own_cures: Switches = {}
        self._late_error: LateError | None = None
        self._size = Size(0, 0)

    def known(self, scope: Scope) -> Switches:
        self._scope = scope
        if not self._memory.is_empty:
            self._remembered = self._memory.recall(self.own_scope)
        return self._remembered

    def is_worth_reading(self, status: int) -> bool:
        return status in (*self._counterpart.refusal_statuses, *_MAY_CARRY_A_KNOWN_TEXT, *_WORTH_NAMING)

    def is_refusal(self, reading: Reading) -> bool:
        """An unknown 500 or 404 is just a failure."""
        is_known = reading.cures or reading.doubtful or reading.advice
        return bool(reading.status in self._counterpart.refusal_statuses or is_known)

    def is_past_refusal(self, status: int, candidate: Candidate) -> bool:
        """A busy upstream has stopped objecting, and the agent's retry should not have to learn that again."""
        return 200 <= status < 300 or (status in _BUSY and candidate.source == "cure")

    async def candidates(self, refused: Refused, last: Candidate, attempts: int) -> AsyncGenerator[Candidate, None]:
        """What to try next, likeliest first. `attempts` have been made."""
        reading, left = refused.reading, MAX_ATTEMPTS - attempts
        self._first_error = self._first_error or reading.gist
        if not self._learns or reading.unrelated or reading.is_hopeless or left <= 0:
            return
        if attempts < _MAX_ATTEMPTS_BY_TABLE or last.source != "cure":
            for cures in _in_turn(reading.cures):
                yield Candidate(combine(refused.learned, cures), last.source)
        may_search = not self._trials.has_failed((self.own_scope, self._size))
        for rule in STEPPED_RULES if may_search else ():
            if reading.cures.get(rule) or (reading.doubtful.get(rule) and not reading.cures):
                async for learned in self._search.steps(rule, refused, left):
                    yield Candidate(learned, "guess" if last.source == "guess" else "step")
        if await self._probe(refused):
            # What the probes show replaces what was shared, which may be from another model.
            own = {rule: switch for rule, switch in refused.learned.items() if not _is_probed(rule, switch)}
            yield Candidate(combine(combine(own, _stated(reading.cures)), self._proven or {}), last.source)
        if may_search and not reading.cures and (doubtful := _stated(reading.doubtful)):
            yield Candidate(combine(refused.learned, doubtful), "step")
        # A template's error names what it saw, which need not be what the client sent.
        is_open = not reading.is_specific or last.source == "guess" or self._template_refused(refused)
        if may_search and self._guesses and is_open:
            async for learned in self._guess(refused, left):
                yield Candidate(learned, "guess")

    async def confirm(self, worked: Candidate, gives_same_body: GivesSameBody) -> Switches:
        """Remember what worked, and return the part of it that is new."""
        scope, learned = self.own_scope, worked.learned
        before = {rule: switch for rule, switch in self._remembered.items() if rule in learned}
        proven = {rule: learned[rule] for rule in self._proven or () if rule in learned}
        tried = {rule: switch for rule, switch in learned.items() if before.get(rule) != switch and rule not in proven}
        new = await that_mattered({**before, **proven}, tried, gives_same_body)
        # Only the difference is written, because another request may have learned something meanwhile.
        self._memory.forget(scope, self._remembered.keys() - learned.keys())
        self._memory.remember(scope, proven)
        self._memory.remember(scope, new, private=worked.source != "cure")
        if worked.source == "guess":
            self._trials.note_good_guess(scope.model, self._first_error, new)
        self._cures, self._own_cures = ({**proven, **new}, {}) if worked.source == "cure" else (proven, new)
        return {rule: switch for rule, switch in {**proven, **new}.items() if switch and before.get(rule) != switch}

    def give_up(self) -> None:
        """So that an agent's own retries do not multiply ours."""
        self._trials.note_failure((self.own_scope, self._size))

    def note_accepted(self, learned: Switches, repaired_by: Collection[str]) -> None:
        """A signed reply needs its "Continue." in every later request, whatever options those have."""
        if "trailing-assistant" in learned and "trailing-assistant" in repaired_by:
            switch = learned["trailing-assistant"]
            if not isinstance(switch, bool) and switch.get("refuses_prefill"):
                lasting: Switches = {"trailing-assistant": {"before_signed": True}}
                self._memory.remember(self.own_scope._replace(options=""), lasting, private=True)

    def note_reply(self, start: bytes) -> None:
        if not self._memory.is_empty:
            self._memory.check_served(self._scope, self._cures, start)

    def note_late_error(self, body: str) -> None:
        """One that came inside a 200. The reply is the client's by then, so it is kept for the agent's retry."""
        if not self._learns:
            return
        scope, earlier = self.own_scope, self._late_error
        again = earlier is not None and gist(words_of(earlier.body)) == gist(words_of(body))
        if again:  # so what this request took for a cure was none
            self._memory.forget(scope, set(self._own_cures))
            before = {rule: switch for rule, switch in self._remembered.items() if rule in self._own_cures}
            self._memory.remember(scope, before, private=True)
        tries = min(earlier.tries + 1, MAX_ATTEMPTS) if earlier and again and self._own_cures else 0
        self._trials.keep_late_error(scope, LateError(body, self._size, tries))

    def begin(self, size: Size) -> LateError | None:
        """The error behind the last 200, if this is a retry or goes on from there. An edited request may be healthy."""
        self._size = size
        late = self._trials.take_late_error(self.own_scope) if self._trials.has_late_errors else None
        self._late_error = late if late and (size == late.size or size.messages > late.size.messages) else None
        return self._late_error

    async def _probe(self, refused: Refused) -> bool:
        if self._probed or not self._counterpart.can_render or refused.reading.status == 200:
            return False
        self._probed = True
        # If the history renders, it was not the cause, and inference may have begun.
        renders = await self._renders(refused.body)
        if renders is False or (renders is None and self._template_refused(refused)):
            self._proven = await probe_after_refusal(refused.body, self._counterpart.render)
        return self._proven is not None

    async def _guess(self, refused: Refused, left: int) -> AsyncIterator[Switches]:
        worked_before = self._trials.good_guesses(self._scope.model, self._first_error)
        # Where the template is at fault, rendering can judge a guess for nothing.
        if self._proven is not None and await self._renders(refused.body) is False:
            async for learned in self._search.guesses(refused, _MAX_RENDERED_GUESSES, worked_before):
                if await self._renders(await refused.body_with(learned)):
                    yield learned
        elif refused.reading.status in (400, 413, 422) or self._template_refused(refused):
            async for learned in self._search.guesses(refused, left, worked_before):
                yield learned

    async def _renders(self, body: bytes) -> bool | None:
        return await is_rendered(body, self.api, self._counterpart.render)

    def _template_refused(self, refused: Refused) -> bool:
        """Chat can always be rendered, which is surer than reading an error."""
        return self.api != "chat" and self._counterpart.can_render and is_template_error(refused.reading.words)

    @property
    def own_scope(self) -> Scope:
        return self._scope._replace(conversation=self._counterpart.caller.hex() + self._scope.conversation)


def _is_probed(rule: str, switch: bool | Settings) -> bool:
    return is_shareable(rule, switch) and rule in DIALECTS["chat"].rule_names


def _stated(cures: Switches) -> Switches:
    """Without the rules for which it has to be found out how much to remove."""
    return {rule: switch for rule, switch in cures.items() if rule not in STEPPED_RULES}


def _in_turn(cures: Switches) -> list[Switches]:
    """Where an error points to several rules, those that lose nothing get their chance first."""
    stated = _stated(cures)
    lossless = {rule: switch for rule, switch in stated.items() if not RULES[rule].lossy}
    return [each for each in (lossless, stated if stated != lossless else {}) if each]
