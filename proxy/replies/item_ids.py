"""Fresh ids for the calls in a Responses or a Messages reply."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Set
from typing import Any

from proxy import spans
from proxy.repair import codec
from proxy.repair.codec import object_in
from proxy.repair.content import dig, listed, text_of, type_of
from proxy.repair.handles import Json, read_id
from proxy.repair.responses.handles import NAMED_CALLS

from .editing import Editor


class MessagesIdEditor(Editor):
    """A call's id comes once, in the event that starts its block."""

    clue = b"tool_use"

    def edits_in(self, text: bytes) -> Iterator[spans.Edit]:
        event = object_in(text)
        if type_of(block := event.get("content_block")) == "tool_use" and (new := self._for(block)):
            yield spans.set_member(text, spans.start_of(text, "content_block"), "id", codec.encode(new))
        blocks = listed(event.get("content"))
        new_ids = [self._for(each) if type_of(each) == "tool_use" else None for each in blocks]
        yield from _in_list(text, ("content",), "id", new_ids)

    def _for(self, block: Any) -> str | None:
        return self.fresh(read_id(block.get("id")), text_of(block.get("name")))


class ResponsesIdEditor(Editor):
    """A call's id comes when its item is added, when that is done, and in the last event. All three must agree."""

    clue = b"call"

    def __init__(self, taken: Set[str], kimi_form: bool, streamed: bool, on_replace: Callable[[], None]) -> None:
        super().__init__(taken, kimi_form, streamed, on_replace)
        self._given: list[str | None] = []  # for each call in turn, its new id
        self._open: dict[object, deque[int]] = defaultdict(deque)  # places in that list, of those not yet done
        self._latest: dict[str | None, str | None] = {}  # by the server's id

    def edits_in(self, text: bytes) -> Iterator[spans.Edit]:
        event = object_in(text)
        if event.get("object") == "response.compaction":  # its calls are old ones, and stand beside their outputs
            return
        if type_of(item := event.get("item")) in NAMED_CALLS:
            if new := self._for_event(event, event["item"]):
                yield spans.set_member(text, spans.start_of(text, "item"), "call_id", codec.encode(new))
        elif not item and (own := read_id(event.get("call_id"))) and (new := self._latest.get(own)):
            yield spans.set_member(text, spans.start_of(text), "call_id", codec.encode(new))
        path = ("response", "output") if "response" in event else ("output",)
        items = listed(dig(event, *path))
        calls = [place for place, each in enumerate(items) if type_of(each) in NAMED_CALLS]
        for place in calls[len(self._given) :]:
            self._add(items[place])
        by_place = dict(zip(calls, self._given, strict=False))
        yield from _in_list(text, path, "call_id", [by_place.get(place) for place in range(len(items))])

    def _for_event(self, event: Json, item: Json) -> str | None:
        index = event.get("output_index")  # which llama-server leaves out
        waiting = self._open[index if isinstance(index, int) else None]
        if type_of(event).endswith(".done"):
            return self._given[waiting.popleft()] if waiting else self._add(item)
        waiting.append(len(self._given))
        return self._add(item)

    def _add(self, item: Json) -> str | None:
        own = read_id(item.get("call_id"))
        self._latest[own] = new = self.fresh(own, text_of(item.get("name")))
        self._given.append(new)
        return new


def _in_list(text: bytes, path: tuple[str, ...], key: str, new_ids: list[str | None]) -> Iterator[spans.Edit]:
    if any(new_ids):
        for span, new in zip(spans.elements(text, spans.start_of(text, *path)), new_ids, strict=True):
            if new:
                yield spans.set_member(text, span.value, key, codec.encode(new))
