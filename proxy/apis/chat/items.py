"""A chat message as items: its reasoning, its content and its calls."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from proxy.codec import Json, is_json_object
from proxy.history.content import (
    MEDIA_KINDS,
    THINKING_PARTS,
    as_content,
    as_list,
    dig,
    is_blank,
    join,
    listed,
    text_of,
    without_keys,
)
from proxy.history.item import Call, Item, Kind, unlink
from proxy.history.text_calls import TextCall, has_calls_in

from .call_lists import are_calls, calls_and_filler

REASONING_TEXT = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
REASONING_BLOCKS = (("reasoning_details", "text"), ("thinking_blocks", "thinking"))  # and the key of their text
REASONING = (*REASONING_TEXT, "reasoning_details", "reasoning_opaque", "thinking_blocks")
PREFILL_MARKS = ("prefix", "partial")
SKIP_SIGNATURE = "skip_thought_signature_validator"

_SPOKEN = ("refusal", "audio", "function_call")
_RARE = frozenset((*REASONING, *_SPOKEN))
_MAY_BE_SIGNED = frozenset(("reasoning_details", "reasoning_opaque", "thinking_blocks"))


class ChatItem(Item):
    __slots__ = ()

    key_of_calls = "tool_calls"
    call: "ChatCall | None"
    message: "ChatMessage"


class ChatMessage(ChatItem):
    """One entry of `messages`, which is also the item for its content. Beside reasoning or calls it may have none."""

    __slots__ = ("is_misshapen", "junk", "listed")

    def __init__(self, raw: Any, index: int | None = None) -> None:
        if isinstance(raw, dict) and isinstance(role := raw.get("role"), str):
            Item.__init__(self, raw, "result" if role == "tool" else "speech", role, index)
        else:
            Item.__init__(self, raw, "other", None, index)
        self.listed: Sequence[Json] | None = ()  # its calls as they are written; None if they must be written anew
        self.junk: Sequence[Any] = ()  # entries of tool_calls that hold nothing
        self.is_misshapen = False  # its tool_calls could not be read as they are

    def read(self) -> list[ChatItem]:
        """The items of an assistant message."""
        given = as_list(self.raw.get("tool_calls"))
        if are_calls(given):
            self.listed = given
        else:
            self.listed, self.junk = calls_and_filler(self.raw["tool_calls"])
            self.is_misshapen = bool(self.listed or self.junk)
        return self.items_with([ChatPart(each, "call", self) for each in self.listed])

    def items_with(self, calls: list[ChatItem]) -> list[ChatItem]:
        raw, content = self.raw, self.raw.get("content")
        if self.role != "assistant" or _RARE.isdisjoint(raw):
            return calls if calls and content in (None, "") else [self, *calls]
        thinks = any(raw.get(key) if calls else not is_blank(raw.get(key)) for key in REASONING)
        is_silent = content in (None, "") if calls else thinks and type(content) is not list and is_blank(content)
        own: list[ChatItem] = [] if is_silent and not self.has_payload(unknown_keys=False) else [self]
        return [ChatPart(None, "reasoning", self), *own, *calls] if thinks else [*own, *calls]

    def written(self, calls: list[Json]) -> Any:
        """The call list is built only here, so that editing many calls stays linear."""
        if self.listed is not None and len(self.listed) == len(calls) and all(map(operator.is_, self.listed, calls)):
            return self.raw
        entries = [*calls, *self.junk]
        return {**self.raw, "tool_calls": entries} if entries else without_keys(self.raw, ("tool_calls",))

    @property
    def content(self) -> Any:
        return self.raw.get("content") if self.role is not None else None

    def set_content(self, content: Any) -> None:
        if content is self.content and "content" in self.raw:
            return
        # api_content wins over content on replay, so a stale one would undo the repair.
        if "api_content" in self.raw and content != self.content:
            self.remove_keys(("api_content",))
        self.set("content", content)

    def remove_parts(self, goes: Callable[[Any], bool], has_calls: bool) -> None:
        if any(map(goes, listed(self.content))):
            self.set_content([part for part in self.content if not goes(part)] or (None if has_calls else ""))

    def remove_details(self, goes: Callable[[Any], bool]) -> bool:
        """From `reasoning_details`. True if any went."""
        if has_any := any(map(goes, details := listed(self.raw.get("reasoning_details")))):
            kept = [each for each in details if not goes(each)]
            self.set("reasoning_details", kept) if kept else self.remove_keys(("reasoning_details",))
        return has_any

    def has_payload(self, unknown_keys: bool = True) -> bool:
        return any(not is_blank(self.raw.get(key)) for key in _SPOKEN) or super().has_payload(unknown_keys)

    @property
    def is_signed(self) -> bool:
        """Whether it has reasoning with a signature, which may cover all that came before it."""
        raw = self.raw
        if self.role != "assistant" or (_MAY_BE_SIGNED.isdisjoint(raw) and type(raw.get("content")) is not list):
            return False
        blocks = (
            block for key in ("reasoning_details", "thinking_blocks", "content") for block in listed(raw.get(key))
        )
        return bool(raw.get("reasoning_opaque")) or any(map(is_signed_block, blocks))

    @property
    def single_keys(self) -> set[str]:
        held = {key for key in ("audio", "function_call", "extra_content") if self.raw.get(key)}
        return {*held, "signed"} if self.is_signed else held

    @property
    def stays_apart(self) -> bool:
        """One that declares tools may hold nothing else."""
        return bool(self.raw.get("tools"))

    @property
    def calls_otherwise(self) -> bool:
        return bool(self.role == "assistant" and self.raw.get("function_call")) or super().calls_otherwise

    def take_other_calls(self) -> list[TextCall]:
        if not isinstance(legacy := self.raw.get("function_call"), dict):
            return super().take_other_calls()
        self.remove_keys(("function_call",))
        return [TextCall.of(legacy), *super().take_other_calls()]

    @property
    def call_id(self) -> Any:
        return self.raw.get("tool_call_id")

    def set_call_id(self, call_id: str | None) -> None:
        self.set("tool_call_id", call_id)

    def sendable_content(self) -> Any:
        """Chat has few kinds of part, so data with a `type` is still data."""
        return as_content(self.content)


class ChatPart(ChatItem):
    """An entry of `tool_calls`, or all the reasoning in a message's keys."""

    __slots__ = ("message",)

    def __init__(self, raw: Any, kind: Kind, message: ChatMessage) -> None:
        Item.__init__(self, raw, kind, "assistant", message.index)
        self.message, self.sources = message, message.sources
        if kind == "call":
            self.call = ChatCall(self)

    @property
    def message_keys(self) -> Json:
        return self.message.message_keys

    @property
    def single_keys(self) -> set[str]:
        return self.message.single_keys

    @property
    def stays_apart(self) -> bool:
        return self.message.stays_apart

    @property
    def thought(self) -> str:
        return reasoning_in(self.message.raw) or "".join(text_of(self.message.raw.get(key)) for key in REASONING_TEXT)

    @property
    def calls_otherwise(self) -> bool:
        return any(has_calls_in(self.message.raw.get(key)) for key in REASONING_TEXT)

    def edit_thought(self, edit: Callable[[str], str]) -> bool:
        before = self.message.raw
        for key in REASONING_TEXT:
            if (text := text_of(before.get(key))) and (edited := edit(text)) != text:
                self.message.set(key, edited)
        return self.message.raw is not before

    @property
    def signature(self) -> Any:
        return self.message.is_signed


class ChatCall(Call):
    __slots__ = ()

    item: ChatItem

    def __init__(self, item: ChatPart) -> None:
        name, is_sound = _name_and_soundness(item.raw)
        Call.__init__(self, item, name, is_sound)

    @property
    def function(self) -> Json | None:
        function = self.item.raw.get("function")
        return function if isinstance(function, dict) else None

    def update_function(self, **values: Any) -> None:
        self.item.set("function", {**(self.function or {}), **values})
        self.name, self.sound = _name_and_soundness(self.item.raw)

    @property
    def arguments(self) -> Any:
        return dig(self.item.raw, "function", "arguments")

    def set_arguments(self, text: str) -> None:
        self.update_function(arguments=text)

    def set_name(self, name: str) -> None:
        self.update_function(name=name)

    @property
    def has_checked_name(self) -> bool:
        return self.function is not None


def _name_and_soundness(call: Json) -> tuple[str | None, bool]:
    function = call.get("function")
    holder, is_sound = call.get("custom") or call, True
    if isinstance(function, dict):
        holder, is_sound = function or holder, is_json_object(function.get("arguments"))
    name = holder.get("name") if isinstance(holder, dict) else None
    return name if isinstance(name, str) and name.strip() else None, is_sound


def calls_in(message: Json) -> list[tuple[str | None, str | None, Any]]:
    """The id, name and arguments of each. The usual form is read without the work of making items."""
    if not message.get("tool_calls"):
        return []
    try:
        found: list[tuple[str | None, str | None, Any]] = []
        for each in message["tool_calls"]:
            call_id, function = each["id"], each["function"]
            if not (str.strip(call_id) and str.strip(function["name"])):
                break
            found.append((call_id, function["name"], function["arguments"]))
        else:
            return found
    except (LookupError, TypeError):
        pass
    items = ChatMessage(message).read()
    made = [(item.call.id, item.call.name, item.call.arguments) for item in items if item.call]
    unlink(items)
    return made


def reasoning_in(message: Json) -> str | None:
    """The reasoning text that the client sent, under any of its names."""
    if message.keys().isdisjoint(REASONING):
        return None
    for key in REASONING_TEXT:
        if isinstance(text := message.get(key), str) and not is_blank(text):
            return text
    for key, field in REASONING_BLOCKS:
        if isinstance(blocks := message.get(key), list):
            texts = [dig(block, field) for block in blocks]
            if joined := join(text for text in texts if isinstance(text, str)):
                return str(joined)
    return None


def is_signed_block(block: Any) -> bool:
    if not isinstance(block, dict):
        return False
    return bool(block.get("signature") or (block.get("data") and block.get("type") not in MEDIA_KINDS))


def is_thinking_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in THINKING_PARTS


def google_signature(holder: Json) -> Any:
    return dig(holder, "extra_content", "google", "thought_signature")
