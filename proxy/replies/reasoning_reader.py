"""Reading a copy of a reply for its reasoning."""

from collections import defaultdict
from collections.abc import Callable

from proxy.inflate import Inflater
from proxy.repair.chat.turns import REASONING_BLOCKS, REASONING_TEXT
from proxy.repair.handles import Json

from .completion import MAX_REPLY_BYTES, CallTracker, Choice, choices, text_of
from .sse import EventReader, data_in_place


class _Draft:
    """One choice's message, put together from its fragments."""

    def __init__(self) -> None:
        self.reasoning: list[str] = []
        self._content: list[str] = []
        self._tracker = CallTracker()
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
                "function": {"name": "".join(dict.fromkeys(name)), "arguments": _joined(arguments)},
            }
            for ids, name, arguments in self._calls.values()
        ]
        return {"role": "assistant", "content": _joined(self._content), "tool_calls": calls}


class ReasoningReader:
    """Calls `keep` with each finished message and its reasoning. What it cannot read, it ignores."""

    edits = False

    def __init__(self, keep: Callable[[Json, str], None], encoding: bytes, streamed: bool) -> None:
        self._keep = keep
        self._inflater = Inflater(encoding)
        self._events = EventReader() if streamed else None
        self._body: list[bytes] = []
        self._drafts: dict[int, _Draft] = defaultdict(_Draft)
        self._room = MAX_REPLY_BYTES

    def feed(self, chunk: bytes) -> bytes:
        if self._room < 0:
            return chunk
        try:
            for piece in self._inflater.feed(chunk):
                self._read(piece)
                if self._room < 0:
                    raise ValueError("the reply is too large")
        except ValueError:
            self._room = -1
            self._body.clear()
            self._drafts.clear()
        return chunk

    def finish(self, whole: bool = True) -> bytes:
        if whole and self._room >= 0:
            self._take(data_in_place(self._events.flush()) if self._events else b"".join(self._body))
        return b""

    def _read(self, piece: bytes) -> None:
        if self._events is None:
            self._body.append(piece)
            self._room -= len(piece)
            return
        for event in self._events.feed(piece):
            data = data_in_place(event).strip()
            if data == b"[DONE]":
                for index in list(self._drafts):
                    self._deliver(index)
            elif data:
                self._take(data)

    def _take(self, text: bytes) -> None:
        for choice in choices(text):
            self._room -= self._drafts[choice.index].add(choice) + 64
            if choice.finished:  # at once: the client may be back before the stream has closed
                self._deliver(choice.index)

    def _deliver(self, index: int) -> None:
        draft = self._drafts.pop(index)
        self._keep(draft.message(), _joined(draft.reasoning))


def _reasoning_in(message: Json) -> str:
    """Servers that send it under several names send the same text under each."""
    for key in REASONING_TEXT:
        if text := text_of(message.get(key)):
            return text
    for key, field in REASONING_BLOCKS:
        blocks = message.get(key)
        if isinstance(blocks, list) and (text := "".join(text_of(b.get(field)) for b in blocks if isinstance(b, dict))):
            return text
    return ""


def _joined(pieces: list[str]) -> str:
    """A server may split a character's two surrogates over two events."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
