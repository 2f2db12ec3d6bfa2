"""What happened to one request. Everything that reports is a view of this."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from proxy.errors import ProxyError
from proxy.repair import Repair
from proxy.repair.plan import Switches

Kind = Literal["clean", "repaired", "observed", "unparsed", "passthrough", "error"]
RefusalResult = Literal["cured", "uncured", "unrecognised"]
LoopAction = Literal["warn", "nudge", "reject"]


@dataclass(slots=True)
class Findings:
    """What a chat request was found to be. It holds no message, so it costs little while we wait."""

    model: str = ""
    conversation: str = ""
    roles: str = ""  # a letter for each message
    repairs: tuple[Repair, ...] = ()
    fingerprints: tuple[int, ...] = ()  # one for each repair
    trailing_empties: int = 0
    loop_action: LoopAction | None = None
    reasoning_hits: int = 0
    reasoning_misses: int = 0
    unparsed: str | None = None  # why the original bytes went upstream unexamined
    failed_rule: str | None = None
    failed_at: str | None = None

    def counts(self) -> dict[str, int]:
        return dict(sorted(Counter(repair.rule for repair in self.repairs).items()))


@dataclass(slots=True)
class Refusal:
    status: int
    body: str = field(repr=False)  # quotes the request, so it counts as message text
    result: RefusalResult
    rules: tuple[str, ...] = ()  # that the error points to


@dataclass(slots=True)
class Outcome:
    upstream: str
    request_id: str = ""
    profile: str = ""
    observing: bool = False
    findings: Findings | None = None  # None on other paths
    body: bytes = field(default=b"", repr=False)  # the client's, inflated
    repair_seconds: float = 0
    statuses: list[int] = field(default_factory=list)  # one for each attempt
    first_byte_seconds: float | None = None
    refusal: Refusal | None = None
    learned: Switches = field(default_factory=dict)  # all that was in force for the last attempt
    cures: Switches = field(default_factory=dict)  # the part of it that this request taught
    error: ProxyError | None = None

    @property
    def kind(self) -> Kind:
        if self.error:
            return "error"
        if self.findings is None:
            return "passthrough"
        if self.findings.unparsed:
            return "unparsed"
        if not self.findings.repairs:
            return "clean"
        return "observed" if self.observing else "repaired"

    @property
    def status(self) -> int | None:
        """What the client got. None if it hung up first."""
        return self.error.status if self.error else self.statuses[-1] if self.statuses else None
