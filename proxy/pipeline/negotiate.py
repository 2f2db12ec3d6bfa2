"""Sending a request, and after a refusal perhaps again."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Protocol

from proxy.errors import ProxyError
from proxy.learning.learner import Candidate, Learner
from proxy.learning.reading import Reading, read
from proxy.learning.search import Refused
from proxy.learning.survey import Survey
from proxy.learning.texts import error_body
from proxy.repair.plan import Switches
from proxy.reply import Reply
from proxy.telemetry.outcome import Refusal, Try

from .prepare import Prepared

MAX_REFUSAL_BYTES = 1024 * 1024
_MAX_REFUSAL_SECONDS = 3

Send = Callable[[Prepared], Awaitable[Reply]]


class Preparer(Protocol):
    """Works on the client's original each time."""

    async def prepare(self, learned: Switches | None) -> Prepared: ...

    async def survey(self, attempt: Prepared) -> Survey: ...


@dataclass(frozen=True, slots=True)
class _Next:
    attempt: Prepared
    candidate: Candidate


async def negotiate(
    preparer: Preparer, send: Send, learner: Learner, record: Callable[[Try], None]
) -> tuple[Reply, Prepared]:
    """The reply for the client, and the attempt that drew it, less its body.

    Each try is recorded as it ends, however it ends.
    """
    negotiation = _Negotiation(preparer, send, learner, record)
    try:
        return await negotiation.run()
    except BaseException:
        await negotiation.close()
        raise


class _Negotiation:
    def __init__(self, preparer: Preparer, send: Send, learner: Learner, record: Callable[[Try], None]) -> None:
        self._preparer, self._send, self._learner, self._record = preparer, send, learner, record
        self._refused_bodies: set[int] = set()
        self._attempts = 0
        self._latest: Reply | None = None
        # What the client gets if nothing better comes. The failure of a trial is not the client's business.
        self._answer: tuple[Reply, Prepared] | None = None

    async def run(self) -> tuple[Reply, Prepared]:
        attempt = await self._preparer.prepare(None)
        following: _Next | None = _Next(attempt, Candidate(attempt.learned))
        if following and (late_error := self._learner.take_late_error()):
            reading = read(200, late_error, attempt.body, attempt.parameters)
            better = await self._next(following, reading)
            following = _Next(better.attempt, replace(better.candidate, source="step")) if better else following
            self._refused_bodies.clear()
        del attempt
        while following:
            following = await self._try(following)
        assert self._answer
        return self._answer

    async def close(self) -> None:
        for reply in (self._latest, self._answer[0] if self._answer else None):
            if reply:
                await reply.close()

    async def _try(self, this: _Next) -> _Next | None:
        attempt, on_trial = this.attempt, this.candidate.source != "cure" and self._answer is not None
        made = Try(attempt.findings, attempt.learned, attempt.seconds, guessed=this.candidate.source == "guess")
        made = replace(made, discarded=True) if on_trial else made
        try:
            if attempt.findings.loop_action == "reject":
                raise _runaway_loop(attempt.findings.trailing_empties)
            started = perf_counter()
            self._attempts += 1
            self._latest = reply = await self._send(attempt)
            made = replace(made, status=reply.status, first_byte_seconds=perf_counter() - started)
            reading, refusal, whole = await self._read(reply, attempt)
            passed = self._learner.is_past_refusal(reply.status, this.candidate)
            # An agent compacts when it sees an overflow, so what a trial brings to light must reach it.
            uncovered = reading and reading.unrelated and reading.unrelated not in ("key", "quota")
            made = replace(made, refusal=refusal, discarded=on_trial and not (passed or uncovered))
            await self._keep(None if made.discarded else (reply, replace(attempt, body=b"")))
            if passed and (self._attempts > 1 or this.candidate.source != "cure"):
                cures = await self._learner.confirm(this.candidate, partial(self._gives, attempt.body))
                made = replace(made, cures=cures, refusal=None)
            if passed and attempt.learned:
                self._learner.note_accepted(attempt.learned, attempt.findings.counts())
            if not (reading and whole and self._learner.is_refusal(reading)) or attempt.findings.unparsed:
                return None
            following = await self._next(this, reading)
            if following is None and made.discarded:
                self._learner.give_up(len(attempt.findings.roles))
            return following
        except ProxyError:
            if not on_trial:
                raise
            return None
        finally:
            self._record(made)

    async def _read(self, reply: Reply, attempt: Prepared) -> tuple[Reading | None, Refusal | None, bool]:
        if reply.status < 400 or not self._learner.is_worth_reading(reply.status):
            return None, None, False
        whole = await reply.hold(MAX_REFUSAL_BYTES, _MAX_REFUSAL_SECONDS)
        text = error_body(bytes(reply.held), reply.header(b"content-encoding"))
        reading = read(reply.status, text, attempt.body, attempt.parameters)
        if reading.unrelated:
            return reading, Refusal(reply.status, text, "unrelated", kind=reading.unrelated), whole
        refusal = Refusal(reply.status, text, "uncured" if reading.cures else "unrecognised", tuple(reading.cures))
        return reading, refusal if self._learner.is_refusal(reading) else None, whole

    async def _keep(self, answer: tuple[Reply, Prepared] | None) -> None:
        """Closes whichever of the latest reply and the earlier answer is not to be the client's."""
        earlier, self._answer = self._answer, answer or self._answer
        if spare := (earlier and earlier[0]) if answer else self._latest:
            await spare.close()

    async def _next(self, this: _Next, reading: Reading) -> _Next | None:
        attempt = this.attempt
        self._refused_bodies.add(hash(attempt.body))
        refused = Refused(reading, attempt.body, attempt.learned, partial(self._preparer.survey, attempt), self._body)
        candidates = self._learner.candidates(refused, this.candidate, self._attempts, len(attempt.findings.roles))
        async with aclosing(candidates):
            async for candidate in candidates:
                prepared = await self._preparer.prepare(candidate.learned)
                if hash(prepared.body) not in self._refused_bodies and not prepared.findings.unparsed:
                    return _Next(prepared, candidate)
        return None

    async def _body(self, learned: Switches) -> bytes:
        return (await self._preparer.prepare(learned)).body

    async def _gives(self, body: bytes, learned: Switches) -> bool:
        return await self._body(learned) == body


def _runaway_loop(empties: int) -> ProxyError:
    return ProxyError(
        "runaway_loop",
        f"the conversation ends in {empties} empty assistant messages, so the agent is in a loop (loop_reject). "
        "Send a new user message to go on. If the server reuses tool call ids, set unique_call_ids.",
    )
