"""Values as models write them in text, and their types by a tool's schema."""

import re
from typing import Any

from proxy import codec
from proxy.codec import Json, Number

from .content import dig, listed, text_of

_SPACE = re.compile(r"\s*+")
_STRING = r"""<\|"\|>(?P<bare>.*?)<\|"\|>|(?P<quoted>"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')"""
_SCALAR = re.compile(
    _STRING + r"|(?P<number>-?(?:0|[1-9]\d*+)(?:\.\d++)?(?:[eE][+-]?\d++)?)|(?P<word>[Tt]rue|[Ff]alse|null|None)\b",
    re.DOTALL,
)
_KEY = re.compile(rf"""(?:{_STRING}|(?P<name>[^\s"'<:=,()\[\]{{}}][^:=,()\[\]{{}}\n]{{0,99}}))\s*+[:=]""", re.DOTALL)
_OPENS_A_STRING = re.compile(r"""<\|"\|>|["']""")
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|.)", re.DOTALL)
_ESCAPED = dict(zip("nrtbf\\'\"", "\n\r\t\b\f\\'\"", strict=True))
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_CLOSERS = {"[": "]", "{": "}", "(": ")"}
_TYPES: dict[type, str] = {bool: "boolean", type(None): "null", list: "array", dict: "object", str: "string"}
_ANY = "any"
_MAX_DEPTH = 64
_MAX_LITERALS = 5000  # These are read in Python, which is slow.


class Untyped(str):
    """Text between two tags. Only the schema can tell "3" from 3."""


class Unreadable(ValueError):
    def __init__(self, position: int) -> None:
        self.position = position  # the text's end, if more of it might have helped


class Cursor:
    def __init__(self, text: str, position: int = 0) -> None:
        self.text, self.position = text, position
        self._literals = 0

    @property
    def is_at_end(self) -> bool:
        return self.take(_SPACE) is not None and self.position == len(self.text)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.position):
            self.position = match.end()
        return match

    def need(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if match := self.take(pattern):
            return match
        raise Unreadable(len(self.text) if _OPENS_A_STRING.match(self.text, self.position) else self.position)

    def skips(self, word: str) -> bool:
        self.take(_SPACE)
        self.position += len(word) * (is_there := self.text.startswith(word, self.position))
        return is_there

    def json(self) -> Any:
        self.take(_SPACE)
        try:
            value, self.position = codec.value_at(self.text, self.position)
        except codec.NotJSON as error:
            raise Unreadable(error.position) from None
        return value

    def literal(self, depth: int = 0) -> Any:
        """In Python's syntax or in Gemma's. Named arguments in round brackets count as an object."""
        self._literals += 1
        if self._literals > _MAX_LITERALS:
            raise Unreadable(self.position)
        opener = next((each for each in _CLOSERS if depth < _MAX_DEPTH and self.skips(each)), None)
        if opener is None:
            return _scalar(self.need(_SCALAR))
        found: dict[object, Any] = {}
        while not self.skips(_CLOSERS[opener]):
            key = len(found) if opener == "[" else _scalar(self.need(_KEY))
            if key in found:
                raise Unreadable(self.position)
            found[key] = self.literal(depth + 1)
            if not (self.skips(",") or self.text.startswith(_CLOSERS[opener], self.position)):
                raise Unreadable(self.position)
        return list(found.values()) if opener == "[" else found


def _scalar(match: re.Match[str]) -> Any:
    def unescaped(escape: re.Match[str]) -> str:
        if escape[1][1:]:
            return chr(int(escape[1][1:], 16))
        if escape[1] not in _ESCAPED and escape[1] in "01234567avxuUN/\n":
            raise Unreadable(match.start())  # JSON and Python read it differently
        return _ESCAPED.get(escape[1], escape[0])

    kind, text = match.lastgroup, match[match.lastgroup or 0]
    if kind == "quoted":
        return _ESCAPE.sub(unescaped, text[1:-1])
    if kind == "number":
        return codec.load(text.encode())
    return _WORDS[text.lower()] if kind == "word" else text.strip() if kind == "name" else text


def typed(value: Any, schema: Any, root: Any = None, depth: int = 0) -> Any:
    """A string becomes another value only if the schema forbids a string, and all of it reads as what is allowed."""
    root = schema if root is None else root
    branches = _branches(schema, root)
    if isinstance(value, str):
        value = _from_text(value, _allowed(branches))
    if depth > _MAX_DEPTH or not isinstance(value, dict | list):
        return value

    def inner(kind: str, key: Any) -> Json:
        return {"anyOf": [_member(each, key) for each in branches if not _allowed([each]).isdisjoint((kind, _ANY))]}

    if isinstance(value, list):
        return [typed(each, inner("array", place), root, depth + 1) for place, each in enumerate(value)]
    return {key: typed(each, inner("object", key), root, depth + 1) for key, each in value.items()}


def has_required(arguments: Json, schema: Any) -> bool:
    return all(key in arguments for key in map(text_of, listed(dig(schema, "required"))))


def fits(arguments: Json, schema: Any) -> bool:
    """Return whether the arguments are the schema's own and have its types. A tool's signature does not fit."""
    known = dig(schema, "properties")
    if not isinstance(known, dict):
        return not (arguments.get("type") == "object" and "properties" in arguments)
    for key, value in arguments.items():
        if key not in known and not dig(schema, "additionalProperties"):
            return False
        allowed = _allowed(_branches(_member(schema, key), schema))
        if allowed.isdisjoint((_type_of(value), _ANY)) or (isinstance(value, str) and value in (*allowed, "str")):
            return False
    return has_required(arguments, schema)


def _member(schema: Any, key: str | int) -> Any:
    if isinstance(key, int):
        first = listed(dig(schema, "prefixItems") or dig(schema, "items"))
        return first[key] if key < len(first) else dig(schema, "items")
    others = None if dig(schema, "patternProperties") else dig(schema, "additionalProperties")
    return dig(schema, "properties", key) or others


def _branches(schema: Any, root: Any) -> list[Any]:
    """Those of which a value may fit any."""
    found, waiting = [], [schema]
    for each in waiting:
        if len(waiting) > 200:
            return []
        reference = text_of(dig(each, "$ref"))
        others = [dig(root, *reference.split("/")[1:])] if reference.startswith("#") else []
        others += [branch for key in ("anyOf", "oneOf", "allOf") for branch in listed(dig(each, key))]
        waiting += others
        if not others or dig(each, "type") or dig(each, "properties"):
            found.append(each)
    return found


def _allowed(branches: list[Any]) -> set[str]:
    allowed = set() if branches else {_ANY}
    for each in branches:
        kind = text_of(dig(each, "type"))
        values = [each["const"]] if isinstance(each, dict) and "const" in each else listed(dig(each, "enum"))
        own = [kind] if kind else [*map(text_of, listed(dig(each, "type"))), *map(_type_of, values)]
        allowed.update(own or [_ANY] * (each is not False), ["integer"] * ("number" in own))
    return allowed


def _type_of(value: Any) -> str:
    is_whole = isinstance(value, int) or (isinstance(value, Number) and value.text.lstrip("-").isdigit())
    return _TYPES.get(type(value), "integer" if is_whole else "number")


def _from_text(text: str, allowed: set[str]) -> Any:
    is_untyped = isinstance(text, Untyped)
    if is_untyped and not text.strip() and allowed in ({"array"}, {"object"}):
        return [] if "array" in allowed else {}
    if ("string" in allowed and not (is_untyped and text == "null")) or (_ANY in allowed and not is_untyped):
        return str(text)
    for read in (Cursor.json, Cursor.literal) if is_untyped and allowed != {_ANY} else (Cursor.json,):
        try:
            value = read(cursor := Cursor(text))
        except Unreadable:
            continue
        kind = _type_of(value)
        if cursor.is_at_end and kind != "string" and (kind in allowed or _ANY in allowed):
            return value
    return str(text)
