"""Connects the pipeline to one admitted request, its upstream and what all requests share."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

from starlette.types import Scope as AsgiScope

from proxy.apis.api import Api
from proxy.errors import ProxyError
from proxy.headers import Headers, end_to_end, first, replaced, without
from proxy.learning.notes import Scope
from proxy.learning.unrelated import Unrelated
from proxy.pipeline import handler
from proxy.pipeline.betas import without_betas
from proxy.pipeline.checkpoints import MIN_BODY, CheckpointCache
from proxy.pipeline.handler import Handled
from proxy.pipeline.policy import Policy
from proxy.pipeline.prepare import Body, Prepared
from proxy.pipeline.sender import Sender
from proxy.replies.recall import Recall
from proxy.reply import Reply
from proxy.telemetry.identity import caller_id
from proxy.telemetry.outcome import Try
from proxy.telemetry.reporter import Reporter
from proxy.upstream.address import has_dot_segment
from proxy.upstream.upstream import Upstream

from .body import Allowance
from .guard import Guard
from .services import Services
from .store_sync import StoreSync

_MAX_RENDER_SECONDS = 20
_NAME_A_SUBAGENT = (b"x-claude-code-agent-id", b"x-openai-subagent")
_DESCRIBE_THE_BODY = (b"content-encoding", b"content-md5", b"digest", b"content-digest", b"repr-digest")


@dataclass(slots=True)
class Incoming:
    upstream: Upstream
    method: str
    path: bytes  # raw, without the upstream's name
    query: bytes
    headers: Headers  # as they came
    forwarded: Headers  # those that may go on

    def caller(self) -> bytes:
        """The same for all requests with these credentials to this upstream."""
        key_header = self.upstream.settings.api_key_header.encode()
        return self.upstream.name.encode() + caller_id(self.headers, self.query, key_header)

    @classmethod
    def admit(cls, scope: AsgiScope, upstream: Upstream, path: bytes, guard: Guard) -> Self:
        guard.check(scope, authorization_is_ours=upstream.holds_key)
        headers, query = scope["headers"], scope["query_string"]
        if not path.startswith(b"/") or has_dot_segment(path):
            raise ProxyError("bad_path", "the path must start with '/' and have no '.' or '..' segment")
        # We answer Expect ourselves, when the body is first read.
        forwarded = guard.without_token(without(end_to_end(headers), (b"expect",)))
        return cls(upstream, scope["method"], path, query, headers, forwarded)


async def handle(
    services: Services,
    incoming: Incoming,
    api: Api,
    body: Body,
    allowance: Allowance,
    tries: list[Try],
) -> Handled:
    upstream, reporter, name = incoming.upstream, services.reporter, api.name
    if upstream.is_to_identify:
        await upstream.identify()
    policy = _policy(services, incoming, api, len(body.plain))
    link = _Link(incoming, name, body, allowance, services.sync if policy.repairing else None, reporter)
    handled = await handler.handle(Sender(body, api, policy, link, services.worker, tries), upstream.cures[name])
    reply, findings = handled.reply, handled.sent.findings
    if findings.repairs:
        counts = ", ".join(f"{rule}={count}" for rule, count in findings.counts().items())
        reply.headers.append((b"x-chatmend-repairs", counts.encode()))
    if findings.tally.left_out:
        reply.headers.append((b"x-chatmend-left-out-characters", b"%d" % findings.tally.left_out))
    if reply.status == 200:
        reporter.note_watched(upstream.name)
        for kind in handled.sent.tool_types.intersection(upstream.provider.skipped_tools):
            reporter.note_skipped_tools(upstream.name, kind)
    return handled


def _policy(services: Services, incoming: Incoming, api: Api, size: int) -> Policy:
    upstream, own, name, caller = incoming.upstream, incoming.upstream.settings, api.name, incoming.caller()
    repairing, only_counts = own.mode == "repair", api.only_counts(incoming.path)
    return Policy(
        incoming.headers,
        upstream.cures[name].recall,
        partial(upstream.plan, name),
        services.shape_limits,
        services.loops,
        repairing,
        recall=partial(Recall, services.reasoning, caller) if services.reasoning is not None and repairing else None,
        collects_ids=upstream.renews_ids or services.reporter.watches_ids(upstream.name),
        flags_images=bool(upstream.provider.image_headers),
        names_initiator=upstream.provider.bills_by_initiator,
        cache=CheckpointCache(services.checkpoints, (caller, name))
        if services.checkpoints and size >= MIN_BODY
        else None,
        caller=caller,
        forbidden=upstream.forbidden,
        learns=own.learn and repairing,
        guesses=own.guess and not only_counts,
        mends=upstream.mends,
        mending_rules=upstream.reply_rules if upstream.mends else frozenset(),
        only_counts=only_counts,
    )


def _initiator(incoming: Incoming, version: Prepared) -> bytes:
    """Return who has started this request, unless the client says so itself."""
    is_agents = incoming.path.endswith(b"/compact") or any(first(incoming.headers, name) for name in _NAME_A_SUBAGENT)
    return first(incoming.headers, b"x-initiator") or (b"agent" if is_agents or not version.is_from_user else b"user")


@dataclass(slots=True)
class _Link:
    incoming: Incoming
    api: str
    body: Body
    allowance: Allowance
    sync: StoreSync | None
    reporter: Reporter

    @property
    def refusal_statuses(self) -> tuple[int, ...]:
        return self.incoming.upstream.provider.refusal_statuses

    @property
    def can_render(self) -> bool:
        return bool(self.incoming.upstream.provider.render_paths)

    def meaning(self, status: int, body: str) -> Unrelated | None:
        provider = self.incoming.upstream.provider
        if provider.overflows_silently and status == 400 and not body.strip():
            return "overflow"
        return "moderation" if status == provider.filter_status else None

    async def send(self, version: Prepared, is_resend: bool) -> Reply:
        incoming, headers, data = self.incoming, self.incoming.forwarded, self.body.sent
        if version.changed:
            headers, data = without(headers, _DESCRIBE_THE_BODY), version.body
        if version.dropped_betas:
            headers = without_betas(headers, version.dropped_betas)
        if incoming.upstream.mends or (incoming.upstream.renews_ids and version.call_ids is not None):
            headers = replaced(headers, b"accept-encoding", b"identity")
        if incoming.upstream.provider.bills_by_initiator and version.scope:
            headers = replaced(headers, b"x-initiator", b"agent" if is_resend else _initiator(incoming, version))
        headers = replaced(headers, b"content-length", b"%d" % len(data))
        self.allowance.add(extra := len(data) if version.changed else 0)
        reply = await incoming.upstream.send(
            "POST", incoming.path, incoming.query, headers, data, to_model=True, image=version.has_image
        )
        self.allowance.add(-extra)
        return reply

    def count_response(self, status: int) -> None:
        self.reporter.metrics.count_response(self.incoming.upstream.name, status)

    async def render(self, body: bytes, api: Api) -> tuple[int, bytes]:
        incoming, upstream = self.incoming, self.incoming.upstream
        path = upstream.provider.render_paths.get(api.name, b"/")
        headers = without(incoming.forwarded, (*_DESCRIBE_THE_BODY, b"accept-encoding"))
        with suppress(ProxyError):
            return await upstream.ask("POST", path, incoming.query, headers, body, _MAX_RENDER_SECONDS)
        return 0, b""

    def warn_of_lost_text(self) -> None:
        self.reporter.note_lost_text(self.incoming.upstream.name, self.api)

    async def catch_up(self, version: Prepared, with_reasoning: bool) -> bool:
        if self.sync is None or version.scope is None:
            return False
        return await self.sync.catch_up(self.incoming.upstream, self.api, version.scope, version, with_reasoning)

    async def before_learning(self, scope: Scope) -> None:
        if self.sync:
            await self.sync.before_learning(self.incoming.upstream, self.api, scope)
