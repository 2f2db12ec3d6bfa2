"""One chat request's dealings with its upstream: repair, send, and after a refusal perhaps again."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from time import perf_counter

import httpx

from proxy.errors import ProxyError
from proxy.learning.probes import ProbeFailed, probe
from proxy.learning.recognise import combine, error_body, recognise
from proxy.repair import codec
from proxy.repair.plan import Switches
from proxy.repair.turns import Json
from proxy.replies.reasoning_store import Recall
from proxy.telemetry.outcome import Outcome, Refusal
from proxy.upstream.headers import Headers, first, names_a_secret, replaced, without
from proxy.upstream.reply import Reply

from .attempt import Attempt, Preparer
from .body import ChatBody
from .incoming import Incoming
from .limits import Allowance
from .services import Services

MAX_ATTEMPTS = 8
_THREAD_FROM_BYTES = 1024 * 1024  # below this, repair is too quick to hold up other requests
_MAX_REFUSAL_BYTES = 1024 * 1024
_MAX_REFUSAL_SECONDS = 3
_MAX_PROBE_SECONDS = 20
_DESCRIBE_THE_BODY = (b"content-encoding", b"content-md5", b"digest", b"content-digest", b"repr-digest")


class Chat:
    def __init__(
        self, services: Services, incoming: Incoming, body: ChatBody, outcome: Outcome, allowance: Allowance
    ) -> None:
        self._services = services
        self._incoming = incoming
        self._upstream = incoming.upstream
        self._body = body
        self._outcome = outcome
        self._allowance = allowance
        self._preparer = Preparer(
            body,
            incoming.headers,
            self._upstream,
            services.settings,
            partial(_recall_for, services, incoming),
        )
        self._probed = False

    async def negotiate(self) -> tuple[Reply, Attempt]:
        """The reply for the client, and the attempt that drew it."""
        outcome = self._outcome
        attempt = await self._prepare()
        remembered = attempt.learned
        if attempt.findings.loop_action == "reject":
            outcome.findings = attempt.findings
            raise _runaway_loop(attempt.findings.trailing_empties)
        tried: set[int] = set()
        while True:
            outcome.findings, outcome.learned = attempt.findings, attempt.learned
            reply = await self._send(attempt)
            if not self._is_refusal(reply):
                break
            tried.add(hash(attempt.repaired))
            try:
                better = await self._learn_from(reply, attempt, tried)
            except BaseException:
                await reply.close()
                raise
            if better is None:
                break
            await reply.close()
            attempt = better
        if outcome.refusal and 200 <= reply.status < 300:
            outcome.refusal.result = "cured"
            outcome.cures = {rule: on for rule, on in attempt.learned.items() if on and remembered.get(rule) != on}
            self._upstream.cures.remember(attempt.findings.model, attempt.learned)
        attempt.repaired = None
        return reply, attempt

    async def _prepare(self, learned: Switches | None = None) -> Attempt:
        started = perf_counter()
        if len(self._body.plain) < _THREAD_FROM_BYTES:
            attempt = self._preparer.prepare(learned)
        else:
            loop = asyncio.get_running_loop()
            attempt = await loop.run_in_executor(self._services.worker, self._preparer.prepare, learned)
        self._outcome.repair_seconds += perf_counter() - started
        return attempt

    async def _send(self, attempt: Attempt) -> Reply:
        headers, body = self._incoming.forwarded, self._body.sent
        if attempt.repaired is not None:
            headers, body = without(headers, _DESCRIBE_THE_BODY), attempt.repaired
        if attempt.call_ids is not None:
            headers = replaced(headers, b"accept-encoding", b"identity")
        self._allowance.add(extra := len(attempt.repaired or b""))
        reply = await self._incoming.send(
            self._outcome, _sized(headers, body), httpx.ByteStream(body), attempt.has_image
        )
        self._allowance.add(-extra)
        return reply

    def _is_refusal(self, reply: Reply) -> bool:
        return reply.status in (400, 422) or (reply.status == 500 and self._upstream.is_llama_server)

    async def _learn_from(self, reply: Reply, refused: Attempt, tried: set[int]) -> Attempt | None:
        """An attempt with a body that has not been tried, if the refusal suggests one."""
        whole = await reply.hold(_MAX_REFUSAL_BYTES, _MAX_REFUSAL_SECONDS)
        text = error_body(reply.held, reply.header(b"content-encoding"))
        cures = recognise(text)
        refusal = Refusal(reply.status, text, "uncured" if cures else "unrecognised", tuple(cures))
        self._outcome.refusal = refusal
        own = self._upstream.settings
        if (
            not (whole and own.learn and own.mode == "repair")
            or refused.findings.unparsed
            or len(tried) >= MAX_ATTEMPTS
        ):
            return None
        async for learned in self._candidates(refused, cures):
            attempt = await self._prepare(learned)
            if hash(attempt.repaired) not in tried and not attempt.findings.unparsed:
                refusal.result = "uncured"
                return attempt
        return None

    async def _candidates(self, refused: Attempt, cures: Switches) -> AsyncIterator[Switches]:
        if cures:
            yield combine(refused.learned, cures)
        if self._upstream.is_llama_server and not self._probed:
            self._probed = True
            # What the probes show replaces what was remembered, which may be from another model.
            if (needs := await self._probe_template(refused)) is not None:
                yield combine(cures, needs)

    async def _probe_template(self, refused: Attempt) -> Switches | None:
        body = refused.repaired or self._body.plain
        request = codec.decode(body).value
        context = {key: request[key] for key in ("model", "chat_template_kwargs", "reasoning_effort") if key in request}
        del request

        async def accepts(history: Json) -> bool:
            return await self._renders(codec.encode({**context, **history}))

        try:
            async with asyncio.timeout(_MAX_PROBE_SECONDS):
                # If the history renders, it was not the cause, and inference may have begun.
                return None if await self._renders(body) else await probe(accepts)
        except (ProbeFailed, ProxyError, TimeoutError):
            return None

    async def _renders(self, body: bytes) -> bool:
        headers = _sized(without(self._incoming.forwarded, _DESCRIBE_THE_BODY), body)
        reply = await self._upstream.send(
            "POST", b"/apply-template", self._incoming.query, headers, httpx.ByteStream(body)
        )
        try:
            await reply.hold(_MAX_REFUSAL_BYTES)  # so that the connection can be used again
        finally:
            await reply.close()
        if reply.status not in (200, 400, 500):
            raise ProbeFailed
        return reply.status == 200


def _recall_for(services: Services, incoming: Incoming, conversation: str) -> Recall:
    headers, key_header = incoming.headers, incoming.upstream.settings.api_key_header.encode()
    secrets = sorted(b"%s:%s" % pair for pair in headers if pair[0] == key_header or names_a_secret(pair[0]))
    # Cookies come and go within a conversation, so they count only where nothing else names the caller.
    caller = [incoming.upstream.name.encode(), incoming.query, *(secrets or [first(headers, b"cookie")])]
    return Recall(services.reasoning, caller, conversation)


def _sized(headers: Headers, body: bytes) -> Headers:
    return replaced(headers, b"content-length", b"%d" % len(body))


def _runaway_loop(empties: int) -> ProxyError:
    return ProxyError(
        "runaway_loop",
        f"the conversation ends in {empties} empty assistant messages, so the agent is in a loop (loop_reject). "
        "Send a new user message to go on. If the server reuses tool call ids, set unique_call_ids.",
    )
