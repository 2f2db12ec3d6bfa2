"""The entries of `input`."""

from typing import Any

from ..codec import to_text
from ..content import is_blank, plain_text, type_of, with_parts_edited
from ..handles import SYSTEM_ROLES, Json, is_json_object
from ..items.item import Item, ItemCall, Kind

# For each kind of call that the client carries out, the kind of its output.
OUTPUT_OF = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "local_shell_call": "function_call_output",  # as Codex answers it
    "shell_call": "shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "computer_call": "computer_call_output",
    "tool_search_call": "tool_search_output",
}
TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output", "local_shell_call_output")
NAMED_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = {*OUTPUT_OF.values(), *TEXT_OUTPUTS}
_ROLES = ("user", "assistant", *SYSTEM_ROLES)
_BOOKKEEPING = ("type", "id", "call_id")


class Entry(Item):
    __slots__ = ("type",)

    def __init__(self, raw: Any, index: int | None = None) -> None:
        self.type = type_of(raw)
        super().__init__(raw, *_kind_and_role(raw, self.type), index)
        if self.kind == "call":
            self.call = ResponsesCall(self)

    @property
    def id(self) -> Any:
        """The item's own, which is not its `call_id`."""
        return self.raw.get("id") if self.kind != "other" else None

    @property
    def holds_text(self) -> bool:
        """An output of another kind has a fixed structure."""
        return self.type in TEXT_OUTPUTS

    @property
    def content(self) -> Any:
        if self.kind == "result":
            if self.holds_text:
                return self.raw.get("output")
            return to_text({key: value for key, value in self.raw.items() if key not in _BOOKKEEPING})
        return self.raw.get("content") if self.kind == "speech" else None

    @property
    def message_keys(self) -> Json:
        return self.raw if self.kind == "speech" else {}

    @property
    def call_id(self) -> Any:
        if self.kind == "other":
            return None
        return self.raw.get("call_id", self.id if self.type == "local_shell_call_output" else None)

    @property
    def tool_name(self) -> Any:
        return self.raw.get("name")

    @property
    def thought(self) -> str:
        return plain_text(self.raw.get("content"))

    @property
    def signature(self) -> Any:
        return self.raw.get("encrypted_content")

    @property
    def is_plain(self) -> bool:
        return bool(self.raw.get("content"))

    @property
    def is_bound(self) -> bool:
        return self.kind == "reasoning" and bool(self.signature or (self.id and not self.thought))

    @property
    def needs_next(self) -> bool:
        """A reference may stand for such reasoning."""
        return self.is_bound or is_reference(self.raw)

    def set_thought(self, text: str) -> None:
        self.set("content", [{"type": "reasoning_text", "text": text}])

    def set_call_id(self, call_id: str | None) -> None:
        self.set("call_id", call_id)

    def set_tool_name(self, name: str) -> None:
        self.set("name", name)

    def set_role(self, role: str) -> None:
        self.role = role
        self.set("role", role)

    def set_type(self, kind: str) -> None:
        self.type = kind
        self.set("type", kind)

    @property
    def text_type(self) -> str:
        return "output_text" if self.role == "assistant" else "input_text"

    def set_content(self, content: Any) -> None:
        """The shared helpers write text parts as the other APIs do."""
        content = with_parts_edited(content, lambda p: {**p, "type": self.text_type} if type_of(p) == "text" else p)
        if self.kind == "speech" or self.holds_text:
            self.set("output" if self.kind == "result" else "content", content)


class ResponsesCall(ItemCall):
    __slots__ = ()

    id_key = "call_id"
    item: Entry

    def __init__(self, item: Entry) -> None:
        super().__init__(item)
        self.sound = item.type != "function_call" or is_json_object(self.arguments)
        self.is_open = item.raw.get("async") is True

    @property
    def arguments(self) -> Any:
        """The input of any other kind of call is not ours to parse."""
        return self.raw.get("arguments") if self.item.type == "function_call" else None

    @property
    def has_checked_name(self) -> bool:
        return self.item.type in NAMED_CALLS

    @property
    def is_hollow(self) -> bool:
        return super().is_hollow and is_blank(self.raw.get("input"))

    @property
    def is_paired_by_guess(self) -> bool:
        return OUTPUT_OF[self.item.type] in TEXT_OUTPUTS

    def set_arguments(self, text: str) -> None:
        self.item.set("arguments", text)
        self.sound = is_json_object(text)


def is_reference(raw: Any) -> bool:
    """Its `type` is optional."""
    return isinstance(raw, dict) and raw.get("type") in ("item_reference", None) and "id" in raw and "role" not in raw


def role_of(raw: Any) -> str | None:
    return _kind_and_role(raw, type_of(raw))[1]


def _kind_and_role(raw: Any, kind: str) -> tuple[Kind, str | None]:
    if kind in ("message", "") and isinstance(raw, dict):
        return ("speech", raw["role"]) if raw.get("role") in _ROLES else ("other", None)
    if kind.startswith("tool_search") and raw.get("execution") != "client" and not raw.get("call_id"):
        return "record", "assistant"
    if kind in _OUTPUTS:
        return ("record", "assistant") if raw.get("execution") == "server" else ("result", "tool")
    if kind in OUTPUT_OF:
        return "record" if raw.get("execution") == "server" else "call", "assistant"
    if kind == "reasoning":
        return "reasoning", "assistant"
    return ("record", "assistant") if kind.endswith("_call") or kind == "mcp_list_tools" else ("other", None)
