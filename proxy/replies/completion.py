"""The parts of a chat completion, or of one chunk of it, read without trusting its shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from proxy.repair import codec
from proxy.repair.turns import Json

MAX_REPLY_BYTES = 16 * 1024 * 1024  # a larger reply that is not streamed passes unread


@dataclass(frozen=True, slots=True)
class Choice:
    position: int  # in `choices`
    index: int  # the same in every chunk
    key: str  # "delta" or "message"
    message: Json
    finished: bool

    def calls(self) -> Iterator[tuple[int, Json, Json]]:
        """Each call's position, the call, and its function."""
        listed = self.message.get("tool_calls")
        for position, call in enumerate(listed if isinstance(listed, list) else ()):
            if isinstance(call, dict):
                function = call.get("function")
                yield position, call, function if isinstance(function, dict) else {}


def choices(text: bytes) -> Iterator[Choice]:
    try:
        completion = codec.decode(text).value
    except ValueError:
        return
    listed = completion.get("choices") if isinstance(completion, dict) else None
    for position, choice in enumerate(listed if isinstance(listed, list) else ()):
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


class CallTracker:
    """Tells a fragment that opens a call from one that continues it, within one choice."""

    def __init__(self) -> None:
        self._open: dict[int | None, tuple[int, str]] = {}
        self._count = 0

    def number(self, choice: Choice, call: Json, function: Json) -> int:
        """Calls are numbered from 0 in the order that they open."""
        index = call["index"] if isinstance(call.get("index"), int) else None
        call_id = text_of(call.get("id"))
        number, known_id = self._open.get(index, (None, ""))
        # Some servers leave the index out, or give every call the same one.
        another = bool(call_id and known_id and call_id != known_id) or (index is None and function.get("name"))
        if number is None or choice.key == "message" or another:
            number, known_id = self._count, ""
            self._count += 1
        self._open[index] = number, known_id or call_id
        return number


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else ""
