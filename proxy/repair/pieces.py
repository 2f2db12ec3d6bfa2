"""Things in a history that a lossy rule can remove one by one, each with a name that holds from request to request."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from . import codec
from .content import without_keys
from .rule import Setting, Settings

ONLY = Setting((), "The names of those to remove, as chatmend learns them from a refusal. Empty means all.")


@dataclass(frozen=True, slots=True)
class Piece:
    rule: str  # that removes it
    name: str
    index: int  # of the client's message
    position: int = 0  # in that message's content
    kind: str = ""
    value: Any = field(default=None, repr=False)
    protected: bool = False  # never removed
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
    only = set(settings["only"])
    return [each for each in pieces if not each.protected and (each.name in only or not only)]
