"""Reading a Messages reply, and giving its calls fresh ids."""

from collections.abc import Iterator
from typing import Any

from proxy import spans
from proxy.codec import Json, object_in
from proxy.history.content import dig, listed, read_id, text_of, type_of
from proxy.replies.filters import IdEditor, ReplyReader, joined
from proxy.splice import Edit, set_member

_FIELD_OF_DELTA = {"text": "text", "thinking": "thinking", "partial_json": "input"}


class MessagesReader(ReplyReader):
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
            self.keep([{"role": "assistant", "content": event.get("content")}])
        elif kind in ("message_delta", "message_stop") and self._blocks:
            self.keep([{"role": "assistant", "content": [_finished(*each) for each in self._blocks]}])
            self.forget()
        return 0

    def forget(self) -> None:
        self._blocks: list[tuple[Json, dict[str, list[str]]]] = []  # each as it started, and its deltas by field
        self._open: dict[int | None, dict[str, list[str]]] = {}


def _finished(start: Json, deltas: dict[str, list[str]]) -> Json:
    """`input` stays JSON text, which recall reads as the same object."""
    return {**start, **{field: joined([text_of(start.get(field)), *pieces]) for field, pieces in deltas.items()}}


class MessagesIdEditor(IdEditor):
    """A call's id comes once, in the event that starts its block."""

    clue = b"tool_use"

    def edits_in(self, text: bytes) -> Iterator[Edit]:
        event = object_in(text)
        if type_of(block := event.get("content_block")) == "tool_use" and (new := self._for(block)):
            yield set_member(text, spans.at(text, "content_block"), "id", new)
        blocks = listed(event.get("content"))
        new_ids = [self._for(each) if type_of(each) == "tool_use" else None for each in blocks]
        yield from self.edits_in_list(text, ("content",), "id", new_ids)

    def _for(self, block: Any) -> str | None:
        return self.fresh(read_id(block.get("id")), text_of(block.get("name")))
