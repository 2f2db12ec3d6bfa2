"""A chat request under repair."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any, cast

from proxy.codec import Json
from proxy.history.builders import result, tool
from proxy.history.content import (
    dig,
    is_blank,
    listed,
    marked,
    marker_of,
    text_of,
    text_part,
    type_of,
    without_blank_parts,
)
from proxy.history.history import History
from proxy.history.ids import SIGNATURE_MARK
from proxy.history.item import Call, Item, in_messages
from proxy.history.pieces import Found, Namer, piece_of
from proxy.history.text_calls import TextCall

from .items import (
    PREFILL_MARKS,
    REASONING,
    REASONING_TEXT,
    SKIP_SIGNATURE,
    ChatCall,
    ChatItem,
    ChatMessage,
    ChatPart,
    google_signature,
    is_signed_block,
    is_thinking_part,
)
from .merging import merge_into_first

_USUAL_KEYS = {"role", "content", "tool_calls", "tool_call_id", "function_call", "audio", "tools", *PREFILL_MARKS}
_SIGNED_KEYS = {*REASONING, "extra_content"} - {*REASONING_TEXT}
_USUAL_CALL_KEYS = {"id", "type", "function", "custom", "extra_content"}


class ChatHistory(History):
    key = "messages"
    turn_is_message = True
    items: list[ChatItem]  # type: ignore[assignment]
    calls: list[ChatCall]  # type: ignore[assignment]

    @staticmethod
    def read_entry(entry: Any, index: int) -> list[ChatItem]:
        message = ChatMessage(entry, index)
        return message.read() if message.role == "assistant" else [message]

    def finished(self) -> tuple[Json, tuple[tuple[int, ...], ...]]:
        groups = self.messages(all_kinds=True)
        entries = [message.written([each.item.raw for each in calls]) for message, calls in groups]
        return {**self.request, "messages": entries}, tuple([message.sources for message, _ in groups])

    def messages(self, all_kinds: bool = False) -> list[tuple[ChatMessage, list[ChatCall]]]:
        """Those that have a role, each with its calls."""
        groups: list[tuple[ChatMessage, list[ChatCall]]] = []
        last, calls = None, list[ChatCall]()
        for item in self.items:
            if (message := item.message) is not last and (all_kinds or item.role is not None):
                last, calls = message, []
                groups.append((message, calls))
            if item.call:
                calls.append(item.call)
        return groups

    def editing(self) -> Iterator[tuple[ChatMessage, list[ChatCall]]]:
        """The same, for changes that can give a message content or reasoning, or take that away."""
        changed = set()
        for message, calls in self.messages():
            before = message.raw
            yield message, calls
            if message.raw is not before:
                changed.add(message)
        if changed:
            groups = ((each[0].message, each) for each in in_messages(self.items))
            self.items = [item for m, each in groups for item in (m.items_with(_calls(each)) if m in changed else each)]

    def signed_replies(self) -> set[int | None]:
        holders = [item.message for item in self.items if item.role == "assistant" and not item.call]
        return {message.index for message in holders if message.is_signed}

    def is_prefill(self, item: Item) -> bool:
        return item.message is self.items[-1].message and _ends_on_prefill(self.request, self.length)

    @classmethod
    def trailing_empties(cls, request: Json, end: int | None = None) -> int:
        count = super().trailing_empties(request, end)
        return 0 if count and _ends_on_prefill(request, len(request["messages"]) if end is None else end) else count

    def lacks_reasoning(self, said: list[Item]) -> bool:
        return is_blank(text_of(said[0].message_keys.get("reasoning_content")))

    def add_reasoning(self, said: list[Item], text: str) -> bool:
        message = cast(ChatItem, said[0]).message
        if is_blank(text) and text_of(message.raw.get("reasoning_content")):
            return False
        message.set("reasoning_content", text)
        if said[0].kind != "reasoning":
            said.insert(0, ChatPart(None, "reasoning", message))
        return True

    def fill_content(self, reasoning: Item) -> bool:
        message = cast(ChatItem, reasoning).message
        if lacks_it := not isinstance(message.content, str):
            message.set_content("")
        return lacks_it

    def tool_holders(self) -> list[Item]:
        """Kimi K3 also takes them in a message, so that adding one leaves the cached prefix alone."""
        return list(dict.fromkeys(item.message for item in self.items if "tools" in item.message_keys))

    @staticmethod
    def with_tool_edited(tool: Json, edit: Callable[[Json, str], Json]) -> Json:
        old = tool.get("function")
        return (
            {**tool, "function": new} if isinstance(old, dict) and (new := edit(old, "parameters")) is not old else tool
        )

    def tool_names(self) -> set[str]:
        functions = [each.get("function") for each in self.tools() if isinstance(each, dict)]
        return {each["name"] for each in functions if isinstance(each, dict) and isinstance(each.get("name"), str)}

    def declare_tool(self, name: str, description: str) -> None:
        self.set("tools", [tool(name, description)])

    def speech(self, role: str, content: Any) -> ChatMessage:
        return ChatMessage({"role": role, "content": content})

    def new_call(self, call: TextCall, beside: Item) -> Item:
        raw = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        return ChatPart(raw, "call", cast(ChatItem, beside).message)

    def add_calls(self, said: list[Item], calls: list[Item]) -> None:
        """Beside calls, even blank content is an item."""
        said[:] = cast(ChatItem, said[0]).message.items_with(_calls(cast(list[ChatItem], [*said, *calls])))

    def answer(self, call: Call, text: str) -> Item:
        return ChatMessage(result(call.id or "", text))

    def set_apart(self, item: Item) -> None:
        part = cast(ChatPart, item)
        part.message = self.speech("assistant", None if part.message.content is None else "")
        part.message.index, part.sources = part.index, ()

    def merge(self, items: list[Item]) -> list[Item]:
        own = cast(list[ChatItem], items)
        messages = list(dict.fromkeys(item.message for item in own))
        merge_into_first(messages, _calls(own))
        return [*messages[0].items_with(_calls(own))]

    def join_results(self, results: list[Item]) -> None:
        for each in results:
            if not is_blank(each.content):
                each.set_content(each.sendable_content())
        self.merge(results)

    def remove(self, items: Iterable[Item]) -> None:
        """A message that loses only calls stays, for its other keys."""
        gone, kept = set(items), list[ChatItem]()
        touched = {item.message for item in gone}
        for message, group in groupby(self.items, attrgetter("message")):
            if message not in touched:
                kept += group
                continue
            own = list(group)
            if len(left := [item for item in own if item not in gone]) == len(own):
                kept += own
            elif left or all(item.call for item in own):
                if message in gone and message.content not in (None, ""):
                    homeless = without_blank_parts(listed(message.content))[1]
                    message.set_content(None if _calls(left) and is_blank(message.content) else "")
                    message.raw = marked(message.raw, homeless)
                if own[0].kind == "reasoning" and own[0] in gone:
                    message.remove_keys(REASONING)
                kept += message.items_with(_calls(left))
            elif kept:
                _pass_marker_back(message, kept[-1].message)
        self.items = kept
        self.list_calls()

    def find_reasoning(self, signatures: Namer, thoughts: Namer) -> Found:
        """One piece for each message, because a provider wants a turn's blocks all or not at all."""
        for message, calls in self.messages():
            if message.role == "assistant":
                if values := _signed_values(message, calls):
                    yield piece_of("refused-signature", signatures, values, [message])
                if values := _reasoning_values(message):
                    yield piece_of("refused-reasoning", thoughts, values, [message])

    def remove_reasoning(self, holders: list[Item], signed_only: bool) -> None:
        chosen = set(holders)
        for message, calls in self.editing():
            if message in chosen:
                if signed_only:
                    _unsign(message, calls)
                else:
                    message.remove_parts(is_thinking_part, bool(calls))
                    message.remove_keys(REASONING)
                self.report(message)

    def extra_keys(self) -> Iterator[tuple[int, str]]:
        """Signed reasoning has a rule of its own."""
        for message, calls in self.messages():
            keys = [key for key in message.raw if key not in _USUAL_KEYS and key not in _SIGNED_KEYS]
            keys += [f"call.{key}" for each in calls for key in each.raw if key not in _USUAL_CALL_KEYS]
            for part in listed(message.content):
                if type_of(part) == "text":
                    keys += [f"part.{key}" for key in part if key not in ("type", "text")]
                elif marker_of(part):
                    keys.append("part.cache_control")
            yield from ((message.index or 0, key) for key in keys)


def _calls(items: list[ChatItem]) -> list[ChatItem]:
    return [item for item in items if item.call]


def _ends_on_prefill(request: Json, end: int) -> bool:
    """Whether the client asks for the last of its first `end` messages to be continued."""
    if not end or dig(last := request["messages"][end - 1], "role") != "assistant":
        return False
    return bool(request.get("continue_final_message")) or any(last.get(mark) for mark in PREFILL_MARKS)


def _pass_marker_back(dropped: ChatMessage, before: ChatMessage) -> None:
    """It keeps its form where it can, because a server may read only the one on a part or the one on a message."""
    parts = dropped.content if isinstance(dropped.content, list) else []
    on_part, content = next(filter(None, map(marker_of, reversed(parts))), None), before.content
    if on_part and isinstance(content, str | list) and not is_blank(content):
        *earlier, last = content if isinstance(content, list) else [text_part(content)]
        before.set_content([*earlier, marked(last, on_part)])
    elif before.role and (marker := on_part or marker_of(dropped.raw)):
        before.raw = marked(before.raw, marker)


def _has_real_signature(call: ChatCall) -> bool:
    return google_signature(call.raw) not in (None, "", SKIP_SIGNATURE) or SIGNATURE_MARK in (call.id or "")


def _signed_values(holder: ChatMessage, calls: list[ChatCall]) -> Json:
    message = holder.raw
    details = message.get("reasoning_details")
    values = {
        "opaque": message.get("reasoning_opaque"),
        "blocks": message.get("thinking_blocks"),  # one without its signature is refused too
        "details": list(filter(is_signed_block, details)) if isinstance(details, list) else None,
        "parts": [part for part in listed(holder.content) if is_thinking_part(part) and is_signed_block(part)],
        "google": google_signature(message),
        "calls": [google_signature(each.raw) or each.id for each in calls if _has_real_signature(each)],
    }
    return {key: value for key, value in values.items() if value}


def _reasoning_values(holder: ChatMessage) -> Json:
    values = {key: holder.raw[key] for key in REASONING if key in holder.raw}
    parts = list(filter(is_thinking_part, listed(holder.content)))
    return values if is_blank(parts) else {**values, "parts": parts}


def _unsign(message: ChatMessage, calls: list[ChatCall]) -> None:
    message.remove_parts(lambda part: is_thinking_part(part) and is_signed_block(part), bool(calls))
    message.remove_details(is_signed_block)
    message.remove_keys(("reasoning_opaque", "thinking_blocks"))
    if google_signature(message.raw):
        message.remove_keys(("extra_content",))
    for each in filter(_has_real_signature, calls):
        if google_signature(each.raw):
            each.item.set("extra_content", {"google": {"thought_signature": SKIP_SIGNATURE}})
        if each.id and SIGNATURE_MARK in each.id:
            each.set_id(each.id.partition(SIGNATURE_MARK)[0] or "call")
