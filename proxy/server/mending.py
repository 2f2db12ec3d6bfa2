"""Connects the pipeline to one admitted request, its upstream and what all requests share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from proxy.headers import Headers, replaced, without
from proxy.learning.learner import Learner
from proxy.learning.survey import Survey
from proxy.pipeline.api import Api
from proxy.pipeline.checkpoints import MIN_BODY, Shelf
from proxy.pipeline.filters import filters_for
from proxy.pipeline.negotiate import MAX_REFUSAL_BYTES, negotiate
from proxy.pipeline.policy import Policy
from proxy.pipeline.prepare import Body, Prepared, prepare, survey
from proxy.repair.plan import Switches
from proxy.replies.filters import ReplyFilter
from proxy.replies.reasoning_store import Recall
from proxy.reply import Reply
from proxy.telemetry.outcome import Try
from proxy.upstream.upstream import Upstream

from .incoming import Incoming
from .keeping import Keeper
from .limits import Allowance
from .services import Services
from .worker import Worker

_MAX_CATCH_UPS = 3
_DESCRIBE_THE_BODY = (b"content-encoding", b"content-md5", b"digest", b"content-digest", b"repr-digest")


async def mend(
    services: Services,
    incoming: Incoming,
    api: Api,
    body: Body,
    allowance: Allowance,
    record: Callable[[Try], None],
    on_late_error: Callable[[str], None],
) -> tuple[Reply, list[ReplyFilter]]:
    """Nothing that this returns holds on to the body."""
    upstream, own = incoming.upstream, incoming.upstream.settings
    repairing = own.mode == "repair"
    name, guesses = api.dialect.name, own.guess and not api.only_counts(incoming.path)
    learner = Learner(upstream.cures[name], _Counterpart(incoming), own.learn and repairing, guesses, name)
    store, is_worth_resuming = services.reasoning, len(body.plain) >= MIN_BODY
    reporter, renews_ids = services.reporter, own.unique_call_ids and repairing
    policy = Policy(
        incoming.headers,
        learner.known,
        partial(upstream.plan, name),
        services.shape_limits,
        services.loops,
        repairing,
        recall=(lambda conversation: Recall(store, incoming.caller, conversation))
        if store is not None and repairing
        else None,
        collects_ids=renews_ids or reporter.watches_ids(upstream.name),
        flags_images=bool(upstream.provider.image_headers),
        shelf=Shelf(services.checkpoints, (incoming.caller, name))
        if services.checkpoints and is_worth_resuming
        else None,
    )

    preparer = _Preparer(body, api, policy, services.worker)
    if services.keeper and repairing:
        preparer = _PreparerWithStore(body, api, policy, services.worker, services.keeper, upstream, learner)
    reply, attempt = await negotiate(preparer, partial(_send, incoming, body, allowance, renews_ids), learner, record)
    if attempt.findings.repairs:
        counts = ", ".join(f"{rule}={count}" for rule, count in attempt.findings.counts().items())
        reply.headers.append((b"x-chatmend-repairs", counts.encode()))
    if reply.status != 200:
        return reply, []
    if renews_ids:
        on_bad_id: Callable[[], None] = reporter.metrics.replaced_ids[upstream.name].inc
    else:
        reporter.note_watched(upstream.name)
        on_bad_id = partial(reporter.suggest_unique_ids, upstream.name)
    return reply, filters_for(reply, attempt, api, learner, renews_ids, on_bad_id, on_late_error)


@dataclass
class _Preparer:
    body: Body
    api: Api
    policy: Policy
    worker: Worker

    async def prepare(self, learned: Switches | None) -> Prepared:
        if learned is not None:
            await asyncio.sleep(0)  # a search prepares many, and others must get their turn
        return await self.worker.run(len(self.body.plain), prepare, self.body, self.api, self.policy, learned)

    async def survey(self, attempt: Prepared) -> Survey:
        return await self.worker.run(len(self.body.plain), survey, self.body, self.api, attempt)


@dataclass
class _PreparerWithStore(_Preparer):
    keeper: Keeper
    upstream: Upstream
    learner: Learner
    was_refused: bool = False

    async def prepare(self, learned: Switches | None) -> Prepared:
        attempt, name, with_reasoning = await super().prepare(learned), self.api.dialect.name, True
        if learned is not None and not self.was_refused:
            self.was_refused = True
            await self.keeper.before_learning(self.upstream, name, self.learner.own_scope)
        # A stored cure can make reasoning due, which takes a second look-up.
        for _ in range(_MAX_CATCH_UPS if learned is None and attempt.plan else 0):
            if not await self.keeper.catch_up(self.upstream, name, self.learner.own_scope, attempt, with_reasoning):
                break
            with_reasoning = with_reasoning and not attempt.recall  # or what outgrows memory is fetched over and over
            attempt = await super().prepare(None)
        return attempt


async def _send(incoming: Incoming, body: Body, allowance: Allowance, renews_ids: bool, attempt: Prepared) -> Reply:
    headers, data = incoming.forwarded, body.sent
    if attempt.changed:
        headers, data = without(headers, _DESCRIBE_THE_BODY), attempt.body
    if renews_ids and attempt.call_ids is not None:
        headers = replaced(headers, b"accept-encoding", b"identity")
    allowance.add(extra := len(data) if attempt.changed else 0)
    reply = await incoming.upstream.send(
        "POST", incoming.path, incoming.query, _sized(headers, data), data, to_model=True, image=attempt.has_image
    )
    allowance.add(-extra)
    return reply


@dataclass(frozen=True, slots=True)
class _Counterpart:
    """The upstream as the learner sees it."""

    incoming: Incoming

    @property
    def caller(self) -> bytes:
        return self.incoming.caller

    @property
    def refusal_statuses(self) -> tuple[int, ...]:
        return self.incoming.upstream.provider.refusal_statuses

    @property
    def can_render(self) -> bool:
        return bool(self.incoming.upstream.provider.render_paths)

    async def render(self, body: bytes, api: str) -> int:
        incoming, upstream = self.incoming, self.incoming.upstream
        headers = _sized(without(incoming.forwarded, _DESCRIBE_THE_BODY), body)
        reply = await upstream.send(
            "POST", upstream.provider.render_paths.get(api, b"/"), incoming.query, headers, body
        )
        try:
            await reply.hold(MAX_REFUSAL_BYTES)  # so that the connection can be used again
        finally:
            await reply.close()
        return reply.status


def _sized(headers: Headers, body: bytes) -> Headers:
    return replaced(headers, b"content-length", b"%d" % len(body))
