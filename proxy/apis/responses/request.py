"""A Responses request under repair."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, cast

from proxy.codec import Json
from proxy.history.content import is_blank, join, text_part, type_of, united, with_parts_edited, without_keys
from proxy.history.history import History
from proxy.history.item import Call, Item
from proxy.history.pieces import Found, Namer, piece_of
from proxy.history.text_calls import TextCall

from .items import OUTPUT_OF, InputItem, is_reference, link_what_is_certain

# Only the provider that made one of these can read it, and it may be the only copy of earlier turns.
COMPACTIONS = ("compaction", "compaction_summary", "context_compaction")
DECLARE_TOOLS = ("additional_tools", "tool_search_output", "configuration_update")
DEFAULT_NAMESPACE = "functions"
_NEVER_REMOVED = (*COMPACTIONS, "compaction_trigger", "item_reference")


class ResponsesHistory(History):
    key, prompt_key = "input", "instructions"
    results_may_come_late = True
    items: list[InputItem]  # type: ignore[assignment]
    as_read: list[InputItem]  # type: ignore[assignment]

    @classmethod
    def is_request(cls, value: Any) -> bool:
        """`input` can be left out, as with a stored prompt."""
        return isinstance(value, dict) and isinstance(value.get("input"), list | str | None)

    @classmethod
    def entries(cls, request: Json) -> list[Any]:
        given = request.get("input")
        return given if isinstance(given, list) else [{"role": "user", "content": given}] if given else []

    @staticmethod
    def read_entry(entry: Any, index: int) -> list[Item]:
        return [InputItem(entry, index)]

    def _read(self) -> None:
        super()._read()
        self.open_start = self.is_stored(self.request)
        self.has_strays = link_what_is_certain(self.items, self.open_start)

    def reaches_across(self) -> bool:
        return any(item.kind == "other" and is_reference(item.raw) for item in self.items)

    def is_paired_by_guess(self, result: Item) -> bool:
        return super().is_paired_by_guess(result) and cast(InputItem, result).holds_text

    def speech(self, role: str, content: Any) -> InputItem:
        item = InputItem({"type": "message", "role": role})
        item.set_content([text_part(content)] if isinstance(content, str) else content)
        return item

    def set_text(self, text: str) -> None:
        """In place of the whole list."""
        self.set("input", text)
        whole = cast(InputItem, self.in_place_of(self.items, "user", text))
        (whole.raw,) = self.entries(self.request)
        self.items = [whole]
        self.list_calls()

    def add_reasoning(self, said: list[Item], text: str) -> bool:
        said.insert(0, InputItem({"type": "reasoning", "summary": []}))
        said[0].set_thought(text)
        return True

    def new_call(self, call: TextCall, beside: Item) -> Item:
        raw = {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        return InputItem(raw, beside.index)

    def answer(self, call: Call, text: str) -> Item | None:
        kind = OUTPUT_OF[type_of(call.raw)]
        # Where the form demands an outcome, it is the one that claims least.
        keys: Json = {
            "shell_call_output": {"output": [{"stdout": "", "stderr": text, "outcome": {"type": "timeout"}}]},
            "apply_patch_call_output": {"status": "failed", "output": text},
            "tool_search_output": {"status": "completed", "execution": "client", "tools": []},
            "video_read_call_output": {"status": "incomplete", "execution": "client"},
        }.get(kind, {"output": text})  # type: ignore[assignment]
        return (
            None
            if kind in ("computer_call_output", "video_metadata_call_output")
            else InputItem({"type": kind, "call_id": call.id, **keys})
        )

    def merge(self, items: list[Item]) -> list[Item]:
        first = items[0]
        # An id would tie the message to another turn's reasoning.
        first.raw = united([first.raw, *(without_keys(item.raw, ("id",)) for item in items)])
        first.set_content(join(item.content for item in items) or first.content)
        first.sources = tuple(index for item in items for index in item.sources)
        return [first]

    def may_open_with_system(self, is_refused: bool) -> bool:
        return not is_refused and is_blank(self.prompt)

    def units(self) -> Iterator[list[InputItem]]:
        """Reasoning with what the model made after it, which OpenAI ties together by their ids. Or any other item."""
        unit: list[InputItem] = []
        for item in self.items:
            goes_on = unit and unit[-1].role == item.role == "assistant"
            if unit and not (goes_on and (item.kind != "reasoning" or unit[-1].kind == "reasoning")):
                yield unit
                unit = []
            unit.append(item)
        if unit:
            yield unit

    def unbind(self, units: Iterable[list[InputItem]]) -> None:
        """Their ids go, and so does the reasoning that is nothing without its id."""
        gone = set()
        for item in (item for unit in units for item in unit):
            if item.is_bound:
                gone.add(item)
            elif may_lose_id(item):
                item.remove_keys(("id",))
        super().remove(gone)

    def remove(self, items: Iterable[Item]) -> None:
        """A unit that loses its reasoning, or the item straight behind that, would be refused for what is left."""
        gone = set(items)
        broken = []
        for unit in self.units():
            thinking = [item for item in unit if item.kind == "reasoning"]
            needed = unit[: len(thinking) + 1] if any(item.is_bound for item in thinking) else thinking
            if any(item in gone for item in needed) and any(item.id for item in thinking):
                broken.append([item for item in unit if item not in gone])
        super().remove(gone)
        if broken:
            self.unbind(broken)

    @staticmethod
    def is_stored(request: Json) -> bool:
        return bool(request.get("previous_response_id") or request.get("conversation"))

    def tool_holders(self) -> list[Item]:
        return [item for item in self.items if item.type in DECLARE_TOOLS]

    @staticmethod
    def with_tool_edited(tool: Json, edit: Callable[[Json, str], Json]) -> Json:
        def edited(each: Any) -> Any:
            return edit(each, "parameters") if type_of(each) == "function" else each

        if type_of(tool) == "namespace" and (inner := with_parts_edited(tool.get("tools"), edited)) is not tool.get(
            "tools"
        ):
            return {**tool, "tools": inner}
        return cast(Json, edited(tool))

    def tool_names(self) -> set[str]:
        return {name for _, name in declared(self.tools())}

    def declare_tool(self, name: str, description: str) -> None:
        parameters = {"type": "object", "properties": {}}
        self.set("tools", [{"type": "function", "name": name, "description": description, "parameters": parameters}])

    def find_removable(self) -> Found:
        yield from super().find_removable()
        ids, unknown = self.state("item ids", Namer), self.state("items", Namer)
        for unit in self.units():
            if held := [item.id for item in unit if item.id and may_lose_id(item)]:
                piece, items = piece_of("refused-item-id", ids, {"ids": held}, list(unit))
                yield replace(piece, ids=tuple(each for each in held if isinstance(each, str))), items
        for item in self.items:
            is_unknown = item.kind == "other" and item.type and item.type not in _NEVER_REMOVED
            if (item.kind == "record" or is_unknown) and not (item.type in DECLARE_TOOLS and item.raw.get("tools")):
                yield piece_of("unsupported-item", unknown, item.raw, [item])

    def extra_keys(self) -> Iterator[tuple[int, str]]:
        for item in filter(has_optional_keys, self.items):
            yield from ((item.index or 0, f"item.{key}") for key in item.raw if key not in essential_keys(item))

    def finished(self) -> tuple[Json, tuple[tuple[int, ...], ...]]:
        entries, sources = [item.raw for item in self.items], tuple(item.sources for item in self.items)
        is_no_list = not isinstance(self.request.get("input"), list) and entries == self.entries(self.request)
        return self.request if is_no_list else {**self.request, "input": entries}, sources


def may_lose_id(item: InputItem) -> bool:
    """Other items are referred to by their id, or need one."""
    is_needed = item.type == "local_shell_call_output" and "call_id" not in item.raw
    return item.type == "web_search_call" or not (item.kind in ("other", "record") or is_needed)


def essential_keys(item: InputItem) -> set[str]:
    by_kind = {
        "speech": ("role", "content"),
        "reasoning": ("summary", "content", "encrypted_content"),
        "call": ("call_id", "name", "arguments" if item.type == "function_call" else "input"),
    }
    is_named_output = item.kind == "result" and not item.call_id
    return {"type", "id", *by_kind.get(item.kind, ("call_id", "output")), *(["name"] if is_named_output else [])}


def has_optional_keys(item: InputItem) -> bool:
    """On the other kinds, even `status` is required."""
    return item.kind in ("speech", "reasoning") or item.holds_text or item.type in ("function_call", "custom_tool_call")


def declared(tools: Iterable[Any]) -> Iterator[tuple[str | None, str]]:
    """The namespace and the name of each."""
    for tool in tools:
        name = tool.get("name") if isinstance(tool, dict) else None
        if not isinstance(name, str):
            continue
        if type_of(tool) != "namespace":
            yield None, name
        elif isinstance(tool.get("tools"), list):
            yield from (
                (name, each["name"]) for each in tool["tools"] if type_of(each) and type(each.get("name")) is str
            )
