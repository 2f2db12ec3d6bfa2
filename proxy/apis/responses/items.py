"""The entries of `input`, and the outputs among them whose call is certain."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from proxy.codec import is_json_object, to_text
from proxy.history.content import SYSTEM_ROLES, is_blank, plain_text, read_id, type_of, with_parts_edited
from proxy.history.item import Call, Item, Kind

# For each kind of call that the client carries out, the kind of its output.
OUTPUT_OF = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "local_shell_call": "function_call_output",  # as Codex answers it
    "shell_call": "shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "computer_call": "computer_call_output",
    "tool_search_call": "tool_search_output",
    "video_read_call": "video_read_call_output",
    "video_metadata_call": "video_metadata_call_output",
}
TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output", "local_shell_call_output")
NAMED_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = {*OUTPUT_OF.values(), *TEXT_OUTPUTS}
_ROLES = ("user", "assistant", *SYSTEM_ROLES)
_BOOKKEEPING = ("type", "id", "call_id")


class InputItem(Item):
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
    def call_id(self) -> Any:
        if self.kind == "other":
            return None
        return self.raw.get("call_id", self.id if self.type == "local_shell_call_output" else None)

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
        """OpenAI checks that by its id. A reference may stand for such reasoning."""
        return bool(self.is_bound and self.id) or is_reference(self.raw)

    def set_thought(self, text: str) -> None:
        self.set("content", [{"type": "reasoning_text", "text": text}])

    def set_call_id(self, call_id: str | None) -> None:
        self.set("call_id", call_id)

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


class ResponsesCall(Call):
    __slots__ = ()

    id_key = "call_id"
    item: InputItem

    def __init__(self, item: InputItem) -> None:
        is_sound = item.type != "function_call" or is_json_object(item.raw.get("arguments"))
        super().__init__(item, item.raw.get("name"), is_sound)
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


def role_of(entry: Any) -> str | None:
    return _kind_and_role(entry, type_of(entry))[1]


def _kind_and_role(raw: Any, kind: str) -> tuple[Kind, str | None]:
    if kind in ("message", "") and isinstance(raw, dict):
        return ("speech", raw["role"]) if raw.get("role") in _ROLES else ("other", None)
    is_hosted = kind.startswith("video_") or (kind.startswith("tool_search") and not raw.get("call_id"))
    if is_hosted and raw.get("execution") != "client":
        return "record", "assistant"
    if kind in _OUTPUTS:
        return ("record", "assistant") if raw.get("execution") == "server" else ("result", "tool")
    if kind in OUTPUT_OF:
        return "record" if raw.get("execution") == "server" else "call", "assistant"
    if kind == "reasoning":
        return "reasoning", "assistant"
    return ("record", "assistant") if kind.endswith("_call") or kind == "mcp_list_tools" else ("other", None)


def link_what_is_certain(items: Sequence[InputItem], open_start: bool) -> bool:
    """Pairing must not guess about these. Returns whether any output names something that is no earlier call."""
    has_strays = False
    waiting: dict[str | None, deque[Call]] = {}  # of the latest turn with this id, those without an output yet
    latest: dict[str | None, Call] = {}
    early: dict[str | None, InputItem] = {}  # outputs of a fixed form that came before their call
    turn: set[Call] = set()
    recent: list[Call] = []  # since the user last spoke
    for item in items:
        if turn and item.role != "assistant":
            turn = set()
        if call := item.call:
            if latest.get(call.id) not in turn:
                waiting[call.id] = deque()
            if call.id in early and not (call.is_paired_by_guess or call.is_open):
                call.link(early.pop(call.id))
            else:
                waiting[call.id].append(call)
            latest[call.id] = call
            turn.add(call)
            recent.append(call)
        elif item.kind == "result":
            call_id = read_id(item.call_id)
            if call_id in latest and (call_id or not item.holds_text):
                _settle(item, waiting[call_id], latest[call_id])
                continue
            has_strays |= bool(call_id or item.tool_name or not item.holds_text)
            if open_start:
                item.loose = True
            elif not item.holds_text:
                early[call_id] = item
        elif item.role == "user":
            recent = []
        elif is_reference(item.raw):  # it may stand for a call, or for the output of one
            open_start = True
            for each in recent:
                each.may_be_answered = True
            recent = []
    if has_strays:
        _find_standalone_outputs(items)
    return has_strays


def _settle(output: InputItem, waiting: deque[Call], latest: Call) -> None:
    is_first, call = (True, waiting.popleft()) if waiting else (False, latest)
    # Codex's scripts report their progress in further outputs for one custom call.
    if call.is_open or (not is_first and type_of(call.raw) == "custom_tool_call"):
        call.add_update(output)
    elif not (call.is_paired_by_guess and output.holds_text):
        is_repeat = bool(call.results) and call.results[0].content == output.content
        call.link(output) if is_first or is_repeat else call.add_update(output)


def _find_standalone_outputs(items: Sequence[InputItem]) -> None:
    """An output with a name and no id is a message from a tool, unless a call of that name is waiting for it."""
    unanswered: dict[object, Call] = {}
    named: list[InputItem] = []

    def settle() -> None:
        names = {each.name for each in unanswered.values()}
        for each in named:
            each.loose = each.loose or each.tool_name not in names
        unanswered.clear()
        named.clear()

    answering = False
    for item in items:
        if item.role == "user" or (answering and item.call):
            settle()
            answering = False
        if item.call and not item.call.is_open:
            unanswered[item.call.id or item] = item.call
        elif item.kind == "result":
            answering = True
            if call_id := read_id(item.call_id):
                unanswered.pop(call_id, None)
            elif item.holds_text and isinstance(item.tool_name, str) and item.tool_name:
                named.append(item)
    settle()
