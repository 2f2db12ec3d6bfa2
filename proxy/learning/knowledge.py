"""What a search starts from, and what it leaves for the next request."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.rules.rule import Overrides

from .steps import Basis


class Scope(NamedTuple):
    """A conversation has several names, the oldest first, because it is told from like ones only as it grows."""

    model: str
    options: str = ""
    conversation: tuple[str, ...] = ("",)  # for its cures
    turns: tuple[str, ...] = ("",)  # for its notes
    answered: str = ""  # the last of `turns` that holds whatever the user types next


class LateError(NamedTuple):
    """One that came inside a 200. The reply is the client's by then, so it is kept for the agent's retry."""

    body: str
    messages: int
    length: int  # of the request, which tells a retry from an edit even where each retry has a new id
    tries: int  # how many remedies have drawn it again


@dataclass(frozen=True, slots=True)
class Notes:
    """On a conversation's latest requests. They are not stored, and never add to a first attempt."""

    accepted: int = 0  # the number of messages in the last request that was
    tools: frozenset[int] = frozenset()  # of that request
    guess: Overrides = field(default_factory=dict)  # that it needed
    tried: frozenset[int] = frozenset()  # the guesses that were refused
    cured: Overrides = field(default_factory=dict)  # known cures that a short search got as far as
    failed_at: float | None = None
    refused: Mapping[str, int] = field(default_factory=dict)  # new attachments, each with the length of the user's text
    late: LateError | None = None
    doubted: tuple[str, ...] = ()  # cures that have to show at once that they are needed


NO_NOTES = Notes()


@dataclass(slots=True)
class Knowledge:
    cures: Overrides
    notes: Notes = NO_NOTES
    due: Collection[str] = ()  # cures that have to show that they are still needed
    liked: frozenset[str] = frozenset()  # the rules of the last good guess for this model, in any conversation
    has_failed: bool = False  # a search has, lately


@dataclass(slots=True)
class Lesson:
    notes: Notes | None = None
    found: Overrides = field(default_factory=dict)  # all that got the request past its refusal
    dropped: Collection[str] = ()
    renewed: Collection[str] = ()
    shared: Overrides = field(default_factory=dict)  # where a rule can hold for other conversations
    own: Overrides = field(default_factory=dict)
    settled: Collection[str] = ()
    basis: Basis | None = None  # of the version that got past a refusal

    @property
    def changes_cures(self) -> bool:
        return bool(self.dropped or self.renewed or self.shared or self.own)
