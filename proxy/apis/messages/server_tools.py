"""The rules for tools that the provider runs or looks up itself."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, cast

from proxy.codec import recursing, to_text
from proxy.history.builders import assistant, tool_result, tool_use, user
from proxy.history.content import (
    MARKER,
    dig,
    joined_text,
    marked,
    marker_of,
    text_of,
    text_part,
    type_of,
)
from proxy.history.history import History
from proxy.history.item import Item, in_messages
from proxy.history.media import note_for
from proxy.history.text_calls import TextCall
from proxy.rules import media
from proxy.rules.rule import Cure, Guess, Options, option, rule, same_as, to_remove

from .as_text import UnreadPartOptions
from .items import SERVER_CALLS, Block
from .request import MessagesHistory, server_id

_CLAUDES_ID = re.compile(r"srvtoolu_[a-zA-Z0-9_]+")
_SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}}
_FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
_REFERENCE = {"type": "tool_reference", "tool_name": "gone"}


class BrokenServerCallOptions(Options):
    foreign: bool = option(False, "Also drop whole pairs whose id shows that Claude did not make them.")


@rule(
    "A call of a tool that the provider runs itself has lost its result, or such a result its call.",
    "unmatched call(s) or result(s) of the provider's own tools were dropped",
    {"messages": [user(), assistant([text_part("Searching."), _SEARCH]), user("Go on")]},
    stage="structure", lossy=True, again_after="trailing-assistant", everywhere=False, damage=True, scope="model", local=True,
    guesses=[Guess(loses=True)],
    cures=[
        Cure("Claude", "`web_search` tool use with id X «was found without a corresponding» `web_search_tool_result` block"),
        Cure("Claude", "messages.N.content.N.«server_tool_use.id: String should match pattern» '^srvtoolu_[a-zA-Z0-9_]+$'", {"foreign": True}),
    ],
)  # fmt: skip
def broken_server_call(history: MessagesHistory, options: BrokenServerCallOptions) -> None:
    """The half that is left is dropped, and the text around it stays. A call may still be pending until the user says
    something."""
    pairs = history.server_pairs()
    pending = history.open_turn() if pairs else set()
    gone: list[Item] = []
    for pair in pairs:
        kind = type_of(pair[0].raw)
        is_whole = (len(pair) > 1 or pair[0] in pending) if kind in SERVER_CALLS else history.open_start
        is_foreign = kind == "server_tool_use" and not _CLAUDES_ID.fullmatch(server_id(pair[0]) or "")
        if not is_whole or (is_foreign and options.foreign):
            gone += pair
    _drop_with_citations(history, gone)


class UnreadServerCallOptions(Options):
    keep: Sequence[str] = option((), "The types of result that the server does read.")


@rule(
    "The history has a call of a tool that the provider ran itself, which the server leaves out without an error.",
    "call(s) of the provider's own tools were sent as plain calls",
    {"messages": [user(), assistant([_SEARCH, _FOUND, text_part("Nothing.")]), user("Go on")]},
    stage="in place", everywhere=False, lossy=True, scope="model", local=True,
)  # fmt: skip
def unread_server_call(history: MessagesHistory, options: UnreadServerCallOptions) -> None:
    """The call and its result become those of a plain tool. What is encrypted goes, and a file becomes a note."""
    pairs = [each for each in history.server_pairs() if each[1:] and type_of(each[1].raw) not in options.keep]
    if not pairs:
        return
    plain: dict[Item, Item] = {}
    for asked, *answers in pairs:
        history.report(asked)
        plain[asked] = made = history.new_call(TextCall.of(asked.raw), asked)
        for each in answers:
            content = each.raw.get("content")
            text = text_of(content) or joined_text(content) or to_text(recursing(_readable, content))
            if made.call and (answer := history.answer(made.call, text)):
                answer.raw |= {key: each.raw[key] for key in ("is_error", MARKER) if key in each.raw}
                made.call.link(answer)
                plain[each] = answer
    items: list[Block] = []
    for message in in_messages(history.items):
        new = [cast(Block, plain.get(item, item)) for item in message]
        # The client's results follow the whole message, so it cannot be cut.
        items += sorted(new, key=lambda item: item.kind == "result") if any(item.call for item in message) else new
    for item, following in reversed(list(pairwise(items))):
        if item.kind == following.kind == "result" and item.index is None:
            item.home = following.home
    history.items = items
    history.list_calls()


def _readable(value: Any) -> Any:
    if type_of(dig(value, "source")) == "base64" and type_of(value):
        return note_for(value, UnreadPartOptions().note)["text"]
    if isinstance(value, dict):
        return {key: _readable(each) for key, each in value.items() if not key.startswith("encrypted_")}
    return list(map(_readable, value)) if isinstance(value, list) else value


@same_as(media.unsupported_item, local=True)
def unsupported_item(history: MessagesHistory, options: media.UnsupportedItemOptions) -> None:
    """A server tool's call and result are dropped, with the citations of that result. The text stays."""
    _drop_with_citations(history, [item for _, items in to_remove(history, options) for item in items])


def _drop_with_citations(history: MessagesHistory, gone: list[Item]) -> None:
    """Later blocks must not point to what has gone."""
    if not gone:
        return
    history.need_whole()
    dropped: set[str | None] = set()  # ids and URLs
    is_gone = set(gone)

    def uncited(block: Any) -> Any:
        cited = dig(block, "citations")
        if not isinstance(cited, list):
            return block
        kept = [each for each in cited if dropped.isdisjoint(_values(each, "url"))]
        return block if len(kept) == len(cited) else {**block, "citations": kept or None}

    for item in history.items:
        if item in is_gone:
            dropped.update([server_id(item), *_values(item.raw.get("content"), "url")])
        elif item.kind == "speech" and item.edit_parts(uncited):
            history.report(item, harmless=True)
        elif item.call and not dropped.isdisjoint(_values(item.raw.get("caller"), "tool_id")):
            item.remove_keys(("caller",))
            history.report(item, harmless=True)
    history.drop(gone)


def _declared(history: History, _: Options) -> set[str] | None:
    """None if some tools are out of view, or come as a set."""
    is_known = not history.open_start and all(isinstance(dig(tool, "name"), str) for tool in history.tools())
    return history.tool_names() if is_known else None


class MissingToolOptions(Options):
    note: str = option("[The tool {name} is no longer available.]", "Stands in the reference's place.")


@rule(
    "A result refers to a tool that the request no longer declares.",
    "reference(s) to a missing tool were removed",
    {"messages": [user(), assistant([tool_use()]), user([tool_result(content=[_REFERENCE])])]},
    stage="in place", everywhere=False, damage=True, scope="model", local=_declared,
    guesses=[Guess()],
    cures=[Cure("Claude", "Tool reference 'X' «not found in available tools»")],
)  # fmt: skip
def missing_tool(history: MessagesHistory, options: MissingToolOptions) -> None:
    """The reference becomes a note, and in the result of the provider's own search it is removed. `tools` is never
    changed."""
    if (declared := _declared(history, options)) is None:
        return
    added = history.state("added tools", set[str])

    def is_gone(block: Any) -> bool:
        return (
            type_of(block) == "tool_reference"
            and type(block.get("tool_name")) is str
            and block["tool_name"] not in declared
            and block["tool_name"] not in added
        )

    def noted(block: Any) -> Any:
        if not is_gone(block):
            return block
        return marked(text_part(options.note.replace("{name}", block["tool_name"])), marker_of(block))

    for item in history.items:
        if item.kind == "result" and item.edit_parts(noted):
            history.report(item)
        elif item.kind == "record" and isinstance(found := dig(item.raw, "content", "tool_references"), list):
            if any(map(is_gone, found)):
                item.set("content", {**item.raw["content"], "tool_references": [e for e in found if not is_gone(e)]})
                history.report(item)
        elif item.kind == "speech" and (item.role == "system" or "compaction" in map(type_of, item.written())):
            added.update(name for key in ("name", "tool_name") for name in _values(item.content, key))


def _values(value: Any, key: str, depth: int = 7) -> Iterator[str]:
    """The texts under this key, near the top of a value whose shape we do not know."""
    if isinstance(value, dict) and isinstance(value.get(key), str):
        yield value[key]
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    for child in children if depth else ():
        yield from _values(child, key, depth - 1)
