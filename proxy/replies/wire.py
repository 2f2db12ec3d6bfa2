"""One API's way to spell a reply. Each API's folder has a subclass that reads frames and writes changed ones."""

from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any, NamedTuple, Self

from proxy import codec
from proxy.codec import Json
from proxy.history.content import text_of

from .answer import Answer, Part
from .sse import data_of


class IdPlace(NamedTuple):
    call: Part
    path: tuple[str | int, ...]  # to the object that has, or lacks, the key
    key: str
    given: str
    choice: int = 0


class Frame:
    """One event with its own bytes, or the whole of a plain reply."""

    parts: tuple[Part, ...] = ()  # those that it is about
    ids: tuple[IdPlace, ...] = ()
    text: Part | None = None  # the text to which it adds `piece`, at `start`
    piece, start = "", 0
    is_ending = False  # it says how the reply ended
    is_last = False
    number: int | None = None  # in an API that counts its events

    def __init__(self, raw: bytes, is_event: bool) -> None:
        self.raw, self.is_event = raw, is_event

    @property
    def data(self) -> bytes:
        return data_of(self.raw) if self.is_event else self.raw

    def add(self, part: Part, piece: str) -> None:
        self.parts += (part,)
        if part.kind == "text":
            self.text, self.piece, self.start = part, piece, part.length
        part.add(piece)

    @property
    def kept(self) -> str:
        """Return the frame's piece of text, as far as the part still has it."""
        return self.piece[: max(0, self.text.length - self.start)] if self.text else ""


class Wire(ABC):
    """It reads and writes one attempt. `before` is an earlier attempt in the same reply to the client."""

    def __init__(self, is_stream: bool, before: Self | None = None) -> None:
        self.is_stream, self.continues = is_stream, bool(before and is_stream)
        self.answers: dict[int, Answer] = defaultdict(lambda: Answer(is_stream=is_stream))  # by choice
        self.usage: Any = None
        self.spent: Any = before and with_output_of(before.spent, before.usage)  # by earlier attempts
        self.earlier: list[Part] = before.parts_sent() if before else []
        self.places: int = before.places if before else 0

    @property
    def answer(self) -> Answer:
        return self.answers[0]

    def parts_sent(self) -> list[Part]:
        return [*self.earlier, *(each for each in self.answer.parts if each.place is not None)]

    def place_of(self, part: Part) -> int:
        """Return the part's number for the client, which it gets as it first goes out."""
        if part.place is None:
            part.place, self.places = self.places, self.places + 1
        return part.place

    def unwritten_calls(self) -> list[Part]:
        return [
            each for each in self.answer.calls if each.place is None or (each.is_begun_early and not each.is_finished)
        ]

    def closings(self) -> list[Json]:
        """Return the events that end the parts which the client has, and which the upstream has left open."""
        parts = [
            e
            for e in self.answer.parts
            if e.is_open and e.place is not None and not e.is_finished and e.kind in ("text", "reasoning")
        ]
        for part in parts:
            part.is_finished = True
        return [event for part in parts for event in self._closing(part)]

    def _closing(self, part: Part) -> list[Json]:
        return []

    def note_sent(self, frame: Frame) -> None:
        for part in frame.parts:
            self.place_of(part)
        if frame.text:
            frame.text.sent = frame.start + len(frame.piece)

    def error_in(self, value: Json) -> Json | None:
        return value if value.get("error") or value.get("type") == "error" else None

    @abstractmethod
    def read(self, frame: Frame, value: Json) -> None:
        """Add to the answer, and note in the frame what it was about. No shape can be trusted."""

    @abstractmethod
    def write(self, frame: Frame, value: Json) -> list[Json]:
        """Return the values that stand for this frame, now that the answer may have changed."""

    @abstractmethod
    def rest(self) -> list[Json]:
        """Return the events for whatever no frame has stood for."""

    @abstractmethod
    def keep_alive(self, waiting: Part | None) -> bytes:
        """Return what keeps the client waiting. After a long wait, `waiting` is a held part that may be begun."""

    def as_event(self, value: Json) -> bytes:
        name = text_of(value.get("type"))
        return (b"event: %s\n" % name.encode() if name.isprintable() else b"") + b"data: %s\n\n" % codec.encode(value)


def with_output_of(earlier: Any, usage: Any) -> Any:
    """Return the usage with earlier attempts' output added. Their input is not, as agents judge their context by it."""
    if not (isinstance(earlier, dict) and isinstance(usage, dict)):
        return usage or earlier
    outputs = {
        key: _added(earlier[key], usage.get(key)) for key in earlier if key.startswith(("output_", "completion_"))
    }
    more = earlier.get("output_tokens") or earlier.get("completion_tokens")
    return {
        **usage,
        **outputs,
        **({"total_tokens": _added(more, usage["total_tokens"])} if "total_tokens" in usage else {}),
    }


def _added(one: Any, other: Any, depth: int = 3) -> Any:
    if isinstance(one, dict) and isinstance(other, dict) and depth:
        return {key: _added(one.get(key), other.get(key), depth - 1) for key in {**other, **one}}
    return one + other if {type(one), type(other)} <= {int, float} else one if other is None else other
