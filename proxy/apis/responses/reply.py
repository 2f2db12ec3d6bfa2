"""A Responses reply: items that are added and done, and a last event that repeats them all."""

import secrets
from collections import defaultdict, deque
from typing import Any, Self

from proxy import codec
from proxy.codec import Json
from proxy.history.content import dig, is_text, listed, plain_text, read_id, text_of, type_of, without_keys
from proxy.replies.answer import Part
from proxy.replies.wire import Frame, IdPlace, Wire, added

from .items import NAMED_CALLS
from .request import DEFAULT_NAMESPACE

_PREAMBLE = ("response.created", "response.queued", "response.in_progress")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_KINDS: dict[str, Any] = {"message": "text", "reasoning": "reasoning", **dict.fromkeys(NAMED_CALLS, "call")}
_DELTAS = {
    f"response.{each}.delta"
    for each in ("output_text", "reasoning_text", "function_call_arguments", "custom_tool_call_input")
}


class ResponsesWire(Wire):
    def __init__(self, is_stream: bool, before: Self | None = None) -> None:
        super().__init__(is_stream, before)
        self._by_key: dict[object, Part] = {}  # by its index, which llama-server leaves out, and by its id
        self._open: dict[str, deque[Part]] = defaultdict(deque)  # by type
        self._under_way: Json = before._under_way if before else {}
        self._next_number: int | None = before._next_number if before else None

    def error_in(self, value: Json) -> Json | None:
        """Without the rest of a failed response, which quotes the request."""
        failed = dig(value, "response", "error") or (value.get("object") == "response" and value.get("error"))
        return {"error": failed} if failed else super().error_in(value)

    def read(self, frame: Frame, value: Json) -> None:
        kind = type_of(value)
        if type(number := value.get("sequence_number")) is int:
            frame.number = number
        if kind in _DELTAS:
            if part := self._part_for(value):
                frame.add(part, text_of(value.get("delta")))
        elif kind in _LAST_EVENTS:
            frame.is_last = True
            self._read_response(frame, value.get("response"), ("response", "output"))
        elif kind in _PREAMBLE:
            self._under_way = self._under_way or {**value, "type": "response.in_progress"}
            self.answer.finish = None
        elif kind.startswith("response.output_item.") and isinstance(item := value.get("item"), dict):
            self._read_item_event(frame, value, item, kind.endswith(".done"))
        elif "output" in value and value.get("object") != "response.compaction":  # whose calls are old ones
            self._read_response(frame, value, ("output",))
        elif ("output_index" in value or "item_id" in value) and (part := self._part_for(value)):
            frame.parts = (part,)
            part.is_fixed |= part.kind == "text" and (bool(value.get("content_index")) or "refusal" in kind)
            if part.kind == "call" and (given := read_id(value.get("call_id"))):
                frame.ids = (IdPlace(part, (), "call_id", given),)

    def _part_for(self, event: Json) -> Part | None:
        index, name = event.get("output_index"), text_of(event.get("item_id"))
        return self._by_key.get(index if type(index) is int else name) or next(reversed(self.answer.parts), None)

    def _read_item_event(self, frame: Frame, event: Json, item: Json, is_done: bool) -> None:
        index, waiting = event.get("output_index"), self._open[type_of(item)]
        known = self._by_key.get(index) if type(index) is int else None
        if is_done and waiting:
            part = known if known in waiting and known else waiting[0]
            waiting.remove(part)
        else:
            part = self.answer.new(_KINDS.get(type_of(item), "other"), item)
            self._by_key |= dict.fromkeys([text_of(item.get("id")), *[index] * (type(index) is int)], part)
            waiting += [part] * (not is_done)
        self._read_item(frame, part, item, ("item",), is_done)

    def _read_item(self, frame: Frame, part: Part, item: Json, path: tuple[str | int, ...], is_done: bool) -> None:
        part.raw, content = item, item.get("content")
        part.is_signed |= bool(item.get("encrypted_content"))
        given = item.get("arguments", item.get("input"))
        text = plain_text(content) if part.kind != "call" else codec.to_text(given) if type(given) is dict else given
        if part.kind == "call":
            own_id = read_id(item.get("call_id")) or ""
            part.id, part.name, part.namespace = part.id or own_id, text_of(item.get("name")), _namespace_of(item)
            part.is_fixed = type_of(item) != "function_call"
            part.is_cut = item.get("status") == "incomplete" or (part.is_fixed and not is_done)
            frame.ids += (IdPlace(part, path, "call_id", own_id),)
        elif part.kind == "text" and (listed(content)[1:] or not all(map(is_text, listed(content)))):
            part.is_fixed = True
            part.kind = "text" if all(map(is_text, listed(content))) else "other"
        so_far, text = part.text, text_of(text) if is_done else ""
        if text and not text.startswith(so_far):
            part.text, part.is_fixed, so_far = text, part.is_fixed or part.kind == "text", text
        frame.add(part, text[len(so_far) :])

    def _read_response(self, frame: Frame, response: Any, path: tuple[str, ...]) -> None:
        answer, items = self.answer, listed(dig(response, "output"))
        seen: dict[str, deque[Part]] = defaultdict(deque)
        for part in answer.parts:
            seen[type_of(part.raw)].append(part)
        for place, item in enumerate(items):  # which can hold what no earlier event did
            if isinstance(item, dict):
                alike = seen[type_of(item)]
                part = alike.popleft() if alike else answer.new(_KINDS.get(type_of(item), "other"), item)
                self._read_item(frame, part, item, (*path, place), is_done=True)
        frame.is_ending = answer.has_end = True
        self.usage, answer.is_stored = dig(response, "usage"), dig(response, "store") is True
        if dig(response, "incomplete_details", "reason") == "max_output_tokens":
            answer.finish = "length"
        elif dig(response, "status") in ("completed", None):
            answer.finish = "calls" if answer.calls else "stop"
        else:
            answer.finish = "other"

    def note_sent(self, frame: Frame) -> None:
        super().note_sent(frame)
        self._next_number = self._next_number if frame.number is None else frame.number + 1

    def write(self, frame: Frame, value: Json) -> list[Json]:
        kind = type_of(value)
        if self._next_number is None:
            self._next_number = frame.number
        if frame.is_ending:
            response = value["response"] if isinstance(value.get("response"), dict) else value
            response["output"] = [*map(_item, self.earlier), *map(self._apart, map(_item, self.answer.parts))]
            if self.continues and self._under_way:  # to the client, this is one response
                response["id"] = dig(self._under_way, "response", "id")
            response |= {"usage": added(self.spent, self.usage)} if self.spent else {}
            return [without_keys(value, ("output_text",))]
        if not frame.parts:
            return [] if kind in _PREAMBLE and self.continues else [value]
        (part,) = frame.parts
        if part.kind == "call":
            return self._events_of(part) if part.place is None else []
        if part.kind == "text" and not part.is_fixed:
            if (part.place is None and part not in self.answer.parts) or (kind in _DELTAS and not frame.kept):
                return []
            if kind in _DELTAS:
                value["delta"] = frame.kept
            elif kind.endswith(".done"):
                holder = value["part"] if isinstance(value.get("part"), dict) else value
                holder |= {"item": _item(part)} if "item" in value else {"text": part.text}
        value |= {"item": self._apart(value["item"])} if isinstance(value.get("item"), dict) else {}
        return [{**self._apart(value, "item_id"), "output_index": self.place_of(part)}]

    def _apart(self, holder: Json, key: str = "id") -> Json:
        """A server that numbers its items gives a second attempt's the same ids."""
        is_taken = holder.get(key) and any(each.raw.get("id") == holder[key] for each in self.earlier)
        return {**holder, key: f"{holder[key]}_{len(self.earlier)}"} if is_taken else holder

    def parts_sent(self) -> list[Part]:
        for part in self.answer.parts:
            part.raw = self._apart(part.raw)
        return super().parts_sent()

    def rest(self) -> list[Json]:
        return [event for call in self.unwritten_calls() for event in self._events_of(call)]

    def _events_of(self, call: Part) -> list[Json]:
        item, index = _item(call), self.place_of(call)
        key, stem = ("input", "custom_tool_call_input") if call.is_fixed else ("arguments", "function_call_arguments")
        about = {"output_index": index, "item_id": item["id"]}
        return [
            {"type": "response.output_item.added", **about, "item": {**item, key: "", "status": "in_progress"}},
            {"type": f"response.{stem}.delta", **about, "delta": item[key]},
            {"type": f"response.{stem}.done", **about, "name": call.name, key: item[key]},
            {"type": "response.output_item.done", **about, "item": item},
        ]

    def keep_alive(self) -> bytes:
        """An event, because Codex's time limit does not count comments."""
        return super().as_event(self._under_way) if self._under_way else b": chatmend is holding a call\n\n"

    def as_event(self, value: Json) -> bytes:
        if self._next_number is not None:
            value["sequence_number"], self._next_number = self._next_number, self._next_number + 1
        return super().as_event(value)


def _namespace_of(item: Json) -> str:
    return "" if item.get("namespace") == DEFAULT_NAMESPACE else text_of(item.get("namespace"))


def _item(part: Part) -> Json:
    if part.kind == "text" and not part.is_fixed:
        first = next(iter(listed(part.raw.get("content"))), None)
        own = first if isinstance(first, dict) else {"type": "output_text", "annotations": []}
        return {**part.raw, "content": [{**own, "text": part.text}]}
    if part.kind != "call":
        return part.raw
    part.raw = {"type": "function_call", **part.raw, "id": part.raw.get("id") or f"fc_{secrets.token_hex(12)}"}
    item = {**part.raw, "call_id": part.id, "name": part.name, "input" if part.is_fixed else "arguments": part.text}
    if part.namespace != _namespace_of(item):
        item = {**item, "namespace": part.namespace} if part.namespace else without_keys(item, ("namespace",))
    return {**item, "status": "incomplete" if part.raw.get("status") == "incomplete" else "completed"}
