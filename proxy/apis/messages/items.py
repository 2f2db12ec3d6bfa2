"""Messages, and the blocks in them."""

import operator
from typing import Any

from proxy.codec import Json, has_more_values, load_native
from proxy.history.content import is_blank, text_of, text_part, type_of
from proxy.history.item import Call, Item, Kind

SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_THINKING = ("thinking", "redacted_thinking")
_ROLES = ("user", "assistant", "system")


class Message:
    """What stands around some blocks. Neighbouring blocks with the same one are written as one message."""

    __slots__ = ("index", "raw")

    def __init__(self, raw: Any, index: int | None = None) -> None:
        self.raw = raw
        self.index = index

    def written(self, blocks: list["Block"]) -> Any:
        """The client's own object, if nothing in it has changed."""
        if blocks[0].kind == "other":
            return self.raw
        old = self.raw.get("content")
        if len(blocks) == 1 and blocks[0].kind == "speech" and not (blocks[0].content and type(old) is list):
            new = blocks[0].content
        else:
            new = [each for block in blocks for each in block.written()]
            if isinstance(old, list) and len(old) == len(new) and all(map(operator.is_, old, new)):
                new = old
        return self.raw if new is old else {**self.raw, "content": new}


class Block(Item):
    """For speech, `raw` is its content: a list of that one block, or the whole content if that is no list."""

    __slots__ = ("home",)

    def __init__(self, raw: Any, kind: Kind, role: str | None, home: Message, block: int | None = None) -> None:
        super().__init__(raw, kind, role, home.index, block)
        self.home = home
        if kind == "call":
            self.call = ToolUse(self)

    @property
    def message(self) -> Message:
        return self.home

    @property
    def message_keys(self) -> Json:
        return self.home.raw if self.kind != "other" else {}

    @property
    def content(self) -> Any:
        if self.kind == "result":
            return self.raw.get("content", "")
        return self.raw if self.kind == "speech" else None

    @property
    def call_id(self) -> Any:
        return self.raw.get("tool_use_id") if self.kind == "result" else None

    @property
    def tool_name(self) -> Any:
        return None

    @property
    def needs_text(self) -> bool:
        return self.raw.get("is_error") is True or self.raw.get("status") == "failed"

    @property
    def is_seated(self) -> bool:
        return bool(self.home.raw["role"] == "user")

    @property
    def thought(self) -> str:
        return text_of(self.raw.get("thinking"))

    @property
    def signature(self) -> Any:
        return self.raw.get("signature") or self.raw.get("data")

    def set_thought(self, text: str) -> None:
        self.set("thinking", text)

    def set_call_id(self, call_id: str | None) -> None:
        self.set("tool_use_id", call_id)

    def set_content(self, content: Any) -> None:
        if self.kind == "speech":
            self.raw = content
        else:
            self.set("content", content)

    def written(self) -> list[Any]:
        if self.kind != "speech":
            return [self.raw]
        if isinstance(self.raw, list):
            return self.raw
        return [] if is_blank(self.raw) else [text_part(self.raw) if isinstance(self.raw, str) else self.raw]

    def set_written(self, blocks: list[Any]) -> None:
        self.raw = blocks if self.kind == "speech" else blocks[0]


class ToolUse(Call):
    __slots__ = ()

    def __init__(self, item: Block) -> None:
        super().__init__(item, item.raw.get("name"), isinstance(item.raw.get("input"), dict))

    @property
    def arguments(self) -> Any:
        given = self.raw.get("input")
        if isinstance(given, str) and has_more_values(given):
            return given[:1000]  # too costly to parse, so it counts as cut off
        return given

    def set_arguments(self, text: str) -> None:
        self.item.set("input", load_native(text))
        self.sound = True


def read_message(raw: Any, index: int | None) -> list[Block]:
    home = Message(raw, index)
    role = raw.get("role") if isinstance(raw, dict) else None
    if role not in _ROLES:
        return [Block(raw, "other", None, home)]
    content = raw.get("content")
    if not (isinstance(content, list) and content):
        return [] if is_setting(raw) else [Block(content, "speech", role, home)]
    blocks = []
    for place, each in enumerate(content):
        kind = _kind_of(type_of(each), role)
        blocks.append(
            Block([each] if kind == "speech" else each, kind, "tool" if kind == "result" else role, home, place)
        )
    return blocks


def is_setting(raw: Any) -> bool:
    """A system message without text changes a setting. It is right wherever it stands, so the rules do not see it."""
    is_system = isinstance(raw, dict) and raw.get("role") == "system"
    return is_system and not raw.get("content") and bool(raw.keys() - {"role", "content"})


def _kind_of(kind: str, role: str) -> Kind:
    if kind == "tool_result":
        return "result"
    if role != "assistant":
        return "speech"
    if kind in _THINKING:
        return "reasoning"
    if kind in SERVER_CALLS or kind.endswith("_tool_result"):
        return "record"
    return "call" if kind == "tool_use" else "speech"
