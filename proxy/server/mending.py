"""Connects the pipeline to one admitted request, its upstream and what all requests share."""

import asyncio
from collections.abc import Callable
from functools import partial

from proxy.headers import Headers, first, names_a_secret, replaced, without
from proxy.learning.learner import Learner
from proxy.pipeline.api import Api
from proxy.pipeline.filters import filters_for
from proxy.pipeline.negotiate import MAX_REFUSAL_BYTES, negotiate
from proxy.pipeline.policy import Policy
from proxy.pipeline.prepare import Body, Prepared, prepare
from proxy.repair.plan import Switches
from proxy.replies.filters import OnFirstChunk, ReplyFilter
from proxy.replies.reasoning_store import ReasoningStore, Recall
from proxy.reply import Reply
from proxy.telemetry.outcome import Try

from .incoming import Incoming
from .limits import Allowance
from .services import Services

_THREAD_FROM_BYTES = 1024 * 1024  # below this, repair is too quick to hold up other requests
_DESCRIBE_THE_BODY = (b"content-encoding", b"content-md5", b"digest", b"content-digest", b"repr-digest")


async def mend(
    services: Services, incoming: Incoming, api: Api, body: Body, allowance: Allowance, record: Callable[[Try], None]
) -> tuple[Reply, list[ReplyFilter]]:
    """Nothing that this returns holds on to the body."""
    upstream, own = incoming.upstream, incoming.upstream.settings
    repairing = own.mode == "repair"
    learner = Learner(upstream.cures, lambda: upstream.provider, partial(_post, incoming), own.learn and repairing)
    policy = Policy(
        incoming.headers,
        learner.known,
        upstream.plan,
        services.max_depth,
        services.loops,
        repairing,
        recall=partial(_recall, services.reasoning, incoming) if services.reasoning and repairing else None,
        unique_ids=own.unique_call_ids and repairing,
        flags_images=bool(upstream.provider.image_headers),
    )

    async def prepare_with(learned: Switches | None) -> Prepared:
        if len(body.plain) < _THREAD_FROM_BYTES:
            return prepare(body, api, policy, learned)
        return await asyncio.get_running_loop().run_in_executor(services.worker, prepare, body, api, policy, learned)

    reply, attempt = await negotiate(prepare_with, partial(_send, incoming, body, allowance), learner, record)
    if attempt.findings.repairs:
        counts = ", ".join(f"{rule}={count}" for rule, count in attempt.findings.counts().items())
        reply.headers.append((b"x-chatmend-repairs", counts.encode()))
    if reply.status != 200:
        return reply, []
    filters = filters_for(reply, attempt, api, services.reporter.metrics.replaced_ids[upstream.name].inc)
    if attempt.learned:
        filters.append(OnFirstChunk(learner.note_reply))
    return reply, filters


async def _send(incoming: Incoming, body: Body, allowance: Allowance, attempt: Prepared) -> Reply:
    headers, data = incoming.forwarded, body.sent
    if attempt.changed:
        headers, data = without(headers, _DESCRIBE_THE_BODY), attempt.body
    if attempt.call_ids is not None:
        headers = replaced(headers, b"accept-encoding", b"identity")
    allowance.add(extra := len(data) if attempt.changed else 0)
    reply = await incoming.upstream.send(
        "POST", incoming.path, incoming.query, _sized(headers, data), data, to_model=True, image=attempt.has_image
    )
    allowance.add(-extra)
    return reply


async def _post(incoming: Incoming, path: bytes, body: bytes) -> int:
    headers = _sized(without(incoming.forwarded, _DESCRIBE_THE_BODY), body)
    reply = await incoming.upstream.send("POST", path, incoming.query, headers, body)
    try:
        await reply.hold(MAX_REFUSAL_BYTES)  # so that the connection can be used again
    finally:
        await reply.close()
    return reply.status


def _recall(store: ReasoningStore, incoming: Incoming, conversation: str) -> Recall:
    headers, key_header = incoming.headers, incoming.upstream.settings.api_key_header.encode()
    secrets = sorted(b"%s:%s" % pair for pair in headers if pair[0] == key_header or names_a_secret(pair[0]))
    # Cookies come and go within a conversation, so they count only where nothing else names the caller.
    caller = [incoming.upstream.name.encode(), incoming.query, *(secrets or [first(headers, b"cookie")])]
    return Recall(store, caller, conversation)


def _sized(headers: Headers, body: bytes) -> Headers:
    return replaced(headers, b"content-length", b"%d" % len(body))
