"""The words that all of learning shares: a version of a request, an attempt to send it, and the upstream's verdict."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from proxy.codec import Json
from proxy.history.records import Repair
from proxy.rules.rule import Overrides

from .overflow import Bulk
from .reading import ParsedError
from .survey import Survey

# The reason for an attempt.
Basis = Literal[
    "usual",  # It has the profile's repairs and the cures that were learned earlier.
    "check",  # It leaves out some of those cures, to see whether they are needed.
    "retry",  # It has a cure for a failure that the agent has just met, and that could not be answered at the time.
    "again",  # It has the same bytes as a refused attempt, in case the fault has passed.
    "cure",  # A known error states what it changes.
    "hint",  # A known error points to a rule, but does not say which pieces that rule has to remove.
    "fit",  # It is smaller, because the conversation was too long.
    "guess",  # Nothing speaks for it.
    "original",  # It has the agent's own bytes.
]


class Version(Protocol):
    """The request, repaired in one way."""

    @property
    def body(self) -> bytes: ...

    @property
    def dropped_betas(self) -> tuple[str, ...]: ...

    @property
    def learned(self) -> Overrides: ...

    @property
    def template_options(self) -> Json: ...

    @property
    def repairs(self) -> Sequence[Repair]: ...


def digest_of(body: bytes, dropped_betas: tuple[str, ...] = ()) -> int:
    """Return a number that is the same for two attempts that send the same."""
    return hash((body, dropped_betas))


def is_same(one: Version, other: Version) -> bool:
    return (one.body, one.dropped_betas) == (other.body, other.dropped_betas)


def in_effect(version: Version) -> Overrides:
    """Return those of its learned cures that may have changed it. A rule that is switched off leaves no report."""
    reported = {each.rule for each in version.repairs} if version.learned else set()
    return {rule: override for rule, override in version.learned.items() if override is False or rule in reported}


def key_of(version: Version) -> int:
    """Return a number that is the same for the same cures in a later request of the conversation."""
    return hash(repr(in_effect(version)))


@dataclass(frozen=True, slots=True)
class Candidate:
    """A version that may be worth sending."""

    cures: Overrides | None  # These are all that it has. None stands for the agent's own bytes.
    basis: Basis
    is_essential: bool = False  # An attempt is kept for it, even if earlier candidates then go untried.


@dataclass(slots=True)
class Verdict:
    status: int | None  # It is None if the upstream gave no reply.
    error: ParsedError | None = None  # It is None if the reply was not read, or is a failure with unknown words.
    body: str = field(default="", repr=False)

    @property
    def is_accepted(self) -> bool:
        return 200 <= (self.status or 0) < 300

    @property
    def unrelated(self) -> str | None:
        return self.error.unrelated if self.error else None

    @property
    def is_about_this_version(self) -> bool:
        """Return whether it was turned down, and another version might not be. That is not so after a 429."""
        is_about_something_else = self.unrelated in ("key", "quota", "busy", "generation")
        return self.status in (403, 404) or (self.error is not None and not is_about_something_else)

    @property
    def is_busy(self) -> bool:
        return self.status in (402, 429, 502, 503, 504, 529) or self.unrelated == "busy"


@dataclass(frozen=True, slots=True)
class Attempt:
    version: Version
    basis: Basis
    verdict: Verdict


def should_return_response(basis: Basis, verdict: Verdict) -> bool:
    """Return whether this reply takes the place of any earlier one, as the reply that the agent will get."""
    if verdict.is_accepted or basis in ("usual", "cure"):
        return True
    if basis == "fit":  # An agent that compacts needs the numbers of the request that it sent.
        return verdict.unrelated != "overflow"
    if basis in ("check", "retry"):  # These go first. If one is turned down, the usual version follows.
        return not verdict.is_about_this_version
    # A failed trial is not the agent's business, unless it brings to light something that the agent must act on.
    return basis != "original" and verdict.unrelated in ("overflow", "moderation", "generation")


class Upstream(Protocol):
    """What learning can do with one request. Only `send` runs the model."""

    @property
    def original(self) -> bytes: ...

    @property
    def can_render(self) -> bool: ...

    @property
    def forbidden(self) -> Collection[str]:
        """Return the rules that the user has switched off."""

    async def prepare(self, cures: Overrides | None) -> Version | None:
        """Repair the request with these cures, or not at all if they are None. Return None if that fails."""

    async def survey(self, version: Version, rules: Collection[str]) -> Survey:
        """List the pieces that these rules could remove."""

    async def weigh(self, version: Version, by_bytes: bool) -> Bulk: ...

    async def send(self, version: Version, basis: Basis) -> Verdict: ...

    async def read_error(self, status: int, body: str, version: Version, is_repeat: bool) -> ParsedError:
        """Read an error that an earlier request of this conversation has drawn."""

    async def renders(self, version: Version) -> bool | None:
        """Return whether the server can make a prompt of it, or None if the server does not say."""

    async def renders_probe(self, request: Json, marks: tuple[str, ...], cures: Overrides) -> bool | None:
        """Return the same for a chat request of our own, whose prompt also has to hold these marks."""
