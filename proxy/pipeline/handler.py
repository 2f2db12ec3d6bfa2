"""One request, from the client's body to the reply that the client gets. This drives the search."""

from dataclasses import dataclass, field, replace
from time import monotonic, perf_counter
from typing import Protocol, TypeVar, cast

import structlog

from proxy import codec
from proxy.apis import CHAT
from proxy.apis.api import Api
from proxy.errors import ProxyError, where_raised
from proxy.learning.memory import CureMemory
from proxy.learning.prefill import with_prefill_doubted
from proxy.learning.probes import is_only_probed, loses_text, probe
from proxy.learning.reading import ParsedError, read
from proxy.learning.search import Request, search
from proxy.learning.steps import (
    Attempt,
    Inspect,
    Knowledge,
    Lesson,
    Prepare,
    Render,
    RenderProbe,
    Scope,
    Step,
    Steps,
    Verdict,
)
from proxy.learning.texts import error_body
from proxy.learning.unrelated import Unrelated
from proxy.replies.mending import MAX_RESENDS
from proxy.replies.rules import is_parse_failure
from proxy.reply import Reply
from proxy.rules.rule import Overrides
from proxy.telemetry.outcome import Refusal, RefusalResult, Try

from .answering import Handled, Mending
from .policy import Policy
from .prepare import Body, Prepared, prepare, survey, unrepaired
from .worker import Worker

_MAX_REFUSAL_BYTES = 1024 * 1024
_MAX_REFUSAL_SECONDS = 3
_MAY_SAY_WHY = (401, 402, 403, 404, 429, 500)
_RENDERS = {200: True, 400: False, 500: False}  # by status
_MAX_CATCH_UPS = 3
_MAX_PROBE_SECONDS = 5
_Result = TypeVar("_Result")

log = structlog.get_logger()


class Link(Protocol):
    """The upstream and the store, as one request sees them. A refusal may be what shows who the upstream is."""

    @property
    def refusal_statuses(self) -> tuple[int, ...]: ...

    @property
    def can_render(self) -> bool: ...

    def meaning(self, status: int, body: str) -> Unrelated | None: ...

    async def send(self, attempt: Prepared) -> Reply: ...

    async def render(self, body: bytes, api: Api) -> tuple[int, bytes]:
        """The status and the body of the reply from a path that does not run the model. 0 stands for no reply."""

    def warn_of_lost_text(self) -> None: ...

    async def catch_up(self, attempt: Prepared, with_reasoning: bool) -> bool:
        """Fetch from the store what memory lacks. True if the request has to be prepared again."""

    async def before_learning(self, scope: Scope) -> None: ...


@dataclass
class Handler:
    body: Body
    api: Api
    policy: Policy
    link: Link
    memory: CureMemory
    worker: Worker
    tries: list[Try]  # so that the caller has them however this ends
    # What the client gets if nothing better comes.
    _answer: tuple[Reply, Prepared] | None = field(default=None, init=False)

    async def handle(self) -> Handled:
        first = await self._prepare_first()
        if first.findings.loop_action == "reject":
            self.tries.append(Try(first.findings, repair_seconds=first.seconds))
            raise _runaway_loop(first.findings.trailing_empties)
        try:
            first = await self._with_probed_cures(first)
            known, lesson = await self._learn(first)
            if not self._answer:
                await self._attempt(Attempt(first, "known"))
            resends = 0
            assert self._answer
            while self.policy.resends_unparsed and resends < MAX_RESENDS and _parse_failure(self._answer[0]):
                await self._attempt(Attempt(self._answer[1], "known"))
                resends += 1
        except BaseException:
            await self._keep(None)
            raise
        reply, sent = self._answer
        mending = Mending(self.body.plain, self.link.send, self.worker, resends) if self.policy.mends else None
        sent.body = sent.body if mending else b""
        handled = Handled(reply, sent, self.api, self.memory, known, lesson, len(self.body.plain), mending)
        if unparsed := _parse_failure(reply):
            handled.keep_for_the_retry(unparsed)
        return handled

    async def _with_probed_cures(self, first: Prepared) -> Prepared:
        """A template that leaves content out draws no refusal, so the server is asked beforehand."""
        if not (self.link.can_render and self.policy.learns and first.scope and self.memory.is_to_probe(first.scope)):
            return first
        found = await self._drive(probe(first.template_options, monotonic() + _MAX_PROBE_SECONDS, only_losses=True))
        self.memory.note_probed(first.scope)
        if found is None:
            return first
        if await self._drive(loses_text(first.template_options, found)):
            self.link.warn_of_lost_text()
        needed = {rule: each for rule, each in found.items() if rule in self.api.rules}
        # The server may have been given another template. A cure's old settings go too.
        stale = {rule for rule, each in first.learned.items() if is_only_probed(rule) and needed.get(rule) != each}
        if not (needed or stale):
            return first
        await self.link.before_learning(first.scope)
        self.memory.save(first.scope, Lesson(dropped=stale, shared=needed, settled=needed), first)
        return await self._prepare_first()

    async def _learn(self, first: Prepared) -> tuple[Knowledge, Lesson]:
        known, lesson = Knowledge(first.learned), Lesson()
        try:
            if self.policy.learns and first.scope:
                if not self.policy.only_counts:  # which says nothing of how the conversation is doing
                    known = self.memory.load(first.scope, first.learned)
                lesson = await self._search(first, known)
                await self._remember(first.scope, lesson)
        except ProxyError:
            if known.due and first.scope:  # or a check that breaks the connection would be made again and again
                self.memory.save(first.scope, Lesson(replace(known.notes, doubted=()), renewed=known.due), first)
            raise
        except Exception as error:  # a bug in learning must not cost the client its answer
            if self.tries and not self._answer:
                raise
            log.error("learning raised", error=where_raised(error))
        return known, lesson

    async def _search(self, first: Prepared, known: Knowledge) -> Lesson:
        messages, late = len(first.findings.roles), known.notes.late
        # An edited request may be healthy.
        goes_on = late and (
            messages > late.messages or (messages, len(self.body.plain)) == (late.messages, late.length)
        )
        late_error = await self._read(200, late.body, first) if late and goes_on else None
        if late and late_error and late.is_repeat:  # once may be the model's bad luck
            late_error = await self.worker.share(
                len(first.body), with_prefill_doubted, late_error, first.body, self.api
            )
        request = Request(first, self.body.plain, messages, first.tools, self.policy.guesses, late_error)
        return await self._drive(search(request, known))

    async def _drive(self, steps: Steps[_Result]) -> _Result:
        try:
            step = next(steps)
            while True:
                step = steps.send(await self._carry_out(step))
        except StopIteration as end:
            return cast(_Result, end.value)

    async def _carry_out(self, step: Step) -> object:
        match step:
            case Attempt():
                return await self._attempt(step)
            case Prepare(learned):
                return await self._prepare_again(learned)
            case Inspect(version):
                return await self.worker.share(
                    len(self.body.plain), survey, self.body, self.api, cast(Prepared, version)
                )
            case Render(body):
                return _RENDERS.get((await self.link.render(body, self.api))[0])
            case RenderProbe(request, marks, cures):
                status, body = await self.link.render(codec.encode(self.api.as_template_gets(request, cures)), CHAT)
                if status == 200 and marks:
                    prompt = codec.object_in(body).get("prompt")
                    return all(each in prompt for each in marks) if isinstance(prompt, str) else None
                return _RENDERS.get(status)

    async def _prepare_first(self) -> Prepared:
        """A stored cure can make reasoning due, which takes a second look-up."""
        with_reasoning = True
        for catch_ups_left in reversed(range(_MAX_CATCH_UPS + 1)):
            first = await self.worker.run(len(self.body.plain), prepare, self.body, self.api, self.policy)
            if not (catch_ups_left and await self.link.catch_up(first, with_reasoning)):
                break
            with_reasoning = with_reasoning and not first.recall  # or what outgrows memory is fetched over and over
        return first

    async def _prepare_again(self, learned: Overrides | None) -> Prepared | None:
        policy = replace(unrepaired(self.policy) if learned is None else self.policy, cache=None)
        version = await self.worker.share(len(self.body.plain), prepare, self.body, self.api, policy, learned or {})
        return None if version.findings.unparsed else version

    async def _attempt(self, attempt: Attempt) -> Verdict:
        version, started = cast(Prepared, attempt.version), perf_counter()
        record = Try(version.findings, version.learned, version.seconds, basis=attempt.basis)
        is_trial = self._answer is not None and attempt.basis not in ("known", "cure")
        if attempt.basis == "known":  # what went before it was only a check
            self.tries[:] = [replace(each, discarded=True) for each in self.tries]
        self.tries.append(record)
        try:
            reply = await self.link.send(version)
        except BaseException as error:
            record.discarded = is_trial
            if is_trial and isinstance(error, ProxyError):
                return Verdict(None)
            raise
        verdict, record.status, record.first_byte_seconds = (
            Verdict(reply.status),
            reply.status,
            perf_counter() - started,
        )
        try:
            if reply.status in self.link.refusal_statuses or reply.status in _MAY_SAY_WHY:
                verdict, record.refusal = await self._judge(reply, version)
        finally:
            record.discarded = is_trial and not attempt.speaks_for_the_client(verdict)
            await (reply.close() if record.discarded else self._keep((reply, version)))
        return verdict

    async def _judge(self, reply: Reply, version: Prepared) -> tuple[Verdict, Refusal | None]:
        is_whole = await reply.hold(_MAX_REFUSAL_BYTES, _MAX_REFUSAL_SECONDS)
        status, text = reply.status, error_body(bytes(reply.held), reply.header(b"content-encoding"))
        reading = await self._read(status, text, version)
        if reading.unrelated:
            return Verdict(status, reading), Refusal(status, text, "unrelated", kind=reading.unrelated)
        if not (status in self.link.refusal_statuses or reading.cures or reading.doubtful or reading.advice):
            return Verdict(status), None  # an unknown 500 or 404 is just a failure
        result: RefusalResult = "uncured" if reading.cures or reading.advice else "unrecognised"
        refusal = Refusal(status, text, result, tuple(reading.cures), advice=reading.advice)
        return Verdict(status, reading, is_whole, self.link.can_render), refusal

    async def _read(self, status: int, text: str, sent: Prepared) -> ParsedError:
        context = sent.parameters, self.api, sent.features, self.link.meaning(status, text)
        return await self.worker.share(len(sent.body), read, status, text, sent.body, *context)

    async def _keep(self, answer: tuple[Reply, Prepared] | None) -> None:
        earlier, self._answer = self._answer, answer
        if earlier:
            await earlier[0].close()

    async def _remember(self, scope: Scope, lesson: Lesson) -> None:
        assert self._answer
        if lesson.basis:
            self.tries[-1] = replace(self.tries[-1], cures=lesson.found, refusal=None)
        if lesson.changes_cures:
            await self.link.before_learning(scope)
        self.memory.save(scope, replace(lesson, notes=None) if self.policy.only_counts else lesson, self._answer[1])


def _parse_failure(reply: Reply) -> str | None:
    """The error, if llama-server has run the model and then failed to parse the answer."""
    if reply.status != 500:
        return None
    body = error_body(bytes(reply.held), reply.header(b"content-encoding"))
    return body if is_parse_failure(body) else None


def _runaway_loop(empties: int) -> ProxyError:
    return ProxyError(
        "runaway_loop",
        f"the conversation ends in {empties} empty assistant messages, so the agent is in a loop (loop_reject). "
        "Send a new user message to go on. If the server reuses tool call ids, set unique_call_ids.",
    )
