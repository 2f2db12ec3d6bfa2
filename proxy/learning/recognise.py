"""From a refusal's body to the rule switches that cure it."""

import functools
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import orjson

from proxy.inflate import Inflater, Unreadable
from proxy.repair.plan import Switches
from proxy.repair.rule import Settings

from .cures import CURES, Cure

_MAX_BODY = 4 * 1024 * 1024
_MAX_TEXT = 64 * 1024
_MAX_KEYS = 32
_ROLES = ("system", "developer", "user", "assistant", "tool")
_ESCAPE = re.compile(rb"\\+(?:u[0-9a-fA-F]{4}|[nrt])?")
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
_NOT_LETTERS = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())
_QUOTES = "'\"`"


def error_body(body: bytes, encoding: bytes) -> str:
    pieces, size = [], 0
    try:
        for piece in Inflater(encoding).feed(body):
            pieces.append(piece)
            size += len(piece)
            if size > _MAX_BODY:
                break
    except Unreadable:
        pass
    return b"".join(pieces).decode("utf-8", "replace")


def recognise(body: str, request: bytes = b"") -> Switches:
    """Empty if no cure knows this error. Words that are also in `request` may be a quotation, and are ignored."""
    text = _ESCAPED_SPACE.sub(" ", "\n".join(_messages(body, depth=12))[:_MAX_TEXT])
    matches = [(cure, match) for cure, pattern in _patterns() for match in islice(pattern.finditer(text), _MAX_KEYS)]
    sent = _letters(request) if matches else b""
    is_quoted = functools.cache(lambda words: _letters(words.encode()) in sent)
    found: Switches = {}
    for cure, match in matches:
        if not is_quoted(match[0]):
            found = combine(found, _switches(cure, match))
    return found


def _letters(data: bytes) -> bytes:
    """What is left of a text however it was escaped or quoted."""
    return _ESCAPE.sub(b"", data).lower().translate(None, _NOT_LETTERS)


def combine(old: Switches, new: Switches) -> Switches:
    """The newer setting wins, except that refused keys add up."""
    merged = dict(old)
    for name, switch in new.items():
        before = merged.get(name)
        if isinstance(before, bool | None) or switch is False:
            merged[name] = switch
        elif not isinstance(switch, bool):
            merged[name] = {**before, **switch}
            if "remove" in before and "remove" in switch:
                keys = list(dict.fromkeys([*before["remove"], *switch["remove"]]))
                merged[name] = {**before, **switch, "remove": keys[-_MAX_KEYS:]}
    return merged


def _messages(value: Any, depth: int) -> Iterator[str]:
    """Every text in any envelope, including an error that a gateway quotes as JSON inside its own."""
    if depth == 0:
        return
    if isinstance(value, str):
        try:
            yield from _messages(orjson.loads(value), depth - 1)
        except orjson.JSONDecodeError:
            yield value
    elif isinstance(value, list):
        for item in value:
            yield from _messages(item, depth - 1)
    elif isinstance(value, dict):
        if isinstance(value.get("loc"), list):  # pydantic's form, which also quotes the request
            yield f"{value.get('msg')}, field: '{'.'.join(map(str, value['loc']))}'"
        else:
            yield from _messages(list(value.values()), depth)


@functools.cache
def _patterns() -> list[tuple[Cure, re.Pattern[str]]]:
    return [(cure, re.compile(_pattern(cure), re.IGNORECASE)) for cure in CURES]


def _pattern(cure: Cure) -> str:
    pattern = re.escape(cure.marked.partition("«")[2].partition("»")[0])
    pattern = re.sub(f"[{_QUOTES}]", rf"\\\\?[{_QUOTES}]?", pattern)  # reports differ on the quotes
    pattern = re.sub(r"\bN\b", r"(?P<N>\\d{1,6})", pattern)
    return pattern.replace("KEY", r"(?P<KEY>[\w.\[\]-]{1,200})")


def _switches(cure: Cure, match: re.Match[str]) -> Switches:
    settings: Settings = cure.settings
    if settings.get("max_length") == "N":
        settings = {"max_length": max(9, int(match["N"]))}
    elif settings.get("remove") == ["KEY"]:
        return _for_refused_key(match["KEY"], settings.get("rename", {}))
    return {**cure.also, cure.rule: settings or True}


def _for_refused_key(path: str, renames: dict[str, str]) -> Switches:
    """The path is a bare key, or one like messages.2.assistant.tool_calls.0.name."""
    *parents, key = [step for step in re.split(r"[.\[\]]", path) if step] or [""]
    if not key or len(key) > 64 or (parents and "messages" not in parents):
        return {}
    if "tool_calls" in parents:
        key = f"call.{key}"
    elif "content" in parents:
        key = f"part.{key}"
    elif key == "reasoning_content":
        change = {"rename": renames} if key in renames else {"remove": [key]}
        return {"unsupported-field": change, "missing-reasoning": False}
    elif parents and parents[-1] in _ROLES:
        key = f"{parents[-1]}.{key}"
    return {"unsupported-field": {"remove": [key]}}
