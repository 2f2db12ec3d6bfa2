"""Making one chat message of several, key by key."""

from typing import Any, cast

from proxy.codec import Json
from proxy.history.content import is_blank, join, without_keys
from proxy.history.item import in_messages

from .items import PREFILL_MARKS, REASONING_TEXT, ChatItem, ChatMessage, ChatPart

_JOINED_TEXT = (*REASONING_TEXT, "refusal")
_JOINED_LISTS = ("reasoning_details", "thinking_blocks", "annotations", "images")
_JOINED_OBJECTS = ("extra_content", "provider_specific_fields")


def merge_into_first(messages: list[ChatMessage], calls: list[ChatItem]) -> None:
    """A whole run goes at once, because merging by pairs is quadratic."""
    first, raws = messages[0], [each.raw for each in messages]
    merged = {key: _unite(key, found) for key, found in _by_key(raws).items()}
    signed: Json = next((raw for raw in raws if raw.get("reasoning_opaque")), {})
    if "reasoning_text" in signed:
        merged["reasoning_text"] = signed["reasoning_text"]  # the signature covers this text alone
    if current := [raw for raw in raws if "api_content" in raw and raw.get("content") == merged.get("content")]:
        merged["api_content"] = current[0]["api_content"]
    # Only the end of the text can be continued.
    stale = [*(mark for mark in PREFILL_MARKS if not raws[-1].get(mark)), *(() if current else ["api_content"])]
    for opening, *_ in in_messages(calls):
        # A message has room for one signature. Gemini also reads one from a turn's first call.
        own = opening.message_keys.get("extra_content")
        if own and _unite_objects([own, merged["extra_content"]]) != merged["extra_content"]:
            opening.set("extra_content", _unite_objects([opening.raw.get("extra_content"), own]))
    first.raw = without_keys(merged, stale)
    first.sources = tuple(index for each in messages for index in each.sources)
    if calls or any(each.listed != () and each.listed != [] for each in messages):
        first.listed, first.junk = None, [entry for each in messages for entry in each.junk]
    for each in cast(list[ChatPart], calls):
        each.message, each.sources = first, first.sources


def _by_key(objects: list[Json]) -> dict[str, list[Any]]:
    values: dict[str, list[Any]] = {}
    for each in objects:
        for key, value in each.items():
            values.setdefault(key, []).append(value)
    return values


def _unite(key: str, values: list[Any]) -> Any:
    filled = [value for value in values if not is_blank(value)]
    if not filled:
        return values[0]
    if key == "content" or (key in _JOINED_TEXT and all(isinstance(value, str) for value in filled)):
        return join(filled)
    if key in _JOINED_LISTS and all(isinstance(value, list) for value in filled):
        return [item for value in filled for item in value]
    return _unite_objects(filled) if key in _JOINED_OBJECTS else filled[0]


def _unite_objects(values: list[Any], depth: int = 3) -> Any:
    """Key by key, and the earliest wins a tie."""
    filled = [value for value in values if not is_blank(value)] or values
    if depth == 0 or not all(isinstance(value, dict) for value in filled):
        return filled[0]
    return {key: _unite_objects(items, depth - 1) for key, items in _by_key(filled).items()}
