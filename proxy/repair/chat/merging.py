"""Making one message of several."""

from typing import Any

from ..content import is_blank, join
from .turns import PREFILL_MARKS, REASONING_TEXT, Turn

_JOINED_TEXT = (*REASONING_TEXT, "refusal")
_JOINED_LISTS = ("reasoning_details", "thinking_blocks", "annotations", "images")
_JOINED_OBJECTS = ("extra_content", "provider_specific_fields")


def merge(turns: list[Turn]) -> Turn:
    """Merge into the first. A whole run goes at once, because merging by pairs is quadratic."""
    first = turns[0]
    values: dict[str, list[Any]] = {}
    for turn in turns:
        for key, value in turn.message.items():
            values.setdefault(key, []).append(value)
    message = {key: _unite(key, found) for key, found in values.items()}

    signed = next((turn.message for turn in turns if turn.message.get("reasoning_opaque")), {})
    if "reasoning_text" in signed:
        message["reasoning_text"] = signed["reasoning_text"]  # the signature covers this text alone
    if "api_content" in message:
        current = [t for t in turns if "api_content" in t.message and t.content == message.get("content")]
        if current:
            message["api_content"] = current[0].message["api_content"]
        else:
            del message["api_content"]
    for mark in PREFILL_MARKS:
        if mark in message and not turns[-1].message.get(mark):
            del message[mark]  # only the end of the text can be continued

    for turn in turns[1:]:
        # A message has room for one signature. Gemini also reads one from a turn's first call.
        own = turn.message.get("extra_content")
        if turn.calls and own and _unite_objects([own, message["extra_content"]]) != message["extra_content"]:
            turn.calls[0].set("extra_content", _unite_objects([turn.calls[0].raw.get("extra_content"), own]))

    first.replace(message)
    first.sources = tuple(index for turn in turns for index in turn.sources)
    if any(turn.calls or turn.calls_changed for turn in turns):
        first.junk = tuple(entry for turn in turns for entry in turn.junk)
        first.set_calls([call for turn in turns for call in turn.calls])
    return first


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
    by_key: dict[str, list[Any]] = {}
    for value in filled:
        for key, item in value.items():
            by_key.setdefault(key, []).append(item)
    return {key: _unite_objects(items, depth - 1) for key, items in by_key.items()}
