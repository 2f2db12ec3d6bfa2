"""Fresh ids for the calls in a chat reply."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Set

from proxy import spans
from proxy.repair import codec
from proxy.repair.content import text_of
from proxy.repair.handles import Json, read_id

from .completion import CallTracker, Choice, choices
from .editing import Editor


class IdEditor(Editor):
    clue = b"tool_calls"

    def __init__(self, taken: Set[str], kimi_form: bool, streamed: bool, on_replace: Callable[[], None]) -> None:
        super().__init__(taken, kimi_form, streamed, on_replace)
        self._trackers: dict[int, CallTracker] = defaultdict(CallTracker)
        self._given: dict[tuple[int, int], tuple[str | None, str | None]] = {}  # a call's old and new id

    def edits_in(self, text: bytes) -> Iterator[spans.Edit]:
        for choice in choices(text):
            found: list[spans.Span] = []
            for position, call, function in choice.calls():
                if new_value := self._new_value(choice, call, function):
                    path = ("choices", choice.position, choice.key, "tool_calls")
                    found = found or spans.elements(text, spans.start_of(text, *path))
                    yield spans.set_member(text, found[position].value, "id", new_value)

    def _new_value(self, choice: Choice, call: Json, function: Json) -> bytes | None:
        """The JSON text that this fragment's id must become, if it must change."""
        key = choice.index, self._trackers[choice.index].number(choice, call, function)
        own = read_id(call.get("id"))
        if key not in self._given:
            self._given[key] = own, self.fresh(own, text_of(function.get("name")), choice.index)
            new = self._given[key][1]
            return codec.encode(new) if new else None
        old, new = self._given[key]
        if not (own and new):
            return None
        # An id that arrives after we supplied one would be appended to it by clients.
        return codec.encode(new if old else None)
