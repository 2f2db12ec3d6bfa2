"""Looking at how a reply opens: which model it names, and whether it is an error behind a 200."""

import re
from collections.abc import Callable

from proxy import codec
from proxy.codec import object_in
from proxy.history.content import dig

from .sse import EventReader, data_in_place

_MAX_BYTES = 64 * 1024
# In Responses and Messages an error can follow other events, until the model has said something.
_OUTPUT = re.compile(rb'"type":\s*"(response\.output_|content_block_)')
_MAX_PREAMBLE_EVENTS = 8
_MAX_BYTES_WITH_PREAMBLE = 2 * 1024 * 1024  # some of those events repeat the request's tools


class Opening:
    """Shows the first event's data, or the start of a plain reply, to `on_error` or else to `on_start`."""

    edits = False

    def __init__(
        self, streamed: bool, on_start: Callable[[bytes], None], on_error: Callable[[str], None], preamble: bool = False
    ) -> None:
        self._events = EventReader() if streamed else None
        self._on_start = on_start
        self._on_error = on_error
        self._events_left = _MAX_PREAMBLE_EVENTS if preamble and streamed else 1
        self._room = _MAX_BYTES_WITH_PREAMBLE if preamble and streamed else _MAX_BYTES
        self._started = False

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
        self._events_left -= 1
        if self._events_left == 0 or _OUTPUT.search(data):
            self._room = -1
        if error := data if piece.startswith((b"event: error", b"event:error")) else _error_in(data):
            self._room = -1
            self._on_error(error.decode("utf-8", "replace"))
        elif not self._started and (self._room < 0 or b'"model"' in data):
            self._started = True
            self._on_start(data)


def _error_in(data: bytes) -> bytes | None:
    """Without the rest of a failed response, which quotes the request."""
    value = object_in(data) if b'"error"' in data else {}
    failed = dig(value, "response", "error") or (value.get("error") if value.get("object") == "response" else None)
    if failed:
        return codec.encode({"error": failed})
    return data if value.get("error") or value.get("type") == "error" else None
