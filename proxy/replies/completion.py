"""The parts of a chat completion, or of one chunk of it, read without trusting its shape."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from proxy.repair.codec import object_in
from proxy.repair.content import listed, text_of
from proxy.repair.handles import Json, is_json_object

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


class CallTracker:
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


def joined(pieces: list[str]) -> str:
    """A server may split a character's two surrogates over two events."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
