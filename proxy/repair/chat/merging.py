"""Making one message of several."""

from typing import Any

from ..content import is_blank, join
from .turns import PREFILL_MARKS, REASONING_TEXT, Turn

_JOINED_TEXT = (*REASONING_TEXT, "refusal")
_JOINED_LISTS = ("reasoning_details", "thinking_blocks", "annotations", "images")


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
    return filled[0]
