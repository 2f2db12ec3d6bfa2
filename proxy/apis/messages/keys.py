"""The rules for the optional keys of Messages, cache markers among them."""

from collections.abc import Callable
from typing import Any

from proxy.history.builders import assistant, user
from proxy.history.content import (
    MARKER,
    dig,
    marked,
    marker_of,
    text_part,
    type_of,
    with_parts_edited,
    without_keys,
)
from proxy.rules import keys
from proxy.rules.rule import Cure, Guess, Options, option, rule, same_as

from .items import Message
from .request import MessagesHistory, essential_keys, inner_blocks

_CACHED = {"type": "ephemeral"}
_TWO_MARKERS = [user([marked(text_part("One"), _CACHED)]), assistant("Yes."), user([marked(text_part("Two"), _CACHED)])]


@same_as(keys.unsupported_field, local=True)
def unsupported_field(history: MessagesHistory, options: keys.UnsupportedFieldOptions) -> None:
    """`remove` takes `KEY` or `ROLE.KEY` for a message, `part.KEY` for any block or tool, `TYPE.KEY` for blocks of one
    type, and `cache_control.KEY`. `nested.cache_control` lifts a marker from inside a result onto that result. `rename`
    and `allow` are for chat alone."""
    refused: dict[str, set[str]] = {}
    for each in options.remove:
        place, _, key = each.rpartition(".")
        refused.setdefault(place, set()).add(key)

    def on(*places: str) -> set[str]:
        return {key for place in places for key in refused.get(place, ())}

    def edit(block: Any) -> Any:
        if not isinstance(block, dict):
            return block
        if MARKER in on("nested") and (lifted := next(filter(None, map(marker_of, inner_blocks(block)[::-1])), None)):
            inner = [without_keys(each, (MARKER,)) if type_of(each) else each for each in inner_blocks(block)]
            block = marked({**block, "content": inner}, lifted)
        marker = marker_of(block)
        if isinstance(marker, dict) and (plainer := without_keys(marker, on(MARKER) - {"type"})) is not marker:
            block = {**block, MARKER: plainer}
        return without_keys(block, on("part", type_of(block) or "part") - essential_keys(block))

    _edit_blocks(history, edit)
    seen: set[Message] = set()
    for item in history.items:
        if item.kind != "other" and item.home not in seen:
            seen.add(home := item.home)
            if (raw := without_keys(home.raw, on("", home.raw["role"]) - {"role", "content"})) is not home.raw:
                home.raw = raw
                history.report(item)


class CacheMarkersOptions(Options):
    limit: int = option(4, "The most markers in a request.")


@rule(
    "There are more cache markers than Claude allows, or one for an hour follows one for five minutes.",
    "cache marker(s) were brought within the provider's limits",
    {"messages": _TWO_MARKERS},
    example_settings={"limit": 1},
    stage="finish", everywhere=False, scope="model", lossy=True, local=True,
    guesses=[Guess(loses=True)],
    cures=[
        Cure("Claude", "«A maximum of N blocks with cache_control» may be provided."),
        Cure("Claude", "a ttl='1h' «cache_control block must not come after» a ttl='5m' cache_control block"),
    ],
)  # fmt: skip
def cache_markers(history: MessagesHistory, options: CacheMarkersOptions) -> None:
    """The oldest markers in the messages are removed, and only then those on tools and the system prompt. A later
    marker that would outlast an earlier one loses its `ttl`."""
    in_head, own = _all_markers(history)
    in_messages = history.state("cache markers", list[Any])
    in_messages += own
    automatic = [marker_of(history.request)] if marker_of(history.request) else []
    markers = [*in_head, *in_messages, *automatic]
    excess = len(markers) - options.limit
    in_turn = [*range(len(in_head), len(in_head) + len(in_messages)), *range(len(in_head))]
    gone = set(in_turn[: max(excess, 0)])
    mended, is_short = [], False
    for place, marker in enumerate(markers):
        is_long = dig(marker, "ttl") == "1h"
        mended.append(None if place in gone else without_keys(marker, ("ttl",)) if is_long and is_short else marker)
        is_short = is_short or not (is_long or place in gone)
    if mended == markers:
        return
    history.need_whole()
    left = mended[::-1]

    def edit(block: Any) -> Any:
        if not marker_of(block) or (new := left.pop()) is block[MARKER]:
            return block
        return {**block, MARKER: new} if new else without_keys(block, (MARKER,))

    _edit_blocks(history, edit)
    if (request := edit(history.request)) is not history.request:
        history.request = request
        history.report(None)


def _all_markers(history: MessagesHistory) -> tuple[list[Any], list[Any]]:
    def among(blocks: Any) -> list[Any]:
        listed = blocks if isinstance(blocks, list) else ()
        nested = (each for block in listed for each in (*inner_blocks(block), block))
        return [marker for each in nested if (marker := marker_of(each))]

    head = [*among(history.request.get("tools")), *among(history.request.get("system"))]
    return head, among([block for item in history.items if item.kind != "other" for block in item.written()])


def _edit_blocks(history: MessagesHistory, edit: Callable[[Any], Any]) -> None:
    """Tools, the system prompt and then the messages, which is the order in which Claude counts. Reports changes."""

    def with_inner(block: Any) -> Any:
        inner = inner_blocks(block)
        edited = with_parts_edited(inner, edit)
        return edit(block if edited is inner else {**block, "content": edited})

    for key in ("tools", "system"):
        if (edited := with_parts_edited(history.request.get(key), with_inner)) is not history.request.get(key):
            history.set(key, edited)
            history.report(None)
    for item in history.items:
        blocks = item.written() if item.kind != "other" else []
        if (edited := with_parts_edited(blocks, with_inner)) is not blocks:
            item.set_written(edited)
            history.report(item)
