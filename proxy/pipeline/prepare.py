"""From a client's body to the body that goes upstream. Nothing here waits for the network."""

import random
from dataclasses import dataclass, field
from itertools import islice
from time import perf_counter
from typing import Any

from proxy.errors import ProxyError, where_raised
from proxy.learning.memory import Scope
from proxy.learning.survey import Survey
from proxy.repair import RuleError, codec
from proxy.repair.crowding import has_more_values
from proxy.repair.engine import run
from proxy.repair.history import Hints, Nudge
from proxy.repair.plan import Switches
from proxy.repair.rule import Plan
from proxy.replies.reasoning_store import Recall
from proxy.telemetry.identity import conversation_name, opening_id
from proxy.telemetry.outcome import Findings

from .api import Api
from .policy import Policy, ShapeLimits

_MAX_PARAMETERS = 200
_PRIMES = [number for number in range(200, 400) if all(number % each for each in range(2, 20))]


@dataclass(frozen=True, slots=True)
class Body:
    sent: bytes  # as it came
    plain: bytes  # inflated
    unreadable: str | None = None


@dataclass(frozen=True, slots=True)
class Prepared:
    """The decoded request is not kept: it is several times the body's size, and the wait can be long."""

    findings: Findings
    body: bytes = field(repr=False)  # what goes up, inflated
    changed: bool = False  # false: the client's own bytes go
    plan: Plan = field(default_factory=dict)
    learned: Switches = field(default_factory=dict)
    has_image: bool = False
    recall: Recall | None = None  # set if the reply's reasoning is worth keeping
    call_ids: frozenset[str] | None = None  # set if the reply's ids must differ from these
    seconds: float = 0
    parameters: tuple[str, ...] = ()  # the request's top-level keys
    features: frozenset[str] = frozenset()
    sources: tuple[tuple[int, ...], ...] = ()


def prepare(body: Body, api: Api, policy: Policy, learned: Switches | None = None) -> Prepared:
    """Without `learned`, what is known already applies. Whatever goes wrong, the original can still go."""
    started = perf_counter()
    try:
        if not body.unreadable:
            return _repair(body.plain, api, policy, learned)
        findings = Findings(unparsed=body.unreadable)
    except ProxyError:
        raise
    except codec.NotJSON as error:
        findings = Findings(unparsed=f"the body is not JSON: {error}")
    except Exception as error:
        rule = error.rule if isinstance(error, RuleError) else None
        findings = Findings(unparsed="a bug", failed_rule=rule, failed_at=where_raised(error.__cause__ or error))
    return Prepared(findings, body.plain, seconds=perf_counter() - started)


def _repair(body: bytes, api: Api, policy: Policy, learned: Switches | None) -> Prepared:
    started = perf_counter()
    request, exact = _decode(body, api, policy.shape)
    if (summary := api.summarise(request)) is None:
        return Prepared(Findings(unparsed=f"the body has no list of {api.dialect.key}"), body)
    model, empties = summary.model, summary.trailing_empties
    conversation = conversation_name(policy.headers, summary.conversation, api.session_headers) or opening_id(
        summary.opening
    )
    action = policy.loops.action(empties, policy.repairing)
    if action == "reject":
        return Prepared(
            Findings(model, conversation, summary.roles, trailing_empties=empties, loop_action=action), body
        )
    learned = policy.known(Scope(model, summary.options, conversation)) if learned is None else learned
    plan = policy.plan(model, learned)

    recall = policy.recall(conversation) if policy.recall and "missing-reasoning" in plan else None
    recalled = api.look_up_reasoning(request, summary, plan, recall) if recall else None
    nudge = Nudge(policy.loops.nudge, policy.loops.nudge_text) if policy.loops.nudge and policy.repairing else None
    hints = Hints(recalled or {}, nudge, valid_unicode=not exact)
    result = run(request, plan, api.dialect, hints)
    changed = bool(result.repairs) and policy.repairing
    if changed and not exact and codec.may_round(body):
        del request, result  # or the body would be in memory twice over
        result = run(request := codec.decode_exactly(body), plan, api.dialect, hints)

    call_ids = api.call_ids(request) if policy.unique_ids else None
    if call_ids is not None and changed:  # the upstream also sees the ids that a repair made
        call_ids |= api.call_ids(result.request) or frozenset()
    findings = Findings(
        model,
        conversation,
        summary.roles,
        result.repairs,
        api.fingerprints(request, [each for each in result.repairs if each.corruption]) if result.repairs else (),
        empties,
        action,
        reasoning_hits=len(recalled or ()),
        reasoning_misses=recall.misses if recall else 0,
    )
    return Prepared(
        findings,
        codec.encode(result.request) if changed else body,
        changed,
        plan,
        learned,
        has_image=policy.flags_images and api.has_image(result.request),
        recall=recall if recalled is not None else None,
        call_ids=call_ids,
        seconds=perf_counter() - started,
        parameters=tuple(islice(request, _MAX_PARAMETERS)),
        features=summary.features,
        sources=result.sources,
    )


def survey(body: Body, api: Api, attempt: Prepared) -> Survey:
    history = api.dialect.read(codec.load(body.plain), Hints())
    assert history
    history.unlink()
    return Survey.of(history, attempt.sources, attempt.plan, api.dialect)


def _decode(body: bytes, api: Api, limits: ShapeLimits) -> tuple[Any, bool]:
    """Each limit is checked before the work that it bounds."""
    if _may_be_crowded(body, limits.values) and has_more_values(body, limits.values):
        raise ProxyError("too_many_messages", f"the body has more than {limits.values} JSON values (max_messages)")
    try:
        decoded = codec.decode(body, limits.depth)
    except codec.TooDeep as error:
        raise ProxyError("too_deep", f"the body is {error} (max_depth)") from None
    if api.count_items(decoded.value) > limits.messages:
        raise ProxyError(
            "too_many_messages", f"the body has more than {limits.messages} messages or calls (max_messages)"
        )
    return decoded.value, decoded.exact


def _may_be_crowded(body: bytes, limit: int) -> bool:
    """Counting costs more than parsing, so samples go first.

    They are random, so a body cannot be built to miss them, and their steps are two primes, so a body that repeats
    itself cannot fall in step with both.
    """
    if len(body) <= limit:
        return False
    samples = ((step, body[random.randrange(step) :: step]) for step in random.sample(_PRIMES, 2))
    return any(step * sum(map(sample.count, b",[{")) > limit / 4 for step, sample in samples)
