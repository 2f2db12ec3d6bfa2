"""Reading a Responses reply, and giving its calls fresh ids."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Set
from typing import Any

from proxy import spans
from proxy.codec import Json, object_in
from proxy.history.content import dig, listed, read_id, text_of, type_of
from proxy.replies.filters import IdEditor, ReplyReader
from proxy.splice import Edit, set_member

from .items import NAMED_CALLS

_LAST_EVENTS = ("response.completed", "response.incomplete")


class ResponsesReader(ReplyReader):
    def take(self, data: bytes) -> int:
        if b'"item"' not in data and b'"output"' not in data and b'"response"' not in data:
            return 0  # a delta, which the finished item repeats
        event = object_in(data)
        if type_of(event) == "response.output_item.done":
            self._items.append(event.get("item"))
            return len(data)
        if type_of(event) in _LAST_EVENTS or "output" in event:
            self.keep(self._items or listed(dig(event, "response", "output") or event.get("output")))
            self.forget()
        return 0

    def forget(self) -> None:
        self._items: list[Any] = []


class ResponsesIdEditor(IdEditor):
    """A call's id comes when its item is added, when that is done, and in the last event. All three must agree."""

    clue = b"call"

    def __init__(self, taken: Set[str], kimi_form: bool, streamed: bool, on_replace: Callable[[], None]) -> None:
        super().__init__(taken, kimi_form, streamed, on_replace)
        self._given: list[str | None] = []  # for each call in turn, its new id
        self._open: dict[object, deque[int]] = defaultdict(deque)  # places in that list, of those not yet done
        self._latest: dict[str | None, str | None] = {}  # by the server's id

    def edits_in(self, text: bytes) -> Iterator[Edit]:
        event = object_in(text)
        if event.get("object") == "response.compaction":  # its calls are old ones, and stand beside their outputs
            return
        if type_of(item := event.get("item")) in NAMED_CALLS:
            if new := self._for_event(event, event["item"]):
                yield set_member(text, spans.at(text, "item"), "call_id", new)
        elif not item and (own := read_id(event.get("call_id"))) and (new := self._latest.get(own)):
            yield set_member(text, spans.at(text), "call_id", new)
        path = ("response", "output") if "response" in event else ("output",)
        items = listed(dig(event, *path))
        calls = [place for place, each in enumerate(items) if type_of(each) in NAMED_CALLS]
        for place in calls[len(self._given) :]:
            self._add(items[place])
        by_place = dict(zip(calls, self._given, strict=False))
        yield from self.edits_in_list(text, path, "call_id", [by_place.get(place) for place in range(len(items))])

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
