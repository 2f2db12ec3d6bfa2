"""What happened to one request. Everything that reports is a view of this."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import msgspec

from proxy.errors import ProxyError
from proxy.history.records import Repair
from proxy.learning.attempts import Basis
from proxy.learning.notes import Scope
from proxy.learning.unrelated import Unrelated
from proxy.rules.rule import Overrides

from .tally import NO_REPAIRS, Tally

MANY_REPEATS = 10

OutcomeKind = Literal["clean", "repaired", "observed", "unparsed", "passthrough", "error"]
RefusalResult = Literal["cured", "passed", "uncured", "unrecognised", "unrelated"]
LoopAction = Literal["warn", "nudge", "reject"]


@dataclass(slots=True)
class Findings:
    """What a request was found to be. It holds no message, so it costs little while we wait."""

    model: str = ""
    conversation: str = ""
    roles: str = ""  # a letter for each message
    repairs: tuple[Repair, ...] = ()
    fingerprints: tuple[int, ...] = ()  # one for each repair of corruption
    trailing_empties: int = 0
    loop_action: LoopAction | None = None
    reasoning_hits: int = 0
    reasoning_misses: int = 0
    unparsed: str | None = None  # why the original bytes went upstream unexamined
    failed_rule: str | None = None
    failed_at: str | None = None
    tally: Tally = NO_REPAIRS
    resumed: bool | None = None  # from a checkpoint; None if none was looked for
    is_repeating: bool = False  # it ends in MANY_REPEATS of the same call with the same result
    has_tools: bool = False
    scope: Scope | None = None  # set if it was understood
    marks: tuple[str, ...] = ()  # of a conversation without a name, up to the model's last turn

    def counts(self) -> dict[str, int]:
        return self.tally.counts


@dataclass(frozen=True, slots=True)
class Refusal:
    status: int
    body: str = field(repr=False)  # quotes the request, so it counts as message text
    result: RefusalResult
    rules: tuple[str, ...] = ()  # that the error points to
    kind: Unrelated | None = None
    advice: str | None = None  # in our own words
    may_try_more: bool = False  # once the agent has sent the conversation again


@dataclass(slots=True)
class Try:
    """One request to the upstream, or one that was made ready and never answered."""

    findings: Findings | None = None  # None on other paths
    learned: Overrides = field(default_factory=dict)  # all that was in force
    repair_seconds: float = 0
    status: int | None = None
    first_byte_seconds: float | None = None
    refusal: Refusal | None = None
    cures: Overrides | None = None  # set if it got past a refusal: the rules that this took
    basis: Basis = "usual"
    discarded: bool = False  # a trial whose reply the client does not get
    upstream_request_id: str = ""


class RequestInfo(msgspec.Struct, frozen=True):
    """Which request this was."""

    upstream: str
    request_id: str = ""
    profile: str = ""
    observing: bool = False
    body: bytes = b""  # the client's, inflated
    api: str | None = None  # None if it only passed through
    only_counts: bool = False  # tokens, which many servers cannot
    trace_id: str = ""
    agent: int = 0  # a digest of its User-Agent

    def __repr__(self) -> str:
        return f"<request {self.request_id}>"  # without its body


class Outcome(RequestInfo, frozen=True):
    """A Struct, because a frozen dataclass with this many fields is slow to make."""

    findings: Findings | None = None
    repair_seconds: float = 0
    statuses: tuple[int, ...] = ()  # one for each answered try
    first_byte_seconds: float | None = None
    refusal: Refusal | None = None
    learned: Overrides = {}
    in_force: Overrides = {}  # the same, without what was only tried
    cures: Overrides = {}
    error: ProxyError | None = None
    status: int | None = None  # what the client got; None if it hung up first
    guesses: int = 0
    cured_by_guess: bool = False
    upstream_request_id: str = ""

    @classmethod
    def of(cls, subject: RequestInfo, tries: Sequence[Try], error: ProxyError | None) -> Self:
        kept = [each for each in tries if not each.discarded]
        last = kept[-1] if kept else Try()
        answered = [each for each in kept if each.status]
        refusal = next((each.refusal for each in reversed(kept) if each.refusal), None)
        if refusal and not last.refusal:
            has_passed = last.basis == "again" and not last.cures
            refusal = replace(refusal, result="passed" if has_passed else "uncured" if last.cures is None else "cured")
        return cls(
            subject.upstream,
            subject.request_id,
            subject.profile,
            subject.observing,
            subject.body,
            subject.api,
            subject.only_counts,
            subject.trace_id,
            subject.agent,
            findings=last.findings,
            repair_seconds=sum(each.repair_seconds for each in tries),
            statuses=tuple(each.status for each in tries if each.status),
            first_byte_seconds=answered[-1].first_byte_seconds if answered else None,
            refusal=refusal,
            learned=last.learned,
            in_force=last.learned if last.cures is not None or not kept else kept[0].learned,
            cures=last.cures or {},
            error=error,
            status=error.status if error else answered[-1].status if answered else None,
            guesses=sum(each.basis == "guess" for each in tries),
            cured_by_guess=last.basis == "guess" and last.cures is not None,
            upstream_request_id=last.upstream_request_id,
        )

    @property
    def other_ids(self) -> dict[str, str]:
        """Return the names by which other systems know this request."""
        ids = {"trace_id": self.trace_id, "upstream_request_id": self.upstream_request_id}
        return {name: value for name, value in ids.items() if value}

    @property
    def kind(self) -> OutcomeKind:
        if self.error:
            return "error"
        if self.findings is None:
            return "passthrough"
        if self.findings.unparsed:
            return "unparsed"
        if not self.findings.repairs:
            return "clean"
        return "observed" if self.observing else "repaired"
