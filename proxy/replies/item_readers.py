"""Putting a Responses or a Messages reply together, as the entries that the client will send back."""

from collections.abc import Callable
from typing import Any

from proxy.repair.codec import object_in
from proxy.repair.content import dig, listed, text_of, type_of
from proxy.repair.handles import Json

from .completion import joined
from .reading import ReplyReader

Keep = Callable[[list[Any]], None]

_LAST_EVENTS = ("response.completed", "response.incomplete")
_FIELD_OF_DELTA = {"text": "text", "thinking": "thinking", "partial_json": "input"}


class ResponsesReader(ReplyReader):
    def __init__(self, keep: Keep, encoding: bytes, streamed: bool) -> None:
        super().__init__(encoding, streamed)
        self._keep = keep
        self._items: list[Any] = []

    def take(self, data: bytes) -> int:
        if b'"item"' not in data and b'"output"' not in data and b'"response"' not in data:
            return 0  # a delta, which the finished item repeats
        event = object_in(data)
        if type_of(event) == "response.output_item.done":
            self._items.append(event.get("item"))
            return len(data)
        if type_of(event) in _LAST_EVENTS or "output" in event:
            self._keep(self._items or listed(dig(event, "response", "output") or event.get("output")))
            self.forget()
        return 0

    def forget(self) -> None:
        self._items = []


class MessagesReader(ReplyReader):
    def __init__(self, keep: Keep, encoding: bytes, streamed: bool) -> None:
        super().__init__(encoding, streamed)
        self._keep = keep
        self._blocks: list[tuple[Json, dict[str, list[str]]]] = []  # each as it started, and its deltas by field
        self._open: dict[int | None, dict[str, list[str]]] = {}

    def take(self, data: bytes) -> int:
        event = object_in(data)
        kind, index = type_of(event), event["index"] if isinstance(event.get("index"), int) else None
        if kind == "content_block_start" and isinstance(block := event.get("content_block"), dict):
            self._open[index] = {}
            self._blocks.append((block, self._open[index]))
            return len(data)
        if kind == "content_block_delta" and index in self._open:
            for key, field in _FIELD_OF_DELTA.items():
                if text := text_of(dig(event, "delta", key)):
                    self._open[index].setdefault(field, []).append(text)
                    return len(text) + 64
        elif kind == "message":
            self._keep([{"role": "assistant", "content": event.get("content")}])
        elif kind in ("message_delta", "message_stop") and self._blocks:
            self._keep([{"role": "assistant", "content": [_finished(*each) for each in self._blocks]}])
            self.forget()
        return 0

    def forget(self) -> None:
        self._blocks, self._open = [], {}


def _finished(start: Json, deltas: dict[str, list[str]]) -> Json:
    """`input` stays JSON text, which recall reads as the same object."""
    return {**start, **{field: joined([text_of(start.get(field)), *pieces]) for field, pieces in deltas.items()}}
