"""What a repair is told beyond the request, and the records that it leaves."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field

from .before import START, Before


@dataclass(frozen=True, slots=True)
class Repair:
    """One defect that a rule mended."""

    rule: str
    index: int | None  # in the client's `messages` or `input`; None for the request as a whole
    call_id: str | None = None
    function: str | None = None
    corruption: bool = True  # false for a harmless normalisation
    preview: str | None = field(default=None, repr=False)  # message text: never show it unasked
    block: int | None = None  # in that message's `content`; only the Messages API has it
    way: str = field(default="", repr=False, compare=False)  # how it was done, if not in the rule's usual way
    left_out: int = field(default=0, repr=False)  # the characters that went so that the conversation fits

    def moved_by(self, places: int) -> "Repair":
        index = None if self.index is None else self.index + places
        return Repair(
            self.rule,
            index,
            self.call_id,
            self.function,
            self.corruption,
            self.preview,
            self.block,
            self.way,
            self.left_out,
        )


@dataclass(frozen=True, slots=True)
class Nudge:
    """A user turn for a request that ends in at least so many empty ones."""

    after: int
    text: str


@dataclass(slots=True)
class Hints:
    """What the proxy knows beyond the request."""

    recalled: Mapping[int, str] = field(default_factory=dict)  # real reasoning, by the client's index
    nudge: Nudge | None = None
    valid_unicode: bool = False  # the parser has vouched for it
    before: Before = START  # of the parts that were repaired earlier
    open_end: bool = False  # this is a part, and more follows
    may_end_on_call: bool = False  # as a training example does
    answered: frozenset[str] = frozenset()  # the ids of calls that share another call's result
    is_stored: bool = False  # in a file, which no provider has to accept, so damage may stay
    own_forms: Set[tuple[str, int | None]] = frozenset()  # a dataset's, each as a rule and the index that it must leave
    betas: Set[str] = frozenset()  # the values of the request's beta headers


def in_order(unplaced: Iterable[Repair]) -> list[Repair]:
    """For repairs without an index."""
    return sorted(unplaced, key=lambda each: (each.rule, each.call_id or "", each.corruption))
