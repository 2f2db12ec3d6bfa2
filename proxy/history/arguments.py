"""Readers for what stands inside a call that is written as text. The rows of `markup.py` share them."""

import html
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from proxy import codec
from proxy.codec import Json

from .values import Cursor, Unreadable, Untyped

NAME = r"(?P<name>[\w.-]{1,128})"
M3 = r"\]<\]minimax\[>\["
_NAME_KEYS, _ARGUMENT_KEYS = ("name", "tool_name"), ("arguments", "parameters", "args")
_CALL_KEYS = {*_NAME_KEYS, *_ARGUMENT_KEYS, "id", "tool_call_id", "type"}

Reader = Callable[[Cursor], Any]


class WrittenCall(NamedTuple):
    name: str
    arguments: Json  # Its Untyped values still need a schema.
    id: Any = None


def spaced(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\s*+(?:{pattern})")


def calls_of(value: Any) -> list[WrittenCall] | None:
    """Return the calls that an object or a list of objects stands for, or None if it is anything else."""
    calls = []
    for each in value if isinstance(value, list) else [value]:
        if not (isinstance(each, dict) and each.keys() <= _CALL_KEYS):
            return None
        match [each[key] for key in (*_NAME_KEYS, *_ARGUMENT_KEYS) if key in each]:
            case [str(name), dict(arguments)]:
                calls.append(WrittenCall(name, arguments, each.get("id")))
            case [str(name), str(text)] if codec.is_json_object(text):
                calls.append(WrittenCall(name, Cursor(text).json(), each.get("id")))
            case _:
                return None
    return calls


def without_framing(text: str) -> str:
    """Return a value without the line break that Qwen writes on each side of it."""
    return re.sub(r"\A\r?\n|\r?\n\Z", "", text)


def without_cdata(text: str) -> str:
    return text[len("<![CDATA[") : -len("]]>")] if text.startswith("<![CDATA[") and text.endswith("]]>") else text


def tagged(opening: str, closing: str, end: str, unwrap: Callable[[str], str] = str) -> Reader:
    """Return a reader of values between tags. `end` is what may follow the last of them."""
    opens, follows = re.compile(opening), spaced(rf"{end}|{opening}|\Z")
    tags, doubled = re.compile(f"(?P<closing>{closing})|{opening}"), spaced(closing)
    call_ends = re.compile(rf"(?:(?:{end})\s*+){{1,3}}\Z")

    def read_value(cursor: Cursor) -> str:
        """Nothing is escaped, so tags inside a value must come in pairs. The call's end or another value follows."""
        text, start, depth = cursor.text, cursor.position, 0
        for tag in tags.finditer(text, start):
            if not tag["closing"] or depth:
                depth += -1 if tag["closing"] else 1
                continue
            value, cursor.position = text[start : tag.start()], tag.end()
            # Some servers double the tag. In a value that has tags of its own, one of the two could belong to it.
            if cursor.take(doubled) and "<" in value:
                raise Unreadable(start)
            if follows.match(text, cursor.position):
                return value
        last = call_ends.search(text, max(start, len(text) - 100))
        if not last or "<" in text[start : last.start()]:
            raise Unreadable(len(text))
        cursor.position = last.start()  # The model has ended the call without closing its last value.
        return text[start : last.start()].rstrip("\r\n")

    def read(cursor: Cursor) -> Json:
        found: Json = {}
        while not cursor.is_at_end and (start := cursor.take(opens)):
            if (key := html.unescape(start["key"])) in found:
                raise Unreadable(start.start())
            text = unwrap(read_value(cursor))
            found[key] = text if start.groupdict().get("is_text") else Untyped(text)
        return found

    return read


_M3_OPENS, _M3_TEXT = spaced(rf"{M3}<(?P<key>[^\s<>/]{{1,128}})>"), re.compile(rf"(?s).*?(?={M3}|\Z)")


def elements(cursor: Cursor, depth: int = 0) -> Any:
    """Read MiniMax M3's nested elements, in which a list's entries are called `item`."""
    found = []
    while depth < 64 and (start := cursor.take(_M3_OPENS)):
        value = elements(cursor, depth + 1) or Untyped(cursor.need(_M3_TEXT)[0])
        if not cursor.skips(f"]<]minimax[>[</{start['key']}>"):
            raise Unreadable(cursor.position)
        found.append((start["key"], value))
    if depth and {key for key, _ in found} == {"item"}:
        return [value for _, value in found]
    if len(dict(found)) < len(found):
        raise Unreadable(cursor.position)
    return dict(found)


_PYTHON_CALL, _LIST_END = spaced(rf"{NAME}(?=\()"), spaced(r"\]")


def python_calls(cursor: Cursor) -> list[Json]:
    """Read the rest of a list such as `[read(path="a")]`."""
    found: list[Json] = []
    while not found or cursor.skips(","):
        found.append({"name": cursor.need(_PYTHON_CALL)["name"], "arguments": cursor.literal()})
    cursor.need(_LIST_END)
    return found


_FLAG, _FLAGS_END = spaced(r",?\s*+--(?P<key>[\w.-]{1,128})\s*+"), spaced(r"\}\s*+\}")


def flags(cursor: Cursor) -> Json:
    """Read the rest of MiniMax's `{tool => "read", args => {--path "a"}}`."""
    found: Json = {}
    while flag := cursor.take(_FLAG):
        if flag["key"] in found:
            raise Unreadable(flag.start())
        found[flag["key"]] = cursor.literal()
    cursor.need(_FLAGS_END)
    return found


def keyed_by_name(cursor: Cursor) -> list[Json]:
    """Read a list such as `[{"read": {"path": "a"}}]`."""
    start, value = cursor.position, cursor.json()
    if not all(isinstance(each, dict) for each in value):
        raise Unreadable(start)
    return [{"name": name, "arguments": arguments} for each in value for name, arguments in each.items()]


def json_lines(cursor: Cursor) -> Any:
    """Read one list, or objects that follow each other."""
    found = [cursor.json()]
    while not cursor.is_at_end and cursor.text.startswith("{", cursor.position):
        found.append(cursor.json())
    return found if found[1:] else found[0]
