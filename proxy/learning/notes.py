"""What one request knows of the earlier ones, and what it leaves for the next."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Literal, NamedTuple

from proxy.rules.rule import Overrides

from .attempts import Basis
from .overrides import Part

# A refusal was searched. A breakdown was not, because the model may have run or the error blamed something else.
FailureKind = Literal["refusal", "breakdown"]
# What would help an agent that is given an error. Blank means nothing that chatmend knows of.
Outlook = Literal["ask again", "cannot fit", ""]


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
    turns: int  # the model's
    tools: frozenset[int]  # a hash of each name
    opening: str  # the user's first message, until the model has answered it
    ends_unanswered: bool  # The user has written again although the model never took its turn.


def turns_in(roles: str) -> int:
    """Return how often the model has begun to speak. `roles` has a letter for each message."""
    return sum(map(roles.count, ("ua", "ta", "sa", "?a")))


@dataclass(frozen=True, slots=True)
class Failure:
    """The error that the agent was last given in a conversation."""

    kind: FailureKind
    length: int  # of the request
    turns: int  # likewise
    opening: tuple[int, int]  # the length and the hash of the request's opening
    tried: frozenset[int] = frozenset()  # the candidates that have not helped
    # After a refusal:
    attached: Mapping[str, int] = field(default_factory=dict)  # new attachments, with the length of the user's text
    seen_attachments: frozenset[str] = frozenset()  # those of them that the search was allowed to remove
    backoff_until: float = 0
    was_too_long: bool = False  # This refusal or an earlier one in a row said so.
    # After a breakdown:
    status: int = 0  # 0 if there was no reply
    body: str = field(default="", repr=False)
    times: int = 1  # in a row
    is_repeat: bool = False  # The breakdown before it had the same words.

    def is_followed_by(self, request: Request) -> bool:
        """Return whether this is the same conversation, and no shorter. The agent is then stuck."""
        length, digest = self.opening
        opens_alike = not request.opening or hash(request.opening[:length]) == digest
        # Some agents keep an error as a turn of the model's. With any more turns, it is another conversation.
        return request.length >= self.length and request.turns <= self.turns + 1 and opens_alike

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
    trimmed: int = 0  # the outputs that were left out of the last accepted request


NO_NOTES = Notes()


@dataclass(slots=True)
class Known:
    notes: Notes = NO_NOTES
    due: Collection[str] = ()  # the rules to check
    on_probation: Collection[str] = ()  # those of them that have yet to be confirmed and narrowed down
    guessed: Collection[str] = ()  # the rules that are in force here although no known error called for them


@dataclass(slots=True)
class Lesson:
    notes: Notes | None = None
    added: Overrides = field(default_factory=dict)
    basis: Basis | None = None  # of the attempt that got past an error
    proven: Overrides = field(default_factory=dict)  # by probes of the server's template
    removed: Sequence[Part] = ()
    recheck: Mapping[str, float] = field(default_factory=dict)  # by rule, the seconds until its next check
    was_continued: bool = False  # The request was given a "Continue.", which its reply may be signed over.

    @property
    def changes_cures(self) -> bool:
        return bool(self.added or self.proven or self.removed or self.recheck)
