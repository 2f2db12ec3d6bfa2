"""One request from start to end: admit, send, report one Outcome, relay."""

import random
import re
from dataclasses import replace
from time import perf_counter

import httpx
from starlette.types import Scope, Send

from proxy.apis import api_at
from proxy.apis.api import Api
from proxy.codec import label
from proxy.errors import ProxyError, where_raised
from proxy.headers import Headers, first, without
from proxy.log import log
from proxy.pipeline.answering import Answering, ReplySettings, Unfinished
from proxy.pipeline.handler import Handled
from proxy.replies.rules import Defects
from proxy.reply import Reply
from proxy.telemetry.conversations import Account
from proxy.telemetry.outcome import Outcome, RequestInfo, Try

from .body import Allowance, open_upload, read_body
from .client import Client
from .link import Incoming, handle
from .services import Services

_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-")


class Exchange:
    def __init__(self, services: Services, scope: Scope, client: Client) -> None:
        self._services = services
        self._scope = scope
        self._client = client
        self._upstream = services.upstreams.default
        self._request_id = label(first(scope["headers"], b"x-request-id")) or f"{random.getrandbits(48):012x}"
        self._api: Api | None = None
        self._account: Account | None = None  # It is there once the upstream has been asked.
        self._admitted, self._started = False, perf_counter()
        self._allowance = Allowance(services.load)

    async def run(self) -> None:
        try:
            asked, upstream = await self._ask_upstream(), self._upstream
            if isinstance(asked, Handled):
                settings = ReplySettings(
                    upstream.reply_rules, upstream.renews_ids, upstream.settings.stall_timeout, upstream.is_local
                )
                asked = await Answering(asked, settings, self, self._allowance).reply()
        except ProxyError as error:
            await send_error(error, self._scope, self._client.send)
        else:
            await self._relay(asked)
        finally:
            self._allowance.release()
            self._services.load.in_flight -= self._admitted
            if self._account:
                self._services.reporter.note_end(self._account, perf_counter() - self._started)

    async def _ask_upstream(self) -> Reply | Handled:
        """The request's body lives no longer than this call, unless the reply's filter needs it."""
        services, allowance = self._services, self._allowance
        tries: list[Try] = []
        plain, failure = b"", None
        try:
            incoming = self._admit()
            if self._api is None:
                return await self._pass_through(incoming, tries)
            body = await read_body(self._client, incoming.headers, services.body_limits, allowance)
            plain = body.plain
            return await handle(services, incoming, self._api, body, allowance, tries)
        except ProxyError as error:
            failure = ProxyError(error.code, error.message)  # a copy: its traceback holds the body
            raise
        except Exception as error:
            log.error("request raised", request_id=self._request_id, error=where_raised(error))
            failure = ProxyError("internal_error", "something went wrong in the proxy; see its log")
            raise ProxyError(failure.code, failure.message) from None
        finally:
            if not self._upstream.mends:
                allowance.release()
            # A history that was abandoned in mid-upload never became a request.
            if failure or tries or self._api is None:
                for each in tries:
                    each.refusal = each.refusal and replace(each.refusal, body=self._without_keys(each.refusal.body))
                self._account = services.reporter.record(Outcome.of(self._subject(plain), tries, failure))

    def _subject(self, body: bytes) -> RequestInfo:
        upstream, api, headers = self._upstream, self._api, self._scope["headers"]
        trace = _TRACEPARENT.match(first(headers, b"traceparent"))
        return RequestInfo(
            upstream.name,
            self._request_id,
            upstream.profile,
            upstream.settings.mode == "observe",
            body,
            api.name if api else None,
            bool(api and api.only_counts(self._scope["raw_path"])),
            trace[1].decode() if trace else "",
            hash(first(headers, b"user-agent")),
        )

    def _without_keys(self, error: str) -> str:
        """Some upstreams repeat the key in an error, which may be saved or logged."""
        return self._upstream.without_keys(error, self._scope["headers"], self._scope["query_string"])

    def _admit(self) -> Incoming:
        services, scope = self._services, self._scope
        self._upstream, path = services.upstreams.route(scope["raw_path"])
        if scope["method"] == "POST" and (api := api_at(path)) and api.name in self._upstream.settings.apis:
            self._api = api
        services.reporter.note_arrival(self._upstream.name, self._api.name if self._api else None)
        incoming = Incoming.admit(scope, self._upstream, path, services.guard)
        services.load.check_room_for_request()
        services.load.in_flight += 1
        self._admitted = True
        return incoming

    async def _pass_through(self, incoming: Incoming, tries: list[Try]) -> Reply:
        headers = incoming.forwarded
        upload = await open_upload(self._client.receive, incoming.headers, self._services.body_limits)
        if upload and not first(headers, b"content-length"):
            headers = [*headers, (b"transfer-encoding", b"chunked")]
        started = perf_counter()
        reply = await incoming.upstream.send(incoming.method, incoming.path, incoming.query, headers, upload or b"")
        tries.append(
            Try(status=reply.status, first_byte_seconds=perf_counter() - started, upstream_request_id=reply.request_id)
        )
        self._services.reporter.metrics.count_response(incoming.upstream.name, reply.status)
        return reply

    @property
    def _request(self) -> Account:
        assert self._account
        return self._account

    def on_answer(self) -> None:
        self._services.reporter.note_answer(self._request)

    def on_late_error(self, body: str) -> None:
        self._services.reporter.note_late_error(self._request, self._without_keys(body))

    def on_bad_id(self) -> None:
        self._services.reporter.note_bad_id(self._upstream.name, self._upstream.renews_ids)

    def on_defects(self, defects: Defects, asked_again: int) -> None:
        self._services.reporter.note_reply(self._request, defects, self._upstream.mends, asked_again)

    def on_resume(self) -> None:
        self._services.reporter.note_resumed(self._request)

    async def _relay(self, reply: Reply) -> None:
        try:
            await _relay(reply, self._client.send)
            return
        except httpx.TransportError as error:
            error.__traceback__ = None  # Its frames hold both the error and the request's body, in a cycle.
            is_ours = isinstance(error, httpx.ReadTimeout)
            self._services.reporter.note_cut(self._request, self._upstream.read_timeout if is_ours else None)
        except Unfinished:  # The rule that found it has reported it.
            pass
        except ProxyError as error:  # The upload stalled after the reply had begun.
            log.warning("reply cut", request_id=self._request_id, reason=error.message)
        finally:
            await reply.close()
        # Ending it cleanly would plant the very damage that we repair.
        self._client.cut()


async def send_error(error: ProxyError, scope: Scope, send: Send, extra_headers: Headers | None = None) -> None:
    api = api_at(scope["raw_path"])
    body = api.error_body(error) if api else error.body()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body)), *(extra_headers or ())]
    if error.status == 503:
        headers.append((b"retry-after", b"1"))
    # Otherwise the rest of the body is read and dropped, so that a client that is still sending gets this.
    if error.status == 408 or first(scope["headers"], b"expect"):
        headers.append((b"connection", b"close"))
    await send({"type": "http.response.start", "status": error.status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def _relay(reply: Reply, send: Send) -> None:
    if reply.status in (204, 304):  # uvicorn would wait for a body of that length
        reply.headers = without(reply.headers, (b"content-length",))
    await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
    async for chunk in reply.chunks():
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body", "body": b"", "more_body": False})
