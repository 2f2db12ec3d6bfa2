"""What a place to keep entries has to do. Every method may block for a while, or raise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

FORMAT = 1
WAIT_SECONDS = 1  # for a lock or a socket
ENTRY_OVERHEAD = 256  # counted for each entry, beside its value

Kind = Literal["cures", "reasoning", "marks"]
Key = tuple[Kind, bytes]


@dataclass(frozen=True, slots=True)
class Bounds:
    """For one kind of entry. Those that were written longest ago go first."""

    max_bytes: int
    max_age: float

    def admit(self, value: bytes | None) -> bytes | None:
        """A value that would push everything else out is not kept."""
        return value if value and len(value) + ENTRY_OVERHEAD <= self.max_bytes else None


class Backend(Protocol):
    label: str  # says where it is, and holds no secret

    def get(self, keys: Sequence[Key]) -> list[bytes | None]: ...

    def put(self, entries: Mapping[Key, bytes | None]) -> None:
        """None removes one. Then each kind is brought within its bounds, even if there are no entries."""

    def items(self, kind: Kind) -> list[tuple[bytes, bytes]]: ...

    def used(self, kind: Kind) -> int:
        """In bytes, as the bounds count them."""

    def clear(self, kind: Kind) -> None: ...

    def close(self) -> None:
        """It connects again if it is used again."""
