"""Looking at how a reply opens: which model it names, and whether it is an error behind a 200."""

from collections.abc import Callable

import orjson

from .sse import EventReader, data_in_place

_MAX_BYTES = 64 * 1024


class Opening:
    """Shows the first event's data, or the start of a plain reply, to `on_error` or else to `on_start`."""

    edits = False

    def __init__(self, streamed: bool, on_start: Callable[[bytes], None], on_error: Callable[[str], None]) -> None:
        self._events = EventReader() if streamed else None
        self._on_start = on_start
        self._on_error = on_error
        self._room = _MAX_BYTES

    def feed(self, chunk: bytes) -> bytes:
        if self._room > 0:
            start = chunk[: self._room]
            self._room -= len(start)
            for piece in self._events.feed(start) if self._events else (start,):
                self._look(piece)
        return chunk

    def finish(self, whole: bool) -> bytes:
        if self._events and self._room > 0:
            self._look(self._events.flush())
        return b""

    def _look(self, piece: bytes) -> None:
        data = (data_in_place(piece) if self._events else piece).strip()
        if not data or self._room < 0:  # a keep-alive, or a later event
            return
        self._room = -1
        if piece.startswith((b"event: error", b"event:error")) or (b'"error"' in data and _is_error(data)):
            self._on_error(data.decode("utf-8", "replace"))
        else:
            self._on_start(data)


def _is_error(data: bytes) -> bool:
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        return False
    return isinstance(value, dict) and bool(value.get("error"))
