"""One request from start to end: admit, send, report one Outcome, relay."""

import secrets
from time import perf_counter

import httpx
import structlog
from starlette.types import Scope, Send

from proxy.apis import api_at
from proxy.apis.api import Api
from proxy.codec import label
from proxy.errors import ProxyError, where_raised
from proxy.headers import Headers, first, without
from proxy.replies.filters import MAX_REPLY_BYTES, ReplyFilter, feed_all, finish_all
from proxy.reply import Reply
from proxy.telemetry.conversations import Receipt
from proxy.telemetry.outcome import Outcome, RequestInfo, Try

from .body import Allowance, open_upload, read_body
from .client import Client
from .link import Incoming, handle
from .services import Services

log = structlog.get_logger()


class Exchange:
    _receipt: Receipt  # once the reply has begun

    def __init__(self, services: Services, scope: Scope, client: Client) -> None:
        self._services = services
        self._scope = scope
        self._client = client
        self._upstream = services.upstreams.default
        self._request_id = label(first(scope["headers"], b"x-request-id")) or secrets.token_hex(6)
        self._api: Api | None = None
        self._admitted = False

    async def run(self) -> None:
        try:
            reply, filters = await self._ask_upstream()
        except ProxyError as error:
            await send_error(error, self._scope, self._client.send)
        else:
            await self._relay(reply, filters)
        finally:
            self._services.load.in_flight -= self._admitted

    async def _ask_upstream(self) -> tuple[Reply, list[ReplyFilter]]:
        """The request's body lives no longer than this call."""
        services, allowance = self._services, Allowance(self._services.load)
        tries: list[Try] = []
        plain, failure = b"", None
        try:
            incoming = self._admit()
            if self._api is None:
                return await self._pass_through(incoming, tries), []
            body = await read_body(self._client, incoming.headers, services.body_limits, allowance)
            plain = body.plain
            return await handle(services, incoming, self._api, body, allowance, tries, self._note_late_error)
        except ProxyError as error:
            failure = ProxyError(error.code, error.message)  # a copy: its traceback holds the body
            raise
        except Exception as error:
            log.error("request raised", request_id=self._request_id, error=where_raised(error))
            failure = ProxyError("internal_error", "something went wrong in the proxy; see its log")
            raise ProxyError(failure.code, failure.message) from None
        finally:
            allowance.release()
            # A history that was abandoned in mid-upload never became a request.
            if failure or tries or self._api is None:
                upstream, observing = self._upstream, self._upstream.settings.mode == "observe"
                api = self._api.name if self._api else None
                counts = bool(self._api and self._api.only_counts(self._scope["raw_path"]))
                subject = RequestInfo(upstream.name, self._request_id, upstream.profile, observing, plain, api, counts)
                self._receipt = services.reporter.record(Outcome.of(subject, tries, failure))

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
        return reply

    def _note_late_error(self, body: str) -> None:
        self._receipt = self._services.reporter.note_late_error(self._receipt, body)

    async def _relay(self, reply: Reply, filters: list[ReplyFilter]) -> None:
        try:
            if await relay(reply, self._client.send, filters):
                return
            self._services.reporter.note_cut(self._receipt)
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


async def relay(reply: Reply, send: Send, filters: list[ReplyFilter]) -> bool:
    """False if the upstream cut the reply. It is then left unended, for the caller to cut in turn."""
    if any(each.edits for each in filters) and reply.header(b"content-length"):
        filters = await _settle_length(reply, filters)
    if reply.status in (204, 304):  # uvicorn would wait for a body of that length
        reply.headers = without(reply.headers, (b"content-length",))
    await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
    whole = True
    try:
        async for chunk in reply.chunks():
            body = feed_all(filters, chunk) if filters else chunk
            await send({"type": "http.response.body", "body": body, "more_body": True})
    except httpx.TransportError:
        whole = False
    await send({"type": "http.response.body", "body": finish_all(filters, whole), "more_body": not whole})
    return whole


async def _settle_length(reply: Reply, filters: list[ReplyFilter]) -> list[ReplyFilter]:
    """An edit changes the length, which goes out first. Returns the filters that still have work to do."""
    if reply.is_event_stream:
        reply.headers = without(reply.headers, (b"content-length",))
        return filters
    if not await reply.hold(MAX_REPLY_BYTES):
        return [each for each in filters if not each.edits]
    reply.held[:] = feed_all(filters, bytes(reply.held)) + finish_all(filters, True)
    length = b"%d" % len(reply.held)
    reply.headers = [(name, length if name == b"content-length" else value) for name, value in reply.headers]
    return []
