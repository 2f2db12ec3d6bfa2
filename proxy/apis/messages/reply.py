"""A Messages reply: numbered blocks, each with a start, deltas and a stop."""

from typing import Any, Self

from proxy import codec
from proxy.codec import Json
from proxy.history.content import dig, listed, read_id, text_of, type_of
from proxy.replies.answer import Finish, Part
from proxy.replies.wire import Frame, IdPlace, Wire, with_output_of

_FINISHES: dict[str, Finish] = {
    "end_turn": "stop",
    "tool_use": "calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "filter",
    "stop_sequence": "sequence",
}
_EMPTY_DELTAS = {"text": {"type": "text_delta", "text": ""}, "call": {"type": "input_json_delta", "partial_json": ""}}
_KINDS: dict[str, Any] = {"text": "text", "thinking": "reasoning", "redacted_thinking": "reasoning", "tool_use": "call"}


class MessagesWire(Wire):
    def __init__(self, is_stream: bool, before: Self | None = None) -> None:
        super().__init__(is_stream, before)
        self._open: dict[object, Part] = {}
        self._has_started: bool = bool(before and before._has_started)
        self.continues = self._has_started

    def read(self, frame: Frame, value: Json) -> None:
        kind, index = value.get("type"), value["index"] if type(value.get("index")) is int else None
        if kind == "content_block_delta" and index not in self._open and type_of(value.get("delta")) == "text_delta":
            self._open[index] = unannounced = self.answer.new("text", {"type": "text", "text": ""})
            unannounced.lacks_start = unannounced.is_open = True
        if kind == "content_block_delta" and (part := self._open.get(index)):
            delta = value["delta"] if isinstance(value.get("delta"), dict) else {}
            piece = text_of(delta.get("text") or delta.get("thinking") or delta.get("partial_json"))
            if piece and part.kind == "call" and part.raw.get("input"):  # the start had the input too
                part.text, part.raw = "", {**part.raw, "input": {}}
            frame.add(part, piece)
            part.is_signed |= bool(delta.get("signature"))
        elif kind == "content_block_start" and isinstance(block := value.get("content_block"), dict):
            self._open[index] = part = self._read_block(frame, block, ("content_block",))
            part.is_open = True
        elif kind == "content_block_stop" and (part := self._open.get(index)):
            frame.parts, part.is_open = (part,), False
        elif kind == "message_start":
            self.usage, self.answer.finish = dig(value, "message", "usage"), None
            self._has_started = True
        elif kind == "message_delta":
            self._read_end(frame, dig(value, "delta", "stop_reason"), value.get("usage"))
        elif kind == "message_stop":
            frame.is_ending = frame.is_last = self.answer.has_end = True
        elif kind == "message":
            for place, block in enumerate(listed(value.get("content"))):
                self._read_block(frame, block if isinstance(block, dict) else {}, ("content", place))
            self._read_end(frame, value.get("stop_reason"), value.get("usage"))
            self.answer.has_end = True
            for call in self.answer.parts[-1:]:  # its input is an object however little of it was written
                call.is_cut = call.kind == "call" and not self.answer.ended_normally

    def _read_block(self, frame: Frame, block: Json, path: tuple[str | int, ...]) -> Part:
        part = self.answer.new(_KINDS.get(type_of(block), "other"), block)
        piece = text_of(block.get("text") or block.get("thinking"))
        part.is_signed = bool(block.get("signature") or block.get("data"))
        if part.kind == "call":
            part.id, part.name, given = read_id(block.get("id")) or "", text_of(block.get("name")), block.get("input")
            part.namespace = text_of(block.get("toolset_name"))
            piece = given if isinstance(given, str) else codec.to_text(given) if given else ""
            part.is_incomplete = bool(given) and isinstance(given, str)
            frame.ids += (IdPlace(part, path, "id", part.id),)
        frame.add(part, piece)
        return part

    def _read_end(self, frame: Frame, reason: Any, usage: Any) -> None:
        frame.is_ending = True
        self.answer.finish = _FINISHES.get(text_of(reason), "other") if reason else self.answer.finish
        if isinstance(usage, dict):
            given = {key: each for key, each in usage.items() if each is not None}
            self.usage = {**(self.usage if isinstance(self.usage, dict) else {}), **given}

    def write(self, frame: Frame, value: Json) -> list[Json]:
        kind = type_of(value)
        if kind == "message":
            return [{**value, "content": list(map(_block, self.answer.parts)), **self._reason(), **self._usage()}]
        if kind == "message_delta":
            delta = value["delta"] if isinstance(value.get("delta"), dict) else {}
            return [*self.rest(), {**value, "delta": {**delta, **self._reason()}, **self._usage()}]
        if not frame.parts:
            return [] if kind == "message_start" and self.continues else [value]
        (part,) = frame.parts
        if part.kind == "call":
            return [*self.closings(), *self._events_of(part)] if part in self.unwritten_calls() else []
        if part.is_finished or (part.is_begun_early and kind == "content_block_start"):
            return []
        if part.kind == "text" and part.place is None and part not in self.answer.parts:
            return []
        opening = [*self.closings(), self._start_of(part, part.raw)] if part.lacks_start and part.place is None else []
        if frame.text and frame.piece:
            value["delta" if kind == "content_block_delta" else "content_block"]["text"] = frame.kept
        is_gone = frame.text and frame.piece and "delta" in value and not frame.kept
        return opening if is_gone else [*opening, {**value, "index": self.place_of(part)}]

    def rest(self) -> list[Json]:
        closings = [] if self.answer.is_unfinished else self.closings()
        return [*closings, *(event for call in self.unwritten_calls() for event in self._events_of(call))]

    def _start_of(self, part: Part, block: Json) -> Json:
        return {"type": "content_block_start", "index": self.place_of(part), "content_block": block}

    def _closing(self, part: Part) -> list[Json]:
        return [{"type": "content_block_stop", "index": part.place}]

    def _events_of(self, call: Part) -> list[Json]:
        start = [] if call.is_begun_early else [self._start_of(call, {**_block(call), "input": {}})]
        delta, call.is_finished = {"type": "input_json_delta", "partial_json": call.text}, True
        return [*start, {"type": "content_block_delta", "index": call.place, "delta": delta}, *self._closing(call)]

    def _reason(self) -> Json:
        reason = {"stop": "end_turn", "calls": "tool_use"}.get(self.answer.finish or "")
        return {"stop_reason": reason} if reason else {}

    def _usage(self) -> Json:
        return {"usage": with_output_of(self.spent, self.usage)} if self.spent else {}

    def keep_alive(self, waiting: Part | None) -> bytes:
        """Pings hold Claude Code for only ten minutes, and the SDKs hide them. Empty deltas need a block to go in."""
        if not (waiting and waiting.kind in _EMPTY_DELTAS):
            return self.as_event({"type": "ping"})
        events = []
        if waiting.place is None:
            empty: Json = {"input": {}} if waiting.kind == "call" else {"text": ""}
            events, waiting.is_begun_early = [self._start_of(waiting, {**_block(waiting), **empty})], True
        events.append({"type": "content_block_delta", "index": waiting.place, "delta": _EMPTY_DELTAS[waiting.kind]})
        return b"".join(map(self.as_event, events))


def _block(part: Part) -> Json:
    if part.kind != "call":
        return {**part.raw, "text": part.text} if part.kind == "text" else part.raw
    given = codec.object_in(part.text.encode("utf-8", "backslashreplace"), exactly=True)
    block = {"type": "tool_use", **part.raw, "id": part.id, "name": part.name}
    block["input"] = given if given or part.text == "{}" else part.raw.get("input", {})
    return {**block, "toolset_name": part.namespace} if part.namespace else block
