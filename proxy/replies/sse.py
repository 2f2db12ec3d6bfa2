"""An incremental reader of server-sent events that keeps every byte."""

MAX_EVENT_BYTES = 16 * 1024 * 1024
_DATA_FIELDS = (b"data:", b"\xef\xbb\xbfdata:")


class EventReader:
    """Splits a stream into pieces that, joined, are the stream. Each event is whole within one piece."""

    def __init__(self) -> None:
        self._event: list[bytes] = []
        self._size = 0
        self._in_line = False
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the finished events, comments and blank lines. Raise ValueError on an endless event."""
        if self._size > MAX_EVENT_BYTES:
            raise ValueError("an event is too large")
        if not self._event and chunk.endswith(b"\n\n") and _is_usual(chunk):  # as nearly every chunk is
            self._after_cr = self._in_line = False
            return [each + b"\n\n" for each in chunk[:-2].split(b"\n\n")]
        pieces = []
        for line in chunk.splitlines(keepends=True):
            second_half = self._after_cr and line == b"\n"  # of a CRLF that a chunk boundary split
            blank = not self._in_line and line[0] in b"\r\n"
            self._after_cr = line.endswith(b"\r")
            self._in_line = line[-1] not in b"\r\n"
            self._event.append(line)
            self._size += len(line)
            between_events = self._event[0][0] in b":\r\n" and not self._in_line
            if between_events or (blank and not second_half):
                pieces.append(self.flush())
        return pieces

    def flush(self) -> bytes:
        """Return what is held of an unfinished event."""
        piece = b"".join(self._event)
        self._event, self._size = [], 0
        return piece


def _is_usual(chunk: bytes) -> bool:
    """Return whether the chunk has no comment or blank line between events, and only plain line ends."""
    return not (chunk[0] in b":\n" or b"\r" in chunk or b"\n\n:" in chunk or b"\n\n\n" in chunk)


def data_in_place(event: bytes) -> bytes:
    """Return the event with all but its data blanked out, so that positions in the one hold for the other."""
    lines = event.splitlines(keepends=True)
    return b"".join([(ln.partition(b":")[2] if ln.startswith(_DATA_FIELDS) else b"").rjust(len(ln)) for ln in lines])


def data_of(event: bytes) -> bytes:
    before, _, data = event.partition(b"data:")
    data = data.strip()
    if before[-1:] in (b"", b"\n") and b"\n" not in data and b"\r" not in data:
        return data
    return data_in_place(event).strip()
