"""Sending a request, and after a refusal perhaps again."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Protocol

import structlog

from proxy.errors import ProxyError, where_raised
from proxy.learning.learner import Candidate, Learner
from proxy.learning.reading import Reading, read
from proxy.learning.search import Refused
from proxy.learning.survey import Survey
from proxy.learning.texts import error_body
from proxy.learning.trials import LateError, Size
from proxy.repair.plan import Switches
from proxy.reply import Reply
from proxy.telemetry.outcome import Refusal, RefusalResult, Try

from .prepare import Prepared

MAX_REFUSAL_BYTES = 1024 * 1024
_MAX_REFUSAL_SECONDS = 3

Send = Callable[[Prepared], Awaitable[Reply]]

log = structlog.get_logger()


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
    """The reply for the client, and the attempt that drew it. Each try is recorded as it ends, however it ends."""
    negotiation = _Negotiation(preparer, send, learner, record)
    try:
        return await negotiation.run()
    except BaseException:
        await negotiation.close()
        raise


class _Negotiation:
    def __init__(self, preparer: Preparer, send: Send, learner: Learner, record: Callable[[Try], None]) -> None:
        self._preparer, self._send, self._learner, self._record = preparer, send, learner, record
        self._tried: set[int] = set()
        self._attempts = 0
        self._latest: Reply | None = None
        # What the client gets if nothing better comes. The failure of a trial is not the client's business.
        # A refused attempt is kept without its body.
        self._answer: tuple[Reply, Prepared] | None = None

    async def run(self) -> tuple[Reply, Prepared]:
        following: _Next | None = await self._first()
        while following:
            following = await self._try(following)
        assert self._answer
        return self._answer

    async def close(self) -> None:
        for reply in (self._latest, self._answer[0] if self._answer else None):
            if reply:
                await reply.close()

    async def _first(self) -> _Next:
        attempt = await self._preparer.prepare(None)
        first = _Next(attempt, Candidate(attempt.learned))
        late = self._learner.begin(Size(len(attempt.findings.roles), len(attempt.body)))
        try:
            return await self._after_late_error(first, late) if late else first
        except Exception as error:  # a bug in learning must not keep the request from going up
            log.error("learning raised", error=where_raised(error))
            return first
        finally:
            self._tried.clear()

    async def _after_late_error(self, first: _Next, late: LateError) -> _Next:
        reading, better = self._reading(200, late.body, first.attempt), None
        for _ in range(late.tries + 1):  # the agent's earlier retries have had the first ones
            if better := await self._next(first, reading):
                self._tried.add(hash(better.attempt.body))
        return _Next(better.attempt, Candidate(better.candidate.learned, "step")) if better else first

    async def _try(self, this: _Next) -> _Next | None:
        attempt, source, learner = this.attempt, this.candidate.source, self._learner
        discarded = on_trial = source != "cure" and self._answer is not None
        status = waited = refusal = cures = None
        try:
            if attempt.findings.loop_action == "reject":
                raise _runaway_loop(attempt.findings.trailing_empties)
            started = perf_counter()
            self._attempts += 1
            self._latest = reply = await self._send(attempt)
            status, waited = reply.status, perf_counter() - started
            reading, refusal, whole = await self._read(reply, attempt) if status >= 400 else (None, None, False)
            passed = learner.is_past_refusal(status, this.candidate)
            # An agent compacts when it sees an overflow, so what a trial brings to light must reach it.
            uncovered = reading and reading.unrelated and reading.unrelated not in ("key", "quota")
            discarded = on_trial and not (passed or uncovered)
            await self._keep(None if discarded else (reply, replace(attempt, body=b"") if reading else attempt))
            if passed and (self._attempts > 1 or source != "cure"):
                cures, refusal = await learner.confirm(this.candidate, partial(self._gives, attempt.body)), None
            if passed and attempt.learned:
                learner.note_accepted(attempt.learned, attempt.findings.counts())
            if not (reading and whole and learner.is_refusal(reading)) or attempt.findings.unparsed:
                return None
            following = await self._next(this, reading)
            if following is None and discarded:
                learner.give_up()
            return following
        except ProxyError:
            if not on_trial:
                raise
            return None
        except Exception as error:
            if status is None:
                raise
            # The upstream has answered, and a bug in learning from it must not take that answer from the client.
            log.error("learning raised", error=where_raised(error))
            if not (self._answer and self._answer[0] is reply):
                discarded = on_trial and status >= 400
                await self._keep(None if discarded else (reply, attempt))
            return None
        finally:
            findings, learned, guessed = attempt.findings, attempt.learned, source == "guess"
            self._record(Try(findings, learned, attempt.seconds, status, waited, refusal, cures, guessed, discarded))

    async def _read(self, reply: Reply, attempt: Prepared) -> tuple[Reading | None, Refusal | None, bool]:
        if not self._learner.is_worth_reading(reply.status):
            return None, None, False
        whole = await reply.hold(MAX_REFUSAL_BYTES, _MAX_REFUSAL_SECONDS)
        text = error_body(bytes(reply.held), reply.header(b"content-encoding"))
        reading = self._reading(reply.status, text, attempt)
        if reading.unrelated:
            return reading, Refusal(reply.status, text, "unrelated", kind=reading.unrelated), whole
        result: RefusalResult = "uncured" if reading.cures or reading.advice else "unrecognised"
        refusal = Refusal(reply.status, text, result, tuple(reading.cures), advice=reading.advice)
        return reading, refusal if self._learner.is_refusal(reading) else None, whole

    def _reading(self, status: int, text: str, attempt: Prepared) -> Reading:
        return read(status, text, attempt.body, attempt.parameters, self._learner.api, attempt.features)

    async def _keep(self, answer: tuple[Reply, Prepared] | None) -> None:
        """Closes whichever of the latest reply and the earlier answer is not to be the client's."""
        earlier, self._answer = self._answer, answer or self._answer
        if spare := (earlier and earlier[0]) if answer else self._latest:
            await spare.close()

    async def _next(self, this: _Next, reading: Reading) -> _Next | None:
        attempt = this.attempt
        self._tried.add(hash(attempt.body))
        refused = Refused(reading, attempt.body, attempt.learned, partial(self._preparer.survey, attempt), self._body)
        candidates = self._learner.candidates(refused, this.candidate, self._attempts)
        async with aclosing(candidates):
            async for candidate in candidates:
                prepared = await self._preparer.prepare(candidate.learned)
                if hash(prepared.body) not in self._tried and not prepared.findings.unparsed:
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
