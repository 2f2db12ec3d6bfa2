"""Calls that are not in `tool_calls`: a legacy `function_call`, a `tool_use` part, or a model's own tags as text."""

import re
from typing import Any

from .. import codec
from ..content import plain_text
from ..handles import Json, is_json_object

_CALL_PARTS = ("tool_use", "tool_call", "tool-call", "function_call")
_CALL_IN_TEXT = re.compile(
    r"<(?:\w{1,20}:)?(?:tool_call|function_calls|function=|invoke )|\[TOOL_CALLS\]"
    r"|<\|(?:tool_call|python_tag)|tool▁call"
    r'|"name"\s*+:\s*+"[^"]{1,100}"\s*+,\s*+"(?:arguments|parameters)"\s*+:'
)
_FENCE = re.compile(r"\A\s*+```\w*+|```\s*+\Z")
_MAX_TAGGED_TEXT = 256 * 1024  # more than a model writes in one turn
_OPEN, _CLOSE = "<tool_call>", "</tool_call>"


def has_other_calls(message: Json) -> bool:
    content = message.get("content")
    in_parts = isinstance(content, list) and any(map(_is_call_part, content))
    texts = (plain_text(message.get(key)) for key in ("content", "reasoning_content", "reasoning"))
    return bool(message.get("function_call") or in_parts or any(map(_CALL_IN_TEXT.search, texts)))


def other_call_ids(message: Json) -> list[Any]:
    content = message.get("content")
    return [_id_of(part) for part in content if _is_call_part(part)] if isinstance(content, list) else []


def take_other_calls(message: Json) -> tuple[Json, list[Json]]:
    """The message without those that can be read, and the same as entries of `tool_calls`."""
    found: list[Json] = []
    rest = dict(message)
    if isinstance(legacy := message.get("function_call"), dict):
        found.append(_entry(legacy))
        del rest["function_call"]
    content = message.get("content")
    if isinstance(content, str):
        rest["content"] = _without_tagged_calls(content, found)
    elif isinstance(content, list):
        rest["content"] = []
        for part in content:
            if _is_call_part(part):
                found.append(_entry(part))
            elif isinstance(part, dict) and isinstance(part.get("text"), str):
                rest["content"].append({**part, "text": _without_tagged_calls(part["text"], found)})
            else:
                rest["content"].append(part)
    return rest, found


def _is_call_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _CALL_PARTS


def _without_tagged_calls(text: str, found: list[Json]) -> str:
    if len(text) > _MAX_TAGGED_TEXT:
        return text
    if whole := _read_call(_FENCE.sub("", text)):
        found.append(whole)
        return ""
    first, *pieces = text.split(_OPEN)
    kept = [first]
    for piece in pieces:
        inside, closed, after = piece.partition(_CLOSE)
        if closed and (call := _read_call(inside)):
            found.append(call)
            kept.append(after)
        else:
            kept += [_OPEN, piece]
    rest = "".join(kept)
    return text if rest == text else rest.strip()


def _read_call(text: str) -> Json | None:
    call = codec.load(text.encode()) if is_json_object(text) else {}
    return _entry(call) if "name" in call and call.keys() <= {"name", "arguments", "parameters", "id"} else None


def _id_of(call: Json) -> Any:
    return _first(call, "call_id", "toolCallId", "id")


def _entry(call: Json) -> Json:
    holder = {**call, **call["function"]} if isinstance(call.get("function"), dict) else call
    arguments = _first(holder, "arguments", "input", "args", "parameters")
    text = arguments if isinstance(arguments, str) else codec.to_text({} if arguments is None else arguments)
    function = {"name": _first(holder, "name", "toolName"), "arguments": text}
    return {"id": _id_of(holder), "type": "function", "function": function}


def _first(holder: Json, *keys: str) -> Any:
    return next((holder[key] for key in keys if holder.get(key) is not None), None)
