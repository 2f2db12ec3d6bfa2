"""One request, from the client's body to the upstream's reply that the client gets."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic

from proxy.apis.api import Api
from proxy.errors import ProxyError, where_raised
from proxy.learning.learner import Learner, has_been_compacted
from proxy.learning.memory import CureMemory
from proxy.learning.notes import Known, Lesson, Outlook, Request, Scope, turns_in
from proxy.learning.overrides import Part
from proxy.learning.probes import is_only_probed, loses_text, probe
from proxy.log import log
from proxy.reply import Reply
from proxy.rules.overflow import context_overflow
from proxy.telemetry.outcome import Try

from .prepare import Prepared, TooMuchWork, prepare
from .rewording import is_known_to_agents, reworded
from .sender import Sender
from .worker import THREAD_FROM_BYTES

_MAX_CATCH_UPS = 3
_MAX_PROBE_SECONDS = 5
_MAX_NEW_BYTES_ON_THE_LOOP = 48 * 1024  # The slowest repairs take about three microseconds for each byte.
_MAX_KEPT_BYTES = 2 * 1024 * 1024  # Reading more again would keep other requests waiting.
_OVERFLOW_ADVICE = {
    "ask again": "Compact the conversation, or tell the agent to go on. "
    "Old tool results are then left out so that it fits.",
    "cannot fit": "It would not fit even without old tool results. "
    "Compact it, shorten what you wrote, or give the server a larger context.",
}


@dataclass(slots=True)
class Handled:
    """A request that has got its reply."""

    reply: Reply
    sent: Prepared
    api: Api
    memory: CureMemory
    learner: Learner | None  # It is set if the reply can still teach something.
    sender: Sender | None  # It is set if the reply is to be mended, which may take asking again.
    body: bytes  # The client's, if a call in the reply's text may have to be compared with it. It is blank if large.


async def handle(sender: Sender, memory: CureMemory) -> Handled:
    policy, first = sender.policy, await _prepare_first(sender)
    if first.findings.loop_action == "reject":
        sender.tries.append(Try(first.findings, repair_seconds=first.seconds))
        raise _runaway_loop(first.findings.trailing_empties)
    try:
        learner = await _send_and_learn(sender, memory, first, first.scope) if policy.learns and first.scope else None
        if sender.answer is None:
            await sender.send(first, "usual")
        if policy.mends:
            await sender.ask_again_while_no_reply_begins()
    except BaseException:
        await sender.close()
        raise
    if isinstance(sender.answer, ProxyError):
        raise ProxyError(sender.answer.code, sender.answer.message)
    assert sender.answer
    if not policy.mends:
        sender.answered.body = b""
    reply = _with_advice(sender, sender.answer, learner.outlook) if learner and sender.verdict.error else sender.answer
    body = sender.original if first.asked and first.asked.tools and len(sender.original) <= _MAX_KEPT_BYTES else b""
    return Handled(reply, sender.answered, sender.api, memory, learner, sender if policy.mends else None, body)


def _with_advice(sender: Sender, reply: Reply, outlook: Outlook) -> Reply:
    """Note what would help after this error, and return it as the client is to get it."""
    verdict, kept = sender.verdict, _kept(sender.tries)
    is_too_long = verdict.unrelated == "overflow"
    advice = _OVERFLOW_ADVICE.get(outlook) if is_too_long else None
    if kept.refusal:
        kept.refusal = replace(kept.refusal, advice=advice or kept.refusal.advice, may_try_more=outlook == "ask again")
    if not (is_too_long and verdict.error) or is_known_to_agents(verdict.body, sender.api):
        return reply
    return reworded(reply, verdict.body, verdict.error, sender.api, f"(chatmend: {advice})" if advice else "")


def _kept(tries: list[Try]) -> Try:
    """Return the attempt whose reply the client gets."""
    return next(each for each in reversed(tries) if not each.discarded)


async def _prepare_first(sender: Sender) -> Prepared:
    """Repair the request with what is known. A stored cure can make reasoning due, which takes a second look-up."""
    with_reasoning = True
    for catch_ups_left in reversed(range(_MAX_CATCH_UPS + 1)):
        first = await _prepare(sender)
        if not (catch_ups_left and await sender.link.catch_up(first, with_reasoning)):
            break
        with_reasoning = with_reasoning and not first.recall  # Otherwise what outgrows memory is fetched over and over.
    return first


async def _prepare(sender: Sender) -> Prepared:
    """Repair on the event loop if little is new, which is usual and the quickest, and otherwise on a thread."""
    size, work = len(sender.original), partial(prepare, sender.body, sender.api, sender.policy, None)
    with suppress(TooMuchWork):
        if size < THREAD_FROM_BYTES:
            return work(_MAX_NEW_BYTES_ON_THE_LOOP)
    return await sender.worker.share(size, work)


async def _send_and_learn(sender: Sender, memory: CureMemory, first: Prepared, scope: Scope) -> Learner | None:
    only_counts = sender.policy.only_counts  # A request to count tokens says nothing of how its conversation is doing.
    try:
        if sender.can_render and memory.is_to_probe(scope):
            first = await _with_probed_cures(sender, memory, first, scope)
        if (
            context_overflow.name in first.learned
            and not only_counts
            and has_been_compacted(first, memory.load(scope, first.learned).notes)
        ):
            memory.save(scope, Lesson(removed=[Part(context_overflow.name)]))
            first = await _prepare_first(sender)
        roles = first.findings.roles
        request = Request(
            len(sender.original), len(roles), turns_in(roles), first.tools, first.opening, first.ends_unanswered
        )
        learner = Learner(request, first, Known() if only_counts else memory.load(scope, first.learned))
        await learner.run(sender, first, sender.policy.guesses)
        lesson = learner.lesson
        if lesson.basis:
            kept = _kept(sender.tries)
            kept.cures, kept.refusal = {**lesson.proven, **{k: v for k, v in lesson.added.items() if v}}, None
        if lesson.changes_cures:
            await sender.link.before_learning(scope)
        if not learner.awaits_reply:
            memory.save(scope, replace(lesson, notes=None) if only_counts else lesson)
    except ProxyError:
        raise
    except Exception as error:  # A bug in learning must not cost the client its answer.
        log.error("learning raised", error=where_raised(error))
        if sender.answer is None and not all(each.discarded for each in sender.tries):
            raise  # The bug is in sending itself, and the request may have been carried out.
        return None
    return None if only_counts else learner


async def _with_probed_cures(sender: Sender, memory: CureMemory, first: Prepared, scope: Scope) -> Prepared:
    """Probe the template before the first request, because one that leaves content out draws no refusal."""
    found = await probe(sender, first.template_options, monotonic() + _MAX_PROBE_SECONDS, only_losses=True)
    memory.note_probed(scope)
    if found is None:
        return first
    if await loses_text(sender, first.template_options, found):
        sender.link.warn_of_lost_text()
    needed = {rule: each for rule, each in found.items() if rule in sender.api.rules}
    # The server may have been given another template. A cure's old settings go too.
    stale = [Part(rule) for rule, each in first.learned.items() if is_only_probed(rule) and needed.get(rule) != each]
    if not (needed or stale):
        return first
    await sender.link.before_learning(scope)
    memory.save(scope, Lesson(proven=needed, removed=stale))
    return await _prepare_first(sender)


def _runaway_loop(empties: int) -> ProxyError:
    return ProxyError(
        "runaway_loop",
        f"the conversation ends in {empties} empty assistant messages, so the agent is in a loop (loop_reject). "
        "Send a new user message to go on. If the server reuses tool call ids, set unique_call_ids.",
    )
