"""One request from start to end: admit, send, report one Outcome, relay."""

import random
from time import perf_counter

import httpx
import structlog
from starlette.types import Scope, Send

from proxy.apis import api_at
from proxy.apis.api import Api
from proxy.codec import label
from proxy.errors import ProxyError, where_raised
from proxy.headers import Headers, first, without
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

log = structlog.get_logger()


class Exchange:
    _account: Account  # once the reply has begun

    def __init__(self, services: Services, scope: Scope, client: Client) -> None:
        self._services = services
        self._scope = scope
        self._client = client
        self._upstream = services.upstreams.default
        self._request_id = label(first(scope["headers"], b"x-request-id")) or f"{random.getrandbits(48):012x}"
        self._api: Api | None = None
        self._admitted = False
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
                upstream, observing = self._upstream, self._upstream.settings.mode == "observe"
                api = self._api.name if self._api else None
                counts = bool(self._api and self._api.only_counts(self._scope["raw_path"]))
                subject = RequestInfo(upstream.name, self._request_id, upstream.profile, observing, plain, api, counts)
                self._account = services.reporter.record(Outcome.of(subject, tries, failure))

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
        tries.append(Try(status=reply.status, first_byte_seconds=perf_counter() - started))
        self._services.reporter.metrics.count_response(incoming.upstream.name, reply.status)
        return reply

    def on_late_error(self, body: str) -> None:
        self._services.reporter.note_late_error(self._account, body)

    def on_bad_id(self) -> None:
        self._services.reporter.note_bad_id(self._upstream.name, self._upstream.renews_ids)

    def on_defects(self, defects: Defects) -> None:
        self._services.reporter.note_reply(self._account, defects, self._upstream.mends)

    def on_resume(self) -> None:
        self._services.reporter.note_resumed(self._account)

    async def _relay(self, reply: Reply) -> None:
        try:
            if await relay(reply, self._client.send):
                return
            self._services.reporter.note_cut(self._account)
        except Unfinished:  # The rule that found it has reported it.
            pass
        except ProxyError as error:  # the upload stalled after the reply had begun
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


async def relay(reply: Reply, send: Send) -> bool:
    """False if the upstream cut the reply. It is then left unended, for the caller to cut in turn."""
    if reply.status in (204, 304):  # uvicorn would wait for a body of that length
        reply.headers = without(reply.headers, (b"content-length",))
    await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
    try:
        async for chunk in reply.chunks():
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
    except httpx.TransportError:
        return False
    await send({"type": "http.response.body", "body": b"", "more_body": False})
    return True
