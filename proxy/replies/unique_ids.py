"""Giving a call in the reply a fresh id when its own is missing or already in the conversation."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Set

from proxy import spans
from proxy.repair import codec
from proxy.repair.handles import Json, read_id
from proxy.repair.ids import Ids

from .completion import MAX_REPLY_BYTES, CallTracker, Choice, choices, text_of
from .sse import EventReader, data_in_place


class IdEditor:
    """Feed it the reply's chunks, and send on what it returns. No byte but the ids changes."""

    edits = True

    def __init__(self, taken: Set[str], kimi_form: bool, streamed: bool, on_replace: Callable[[], None]) -> None:
        self._ids: dict[int, Ids] = defaultdict(lambda: Ids(set(taken)))  # choices are alternatives
        self._trackers: dict[int, CallTracker] = defaultdict(CallTracker)
        self._given: dict[tuple[int, int], tuple[str | None, str | None]] = {}  # a call's old and new id
        self._kimi_form = kimi_form
        self._on_replace = on_replace
        self._events = EventReader() if streamed else None
        self._body = bytearray()
        self._gave_up = False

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
        return self._edit_event(rest) if self._events else spans.apply(rest, self._edits(rest))

    def _give_up(self) -> bytes:
        self._gave_up = True
        rest, self._body = self._events.flush() if self._events else bytes(self._body), bytearray()
        return rest

    def _edit_event(self, event: bytes) -> bytes:
        return spans.apply(event, self._edits(data_in_place(event))) if b"tool_calls" in event else event

    def _edits(self, text: bytes) -> Iterator[spans.Edit]:
        for choice in choices(text):
            found: list[spans.Span] = []
            for position, call, function in choice.calls():
                if new_value := self._new_value(choice, call, function):
                    found = found or _call_spans(text, choice)
                    start = found[position].value
                    if old := spans.members(text, start).get("id"):
                        yield old.value, old.end, new_value
                    else:
                        yield start + 1, start + 1, b'"id":' + new_value + (b"," if call else b"")

    def _new_value(self, choice: Choice, call: Json, function: Json) -> bytes | None:
        """The JSON text that this fragment's id must become, if it must change."""
        key = choice.index, self._trackers[choice.index].number(choice, call, function)
        own = read_id(call.get("id"))
        if key not in self._given:
            self._given[key] = own, self._fresh(self._ids[choice.index], own, text_of(function.get("name")))
            new = self._given[key][1]
            return codec.encode(new) if new else None
        old, new = self._given[key]
        if not (own and new):
            return None
        # An id that arrives after we supplied one would be appended to it by clients.
        return codec.encode(new if old else None)

    def _fresh(self, ids: Ids, own: str | None, name: str) -> str | None:
        if own and own not in ids.taken:
            ids.taken.add(own)
            return None
        self._on_replace()
        # Random, because the client may hold older calls that this request no longer shows.
        return ids.numbered(name) if self._kimi_form else ids.successor(own or "", name, secrets.token_hex(8))


def _call_spans(text: bytes, choice: Choice) -> list[spans.Span]:
    start = spans.members(text, spans.first_value(text))["choices"].value
    start = spans.elements(text, start)[choice.position].value
    start = spans.members(text, start)[choice.key].value
    return spans.elements(text, spans.members(text, start)["tool_calls"].value)
