"""From a reply's bytes to frames and an answer. Watching and mending share this one reading."""

from proxy import codec
from proxy.inflate import Inflater, is_identity

from .sse import EventReader
from .wire import Frame, Wire

MAX_REPLY_BYTES = 16 * 1024 * 1024  # of a plain reply, or of what a stream says; more passes unread
_PART_BYTES = 256


class Reading:
    def __init__(self, wire: Wire, encoding: bytes = b"") -> None:
        self.wire = wire
        self.start = b""  # the first frame's data that names a model
        self.is_over = False
        self._inflater = None if is_identity(encoding) else Inflater(encoding)
        self.is_compressed = self._inflater is not None
        self._events = EventReader() if wire.is_stream else None
        self._body = bytearray()
        self._unchecked = 0

    @property
    def bare_error(self) -> str | None:
        """Return the error that came in place of an answer, if one did."""
        answers = self.wire.answers.values()
        return None if any(each.parts for each in answers) else next((e.error for e in answers if e.error), None)

    def split(self, chunk: bytes) -> list[Frame]:
        """Return the frames that this chunk completes. If the reply is too large, take none and raise ValueError."""
        if self._inflater:
            return [frame for piece in self._inflater.feed(chunk) for frame in self._split(piece)]
        return self._split(chunk)

    def rest(self) -> Frame:
        """Return what is left, which is a plain reply or an event that lacks its blank line."""
        body, self._body = bytes(self._body), bytearray()
        return Frame(self._events.flush() if self._events else body, self.wire.is_stream)

    def read(self, frame: Frame, exactly: bool = False) -> None:
        data = frame.data
        value = codec.object_in(data, exactly)
        error = self.wire.error_in(value)
        if error or frame.raw.startswith((b"event: error", b"event:error")):
            answer = self.wire.answer
            answer.error = (codec.encode(error) if error else data or frame.raw).decode("utf-8", "replace")
            answer.finish, answer.has_end = None, False
            frame.is_ending = frame.is_last = True
        elif data:
            self.wire.read(frame, value)
            if self.wire.usage and self.wire.answers:
                self.wire.answer.usage = self.wire.usage
            if not self.start and b'"model"' in data:
                self.start = data[: 64 * 1024]
        self.is_over |= frame.is_last

    def _split(self, piece: bytes) -> list[Frame]:
        self._unchecked += len(piece)
        if self._unchecked > MAX_REPLY_BYTES // 16:
            parts = (part for answer in self.wire.answers.values() for part in answer.parts)
            held = sum(_PART_BYTES + part.length for part in parts) + _PART_BYTES * len(self.wire.answers)
            self._unchecked = 0
            if held + len(self._body) > MAX_REPLY_BYTES:
                raise ValueError("the reply is too large")
        if self._events:
            return [Frame(each, True) for each in self._events.feed(piece)]
        # Blank lines before the body are keep-alives, and must not wait for it.
        blank = 0 if self._body else len(piece) - len(piece.lstrip())
        self._body += piece[blank:]
        return [Frame(piece[:blank], True)] if blank else []
