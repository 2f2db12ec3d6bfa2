"""What a search asks its driver to do, and what it is told. The search itself does no I/O and repairs nothing."""

from collections.abc import Generator, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

from proxy.history.history import Repair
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
    is_probe: bool = False  # a chat request of our own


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
Step = Prepare | Inspect | Render | Attempt
Steps = Generator[Step, Any, _Result]
