"""What a reply says, in any API and whether it is streamed or not, and what its request had asked for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from proxy.codec import Json

from .recall import Said
from .tools import Tools

# "stop" and "calls" are the model's own ends. "sequence" is a stop sequence, and "other" is anything unknown.
Finish = Literal["stop", "calls", "length", "filter", "sequence", "other"]
# A text is looping if it ends in one passage, repeated exactly, at least this often and for this many bytes.
_LEAST_REPEATS, _LEAST_LOOP_BYTES = 20, 8000
_SHORT_PASSAGE_BYTES, _LEAST_SHORT_LOOP_BYTES = 16, 48_000  # Such a passage may be data, as in a table of zeros.
_LOOP_PROBE_BYTES, _MAX_PASSAGE_BYTES = 2000, 8000


@dataclass(slots=True, eq=False)
class Part:
    kind: Literal["text", "reasoning", "call", "other"]
    raw: Json = field(default_factory=dict)  # as the API wrote it, so that unknown keys survive a change
    id: str = ""
    name: str = ""
    namespace: str = ""
    length: int = 0  # in characters
    is_signed: bool = False
    is_fixed: bool = False  # a text that cannot be shortened, or a call whose input is not JSON
    is_cut: bool = False  # as the API itself says
    is_incomplete: bool = False  # a call without a key that clients need
    is_looping: bool = False
    lacks_start: bool = False  # No event has announced it.
    is_open: bool = False  # No event has ended it.
    # How far it has gone to the client:
    place: int | None = None
    sent: int = 0
    is_begun_early: bool = False  # We have written its start, to keep the client waiting.
    is_finished: bool = False  # We have written its end.
    _data: bytearray = field(default_factory=bytearray)

    @property
    def text(self) -> str:
        """Return the part's text, or a call's arguments."""
        return self._data.decode("utf-8", "surrogatepass")

    @text.setter
    def text(self, text: str) -> None:
        self._data, self.length = bytearray(), 0
        self.add(text)

    def add(self, piece: str) -> None:
        self._data += piece.encode("utf-8", "surrogatepass")
        before, self.length = self.length, self.length + len(piece)
        if before // _LOOP_PROBE_BYTES != self.length // _LOOP_PROBE_BYTES and self.kind != "call":
            self.is_looping = self.is_looping or _ends_in_a_loop(self._data)

    def ends_with(self, ending: bytes) -> bool:
        return self._data[-64:].rstrip().endswith(ending)

    @property
    def is_blank(self) -> bool:
        return self.kind in ("text", "reasoning") and not self._data.strip()


def _ends_in_a_loop(data: bytearray) -> bool:
    """The last bytes' previous place gives the length of the passage, if there is one."""
    end = len(data)
    previous = data.rfind(data[-_LOOP_PROBE_BYTES:], max(0, end - _LOOP_PROBE_BYTES - _MAX_PASSAGE_BYTES), end - 1)
    passage = end - _LOOP_PROBE_BYTES - previous
    length = (
        _LEAST_SHORT_LOOP_BYTES if passage < _SHORT_PASSAGE_BYTES else max(_LEAST_LOOP_BYTES, _LEAST_REPEATS * passage)
    )
    return previous >= 0 and length <= end and data[end - length : -passage] == data[end - length + passage :]


@dataclass(slots=True)
class Answer:
    parts: list[Part] = field(default_factory=list)
    finish: Finish | None = None
    has_end: bool = False  # the stream's last event came
    error: str = ""  # in which it ended
    is_stored: bool = False  # by the provider, for a later request to name
    usage: Any = None
    is_stream: bool = False
    is_cut: bool = False  # Its connection broke.
    has_stalled: bool = False
    holds_written_call: bool = False  # It ends in the start of a call in text, which the client does not have.
    may_hide_limit: bool = False  # Its finish may be the token limit, though it does not say so.

    def new(self, kind: Literal["text", "reasoning", "call", "other"], raw: Json) -> Part:
        self.parts.append(part := Part(kind, raw))
        return part

    @property
    def calls(self) -> list[Part]:
        return [each for each in self.parts if each.kind == "call"]

    @property
    def ended_normally(self) -> bool:
        return self.finish in ("stop", "calls") or (self.finish is None and self.has_end)

    @property
    def is_unfinished(self) -> bool:
        return not (self.finish or self.has_end)

    @property
    def is_looping(self) -> bool:
        return any(each.is_looping for each in self.parts)

    @property
    def has_output(self) -> bool:
        return any(each.kind != "reasoning" and not each.is_blank for each in self.parts)


def as_said(parts: list[Part]) -> Said:
    """Return the turn as the client will send it back."""
    texts, thoughts = ([whole(each.text) for each in parts if each.kind == kind] for kind in ("text", "reasoning"))
    calls = [(e.id or None, e.name, None if e.is_fixed else whole(e.text)) for e in parts if e.kind == "call"]
    return Said(0, "".join(texts), calls, "\n\n".join(filter(None, thoughts)))


def whole(text: str) -> str:
    """Return the text with its surrogates joined. A server may split a character's pair over two events."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@dataclass(slots=True)
class Asked:
    tools: Tools
    has_more_tools: bool = False  # that are declared where this did not look
    allowed: frozenset[str] | None = None  # the names to which `tool_choice` limits it
    is_forced: bool = False  # to call one of those
    one_call: bool = False
    wants_json: bool = False
    has_stop_sequence: bool = False
    has_prefill: bool = False  # as it went up, since a repair can drop the last turn or add one
    is_stored: bool = False  # the provider holds the conversation, and so must see each answer as it gave it
    max_tokens: int | None = None  # of the answer
    text_length: int = 0  # the characters in the messages that went up
    may_be_cut: bool = False  # The request lets the provider leave old messages out.
    heard: Callable[[], Iterable[str]] = field(default=tuple, compare=False)  # all but the model's own texts

    def may_call(self, name: str) -> bool:
        return self.allowed is None or name in self.allowed
