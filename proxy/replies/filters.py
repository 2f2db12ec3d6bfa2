"""Work on a reply beyond relaying it. The relay runs a list of filters, and each API has readers and editors."""

import secrets
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from typing import Any, ClassVar, Protocol

from proxy import spans
from proxy.history.ids import Ids
from proxy.inflate import Inflater
from proxy.splice import Edit, set_member, with_edits

from .sse import EventReader, data_in_place

MAX_REPLY_BYTES = 16 * 1024 * 1024  # a larger reply that is not streamed passes unread


class ReplyFilter(Protocol):
    edits: bool  # may give back other bytes than it was fed

    def feed(self, chunk: bytes) -> bytes:
        """What can go on now."""

    def finish(self, whole: bool) -> bytes:
        """What is still held, once the reply has ended or been cut."""


def feed_all(filters: Sequence[ReplyFilter], chunk: bytes) -> bytes:
    for each in filters:
        chunk = each.feed(chunk)
    return chunk


def finish_all(filters: Sequence[ReplyFilter], whole: bool) -> bytes:
    rest = b""
    for each in filters:
        rest = (each.feed(rest) if rest else b"") + each.finish(whole)
    return rest


class OnlyWatching:
    """Lets a filter that edits see a reply, but not change or hold a byte.

    Its faults are dropped with its edits, since nobody asked for its work.
    """

    edits = False

    def __init__(self, editor: ReplyFilter) -> None:
        self._editor = editor

    def feed(self, chunk: bytes) -> bytes:
        with suppress(Exception):
            self._editor.feed(chunk)
        return chunk

    def finish(self, whole: bool) -> bytes:
        with suppress(Exception):
            self._editor.finish(whole)
        return b""


class ReplyReader:
    """Gives `take` each event's data, or the whole of a plain reply. What it cannot read, it ignores."""

    edits = False

    def __init__(self, keep: Callable[[list[Any]], None], encoding: bytes, streamed: bool) -> None:
        self.keep = keep  # takes the entries that the client will send back
        self.forget()
        self._inflater = Inflater(encoding)
        self._events = EventReader() if streamed else None
        self._body: list[bytes] = []
        self._room = MAX_REPLY_BYTES

    def take(self, data: bytes) -> int:
        """Returns how many bytes more it now holds."""
        raise NotImplementedError

    def forget(self) -> None:
        """Start with nothing held."""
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


class IdEditor:
    """Gives a call a fresh id when its own is missing or already in the conversation. No other byte changes."""

    edits = True
    clue: ClassVar[bytes]  # an event without this holds no id

    def __init__(self, taken: Set[str], kimi_form: bool, streamed: bool, on_replace: Callable[[], None]) -> None:
        self._taken = taken
        self._ids: dict[int, Ids] = {}
        self._kimi_form = kimi_form
        self._on_replace = on_replace
        self._events = EventReader() if streamed else None
        self._body = bytearray()
        self._gave_up = False

    def edits_in(self, text: bytes) -> Iterator[Edit]:
        """For an event's data, or for a whole reply."""
        raise NotImplementedError

    @staticmethod
    def edits_in_list(text: bytes, path: tuple[str, ...], key: str, new_ids: list[str | None]) -> Iterator[Edit]:
        if any(new_ids):
            for span, new in zip(spans.elements(text, spans.at(text, *path)), new_ids, strict=True):
                if new:
                    yield set_member(text, span, key, new)

    def fresh(self, own: str | None, name: str, choice: int = 0) -> str | None:
        """None if its own id will do. Choices are alternatives, so they may share one."""
        if choice not in self._ids:
            self._ids[choice] = Ids(set(self._taken))
        ids = self._ids[choice]
        if own and own not in ids.taken:
            ids.taken.add(own)
            return None
        self._on_replace()
        # Random, because the client may hold older calls that this request no longer shows.
        return ids.numbered(name) if self._kimi_form else ids.successor(own or "", name, secrets.token_hex(8))

    def feed(self, chunk: bytes) -> bytes:
        if self._gave_up:
            return chunk
        if self._events:
            try:
                return b"".join([self._edit_event(event) for event in self._events.feed(chunk)])
            except ValueError:
                return self._give_up() + chunk
        # Blank lines before the body are keep-alives, and must not wait for it.
        blank = 0 if self._body else len(chunk) - len(chunk.lstrip())
        self._body += chunk[blank:]
        return chunk[:blank] + (self._give_up() if len(self._body) > MAX_REPLY_BYTES else b"")

    def finish(self, whole: bool) -> bytes:
        """What is still held. A cut reply is given back as it came."""
        rest = self._give_up()
        if not whole:
            return rest
        return self._edit_event(rest) if self._events else with_edits(rest, self.edits_in(rest))

    def _give_up(self) -> bytes:
        self._gave_up = True
        rest, self._body = self._events.flush() if self._events else bytes(self._body), bytearray()
        return rest

    def _edit_event(self, event: bytes) -> bytes:
        return with_edits(event, self.edits_in(data_in_place(event))) if self.clue in event else event


def joined(pieces: list[str]) -> str:
    """A server may split a character's two surrogates over two events."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
