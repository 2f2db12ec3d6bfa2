"""Sending a request, and after a refusal perhaps again."""

from collections.abc import Awaitable, Callable
from functools import partial
from time import perf_counter

from proxy.errors import ProxyError
from proxy.learning.learner import Learner, Refused
from proxy.learning.recognise import error_body, recognise
from proxy.repair.plan import Switches
from proxy.reply import Reply
from proxy.telemetry.outcome import Refusal, Try

from .prepare import Prepared

MAX_ATTEMPTS = 8
MAX_REFUSAL_BYTES = 1024 * 1024
_MAX_REFUSAL_SECONDS = 3

Prepare = Callable[[Switches | None], Awaitable[Prepared]]
Send = Callable[[Prepared], Awaitable[Reply]]


async def negotiate(
    prepare: Prepare, send: Send, learner: Learner, record: Callable[[Try], None]
) -> tuple[Reply, Prepared]:
    """The reply for the client, and the attempt that drew it. Each try is recorded as it ends, however it ends."""
    attempt = await prepare(None)
    sent: set[int] = set()
    while True:
        reply = waited = refusal = cures = better = None
        try:
            if attempt.findings.loop_action == "reject":
                raise _runaway_loop(attempt.findings.trailing_empties)
            started = perf_counter()
            reply = await send(attempt)
            waited = perf_counter() - started
            if learner.is_refusal(reply.status):
                sent.add(hash(attempt.body))
                whole = await reply.hold(MAX_REFUSAL_BYTES, _MAX_REFUSAL_SECONDS)
                text = error_body(bytes(reply.held), reply.header(b"content-encoding"))
                known = recognise(text, attempt.body)
                refusal = Refusal(reply.status, text, "uncured" if known else "unrecognised", tuple(known))
                if whole and not attempt.findings.unparsed and len(sent) < MAX_ATTEMPTS:
                    better = await _untried(prepare, learner, Refused(attempt.body, attempt.learned, known), sent)
            elif sent and learner.is_past_refusal(reply.status):
                cures = await learner.confirm(attempt.learned, partial(_gives, prepare, attempt.body))
        except BaseException:
            if reply:
                await reply.close()
            raise
        finally:
            status = reply.status if reply else None
            record(Try(attempt.findings, attempt.learned, attempt.seconds, status, waited, refusal, cures))
        if better is None:
            return reply, attempt
        await reply.close()
        attempt = better


async def _untried(prepare: Prepare, learner: Learner, refused: Refused, sent: set[int]) -> Prepared | None:
    async for learned in learner.candidates(refused):
        attempt = await prepare(learned)
        if hash(attempt.body) not in sent and not attempt.findings.unparsed:
            return attempt
    return None


async def _gives(prepare: Prepare, body: bytes, learned: Switches) -> bool:
    return (await prepare(learned)).body == body


def _runaway_loop(empties: int) -> ProxyError:
    return ProxyError(
        "runaway_loop",
        f"the conversation ends in {empties} empty assistant messages, so the agent is in a loop (loop_reject). "
        "Send a new user message to go on. If the server reuses tool call ids, set unique_call_ids.",
    )
