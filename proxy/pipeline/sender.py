"""The one place that sends a request to the model. Every attempt is recorded, counted and marked here."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Protocol, cast

from proxy import codec
from proxy.apis import CHAT
from proxy.apis.api import Api
from proxy.codec import Json
from proxy.errors import ProxyError
from proxy.learning.attempts import Basis, Verdict, Version, should_return_response
from proxy.learning.notes import Scope
from proxy.learning.overflow import Bulk
from proxy.learning.prefill import with_prefill_doubted
from proxy.learning.reading import ParsedError, read
from proxy.learning.survey import Survey
from proxy.learning.texts import error_body
from proxy.learning.unrelated import Unrelated
from proxy.replies.rules.streams import broken_stream, is_parse_failure, unparsed_answer
from proxy.reply import Reply
from proxy.rules.rule import Overrides
from proxy.telemetry.outcome import Refusal, RefusalResult, Try

from .betas import betas_in
from .policy import Policy
from .prepare import Body, Prepared, bulk, prepare, survey, unrepaired
from .worker import Worker

MAX_ASKED_AGAIN = 2
_MAX_REFUSAL_BYTES = 1024 * 1024
_MAX_REFUSAL_SECONDS = 3
_MAY_SAY_WHY = (401, 402, 403, 404, 429, 500)
_RENDERS = {200: True, 400: False, 500: False}  # by status


class Link(Protocol):
    """The upstream and the store, as one request sees them. A refusal may be what shows who the upstream is."""

    @property
    def refusal_statuses(self) -> tuple[int, ...]: ...

    @property
    def can_render(self) -> bool: ...

    def meaning(self, status: int, body: str) -> Unrelated | None: ...

    async def send(self, version: Prepared, is_resend: bool) -> Reply: ...

    def count_response(self, status: int) -> None: ...

    async def render(self, body: bytes, api: Api) -> tuple[int, bytes]:
        """Return the status and the body from a path that does not run the model. 0 stands for no reply."""

    def warn_of_lost_text(self) -> None: ...

    async def catch_up(self, version: Prepared, with_reasoning: bool) -> bool:
        """Fetch from the store what memory lacks. Return whether the request has to be prepared again."""

    async def before_learning(self, scope: Scope) -> None: ...


@dataclass
class Sender:
    """It is also the upstream that learning works with. It holds one reply open, which is the one for the client."""

    body: Body
    api: Api
    policy: Policy
    link: Link
    worker: Worker
    tries: list[Try]  # The caller has these however the request ends.
    answer: Reply | ProxyError | None = field(default=None, init=False)
    answered: Prepared = field(init=False)  # the version that drew the answer
    verdict: Verdict = field(init=False)  # on the answer
    asked_again_for: set[str] = field(default_factory=set, init=False)  # the reply's rules, before the reply began
    asked_again: int = field(default=0, init=False)

    async def send(self, version: Version, basis: Basis) -> Verdict:
        """Send one attempt. Its reply becomes the answer, or is closed."""
        assert isinstance(version, Prepared)
        record = Try(version.findings, version.learned, version.seconds, basis=basis)
        # If the client hangs up during a trial, the request is reported with the answer that it had before.
        record.discarded = basis not in ("usual", "cure", "fit") and self.answer is not None
        reply = await self._transmit(version, record)
        verdict = Verdict(record.status)
        try:
            if isinstance(reply, Reply) and self._may_say_why(reply):
                verdict, record.refusal = await self._judge(reply, version)
        finally:
            record.discarded = not should_return_response(basis, verdict)
            if record.discarded:
                await _close(reply)
            else:
                earlier, self.answer, self.answered, self.verdict = self.answer, reply, version, verdict
                await _close(earlier)
        return verdict

    @property
    def may_ask_again(self) -> bool:
        return self.asked_again < MAX_ASKED_AGAIN

    async def ask_again(self) -> Reply | None:
        """Send the answered version once more, because the model's answer was useless. The caller gets the reply."""
        while self.may_ask_again:
            self.asked_again += 1
            reply = await self._transmit(self.answered, Try(self.answered.findings, discarded=True))
            if isinstance(reply, Reply):
                return reply
            if not _is_reset(reply):
                break
        return None

    async def ask_again_while_no_reply_begins(self) -> None:
        while self.may_ask_again and (rule := self._reason_to_ask_again()) in self.policy.mending_rules:
            self.asked_again += 1
            self.asked_again_for.add(rule)
            self.tries[:] = [replace(each, discarded=True) for each in self.tries]
            await self.send(self.answered, "usual")

    def _reason_to_ask_again(self) -> str:
        """Return the rule for a connection that broke, or for llama-server's 500 when it cannot parse its model."""
        asked = self.answered.asked
        if isinstance(self.answer, ProxyError) and _is_reset(self.answer) and asked and not asked.is_stored:
            return broken_stream.name
        return unparsed_answer.name if is_parse_failure(self.verdict.body) else ""

    async def _transmit(self, version: Prepared, record: Try) -> Reply | ProxyError:
        is_resend, started = bool(self.tries), perf_counter()
        self.tries.append(record)
        try:
            reply = await self.link.send(version, is_resend)
        except ProxyError as error:
            return ProxyError(error.code, error.message)  # This is a copy, because a traceback holds the body.
        record.status, record.first_byte_seconds = reply.status, perf_counter() - started
        record.upstream_request_id = reply.request_id
        self.link.count_response(reply.status)
        return reply

    async def close(self) -> None:
        await _close(self.answer)

    def _may_say_why(self, reply: Reply) -> bool:
        return reply.status in self.link.refusal_statuses or reply.status in _MAY_SAY_WHY

    async def _judge(self, reply: Reply, version: Prepared) -> tuple[Verdict, Refusal | None]:
        is_whole = await reply.hold(_MAX_REFUSAL_BYTES, _MAX_REFUSAL_SECONDS)
        status, text = reply.status, error_body(bytes(reply.held), reply.header(b"content-encoding"))
        error = await self._read(status, text, version)
        if error.unrelated:
            return Verdict(status, error, text), Refusal(status, text, "unrelated", kind=error.unrelated)
        if not (status in self.link.refusal_statuses or error.likely_cures or error.advice):
            return Verdict(status, None, text), None  # An unknown 500 or 404 is just a failure.
        result: RefusalResult = "uncured" if error.cures or error.advice else "unrecognised"
        refusal = Refusal(status, text, result, tuple(error.cures), advice=error.advice)
        return Verdict(status, error if is_whole else None, text), refusal

    async def _read(self, status: int, text: str, sent: Prepared) -> ParsedError:
        context = (
            sent.parameters,
            self.api,
            sent.features,
            self.link.meaning(status, text),
            betas_in(self.policy.headers),
        )
        return await self.worker.share(len(sent.body), read, status, text, sent.body, *context)

    # The rest is for learning, and runs no model.

    @property
    def original(self) -> bytes:
        return self.body.plain

    @property
    def can_render(self) -> bool:
        return self.link.can_render

    @property
    def forbidden(self) -> Collection[str]:
        return self.policy.forbidden

    async def prepare(self, cures: Overrides | None) -> Prepared | None:
        policy = replace(unrepaired(self.policy) if cures is None else self.policy, cache=None)
        version = await self.worker.share(len(self.body.plain), prepare, self.body, self.api, policy, cures or {})
        return None if version.findings.unparsed else version

    async def survey(self, version: Version, rules: Collection[str]) -> Survey:
        return await self.worker.share(
            len(self.body.plain), survey, self.body, self.api, cast(Prepared, version), rules
        )

    async def weigh(self, version: Version, by_bytes: bool) -> Bulk:
        return await self.worker.share(
            len(self.body.plain), bulk, self.body, self.api, cast(Prepared, version), by_bytes
        )

    async def read_error(self, status: int, body: str, version: Version, is_repeat: bool) -> ParsedError:
        error = await self._read(status, body, cast(Prepared, version))
        if not is_repeat:  # The first time may be the model's bad luck.
            return error
        return await self.worker.share(len(version.body), with_prefill_doubted, error, version.body, self.api)

    async def renders(self, version: Version) -> bool | None:
        return _RENDERS.get((await self.link.render(version.body, self.api))[0])

    async def renders_probe(self, request: Json, marks: tuple[str, ...], cures: Overrides) -> bool | None:
        status, body = await self.link.render(codec.encode(self.api.as_template_gets(request, cures)), CHAT)
        if status == 200 and marks:
            prompt = codec.object_in(body).get("prompt")
            return all(each in prompt for each in marks) if isinstance(prompt, str) else None
        return _RENDERS.get(status)


def _is_reset(error: ProxyError) -> bool:
    return error.code == "upstream_failed"


async def _close(reply: Reply | ProxyError | None) -> None:
    if isinstance(reply, Reply):
        await reply.close()
