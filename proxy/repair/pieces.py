"""Things in a history that a lossy rule can remove one by one, each with a name that holds from request to request."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from . import codec
from .content import without_keys
from .rule import Setting, Settings

ONLY = Setting((), "The names of those to remove, as chatmend learns them from a refusal. Empty means all.")
_MAX_NAMES = 1000


@dataclass(frozen=True, slots=True)
class Piece:
    rule: str  # that removes it
    name: str
    index: int  # of the client's message
    position: int = 0  # in that message's content
    kind: str = ""  # a provider that refuses one piece may refuse all of its kind
    value: Any = field(default=None, repr=False)
    # Set for what the user has just attached: how many characters they have written since the model's last turn.
    new_text: int | None = None
    ids: tuple[str, ...] = ()  # by which an error may name it


class Namer:
    """A digest and a count, so that a newer copy of a removed piece is another piece."""

    def __init__(self) -> None:
        self.taken: Counter[str] = Counter()

    def copy(self) -> "Namer":
        other = Namer()
        other.taken = self.taken.copy()
        return other

    def name(self, value: Any) -> str:
        lasting = without_keys(value, ("cache_control",))
        digest = hashlib.sha256(codec.encode(lasting)).hexdigest()[:12]
        self.taken[digest] += 1
        return f"{digest}-{self.taken[digest]}"


def chosen(pieces: list[Piece], settings: Settings) -> list[Piece]:
    """If a new attachment is refused, the error is the user's to see, so it stays until they have seen that."""
    only, seen = set(settings["only"]), settings.get("seen", ())
    return [each for each in pieces if (each.new_text is None or each.name in seen) and (each.name in only or not only)]


def first_of_each(rule: str, names: Iterable[tuple[int, str]]) -> list[Piece]:
    """For keys and tokens, which are removed wherever they stand. Each name comes with a message's index."""
    places: dict[str, int] = {}
    for index, name in names:
        if len(places) < _MAX_NAMES:
            places.setdefault(name, index)
    return [Piece(rule, name, index, kind=name) for name, index in places.items()]
