"""Reading a chat reply without trusting its shape, and giving its calls fresh ids."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field

from proxy import spans
from proxy.codec import Json, is_json_object, object_in
from proxy.history.content import listed, read_id, text_of
from proxy.replies.filters import IdEditor, ReplyReader, joined
from proxy.splice import Edit, set_member

from .items import REASONING_BLOCKS, REASONING_TEXT


@dataclass(frozen=True, slots=True)
class Choice:
    position: int  # in `choices`
    index: int  # the same in every chunk
    key: str  # "delta" or "message"
    message: Json
    finished: bool

    def calls(self) -> Iterator[tuple[int, Json, Json]]:
        """Each call's position, the call, and its function."""
        for position, call in enumerate(listed(self.message.get("tool_calls"))):
            if isinstance(call, dict):
                function = call.get("function")
                yield position, call, function if isinstance(function, dict) else {}


def choices(text: bytes) -> Iterator[Choice]:
    for position, choice in enumerate(listed(object_in(text).get("choices"))):
        if isinstance(choice, dict):
            key = "delta" if isinstance(choice.get("delta"), dict) else "message"
            message, index = choice.get(key), choice.get("index")
            yield Choice(
                position,
                index if isinstance(index, int) else position,
                key,
                message if isinstance(message, dict) else {},
                key == "message" or bool(choice.get("finish_reason")),
            )


@dataclass(slots=True)
class _OpenCall:
    number: int
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def is_followed_by(self, call_id: str, name: str, arguments: str, indexed: bool) -> bool:
        """Some servers leave the index out, give every call the same index and id, or repeat the name."""
        if call_id and self.id and call_id != self.id:
            return True
        if not (name and self.name) or (indexed and not call_id):
            return False
        return name != self.name or (bool(arguments or not indexed) and self._has_all_arguments())

    def _has_all_arguments(self) -> bool:
        ends = bool(self.arguments) and self.arguments[-1].rstrip().endswith("}")
        return ends and is_json_object("".join(self.arguments))


class _CallTracker:
    """Tells a fragment that opens a call from one that continues it, within one choice."""

    def __init__(self) -> None:
        self._open: dict[int | None, _OpenCall] = {}
        self._count = 0

    def number(self, choice: Choice, call: Json, function: Json) -> int:
        """Calls are numbered from 0 in the order that they open."""
        index = call["index"] if isinstance(call.get("index"), int) else None
        call_id, name, arguments = map(text_of, (call.get("id"), function.get("name"), function.get("arguments")))
        current = self._open.get(index)
        if (
            not current
            or choice.key == "message"
            or current.is_followed_by(call_id, name, arguments, index is not None)
        ):
            current = self._open[index] = _OpenCall(self._count)
            self._count += 1
        current.id, current.name = current.id or call_id, current.name or name
        if arguments:
            current.arguments.append(arguments)
        return current.number


class _Draft:
    """One choice's message, put together from its fragments."""

    def __init__(self) -> None:
        self.reasoning: list[str] = []
        self._content: list[str] = []
        self._tracker = _CallTracker()
        self._calls: dict[int, tuple[list[str], list[str], list[str]]] = defaultdict(lambda: ([], [], []))

    def add(self, choice: Choice) -> int:
        """Returns how many characters that was."""
        message = choice.message
        added = [
            (self._content, text_of(message.get("content"))),
            (self.reasoning, _reasoning_in(message)),
        ]
        for _, call, function in choice.calls():
            lists = self._calls[self._tracker.number(choice, call, function)]
            added += zip(
                lists,
                map(text_of, (call.get("id"), function.get("name"), function.get("arguments"))),
                strict=True,
            )
        for pieces, text in added:
            if text:
                pieces.append(text)
        return sum(len(text) for _, text in added)

    def message(self) -> Json:
        calls = [
            {
                "id": "".join(ids[:1]),
                "function": {"name": "".join(dict.fromkeys(name)), "arguments": joined(arguments)},
            }
            for ids, name, arguments in self._calls.values()
        ]
        return {"role": "assistant", "content": joined(self._content), "tool_calls": calls}


class ChatReader(ReplyReader):
    def take(self, data: bytes) -> int:
        if data == b"[DONE]":
            for index in list(self._drafts):
                self._deliver(index)
            return 0
        size = 0
        for choice in choices(data):
            size += self._drafts[choice.index].add(choice) + 64
            if choice.finished:  # at once: the client may be back before the stream has closed
                self._deliver(choice.index)
        return size

    def forget(self) -> None:
        self._drafts: dict[int, _Draft] = defaultdict(_Draft)

    def _deliver(self, index: int) -> None:
        draft = self._drafts.pop(index)
        self.keep([{**draft.message(), "reasoning_content": joined(draft.reasoning)}])


def _reasoning_in(message: Json) -> str:
    """Servers that send it under several names send the same text under each."""
    for key in REASONING_TEXT:
        if text := text_of(message.get(key)):
            return text
    for key, inner in REASONING_BLOCKS:
        blocks = message.get(key)
        if isinstance(blocks, list) and (text := "".join(text_of(b.get(inner)) for b in blocks if isinstance(b, dict))):
            return text
    return ""


class ChatIdEditor(IdEditor):
    clue = b"tool_calls"

    def __init__(self, taken: Set[str], kimi_form: bool, streamed: bool, on_replace: Callable[[], None]) -> None:
        super().__init__(taken, kimi_form, streamed, on_replace)
        self._trackers: dict[int, _CallTracker] = defaultdict(_CallTracker)
        self._given: dict[tuple[int, int], tuple[str | None, str | None]] = {}  # a call's old and new id

    def edits_in(self, text: bytes) -> Iterator[Edit]:
        for choice in choices(text):
            found: list[spans.Span] = []
            for position, call, function in choice.calls():
                for new_id in self._new_id(choice, call, function):
                    path = ("choices", choice.position, choice.key, "tool_calls")
                    found = found or spans.elements(text, spans.at(text, *path))
                    yield set_member(text, found[position], "id", new_id)

    def _new_id(self, choice: Choice, call: Json, function: Json) -> list[str | None]:
        """What this fragment's id must become. Empty if it stays."""
        key = choice.index, self._trackers[choice.index].number(choice, call, function)
        own = read_id(call.get("id"))
        if key not in self._given:
            self._given[key] = own, self.fresh(own, text_of(function.get("name")), choice.index)
            new = self._given[key][1]
            return [new] if new else []
        old, new = self._given[key]
        if not (own and new):
            return []
        # An id that arrives after we supplied one would be appended to it by clients.
        return [new if old else None]
