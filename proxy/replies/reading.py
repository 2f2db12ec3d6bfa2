"""Reading a copy of a reply as it passes."""

from proxy.inflate import Inflater

from .completion import MAX_REPLY_BYTES
from .sse import EventReader, data_in_place


class ReplyReader:
    """Gives `take` each event's data, or the whole of a plain reply. What it cannot read, it ignores."""

    edits = False

    def __init__(self, encoding: bytes, streamed: bool) -> None:
        self._inflater = Inflater(encoding)
        self._events = EventReader() if streamed else None
        self._body: list[bytes] = []
        self._room = MAX_REPLY_BYTES

    def take(self, data: bytes) -> int:
        """Returns how many bytes more it now holds."""
        raise NotImplementedError

    def forget(self) -> None:
        raise NotImplementedError

    def feed(self, chunk: bytes) -> bytes:
        if self._room < 0:
            return chunk
        try:
            for piece in self._inflater.feed(chunk):
                self._read(piece)
                if self._room < 0:
                    raise ValueError("the reply is too large")
        except ValueError:
            self._room = -1
            self._body.clear()
            self.forget()
        return chunk

    def finish(self, whole: bool = True) -> bytes:
        if whole and self._room >= 0:
            self.take(data_in_place(self._events.flush()) if self._events else b"".join(self._body))
        return b""

    def _read(self, piece: bytes) -> None:
        if self._events is None:
            self._body.append(piece)
            self._room -= len(piece)
            return
        for event in self._events.feed(piece):
            if data := data_in_place(event).strip():
                self._room -= self.take(data)
