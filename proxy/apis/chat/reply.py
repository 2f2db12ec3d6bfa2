"""A chat reply: chunks that add to each choice's one message."""

from typing import Any, Self

from proxy import codec
from proxy.codec import Json, is_json_object
from proxy.history.content import dig, is_text, listed, plain_text, read_id, text_of, type_of, without_keys
from proxy.replies.answer import Answer, Finish, Part
from proxy.replies.wire import Frame, IdPlace, Wire, with_output_of

from .items import REASONING, REASONING_BLOCKS, REASONING_TEXT

_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(("stop", "eos", "eos_token"), "stop"),
    "tool_calls": "calls",
    **dict.fromkeys(("length", "model_length"), "length"),
    "content_filter": "filter",
}
_OTHER_OUTPUT = frozenset(("function_call", "refusal", "audio", "images", "executed_tools"))
_SIGNED = ("signature", "data")


class ChatWire(Wire):
    def __init__(self, is_stream: bool, before: Self | None = None) -> None:
        super().__init__(is_stream, before)
        self._parts: dict[tuple[int, object], Part] = {}  # by choice, and by kind or a call's index
        self._head: Json = before._head if before else {}
        self._finishing: Frame | None = None  # some servers say it more than once
        self._has_role: bool = bool(before and is_stream and before._has_role)  # the client joins a second one to it
        self._sent_id: Any = before and is_stream and before._sent_id

    def error_in(self, value: Json) -> Json | None:
        if value.get("error"):
            return value
        has_failed = any(dig(each, "finish_reason") == "error" for each in listed(value.get("choices")))
        return {"error": {"type": "server_error", "message": "The finish reason is error."}} if has_failed else None

    def read(self, frame: Frame, value: Json) -> None:
        if not value:
            if frame.data == b"[DONE]":
                frame.is_ending = frame.is_last = True
                for answer in self.answers.values() or [self.answer]:
                    answer.has_end = True
            return
        self.usage, self._head = value.get("usage") or self.usage, value
        for position, choice in enumerate(listed(value.get("choices"))):
            if not isinstance(choice, dict):
                continue
            number = choice["index"] if type(choice.get("index")) is int else position
            answer, key = self.answers[number], self._key_of(choice)
            if isinstance(message := choice.get(key), dict):
                self._read_message(frame, message, number, ("choices", position, key, "tool_calls"))
            if (reason := choice.get("finish_reason")) or not self.is_stream:
                frame.is_ending, self._finishing, answer.has_end = True, frame, not self.is_stream
                if reason and answer.finish in (None, "stop", "calls"):
                    answer.finish = _FINISHES.get(text_of(reason), "other")

    def _key_of(self, choice: Json) -> str:
        """Some servers send both."""
        usual, other = ("delta", "message") if self.is_stream else ("message", "delta")
        return other if other in choice and not isinstance(choice.get(usual), dict) else usual

    def _read_message(self, frame: Frame, message: Json, number: int, path: tuple[str | int, ...]) -> None:
        content = message.get("content")
        if len(message) > ("content" in message):
            if any(map(message.get, REASONING)):
                frame.add(part := self._part(number, "reasoning"), _reasoning_in(message))
                part.is_signed |= _is_signed(message)
            if any(map(message.get, _OTHER_OUTPUT)):
                frame.add(self._part(number, "other"), "")
        if isinstance(content, list):
            for each in content:
                kind = "text" if is_text(each) else "reasoning" if type_of(each) == "thinking" else "other"
                frame.add(part := self._part(number, kind), plain_text([each]))
                part.is_fixed = True
        elif content and isinstance(content, str):
            frame.add(self._part(number, "text"), content)
        for place, call in enumerate(listed(message.get("tool_calls"))):
            if isinstance(call, dict):
                part = self._read_call(frame, call, number)
                frame.ids += (IdPlace(part, (*path, place), "id", read_id(call.get("id")) or "", number),)

    def _part(self, number: int, kind: Any) -> Part:
        if not (part := self._parts.get((number, kind))):
            part = self._parts[number, kind] = self.answers[number].new(kind, {})
        return part

    def _read_call(self, frame: Frame, call: Json, number: int) -> Part:
        function = call.get("function") or call.get("custom")
        index = call["index"] if type(call.get("index")) is int else None
        call_id, name, given = read_id(call.get("id")) or "", text_of(dig(function, "name")), dig(function, "arguments")
        arguments = codec.to_text(given) if isinstance(given, dict) else text_of(given or dig(function, "input"))
        part = self._parts.get((number, index))
        if not (part and self.is_stream) or _is_followed(part, call_id, name, arguments, index is not None):
            is_shared = part is not None
            part = self._parts[number, index] = self.answers[number].new("call", {})
            part.is_fixed = "custom" in call and not call.get("function")
            lacks_index = self.is_stream and (index is None or is_shared)
            part.is_incomplete = lacks_index or not call.get("type") or isinstance(given, dict)
        part.is_incomplete |= bool(call_id and part.raw.get("id") and call_id != read_id(part.raw["id"]))
        part.is_incomplete |= bool(name) and name == part.name  # Clients would join the two.
        part.raw = {**call, **{key: each for key, each in part.raw.items() if each}}
        part.id, part.name = part.id or call_id, part.name + name * (name != part.name)
        frame.add(part, arguments)
        return part

    def note_sent(self, frame: Frame) -> None:
        super().note_sent(frame)
        if not self._has_role and b'"role"' in frame.raw:
            self._has_role, self._sent_id = True, self._head.get("id")

    def write(self, frame: Frame, value: Json) -> list[Json]:
        if value.get("usage"):
            value["usage"] = with_output_of(self.spent, value["usage"])
        self._sent_id = self._sent_id or value.get("id")
        if self.continues and "id" in value:
            value["id"] = self._sent_id
        for choice in [each for each in listed(value.get("choices")) if isinstance(each, dict)][:1]:
            given = choice.get(self._key_of(choice))
            message = without_keys(given if isinstance(given, dict) else {}, ["tool_calls", *["role"] * self._has_role])
            self._has_role |= "role" in message
            if frame.text and not frame.text.is_fixed:
                message["content"] = frame.kept or ("" if self.is_stream else None)
            for part in frame.parts:
                if part.kind != "call":
                    self.place_of(part)
            choice[self._key_of(choice)] = message
            if frame is self._finishing:
                return self._ending(value, choice)
            if choice.get("finish_reason"):
                choice["finish_reason"] = None
        return [*self.rest(), value] if value.get("usage") and not value.get("choices") else [value]

    def rest(self) -> list[Json]:
        if self._finishing or not self.unwritten_calls():
            return []
        empty = self._chunk({})
        return self._ending(empty, empty["choices"][0])

    def _ending(self, value: Json, choice: Json) -> list[Json]:
        """Return the value with the calls and the finish reason. OpenAI's SDK needs the calls in an earlier chunk."""
        calls = [self._call(each, index) for index, each in enumerate(self.unwritten_calls())]
        choice["finish_reason"], key = _reason(self.answer) or choice.get("finish_reason"), self._key_of(choice)
        if calls and self.is_stream:
            delta, choice[key] = {**choice[key], "tool_calls": calls}, {}
            return [self._chunk(delta), value]
        choice[key] |= {"tool_calls": calls} if calls else {}
        return [value]

    def _chunk(self, delta: Json) -> Json:
        head: Json = {key: self._head[key] for key in ("id", "object", "created", "model") if key in self._head}
        head |= {"id": self._sent_id} if self._sent_id else {}
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}

    def _call(self, call: Part, index: int) -> Json:
        self.place_of(call)
        kind, key = ("custom", "input") if call.is_fixed else ("function", "arguments")
        own = call.raw.get(kind)
        function = {**(own if isinstance(own, dict) else {}), "name": call.name, key: call.text or "{}"}
        return {**call.raw, **({"index": index} if self.is_stream else {}), "id": call.id, "type": kind, kind: function}

    def keep_alive(self, waiting: Part | None) -> bytes:
        """Return an empty chunk, because the SDKs hide a comment from the agent."""
        return self.as_event(self._chunk({}))

    def as_event(self, value: Json) -> bytes:
        return b"data: %s\n\n" % codec.encode(value)


def _reason(answer: Answer) -> str | None:
    return {"stop": "stop", "calls": "tool_calls"}.get(answer.finish or "")


def _is_followed(call: Part, call_id: str, name: str, arguments: str, is_indexed: bool) -> bool:
    """Some servers leave the index out, give all calls one index and id, or give each fragment a name or a new id."""
    own_id = read_id(call.raw.get("id"))
    if call_id and own_id and call_id != own_id:
        return bool(name or not (call.name and arguments))
    if not (name and call.name) or (is_indexed and not call_id):
        return False
    may_open = arguments.lstrip().startswith("{") or not (arguments or is_indexed)
    return name != call.name or (may_open and call.ends_with(b"}") and is_json_object(call.text))


def _reasoning_in(message: Json) -> str:
    """Servers that send it under several names send the same text under each."""
    for key in REASONING_TEXT:
        if text := text_of(message.get(key)):
            return text
    for key, inner in REASONING_BLOCKS:
        if text := "".join(text_of(dig(block, inner)) for block in listed(message.get(key))):
            return text
    return ""


def _is_signed(message: Json) -> bool:
    blocks = (block for key, _ in REASONING_BLOCKS for block in listed(message.get(key)))
    return bool(message.get("reasoning_opaque")) or any(dig(block, key) for block in blocks for key in _SIGNED)
