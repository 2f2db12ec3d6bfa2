"""Giving a call in a reply a fresh id when its own is missing or already in the conversation."""

import secrets
from collections.abc import Callable, Iterator, Set
from typing import ClassVar

from proxy import spans
from proxy.repair.ids import Ids

from .completion import MAX_REPLY_BYTES
from .sse import EventReader, data_in_place


class Editor:
    """Feed it the reply's chunks, and send on what it returns. No byte but the ids changes."""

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

    def edits_in(self, text: bytes) -> Iterator[spans.Edit]:
        """For an event's data, or for a whole reply."""
        raise NotImplementedError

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
        return self._edit_event(rest) if self._events else spans.apply(rest, self.edits_in(rest))

    def _give_up(self) -> bytes:
        self._gave_up = True
        rest, self._body = self._events.flush() if self._events else bytes(self._body), bytearray()
        return rest

    def _edit_event(self, event: bytes) -> bytes:
        return spans.apply(event, self.edits_in(data_in_place(event))) if self.clue in event else event
