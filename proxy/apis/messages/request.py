"""A Messages request under repair."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, groupby, takewhile
from typing import Any, cast

from proxy.codec import Json, is_json_object, load_native
from proxy.history.content import (
    dig,
    is_text,
    listed,
    marked,
    marker_of,
    plain_text,
    read_id,
    text_part,
    type_of,
    united,
    without_keys,
)
from proxy.history.history import History
from proxy.history.item import Call, Item, Turn
from proxy.history.pieces import Found, Namer, piece_of
from proxy.history.text_calls import TextCall

from .items import SERVER_CALLS, Block, Message, is_setting, read_message

# What a block holds for the model. Its other keys are optional.
_ESSENTIAL_KEYS = {
    "text": ("text",),
    "image": ("source",),
    "tool_use": ("id", "name", "input"),
    "tool_result": ("tool_use_id", "content"),
    "thinking": ("thinking", "signature"),
}
_ESSENTIAL_TO_ANY = (*chain(*_ESSENTIAL_KEYS.values()), "data", "tool_name", "description", "input_schema")
_OUTCOME = ("is_error", "status")


class MessagesHistory(History):
    key, prompt_key = "messages", "system"
    items: list[Block]  # type: ignore[assignment]
    as_read: list[Block]  # type: ignore[assignment]

    @staticmethod
    def read_entry(entry: Any, index: int) -> list[Block]:
        return read_message(entry, index)

    def _read(self) -> None:
        super()._read()
        self.open_start = dig(self.request, "thread", "type") == "continue"
        self.settings = [Message(raw, index) for index, raw in enumerate(self.entries(self.request)) if is_setting(raw)]
        self.has_strays = False
        latest: dict[str | None, Call] = {}
        running: set[Call] = set()
        on_server: set[str | None] = set()
        for item in self.items:
            if item.call:
                latest[item.call.id] = item.call
            elif item.kind == "record":
                on_server.add(server_id(item))
            elif item.kind == "result":
                call_id = read_id(item.call_id)
                owner = latest.get(call_id) if call_id else None
                self.has_strays |= bool(call_id and not owner)
                if call_id and not owner and call_id in on_server and not item.is_seated:  # as GLM answers its own
                    item.kind, item.role = "record", item.home.raw["role"]
                elif owner and owner in running:
                    owner.add_update(item)
                elif owner and item.raw.get("status") == "running":
                    running.add(owner)
                elif self.open_start and not owner:
                    item.loose = True

    def reaches_across(self) -> bool:
        """A server tool's result may have its call in an earlier part, and its call a result in a later one."""
        pairs = self.server_pairs()
        if not self.at_start and any(type_of(pair[0].raw) not in SERVER_CALLS for pair in pairs):
            return True
        unanswered = [pair[0] for pair in pairs if not pair[1:]] if self.hints.open_end else []
        return bool(unanswered) and not self.open_turn().isdisjoint(unanswered)

    def open_turn(self) -> set[Item]:
        """All since the user last said something."""
        return set(takewhile(lambda item: item.role != "user", reversed(self.items)))

    def speech(self, role: str, content: Any) -> Block:
        return Block(content, "speech", role, Message({"role": role}))

    def add_reasoning(self, said: list[Item], text: str) -> bool:
        block = {"type": "thinking", "thinking": text, "signature": ""}
        said.insert(0, Block(block, "reasoning", "assistant", cast(Block, said[0]).home))
        return True

    def new_call(self, call: TextCall, beside: Item) -> Item:
        given = load_native(call.arguments) if is_json_object(call.arguments) else call.arguments
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": given}
        return Block(block, "call", "assistant", cast(Block, beside).home)

    def answer(self, call: Call, text: str) -> Item | None:
        if call.item in self._declined:
            return None
        block = {"type": "tool_result", "tool_use_id": call.id, "content": text}
        block |= {key: call.raw[key] for key in ("toolset_name",) if key in call.raw}  # a result has to repeat it
        return Block(block, "result", "tool", Message({"role": "user"}))

    @cached_property
    def _declined(self) -> set[Item]:
        """What stands before a message's last `fallback` block is from a model that declined. No call there ran."""
        blocks = (item for item in self.as_read if item.kind == "speech" and item.block is not None)
        last = {item.index: item.block or 0 for item in blocks if "fallback" in map(type_of, listed(item.content))}
        return {item for item in self.as_read if (item.block or 0) < last.get(item.index, 0)}

    def seat_results(self, turn: Turn) -> None:
        """They open the user message that follows the turn, or get one of their own."""
        behind = cast(list[Block], [*turn.results, *turn.rest[:1]])
        start = turn.said[-1].index or 0
        homes = [each.home for each in behind if each.role in ("tool", "user") and each.is_seated]
        home = min(
            (each for each in homes if each.index is not None and each.index > start),
            key=lambda each: each.index or 0,
            default=Message({"role": "user"}),
        )
        for each in behind[: len(turn.results)]:
            each.home = home

    def merge(self, items: list[Item]) -> list[Item]:
        blocks = cast(list[Block], items)
        blocks[0].home.raw = united(each.home.raw for each in blocks)
        for each in blocks:
            each.home = blocks[0].home
        return items

    def make_user_text(self, items: list[Item], label: str) -> list[Item]:
        first = cast(Block, items[0])
        home = Message({"role": "user"}, first.home.index)  # a user message takes none of a system message's keys
        # The same text for a string and for its one block, since agents send now the one and now the other.
        opening, *rest = first.written() or [None]
        if isinstance(first.content, str):
            first.set_content(f"{label}\n\n{first.content}")
        elif isinstance(opening, dict) and is_text(opening):
            first.set_content([{**opening, "text": f"{label}\n\n{opening['text']}"}, *rest])
        elif first.kind == "speech":
            first.set_content([text_part(label), *first.written()])
        for each in cast(list[Block], items):
            each.role, each.home = each.role if each.kind == "result" else "user", home
        return items

    def may_open_with_system(self, is_refused: bool) -> bool:
        return not is_refused and self.prompt is None

    @staticmethod
    def split_prompt(prompt: Any) -> tuple[Any, Any]:
        """Claude Code's opening block changes with each request. Only in `system` does llama-server allow for that."""
        if isinstance(prompt, list) and plain_text(prompt[:1]).startswith("x-anthropic-billing-header:"):
            return prompt[1:], prompt[:1]
        return prompt, None

    def join_results(self, results: list[Item]) -> None:
        """The last one says how the call ended."""
        first, last = cast(Block, results[0]), cast(Block, results[-1])
        first.raw = {**without_keys(first.raw, _OUTCOME), **{key: last.raw[key] for key in _OUTCOME if key in last.raw}}
        super().join_results(results)

    @staticmethod
    def is_stored(request: Json) -> bool:
        return bool(request.get("thread"))

    def is_prefill(self, item: Item) -> bool:
        """With one of these tokens, the last message is the provider's own unfinished reply."""
        has_token = dig(self.request, "resumption", "token") or self.request.get("fallback_credit_token")
        return bool(has_token) and item.index == self.length - 1 and item.role == "assistant"

    def is_paused(self, said: list[Item]) -> bool:
        """User text would close the turn, and a server call that is still pending would then be refused."""
        if self.is_prefill(said[-1]) or (self.request.get("compaction") and said[-1].index == self.length - 1):
            return True
        records = [item for item in said if item.kind == "record"]
        answered = {server_id(item) for item in records if type_of(item.raw) not in SERVER_CALLS}
        last = cast(Block, said[-1])
        ends_unsaid = last.kind == "record" or (last.kind == "speech" and not all(map(is_text, last.written())))
        return ends_unsaid or any(server_id(item) not in answered for item in records)

    def remove(self, items: Iterable[Item]) -> None:
        gone = set(items)
        holder = None  # the last block that can take a cache marker
        for item in self.items:
            if item not in gone:
                holder = item if item.kind not in ("reasoning", "other") and not item.is_blank_speech else holder
            elif marker := next(
                filter(None, map(marker_of, [*item.written(), item.is_blank_speech and item.home.raw])), None
            ):
                if holder:
                    *earlier, last = holder.written()
                    holder.set_written([*earlier, marked(last, marker)])
                elif not self.at_start:
                    self.need_whole()
        super().remove(gone)

    def declare_tool(self, name: str, description: str) -> None:
        schema = {"type": "object", "properties": {}}
        self.set("tools", [{"name": name, "description": description, "input_schema": schema}])

    @staticmethod
    def with_tool_edited(tool: Json, edit: Callable[[Json, str], Json]) -> Json:
        return edit(tool, "input_schema")

    def server_pairs(self) -> list[list[Block]]:
        """Each server call with its results, and each result that has no call."""
        pairs: list[list[Block]] = []
        latest: dict[str | None, list[Block]] = {}
        for item in self.items:
            if item.kind == "record":
                if type_of(item.raw) in SERVER_CALLS or server_id(item) not in latest:
                    pairs.append([])
                    latest[server_id(item)] = pairs[-1]
                latest[server_id(item)].append(item)
        return pairs

    def find_removable(self) -> Found:
        yield from super().find_removable()
        namer = self.state("items", Namer)
        for pair in self.server_pairs():
            yield piece_of("unsupported-item", namer, {"id": server_id(pair[0])}, list(pair))

    def extra_keys(self) -> Iterator[tuple[int, str]]:
        for each in (*self.tools(), *listed(self.request.get("system"))):
            if isinstance(each, dict) and type_of(each) in ("", "custom", "text"):
                yield from ((0, f"part.{key}") for key in each if key not in essential_keys(each))
        for item in self.items:
            keys = [f"{item.home.raw['role']}.{key}" for key in item.message_keys if key not in ("role", "content")]
            for block in item.written() if item.kind != "other" else ():
                for each in (block, *inner_blocks(block)):
                    if type_of(each) in _ESSENTIAL_KEYS:
                        keys += [f"part.{key}" for key in each if key not in (*essential_keys(each), *_OUTCOME)]
            yield from ((item.index or 0, key) for key in keys)

    def finished(self) -> tuple[Json, tuple[tuple[int, ...], ...]]:
        written: list[tuple[Any, tuple[int, ...]]] = []
        settings = self.settings[::-1]
        for home, group in groupby(self.items, lambda item: item.home):
            while settings and home.index is not None and (settings[-1].index or 0) < home.index:
                written.append(_as_it_came(settings.pop()))
            blocks = list(group)
            indexes = (each for each in (home.index, *(block.index for block in blocks)) if each is not None)
            written.append((home.written(blocks), tuple(dict.fromkeys(indexes))))
        written += map(_as_it_came, reversed(settings))
        return {**self.request, "messages": [each for each, _ in written]}, tuple(each for _, each in written)


def essential_keys(block: Json) -> set[str]:
    """Of a block or a tool. Those of a type that we do not know keep whatever any other needs."""
    return {"type", *_ESSENTIAL_KEYS.get(type_of(block), _ESSENTIAL_TO_ANY)}


def inner_blocks(block: Any) -> list[Any]:
    inner = block.get("content") if type_of(block) == "tool_result" else None
    return inner if isinstance(inner, list) else []


def server_id(record: Item) -> str | None:
    return read_id(record.raw.get("id" if type_of(record.raw) in SERVER_CALLS else "tool_use_id"))


def _as_it_came(message: Message) -> tuple[Any, tuple[int, ...]]:
    return message.raw, (message.index or 0,)
