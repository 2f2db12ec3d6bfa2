"""What is to be done to one request."""

from collections.abc import Callable
from dataclasses import dataclass

from proxy.codec import MAX_DEPTH, MAX_VALUES
from proxy.headers import Headers
from proxy.history.records import Nudge
from proxy.learning.notes import Scope
from proxy.replies.recall import Recall
from proxy.rules.rule import Overrides, Plan
from proxy.telemetry.outcome import LoopAction

from .checkpoints import CheckpointCache


@dataclass(frozen=True, slots=True)
class LoopLimits:
    """The number of empty turns at a request's end that brings each action about. 0 means never."""

    warn: int = 0
    nudge: int = 0
    reject: int = 0
    nudge_text: str = ""

    def action(self, empties: int, repairing: bool) -> LoopAction | None:
        if repairing and 0 < self.reject <= empties:
            return "reject"
        if repairing and 0 < self.nudge <= empties:
            return "nudge"
        return "warn" if 0 < self.warn <= empties else None


@dataclass(frozen=True, slots=True)
class ShapeLimits:
    depth: int = MAX_DEPTH
    messages: int = 100_000

    @property
    def values(self) -> int:
        return max(MAX_VALUES, 10 * self.messages)


@dataclass(slots=True)
class Policy:
    headers: Headers  # the client's, which may name the conversation
    known: Callable[[Scope], Overrides]  # the cures learned so far
    plan: Callable[[str, Overrides], Plan]  # for a model, with these cures
    shape: ShapeLimits
    loops: LoopLimits
    repairing: bool = True  # false: only observe
    recall: Callable[[str], Recall] | None = None  # by conversation
    collects_ids: bool = False  # to compare the reply's with
    flags_images: bool = False
    names_initiator: bool = False  # The upstream is told whether the user or the agent has started a request.
    cache: CheckpointCache | None = None
    caller: bytes = b""
    forbidden: frozenset[str] = frozenset()  # the rules that the user has switched off
    learns: bool = False
    guesses: bool = False
    mends: bool = False  # the reply
    mending_rules: frozenset[str] = frozenset()  # those for replies that are on
    only_counts: bool = False  # tokens

    @property
    def nudge(self) -> Nudge | None:
        return Nudge(self.loops.nudge, self.loops.nudge_text) if self.loops.nudge and self.repairing else None
