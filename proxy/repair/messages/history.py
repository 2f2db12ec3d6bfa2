"""A Messages request under repair."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, takewhile
from typing import Any, cast

from ..before import ReachesAcross
from ..content import dig, is_text, listed, text_part, type_of, with_parts_edited, without_keys
from ..handles import Json, Result, Step, read_id
from ..items.history import ItemHistory
from ..items.item import Item, ItemCall
from ..items.removable import Found, piece_of
from ..items.turns import Turn
from ..markers import marked, marker_of
from ..pieces import Namer
from .handles import SERVER_CALLS, Block, Message, is_setting, read_message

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


class MessagesHistory(ItemHistory):
    key = "messages"
    items: list[Block]  # type: ignore[assignment]
    as_read: list[Block]  # type: ignore[assignment]

    @staticmethod
    def entries(request: Json) -> list[Any]:
        return cast(list[Any], request["messages"])

    @staticmethod
    def read_entry(entry: Any, index: int) -> list[Item]:
        return cast(list[Item], read_message(entry, index))

    def link_what_is_certain(self) -> None:
        self.open_start = dig(self.request, "thread", "type") == "continue"
        self.settings = [Message(raw, index) for index, raw in enumerate(self.entries(self.request)) if is_setting(raw)]
        self.has_strays = False
        latest: dict[str | None, ItemCall] = {}
        running: set[ItemCall] = set()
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

    def check_part_as_read(self, steps: Sequence[Step]) -> None:
        super().check_part_as_read(steps)
        pairs = self.server_pairs()
        if self.is_resumed and any(type_of(pair[0].raw) not in SERVER_CALLS for pair in pairs):
            raise ReachesAcross
        self._check_no_server_call_waits()

    def check_part_as_repaired(self) -> None:
        super().check_part_as_repaired()
        self._check_no_server_call_waits()  # what had closed its turn may be gone

    def _check_no_server_call_waits(self) -> None:
        unanswered = [pair[0] for pair in self.server_pairs() if not pair[1:]] if self.hints.open_end else []
        if unanswered and not self.open_turn().isdisjoint(unanswered):
            raise ReachesAcross

    def open_turn(self) -> set[Item]:
        """All since the user last said something."""
        return set(takewhile(lambda item: item.role != "user", reversed(self.items)))

    def speech(self, role: str, content: Any) -> Block:
        return Block(content, "speech", role, Message({"role": role}))

    def reasoning(self, text: str, before: Item) -> Item:
        block = {"type": "thinking", "thinking": text, "signature": ""}
        return Block(block, "reasoning", "assistant", cast(Block, before).home)

    def answer(self, call: ItemCall, text: str) -> Item:
        block = {"type": "tool_result", "tool_use_id": call.id, "content": text}
        return Block(block, "result", "tool", Message({"role": "user"}))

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

    def has_own_system(self) -> bool:
        return self.request.get("system") is not None

    def starts_a_reply(self, message: list[Item], follows_signed: bool) -> bool:
        """Some agents store a reply as one message for each block."""
        return not follows_signed or len(message) > 1

    def join_results(self, results: Sequence[Result]) -> None:
        """The last one says how the call ended."""
        first, last = cast(Block, results[0]), cast(Block, results[-1])
        first.raw = {**without_keys(first.raw, _OUTCOME), **{key: last.raw[key] for key in _OUTCOME if key in last.raw}}
        super().join_results(results)

    def is_paused(self, turn: Turn) -> bool:
        """User text would close the turn, and a server call that is still pending would then be refused."""
        records = [item for item in turn.said if item.kind == "record"]
        answered = {server_id(item) for item in records if type_of(item.raw) not in SERVER_CALLS}
        last = cast(Block, turn.said[-1])
        ends_unsaid = last.kind == "record" or (last.kind == "speech" and not all(map(is_text, last.written())))
        return ends_unsaid or any(server_id(item) not in answered for item in records)

    def remove(self, steps: Iterable[Step]) -> None:
        gone = set(steps)
        holder = None  # the last block that can take a cache marker
        for item in self.items:
            if item not in gone:
                holder = item if item.kind not in ("reasoning", "other") and not item.is_blank_speech else holder
            elif marker := next(filter(None, map(marker_of, item.written())), None):
                if holder:
                    *earlier, last = holder.written()
                    holder.set_written([*earlier, marked(last, marker)])
                elif self.is_resumed:
                    raise ReachesAcross
        super().remove(gone)

    def declare_tool(self, name: str, description: str) -> None:
        schema = {"type": "object", "properties": {}}
        self.set("tools", [{"name": name, "description": description, "input_schema": schema}])

    def edit_tools(self, edit: Callable[[Json, str], Json]) -> None:
        def edited(tool: Any) -> Any:
            if isinstance(tool, dict) and (new := edit(tool, "input_schema")) is not tool:
                self.report(None)
                return new
            return tool

        if (tools := with_parts_edited(self.request.get("tools"), edited)) is not self.request.get("tools"):
            self.set("tools", tools)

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
        namer = self.carried("items", Namer)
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
