"""Reading a chat reply for its reasoning."""

from collections import defaultdict
from collections.abc import Callable

from proxy.repair.chat.turns import REASONING_BLOCKS, REASONING_TEXT
from proxy.repair.content import text_of
from proxy.repair.handles import Json

from .completion import CallTracker, Choice, choices, joined
from .reading import ReplyReader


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
                "function": {"name": "".join(dict.fromkeys(name)), "arguments": joined(arguments)},
            }
            for ids, name, arguments in self._calls.values()
        ]
        return {"role": "assistant", "content": joined(self._content), "tool_calls": calls}


class ReasoningReader(ReplyReader):
    """Calls `keep` with each finished message and its reasoning."""

    def __init__(self, keep: Callable[[Json, str], None], encoding: bytes, streamed: bool) -> None:
        super().__init__(encoding, streamed)
        self._keep = keep
        self._drafts: dict[int, _Draft] = defaultdict(_Draft)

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
        self._drafts.clear()

    def _deliver(self, index: int) -> None:
        draft = self._drafts.pop(index)
        self._keep(draft.message(), joined(draft.reasoning))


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
