"""What a search starts from, what it asks its driver to do, and what it leaves for the next request."""

from collections.abc import Collection, Generator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from proxy.codec import Json
from proxy.history.records import Repair
from proxy.rules.rule import Overrides

from .reading import ParsedError
from .recognise import combine, without

# Why an attempt is made:
# known    it is what the request gets in advance
# cure     a known error states it
# remedy   a known error or the server's template points to it, but only its acceptance shows that it fits
# again    the same bytes once more, in case the fault has passed
# undo     it leaves out what was learned, or all repairs
# guess    nothing speaks for it
Basis = Literal["known", "cure", "remedy", "again", "undo", "guess"]


@dataclass(frozen=True)
class Guess:
    """A change to try after a refusal."""

    overrides: Overrides | None  # None stands for the client's own bytes
    basis: Basis = "guess"
    name: str = ""  # tells it from another with the same switches
    risky: bool = False  # some providers refuse what it adds, so it is kept out of the first combination
    drops: Sequence[str] = ()  # learned cures to leave out
    rank: int = 0  # when attempts are short, the highest go untried

    @property
    def rules(self) -> Set[str]:
        return (self.overrides or {}).keys()

    @property
    def key(self) -> int:
        return hash(repr((self.overrides, self.name, self.drops)))

    def applied_to(self, learned: Overrides) -> Overrides | None:
        return None if self.overrides is None else combine(without(learned, self.drops), self.overrides)


class Version(Protocol):
    """The request, repaired in one way."""

    @property
    def body(self) -> bytes: ...

    @property
    def learned(self) -> Overrides: ...

    @property
    def template_options(self) -> Json: ...

    @property
    def repairs(self) -> Sequence[Repair]: ...


@dataclass(frozen=True, slots=True)
class Prepare:
    """Answered with a Version, or with None if the repair failed."""

    learned: Overrides | None  # None asks for the client's own bytes


@dataclass(frozen=True, slots=True)
class Inspect:
    """Answered with a Survey."""

    version: Version


@dataclass(frozen=True, slots=True)
class Render:
    """Answered with whether the server can make a prompt of this, or with None if it does not say."""

    body: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class RenderProbe:
    """The same for a chat request of our own, whose prompt has to hold these marks."""

    request: Json
    marks: tuple[str, ...]
    cures: Overrides


@dataclass(slots=True)
class Verdict:
    status: int | None  # None if the upstream gave no answer
    reading: ParsedError | None = None
    is_refusal: bool = False  # the request was not carried out, and its history may be why
    can_render: bool = False

    @property
    def is_accepted(self) -> bool:
        return 200 <= (self.status or 0) < 300

    @property
    def is_busy(self) -> bool:
        return self.status in (402, 429, 502, 503, 504, 529) or self.unrelated == "busy"

    @property
    def unrelated(self) -> str | None:
        return self.reading.unrelated if self.reading else None


@dataclass(slots=True)
class Attempt:
    """Answered with a Verdict."""

    version: Version
    basis: Basis

    def speaks_for_the_client(self, verdict: Verdict) -> bool:
        """A failed trial is not the client's business, unless it brings to light what the agent must act on."""
        if verdict.is_accepted or self.basis in ("known", "cure"):
            return True
        return self.basis != "undo" and verdict.unrelated in ("overflow", "moderation", "generation")


_Result = TypeVar("_Result")
Step = Prepare | Inspect | Render | RenderProbe | Attempt
Steps = Generator[Step, Any, _Result]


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
    is_repeat: bool = False  # the same request had failed just before


@dataclass(frozen=True, slots=True)
class Notes:
    """On a conversation's latest requests. They are not stored, and never add to a first attempt."""

    accepted: int = 0  # the number of messages in the last request that was
    tools: frozenset[int] = frozenset()  # of that request
    length: int = 0  # of its body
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
