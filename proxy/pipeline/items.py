"""What the Responses and Messages APIs share in the pipeline."""

from collections.abc import Callable, Sequence, Set
from itertools import groupby
from typing import Any, ClassVar

from proxy.repair.content import is_image, listed, plain_text
from proxy.repair.engine import Dialect
from proxy.repair.handles import Json
from proxy.repair.items.history import ItemHistory
from proxy.repair.items.item import Item
from proxy.replies.editing import Editor
from proxy.replies.filters import ReplyFilter
from proxy.replies.item_readers import Keep
from proxy.replies.reasoning_store import Recall, Trail


class ItemApi:
    dialect: Dialect
    session_headers: tuple[bytes, ...]
    history: ClassVar[type[ItemHistory]]
    editor: ClassVar[type[Editor]]

    def reader(self, keep: Keep, encoding: bytes, streamed: bool) -> ReplyFilter:
        raise NotImplementedError

    def has_image(self, request: Json) -> bool:
        parts = _parts_of(self.history.entries(request))
        return any(map(is_image, parts)) or any(map(is_image, _parts_of(parts)))

    def declares_tools(self, request: Json) -> bool:
        return bool(request.get("tools"))

    def look_up_reasoning(self, request: Json, recall: Recall, earlier: Trail | None) -> dict[int, str]:
        turns = self._as_chat(self.history.entries(request))
        return {turns[place][0]: text for place, text in recall.look_up([turn for _, turn in turns], earlier).items()}

    def reasoning_reader(self, recall: Recall, encoding: bytes, streamed: bool) -> ReplyFilter:
        def keep(entries: list[Any]) -> None:
            for _, turn in self._as_chat(entries)[:1]:
                recall.keep(turn, turn.get("reasoning_content", ""))

        return self.reader(keep, encoding, streamed)

    def id_editor(self, taken: Set[str], kimi_form: bool, streamed: bool, count: Callable[[], None]) -> ReplyFilter:
        return self.editor(taken, kimi_form, streamed, count)

    def _as_chat(self, entries: list[Any]) -> list[tuple[int, Json]]:
        """Each turn with its index, in the shape that recall takes its digests of. It is never sent anywhere."""
        items = (item for index, entry in enumerate(entries) for item in self.history.read_entry(entry, index))
        turns: list[tuple[int, Json]] = []
        for is_models, group in groupby(items, lambda item: item.role == "assistant"):
            run = list(group)
            turns += [_models_turn(run)] if is_models else [(0, {"content": item.content}) for item in run]
        return turns


def _models_turn(items: Sequence[Item]) -> tuple[int, Json]:
    made = [item.call for item in items if item.call]
    turn = {
        "role": "assistant",
        "content": "".join(plain_text(item.content) for item in items),
        "reasoning_content": "\n\n".join(item.thought for item in items if item.kind == "reasoning" and item.thought),
        "tool_calls": [{"id": each.id, "function": {"name": each.name, "arguments": each.arguments}} for each in made],
    }
    first = next((item for item in items if not item.is_blank_speech), items[0])
    for item in items:
        item.unlink()
    return first.index or 0, turn


def _parts_of(holders: list[Any]) -> list[Any]:
    dicts = (each for each in holders if isinstance(each, dict))
    return [part for each in dicts for part in listed(each.get("content") or each.get("output"))]
