"""What one request knows of the earlier ones, and what it leaves for the next."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Literal, NamedTuple

from proxy.rules.rule import Overrides

from .attempts import Basis
from .overrides import Part

# A refusal was searched. A breakdown could not be, because the model may have run.
FailureKind = Literal["refusal", "breakdown"]


class Scope(NamedTuple):
    """Whose request this is. A conversation gains names as it grows apart from like ones, and the oldest is first."""

    model: str
    options: str = ""  # a digest of those that can change which histories a model takes
    conversation: tuple[str, ...] = ("",)  # the names under which its cures are kept
    turns: tuple[str, ...] = ("",)  # the names under which its notes are kept
    answered: str = ""  # the last of `turns` that holds whatever the user types next
    caller: str = ""  # a digest of the API key
    asker: str = ""  # a digest of the fields that say who is asking


class Request(NamedTuple):
    """The agent's request, as far as later ones are compared with it."""

    length: int  # in bytes
    messages: int
    tools: frozenset[int]  # a hash of each name
    opening: str  # the user's first message, until the model has answered it


@dataclass(frozen=True, slots=True)
class Failure:
    """The error that the agent was last given in a conversation."""

    kind: FailureKind
    length: int  # of the request
    opening: tuple[int, int]  # the length and the hash of the request's opening
    tried: frozenset[int] = frozenset()  # the candidates that have not helped
    # After a refusal:
    attached: Mapping[str, int] = field(default_factory=dict)  # new attachments, with the length of the user's text
    seen: frozenset[str] = frozenset()  # those of them that the search was allowed to remove
    backoff_until: float = 0
    # After a breakdown:
    body: str = field(default="", repr=False)
    times: int = 1  # in a row
    is_repeat: bool = False  # The breakdown before it had the same words.

    def is_followed_by(self, request: Request) -> bool:
        """Return whether this is the same conversation, and no shorter. The agent is then stuck."""
        length, digest = self.opening
        return request.length >= self.length and (not request.opening or hash(request.opening[:length]) == digest)

    @property
    def in_backoff(self) -> bool:
        return monotonic() < self.backoff_until


class Doubt(NamedTuple):
    """Parts of a conversation's cures that have yet to show that they are needed."""

    parts: tuple[Part, ...]
    is_final: bool = False  # One more refusal without them settles it.


@dataclass(frozen=True, slots=True)
class Notes:
    """What happened lately in a conversation. Notes stay in this process's memory, and are not stored."""

    accepted: int = 0  # the number of messages in the last request that was accepted
    tools: frozenset[int] = frozenset()  # of that request
    failure: Failure | None = None  # since then
    doubts: tuple[Doubt, ...] = ()
    checks_made: int = 0  # on those doubts


NO_NOTES = Notes()


@dataclass(slots=True)
class Known:
    notes: Notes = NO_NOTES
    due: Mapping[str, bool] = field(default_factory=dict)  # the rules to check, each with whether it is on probation
    guessed: Collection[str] = ()  # the rules that are in force here although no known error called for them


@dataclass(slots=True)
class Lesson:
    notes: Notes | None = None
    added: Overrides = field(default_factory=dict)
    basis: Basis | None = None  # of the attempt that got past an error
    proven: Overrides = field(default_factory=dict)  # by probes of the server's template
    removed: Sequence[Part] = ()
    recheck: Mapping[str, float] = field(default_factory=dict)  # by rule, the seconds until its next check
    has_added_turn: bool = False  # The request was given a "Continue." that its reply may be signed over.

    @property
    def changes_cures(self) -> bool:
        return bool(self.added or self.proven or self.removed or self.recheck)
