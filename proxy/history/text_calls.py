"""Calls that are written inside content: a model's own tags as text, or a part in another API's form."""

import re
from typing import Any, NamedTuple

from proxy import codec
from proxy.codec import Json

from .arguments import WrittenCall
from .content import listed, plain_text
from .markup import OPENER, read_run, shows_a_call
from .values import typed

_CALL_PARTS = ("tool_use", "tool_call", "tool-call", "function_call")
_CALL_AS_JSON = re.compile(r'"name"\s*+:\s*+"[^"]{1,100}"\s*+,\s*+"(?:arguments|parameters)"\s*+:')
_FENCE = re.compile(r"\A\s*+```\w*+|```\s*+\Z")
_MAX_TAGGED_TEXT = 256 * 1024  # more than a model writes in one turn


class TextCall(NamedTuple):
    id: Any
    name: Any
    arguments: str

    @classmethod
    def of(cls, call: Json) -> "TextCall":
        holder = {**call, **call["function"]} if isinstance(call.get("function"), dict) else call
        arguments = _first(holder, "arguments", "input", "args", "parameters")
        text = arguments if isinstance(arguments, str) else codec.to_text({} if arguments is None else arguments)
        return cls(_id_of(holder), _first(holder, "name", "toolName"), text)


def has_calls_in(content: Any) -> bool:
    text = plain_text(content)
    return any(map(_is_call_part, listed(content))) or shows_a_call(text) or bool(_CALL_AS_JSON.search(text))


def call_ids_in(content: Any) -> list[Any]:
    return [_id_of(part) for part in listed(content) if _is_call_part(part)]


def without_calls(content: Any, found: list[TextCall]) -> Any:
    """Those that can be read are moved to `found`."""
    if not isinstance(content, list):
        return _without_tagged_calls(content, found) if isinstance(content, str) else content
    rest = []
    for part in content:
        if _is_call_part(part):
            found.append(TextCall.of(part))
        elif isinstance(part, dict) and isinstance(part.get("text"), str):
            rest.append({**part, "text": _without_tagged_calls(part["text"], found)})
        else:
            rest.append(part)
    return rest


def _is_call_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _CALL_PARTS


def _without_tagged_calls(text: str, found: list[TextCall]) -> str:
    if len(text) > _MAX_TAGGED_TEXT:
        return text
    kept, position, done, bare = [], 0, 0, _FENCE.sub("", text).strip()
    run = read_run(bare, 0, may_be_bare=True)
    if run.calls and run.end == len(bare):
        found += map(_as_text_call, run.calls)
        return ""
    while opener := OPENER.search(text, position):
        run = read_run(text, opener.start())
        position = max(run.end, opener.end())
        if run.calls and not run.is_broken:
            found += map(_as_text_call, run.calls)
            kept.append(text[done : opener.start()])
            done = run.end
    return "".join([*kept, text[done:]]).strip() if kept else text


def _as_text_call(call: WrittenCall) -> TextCall:
    return TextCall(call.id, call.name, codec.to_text(typed(call.arguments, None)))


def _id_of(call: Json) -> Any:
    return _first(call, "call_id", "toolCallId", "id")


def _first(holder: Json, *keys: str) -> Any:
    return next((holder[key] for key in keys if holder.get(key) is not None), None)
