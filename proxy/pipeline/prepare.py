"""From a client's body to the body that goes upstream. Nothing here waits for the network."""

import functools
import hashlib
import random
import re
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from math import inf
from time import perf_counter
from typing import Any

from proxy import codec
from proxy.apis.api import MORE_TOOLS, Api, Summary
from proxy.apis.compaction import asks_for_a_summary
from proxy.codec import Json, has_more_values
from proxy.errors import ProxyError, where_raised
from proxy.history.before import NeedsFullHistory
from proxy.history.content import dig, listed, type_of
from proxy.history.records import Hints, Repair, in_order
from proxy.learning.notes import Scope
from proxy.learning.overflow import Bulk
from proxy.learning.reading import MENDS
from proxy.learning.survey import Survey
from proxy.repair import RuleError
from proxy.repair.engine import run
from proxy.replies.answer import Asked
from proxy.replies.recall import Recall
from proxy.rules.parameters import refused_beta
from proxy.rules.reasoning import MissingReasoningOptions, missing_reasoning, needs_reasoning
from proxy.rules.rule import Overrides, Plan
from proxy.telemetry.identity import Thread, conversation_name, fingerprints, kinds_of
from proxy.telemetry.outcome import MANY_REPEATS, Findings

from .checkpoints import Checkpoint, CheckpointCache
from .policy import Policy
from .resume import Work, repair_rest
from .text import MayBeRounded, RequestText, written

_MAX_PARAMETERS = 200
_MAX_TOOLS = 512
_TEMPLATE_OPTIONS = ("model", "chat_template_kwargs", "reasoning_effort")
_MAX_CHECKPOINTS_TRIED = 3
_UNANSWERED, _MAX_UNANSWERED = re.compile(r"(?:t|a[s?]*u)[s?]*u[us?]*\Z"), 32
_PRIMES = [number for number in range(400, 800) if all(number % each for each in range(2, 29))]


@dataclass(slots=True)
class Body:
    sent: bytes  # as it came
    plain: bytes  # inflated
    unreadable: str | None = None


@dataclass(slots=True)
class Prepared:
    """One version of a request, ready to go up. The decoded request is not kept, as it is several times as large."""

    findings: Findings
    body: bytes = field(repr=False)  # what goes up, inflated
    changed: bool = False  # false: the client's own bytes go
    plan: Plan = field(default_factory=dict)
    learned: Overrides = field(default_factory=dict)
    has_image: bool = False
    recall: Recall | None = None  # set if the reply's reasoning is worth keeping
    call_ids: frozenset[str] | None = None  # set if the reply's ids are to be compared with these
    seconds: float = 0
    parameters: tuple[str, ...] = ()  # the request's top-level keys
    features: frozenset[str] = frozenset()
    asked: Asked | None = None  # set if the reply is a model's turn
    tools: frozenset[int] = frozenset()  # a hash of each name
    tool_types: frozenset[str] = frozenset()  # of those that go up
    template_options: Json = field(default_factory=dict)
    is_from_user: bool = False  # It is no step of the agent's own. This is set only if the policy asks.
    ends_unanswered: bool = False  # The user has written again although the model never took its turn.
    dropped_betas: tuple[str, ...] = ()  # from its headers
    opening: str = field(default="", repr=False)  # the user's first message, until the model has answered it

    @property
    def repairs(self) -> tuple[Repair, ...]:
        return self.findings.repairs

    @property
    def scope(self) -> Scope | None:
        return self.findings.scope


class TooMuchWork(Exception):
    """So much of the body is new that a repair could keep other requests waiting."""


def prepare(
    body: Body, api: Api, policy: Policy, learned: Overrides | None = None, most_bytes: float = inf
) -> Prepared:
    """Repair the body with the `learned` cures, or else with those in memory. If that fails, the original goes up.

    It raises TooMuchWork in place of reading more than `most_bytes`.
    """
    started = perf_counter()
    try:
        if not body.unreadable:
            return _repair(body.plain, api, policy, learned, most_bytes)
        findings = Findings(unparsed=body.unreadable)
    except (ProxyError, TooMuchWork):
        raise
    except codec.NotJSON as error:
        findings = Findings(unparsed=f"the body is not JSON: {error}")
    except Exception as error:
        rule = error.rule if isinstance(error, RuleError) else None
        findings = Findings(unparsed="a bug", failed_rule=rule, failed_at=where_raised(error.__cause__ or error))
    return Prepared(findings, body.plain, seconds=perf_counter() - started)


def unrepaired(policy: Policy) -> Policy:
    """Return a policy under which the client's own bytes go up."""
    return replace(policy, plan=lambda *_: {}, loops=replace(policy.loops, nudge=0))


def _repair(body: bytes, api: Api, policy: Policy, learned: Overrides | None, most_bytes: float) -> Prepared:
    """Repair the body, from a checkpoint if one fits. Each limit is checked before the work that it bounds."""
    started, values = perf_counter(), policy.shape.values
    if _may_be_crowded(body, values) and has_more_values(body, values):
        raise ProxyError("too_many_messages", f"the body has more than {values} JSON values (max_messages)")
    preparing = _Preparing(body, api, policy, learned, policy.cache, started, most_bytes)
    if preparing.cache:
        for checkpoint, skipped in islice(preparing.cache.matching(body, api.key), _MAX_CHECKPOINTS_TRIED):
            with suppress(NeedsFullHistory):
                return preparing.prepared(checkpoint, skipped)
    return preparing.prepared(None, None)


@dataclass(slots=True)
class _Preparing:
    body: bytes
    api: Api
    policy: Policy
    learned: Overrides | None
    cache: CheckpointCache | None
    started: float
    most_bytes: float

    def prepared(self, checkpoint: Checkpoint | None, skipped: slice | None) -> Prepared:
        body, key, depth = self.body, self.api.key, self.policy.shape.depth
        if len(body) - (checkpoint.length if checkpoint else 0) > self.most_bytes:
            raise TooMuchWork
        try:
            return self._of(RequestText(body, key, skipped, depth, exactly=False), checkpoint)
        except MayBeRounded:
            pass  # leaving this block frees the first reading
        return self._of(RequestText(body, key, skipped, depth, exactly=True), checkpoint)

    def _of(self, text: RequestText, checkpoint: Checkpoint | None) -> Prepared:
        api, policy = self.api, self.policy
        if not api.history.is_request(text.request):
            return Prepared(Findings(unparsed=f"the body has no list of {text.key}"), self.body)
        self._check_count(text, checkpoint)
        summary = api.summarise(text.request)
        model, empties, roles, features = summary.model, summary.trailing_empties, summary.roles, summary.features
        name = conversation_name(policy.headers, summary.conversation, api.session_headers)
        thread = Thread.of(summary.opening, text.entries, roles, checkpoint.thread if checkpoint else None)
        conversation = name or thread.marks[0]
        if checkpoint:
            roles, features = checkpoint.roles + roles, checkpoint.features | features
        action = policy.loops.action(empties, policy.repairing)
        if action == "reject":
            return Prepared(
                Findings(model, conversation, roles, trailing_empties=empties, loop_action=action), self.body
            )
        scope = _scope(summary, policy.caller.hex(), _asker(text.request), name, thread)
        learned = policy.known(scope) if self.learned is None else self.learned
        plan = policy.plan(model, learned)
        work = Work(text, api, policy, plan, self._recall(text, plan, conversation, "t" in roles))
        if checkpoint and not _suits(checkpoint, work):
            raise NeedsFullHistory

        progress, repaired = repair_rest(work, checkpoint, summary.roles, self.cache, conversation)
        repairs, tally, kinds, cursor = progress.placed, progress.tally, progress.kinds, progress.cursor
        if progress.unplaced:
            unplaced = in_order(progress.unplaced)
            repairs, tally = (*repairs, *unplaced), tally.with_more(unplaced)
            kinds += kinds_of([], [each for each in unplaced if each.corruption])
        findings = Findings(
            model,
            conversation,
            roles,
            repairs,
            fingerprints(kinds) if kinds else (),
            empties,
            action,
            reasoning_hits=cursor.hits if cursor else 0,
            reasoning_misses=cursor.misses if cursor else 0,
            is_repeating=len(progress.rounds) == MANY_REPEATS and roles.rstrip("s").endswith("t"),
            tally=tally,
            has_tools=bool(text.request.get("tools")),
            scope=scope,
            resumed=bool(checkpoint) if self.cache else None,
            marks=() if name else thread.marks[: thread.answered + 1],
        )
        asked, changed = api.asked(text.request), bool(repairs) and policy.repairing
        asked.text_length = progress.text_length
        asked.has_more_tools |= MORE_TOOLS in features
        asked.has_prefill = api.letters(api.history.entries(repaired if changed else text.request)[-1:]) == "a"
        return Prepared(
            findings,
            written(text, repaired, progress.packed, progress.pieces) if changed else self.body,
            changed,
            plan,
            learned,
            has_image=progress.has_image,
            recall=work.recall,
            call_ids=progress.call_ids if policy.collects_ids else None,
            seconds=perf_counter() - self.started,
            parameters=tuple(islice(text.request, _MAX_PARAMETERS)),
            features=features | {MENDS} if policy.mends else features,
            tool_types=frozenset(
                map(type_of, listed((repaired if changed else text.request).get("tools"))[:_MAX_TOOLS])
            ),
            template_options={key: text.request[key] for key in _TEMPLATE_OPTIONS if key in text.request},
            is_from_user=policy.names_initiator and _is_from_user(text.entries, roles, summary),
            ends_unanswered=bool(_UNANSWERED.search(roles[-_MAX_UNANSWERED:])) or summary.has_words_behind_results,
            dropped_betas=tuple(getattr(plan[refused_beta.name], "remove", ()))
            if changed and refused_beta.name in tally.counts
            else (),
            opening="" if "a" in roles else summary.opening,
            tools=_kept_once(frozenset([hash(name) for _, name in asked.tools])),
            asked=None if policy.only_counts else asked,
        )

    def _check_count(self, text: RequestText, checkpoint: Checkpoint | None) -> None:
        limit, earlier = self.policy.shape.messages, checkpoint.items if checkpoint else 0
        if earlier + len(text.data) > limit and earlier + self.api.count_items(text.request) > limit:
            if checkpoint:
                raise NeedsFullHistory
            raise ProxyError("too_many_messages", f"the body has more than {limit} messages or calls (max_messages)")

    def _recall(self, text: RequestText, plan: Plan, conversation: str, has_results: bool) -> Recall | None:
        """Return the memory of reasoning, or None if the provider will not want it back in this conversation."""
        if not (
            self.policy.recall and isinstance(options := plan.get(missing_reasoning.name), MissingReasoningOptions)
        ):
            return None
        uses_tools = has_results or self.api.declares_tools(text.request)
        return self.policy.recall(conversation) if needs_reasoning(text.request, uses_tools, options) else None


def _scope(summary: Summary, caller: str, asker: str, name: str, thread: Thread) -> Scope:
    """Return the names under which this request's cures and notes are kept.

    Cures go by the client's own name for the conversation. Notes do not, because agents make side requests under it.
    """
    marks = thread.marks if thread.answered else (thread.start, *thread.marks)
    turns = tuple([f"{caller}{asker}{name} {each}" for each in marks])
    conversation = (caller + name,) if name else tuple([caller + each for each in thread.marks])
    return Scope(summary.model, summary.options, conversation, turns, turns[thread.answered], caller, asker)


def _asker(request: Json) -> str:
    """Return a digest of who is asking. The rest of `metadata` may change with every request."""
    names = [request.get("user"), request.get("safety_identifier"), dig(request, "metadata", "user_id")]
    return "asker " + hashlib.sha256(codec.encode(names)).hexdigest()[:16] if any(names) else "nobody"


def _is_from_user(entries: list[Any], roles: str, summary: Summary) -> bool:
    ends_on_words = roles.rstrip("s?")[-1:] in ("u", "") or summary.has_words_behind_results
    return ends_on_words and not asks_for_a_summary(entries, summary.roles)


@functools.lru_cache(256)
def _kept_once(names: frozenset[int]) -> frozenset[int]:
    """Return one shared copy of these names. Each conversation's notes hold them, and most have the same."""
    return names


def _suits(checkpoint: Checkpoint, work: Work) -> bool:
    cursor = checkpoint.progress.cursor
    holds = work.recall.still_holds(cursor) if work.recall and cursor else not (work.recall or cursor)
    return holds and (checkpoint.plan is work.plan or checkpoint.plan == work.plan)


def survey(body: Body, api: Api, attempt: Prepared, rules: Collection[str]) -> Survey:
    request = codec.load(body.plain)
    sources = run(request, attempt.plan, api).sources if attempt.changed else ()
    with closing(api.history(request, Hints())) as history:
        return Survey.of(history, rules, sources, attempt.plan, api)


def bulk(body: Body, api: Api, version: Prepared, by_bytes: bool) -> Bulk:
    with closing(api.history(codec.load(body.plain), Hints())) as history:
        return Bulk.of(history, codec.load(version.body), version.learned, by_bytes)


def _may_be_crowded(body: bytes, limit: int) -> bool:
    """Return whether samples suggest too many JSON values. Counting them all costs more than parsing.

    The samples are random, so a body cannot be built to miss them. Their steps are two primes, so a body that repeats
    itself cannot fall in step with both.
    """
    if len(body) <= limit:
        return False
    samples = ((step, body[random.randrange(step) :: step]) for step in random.sample(_PRIMES, 2))
    return any(step * sum(map(sample.count, b",[{")) > limit / 4 for step, sample in samples)
