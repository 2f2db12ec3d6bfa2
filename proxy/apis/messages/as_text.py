"""Blocks that other servers than Claude refuse, or leave out of the prompt without an error."""

from itertools import pairwise
from typing import Any, cast

from proxy.history.builders import user
from proxy.history.content import (
    dig,
    followed_by,
    is_text,
    join,
    listed,
    marked,
    marker_of,
    text_of,
    text_part,
    type_of,
)
from proxy.history.item import Item
from proxy.history.media import kind_of, note_for, url_of
from proxy.rules.rule import Guess, Options, option, rule

from .items import Block
from .request import MessagesHistory

_DOCUMENT = {
    "type": "document",
    "title": "Notes",
    "source": {"type": "text", "media_type": "text/plain", "data": "Milk"},
}
_PDF = {"type": "document", "title": "Notes", "source": {"type": "url", "url": "https://example.com/a.pdf"}}


@rule(
    "A document or a search result holds only text, in a block that the server refuses or leaves out.",
    "document(s) were sent as plain text",
    {"messages": [user([_DOCUMENT, text_part("Summarise")])]},
    stage="in place", everywhere=False, scope="model", local=True,
    guesses=[Guess()],
)  # fmt: skip
def text_document(history: MessagesHistory, _: Options) -> None:
    """It becomes a text block, with its title, source and context."""
    for item in history.of_kind("speech", "result"):
        before = item.content
        if item.edit_parts(_as_text):
            history.report(item)
            if item.kind == "result":
                item.set_content(_kept_apart(before, item.content))


def _kept_apart(old: list[Any], new: list[Any]) -> list[Any]:
    """llama-server puts nothing between a result's texts, so "12" and "34" would read as one number."""
    is_new = [ours is not theirs for ours, theirs in zip(new, old, strict=True)]
    gaps = [one or other for one, other in pairwise(is_new)]
    return [
        followed_by(part, "\n\n") if gap and is_text(part) else part
        for part, gap in zip(new, [*gaps, False], strict=True)
    ]


def _as_text(block: Any) -> Any:
    if type_of(block) not in ("document", "search_result"):
        return block
    source = block.get("source")
    body = source.get("data") if type_of(source) == "text" else dig(source, "content") or block.get("content")
    parts = body if isinstance(body, list) else [body]
    if not all(map(is_text, parts)):
        return block
    about = [block[key] for key in ("title", "source", "context") if isinstance(block.get(key), str)]
    text = join([*about, *(part if isinstance(part, str) else part["text"] for part in parts)])
    return marked(text_part(text or ""), marker_of(block))


class UnreadPartOptions(Options):
    note: str = option(
        "[Removed, because the server would leave it out: {what}]",
        "Stands in the part's place. `{what}` is its kind, and its name or type.",
    )


@rule(
    "A message holds a PDF or another block that the server leaves out without an error.",
    "block(s) that the server cannot read were {replaced by a note|sent as text}",
    {"messages": [user([_PDF, text_part("Summarise")])]},
    stage="in place", everywhere=False, damage=True, lossy=True, local=True,
)  # fmt: skip
def unread_part(history: MessagesHistory, options: UnreadPartOptions) -> None:
    """It becomes a note, so that the model does not answer as though it had read it. An image stays if it has data or a
    URL. A `compaction` block becomes a user message with its summary."""

    def noted(block: Any) -> Any:
        is_read = kind_of(block) is None or (kind_of(block) == "image" and url_of(block))
        return block if is_read else note_for(block, options.note)

    def or_its_summary(item: Block) -> Item:
        blocks = listed(item.content) if item.kind == "speech" else []
        if not (blocks and type_of(blocks[0]) == "compaction" and (summary := text_of(blocks[0].get("content")))):
            return item
        history.report(item, harmless=True, way="sent as text")
        return history.in_place_of([item], "user", f"[Summary of the earlier conversation]\n{summary}")

    history.items = [cast(Block, or_its_summary(item)) for item in history.items]
    for item in history.items:
        if item.role != "assistant" and item.edit_parts(noted):
            history.report(item)
