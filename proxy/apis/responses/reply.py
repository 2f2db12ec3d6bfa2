"""A Responses reply: items that are added and done, and a last event that repeats them all."""

import secrets
from collections import defaultdict, deque
from typing import Any, Self

from proxy import codec
from proxy.codec import Json
from proxy.history.content import dig, is_text, listed, plain_text, read_id, text_of, type_of, without_keys
from proxy.replies.answer import Finish, Part
from proxy.replies.wire import Frame, IdPlace, Wire, with_output_of

from .items import NAMED_CALLS
from .request import DEFAULT_NAMESPACE

_PREAMBLE = ("response.created", "response.queued", "response.in_progress")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_KINDS: dict[str, Any] = {"message": "text", "reasoning": "reasoning", **dict.fromkeys(NAMED_CALLS, "call")}
_DELTAS = {
    f"response.{each}.delta"
    for each in ("output_text", "reasoning_text", "function_call_arguments", "custom_tool_call_input")
}
# The item that an event is about, for when none has been announced.
_IMPLIED: dict[str, Json] = {
    "output_text": {"type": "message", "role": "assistant", "content": []},
    "reasoning_text": {"type": "reasoning", "summary": [], "content": []},
    "function_call_arguments": {"type": "function_call", "arguments": ""},
}
_INCOMPLETE: dict[str, Finish] = {"max_output_tokens": "length", "content_filter": "filter"}


class ResponsesWire(Wire):
    def __init__(self, is_stream: bool, before: Self | None = None) -> None:
        super().__init__(is_stream, before)
        self._by_key: dict[object, Part] = {}  # by its index, which llama-server leaves out, and by its id
        self._open: dict[str, deque[Part]] = defaultdict(deque)  # by type
        self._texts_done: set[Part] = set()
        self._under_way: Json = before._under_way if before else {}
        self.continues = bool(self._under_way)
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
            self.answer.finish, self.answer.is_stored = None, dig(value, "response", "store") is True
        elif kind.startswith("response.output_item.") and isinstance(item := value.get("item"), dict):
            self._read_item_event(frame, value, item, kind.endswith(".done"))
        elif "output" in value and value.get("object") != "response.compaction":  # whose calls are old ones
            self._read_response(frame, value, ("output",))
        elif ("output_index" in value or "item_id" in value) and (part := self._part_for(value)):
            frame.parts = (part,)
            if kind == "response.output_text.done":
                self._texts_done.add(part)
            part.is_fixed |= part.kind == "text" and (bool(value.get("content_index")) or "refusal" in kind)
            if part.kind == "call" and (given := read_id(value.get("call_id"))):
                frame.ids = (IdPlace(part, (), "call_id", given),)

    def _part_for(self, event: Json) -> Part | None:
        index, name = event.get("output_index"), text_of(event.get("item_id"))
        key = index if type(index) is int else name
        if key != "" and (known := self._by_key.get(key)):
            return known
        last = next(reversed(self.answer.parts), None)
        about = (
            type_of(event["part"]) if "part" in event else type_of(event).removeprefix("response.").partition(".")[0]
        )
        item = _IMPLIED.get(about)
        if not item or (last and type_of(last.raw) == item["type"] and not (last.lacks_start and key != "")):
            return last
        part = self.answer.new(_KINDS[item["type"]], {**item, "id": name or f"item_{secrets.token_hex(12)}"})
        self._by_key[key], part.lacks_start, part.is_open = part, True, True
        self._open[item["type"]].append(part)
        return part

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
        part.is_open = not is_done
        self._read_item(frame, part, item, ("item",), is_done)

    def _read_item(self, frame: Frame, part: Part, item: Json, path: tuple[str | int, ...], is_done: bool) -> None:
        part.raw, content = {**item, "id": part.raw.get("id")} if part.lacks_start else item, item.get("content")
        part.is_signed |= _is_sealed(item)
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
                part = alike.popleft() if alike else self._unannounced(item)
                self._read_item(frame, part, item, (*path, place), is_done=True)
        frame.is_ending = answer.has_end = True
        answer.may_hide_limit = True  # llama-server calls every response completed.
        self.usage, answer.is_stored = dig(response, "usage"), dig(response, "store") is True
        if reason := _INCOMPLETE.get(text_of(dig(response, "incomplete_details", "reason"))):
            answer.finish = reason
        elif dig(response, "status") in ("completed", None) and dig(response, "end_turn") is not False:
            answer.finish = "calls" if answer.calls else "stop"
        else:  # With `end_turn` false, the agent asks for the rest itself.
            answer.finish = "calls" if answer.calls and dig(response, "status") == "completed" else "other"

    def _unannounced(self, item: Json) -> Part:
        part = self.answer.new(_KINDS.get(type_of(item), "other"), {"id": f"item_{secrets.token_hex(12)}", **item})
        part.lacks_start = part.is_open = self.is_stream and part.kind in ("text", "call")
        return part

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
            response |= {"usage": with_output_of(self.spent, self.usage)} if self.spent else {}
            return [without_keys(value, ("output_text",))]
        if not frame.parts:
            return [] if kind in _PREAMBLE and self.continues else [value]
        (part,) = frame.parts
        if part.kind == "call":
            return [*self.closings(), *self._events_of(part)] if part.place is None else []
        if part.is_finished:
            return []
        if part.kind == "text" and not part.is_fixed:
            if (part.place is None and part not in self.answer.parts) or (kind in _DELTAS and not frame.kept):
                return []
            if kind in _DELTAS:
                value["delta"] = frame.kept
            elif kind.endswith(".done"):
                holder = value["part"] if isinstance(value.get("part"), dict) else value
                holder |= {"item": _item(part)} if "item" in value else {"text": part.text}
        value |= {"item": self._apart(value["item"])} if isinstance(value.get("item"), dict) else {}
        opening = []
        if part.lacks_start:
            opening = self._opening(part, kind != "response.content_part.added") if part.place is None else []
            value |= {"item": self._apart(_item(part))} if "item" in value else self._about(part)
        return [*opening, {**self._apart(value, "item_id"), "output_index": self.place_of(part)}]

    def _about(self, part: Part) -> Json:
        about = {"output_index": self.place_of(part), "item_id": part.raw.get("id"), "content_index": 0}
        return self._apart(about, "item_id")

    def _opening(self, part: Part, with_content: bool) -> list[Json]:
        events = [*self._preamble(), *self.closings()]
        item = self._apart({**part.raw, "content": [], "status": "in_progress"})
        events.append({"type": "response.output_item.added", "output_index": self.place_of(part), "item": item})
        content = {**_content_of(part), "text": ""}
        return events + [{"type": "response.content_part.added", **self._about(part), "part": content}] * with_content

    def _preamble(self) -> list[Json]:
        if self._under_way:
            return []
        response = {"id": f"resp_{secrets.token_hex(12)}", "object": "response", "status": "in_progress", "output": []}
        self._under_way, self.continues = {"type": "response.in_progress", "response": response}, True
        return [{**self._under_way, "type": "response.created"}]

    def _closing(self, part: Part) -> list[Json]:
        if part.length and not part.is_fixed:
            part.raw = {**part.raw, "content": [_content_of(part)]}
        part.raw = {**part.raw, "status": "completed"}
        about, content = self._about(part), _content_of(part)
        ends = [
            {"type": "response.output_text.done", **about, "text": part.text, "logprobs": []},
            {"type": "response.content_part.done", **about, "part": content},
        ]
        last = {"type": "response.output_item.done", "output_index": part.place, "item": self._apart(part.raw)}
        return [*ends, last] if part.kind == "text" and part.length and part not in self._texts_done else [last]

    def _apart(self, holder: Json, key: str = "id") -> Json:
        """A server that numbers its items gives a second attempt's the same ids."""
        is_taken = holder.get(key) and any(each.raw.get("id") == holder[key] for each in self.earlier)
        return {**holder, key: f"{holder[key]}_{len(self.earlier)}"} if is_taken else holder

    def parts_sent(self) -> list[Part]:
        for part in self.answer.parts:
            part.raw = self._apart(part.raw)
        return super().parts_sent()

    def rest(self) -> list[Json]:
        events = []
        for part in self.answer.parts if self.answer.has_end else ():
            if part.kind != "call" and part.place is None and part.lacks_start:
                events += self._opening(part, with_content=True)
                events.append({"type": "response.output_text.delta", **self._about(part), "delta": part.text})
        events += self.closings() if self.answer.has_end else []
        return events + [event for call in self.unwritten_calls() for event in self._events_of(call)]

    def _events_of(self, call: Part) -> list[Json]:
        item, index = _item(call), self.place_of(call)
        key, stem = ("input", "custom_tool_call_input") if call.is_fixed else ("arguments", "function_call_arguments")
        about = {"output_index": index, "item_id": item["id"]}
        return [
            *(self._preamble() if call.lacks_start else ()),
            {"type": "response.output_item.added", **about, "item": {**item, key: "", "status": "in_progress"}},
            {"type": f"response.{stem}.delta", **about, "delta": item[key]},
            {"type": f"response.{stem}.done", **about, "name": call.name, key: item[key]},
            {"type": "response.output_item.done", **about, "item": item},
        ]

    def keep_alive(self, waiting: Part | None) -> bytes:
        """Return an event, because Codex's time limit does not count comments."""
        if not self._under_way:
            return b": chatmend is holding a call\n\n"
        # It takes a number only if the events that follow are numbered afresh.
        return self.as_event(dict(self._under_way)) if self.continues else super().as_event(self._under_way)

    def as_event(self, value: Json) -> bytes:
        if self._next_number is not None:
            value["sequence_number"], self._next_number = self._next_number, self._next_number + 1
        return super().as_event(value)


def _namespace_of(item: Json) -> str:
    return "" if item.get("namespace") == DEFAULT_NAMESPACE else text_of(item.get("namespace"))


def _is_sealed(item: Json) -> bool:
    """Return whether the item has real ciphertext. Ollama puts the plain thought in its place."""
    sealed = text_of(item.get("encrypted_content"))
    return bool(sealed) and " " not in sealed and sealed != dig(next(iter(listed(item.get("summary"))), None), "text")


def _content_of(part: Part) -> Json:
    first = next(iter(listed(part.raw.get("content"))), None)
    usual: Json = {"type": "output_text", "annotations": []} if part.kind == "text" else {"type": "reasoning_text"}
    return {**(first if isinstance(first, dict) else usual), "text": part.text}


def _item(part: Part) -> Json:
    if part.kind == "text" and not part.is_fixed:
        return {**part.raw, "content": [_content_of(part)]}
    if part.kind != "call":
        return part.raw
    part.raw = {"type": "function_call", **part.raw, "id": part.raw.get("id") or f"fc_{secrets.token_hex(12)}"}
    item = {**part.raw, "call_id": part.id, "name": part.name, "input" if part.is_fixed else "arguments": part.text}
    if part.namespace != _namespace_of(item):
        item = {**item, "namespace": part.namespace} if part.namespace else without_keys(item, ("namespace",))
    return {**item, "status": "incomplete" if part.raw.get("status") == "incomplete" else "completed"}
