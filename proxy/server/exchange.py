"""One request from start to end: admit, send, report one Outcome, relay."""

import asyncio
import secrets
from functools import partial

import httpx
import structlog
from starlette.types import Receive, Scope, Send

from proxy.errors import ProxyError
from proxy.inflate import is_identity
from proxy.replies.reasoning_reader import ReasoningReader
from proxy.replies.unique_ids import IdEditor
from proxy.telemetry.identity import label
from proxy.telemetry.logs import where_raised
from proxy.telemetry.outcome import Outcome
from proxy.upstream.headers import Headers, first
from proxy.upstream.reply import Reply

from .attempt import Attempt
from .body import Upload, read_chat_body
from .chat import Chat
from .connection import SCOPE_KEY, ClientConnection
from .incoming import Incoming
from .limits import Allowance
from .relay import Extras, is_event_stream, relay
from .services import Services

log = structlog.get_logger()


class Exchange:
    def __init__(self, services: Services, scope: Scope, receive: Receive, send: Send) -> None:
        self._services = services
        self._scope = scope
        self._receive = receive
        self._send = send
        self._connection: ClientConnection = scope[SCOPE_KEY]
        self._upstream_name = services.upstreams.default.name
        self._request_id = label(first(scope["headers"], b"x-request-id")) or secrets.token_hex(6)
        self._admitted = False
        self._reply: Reply | None = None

    async def run(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        if self._connection.lost:
            return
        self._connection.exchanges.add(task)
        try:
            await self._answer()
        except asyncio.CancelledError:
            if not self._connection.lost:
                raise
        finally:
            self._connection.exchanges.discard(task)
            self._services.load.in_flight -= self._admitted
            if self._reply:
                await self._reply.close()

    async def _answer(self) -> None:
        try:
            reply, extras = await self._ask_upstream()
        except ProxyError as error:
            await send_error(error, self._scope, self._send)
            return
        try:
            if await relay(reply, self._send, extras):
                return
            self._services.reporter.metrics.cut_replies.labels(self._upstream_name).inc()
            log.warning("reply cut by the upstream", request_id=self._request_id, upstream=self._upstream_name)
        except ProxyError as error:  # the upload stalled after the reply had begun
            log.warning("reply cut", request_id=self._request_id, reason=error.message)
        # Ending it cleanly would plant the very damage that we repair.
        self._connection.cut()

    async def _ask_upstream(self) -> tuple[Reply, Extras]:
        """The request's body lives no longer than this call."""
        services = self._services
        outcome = Outcome(self._upstream_name, self._request_id)
        allowance = Allowance(services.load)
        is_chat = False
        try:
            incoming = Incoming.admit(services, self._scope, outcome)
            services.load.in_flight += 1
            self._admitted, self._upstream_name = True, outcome.upstream
            if is_chat := incoming.is_chat:
                return await self._chat(incoming, outcome, allowance)
            return await self._pass_through(incoming, outcome), Extras()
        except ProxyError as error:
            outcome.error = ProxyError(error.code, error.message)  # a copy: its traceback holds the body
            raise
        except Exception as error:
            log.error("request raised", request_id=self._request_id, error=where_raised(error))
            outcome.error = ProxyError("internal_error", "something went wrong in the proxy; see its log")
            raise outcome.error from None
        finally:
            allowance.release()
            # A chat request that was abandoned in mid-upload never became one.
            if outcome.error or outcome.findings or not is_chat:
                services.reporter.record(outcome)

    async def _pass_through(self, incoming: Incoming, outcome: Outcome) -> Reply:
        if incoming.method == "POST":
            self._services.reporter.note_other_post(incoming.path)
        headers = incoming.forwarded
        body: httpx.AsyncByteStream = Upload(self._receive, self._services.settings.upload_timeout)
        if not int(first(incoming.headers, b"content-length") or 0) and not first(
            incoming.headers, b"transfer-encoding"
        ):
            body = httpx.ByteStream(b"")
        elif not first(headers, b"content-length"):
            headers = [*headers, (b"transfer-encoding", b"chunked")]
        self._reply = await incoming.send(outcome, headers, body)
        return self._reply

    async def _chat(self, incoming: Incoming, outcome: Outcome, allowance: Allowance) -> tuple[Reply, Extras]:
        upstream = incoming.upstream
        outcome.observing = upstream.settings.mode == "observe"
        body = await read_chat_body(self._receive, incoming.headers, self._services.settings, allowance)
        outcome.body = body.plain
        try:
            reply, attempt = await Chat(self._services, incoming, body, outcome, allowance).negotiate()
        finally:
            outcome.profile = upstream.profile
        self._reply = reply
        if attempt.findings.repairs:
            counts = ", ".join(f"{rule}={count}" for rule, count in attempt.findings.counts().items())
            reply.headers.append((b"x-chatmend-repairs", counts.encode()))
        return reply, self._extras(incoming, reply, attempt, outcome) if reply.status == 200 else Extras()

    def _extras(self, incoming: Incoming, reply: Reply, attempt: Attempt, outcome: Outcome) -> Extras:
        extras, encoding = Extras(), reply.header(b"content-encoding")
        if attempt.call_ids is not None and is_identity(encoding):
            kimi_form = attempt.plan.get("call-id-format", {}).get("format") == "kimi"
            counter = self._services.reporter.metrics.replaced_ids.labels(self._upstream_name)
            extras.editor = IdEditor(attempt.call_ids, kimi_form, is_event_stream(reply), counter.inc)
        if attempt.recall:
            extras.reader = ReasoningReader(attempt.recall.keep, encoding, is_event_stream(reply))
        if attempt.learned:
            extras.on_first_chunk = partial(incoming.upstream.cures.check_served, attempt.findings.model, outcome.cures)
        return extras


async def send_error(error: ProxyError, scope: Scope, send: Send, extra_headers: Headers | None = None) -> None:
    body = error.body()
    headers = [
        (b"content-type", b"application/json"),
        (b"content-length", b"%d" % len(body)),
        *(extra_headers or ()),
    ]
    if error.status == 503:
        headers.append((b"retry-after", b"1"))
    # Otherwise the rest of the body is read and dropped, so that a client that is still sending gets this.
    if error.status == 408 or first(scope["headers"], b"expect"):
        headers.append((b"connection", b"close"))
    await send({"type": "http.response.start", "status": error.status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
