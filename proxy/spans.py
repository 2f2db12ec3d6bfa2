"""Where values stand in valid JSON text, so that one can be replaced while every other byte stays."""

import re
from contextlib import suppress
from typing import NamedTuple

import msgspec

from proxy import codec
from proxy.fairness import rest_after_pass

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_SPACE = re.compile(rb"(?:\xef\xbb\xbf)?[\s,:]*+")
_SCALAR = re.compile(_STRING + rb"|[^\s,\]}]++", re.DOTALL)
_NEXT_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|' + _STRING + rb")*+(.)", re.DOTALL)

_KEY = re.compile(rb"\s*+[{,]\s*+(" + _STRING + rb"\s*+:\s*+)", re.DOTALL)
# msgspec finds the ends of values many times faster than those patterns, but refuses some texts that we take.
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ELEMENTS = msgspec.json.Decoder(list[msgspec.Raw])
_REFUSED = (msgspec.DecodeError, RecursionError, UnicodeError)


class Span(NamedTuple):
    start: int  # of the key, in an object
    value: int
    end: int


def at(text: bytes, *path: str | int) -> Span:
    end = len(text)
    while text[end - 1 : end].isspace():
        end -= 1
    span = Span(start := first_value(text), start, end)
    for step in path:
        span = members(text, span)[step] if isinstance(step, str) else elements(text, span)[step]
    return span


def first_value(text: bytes, position: int = 0) -> int:
    return _match(_SPACE, text, position).end()


def elements(text: bytes, array: Span) -> list[Span]:
    return [Span(start, start, end) for start, end in zip(*bounds(text, array), strict=True)]


def bounds(text: bytes, outer: Span) -> tuple[list[int], list[int]]:
    """The starts and the ends of an array's values, or of an object's keys and values in turn."""
    try:
        lengths = map(len, _ELEMENTS.decode(memoryview(text)[outer.value : outer.end]))
    except _REFUSED:
        lengths = map(len, ())
    rest_after_pass(outer.end - outer.value)
    starts, ends, position, skip = [], [], outer.value + 1, _SPACE.match
    while text[position := skip(text, position).end()] not in b"]}":  # type: ignore[union-attr]  # it matches anywhere
        starts.append(position)
        ends.append(position := position + length if (length := next(lengths, 0)) else _end_of(text, position))
    return starts, ends


def members(text: bytes, outer: Span) -> dict[str, Span]:
    with suppress(*_REFUSED):
        found, position = {}, outer.value
        values = _MEMBERS.decode(memoryview(text)[outer.value : outer.end])
        rest_after_pass(outer.end - outer.value)
        for name, value in values.items():
            key = _KEY.match(text, position)
            if not (key and text.startswith(memoryview(value), key.end())):
                break  # a key is there twice
            position = key.end() + len(value)
            found[name] = Span(key.start(1), key.end(), position)
        else:
            if first_value(text, position) == outer.end - 1:
                return found
    flat = elements(text, outer)
    return {
        codec.decode(text[key.start : key.end]).value: Span(key.start, value.start, value.end)
        for key, value in zip(flat[::2], flat[1::2], strict=True)
    }


def _end_of(text: bytes, position: int) -> int:
    if text[position] not in b"[{":
        return _match(_SCALAR, text, position).end()
    depth = 0
    while True:
        bracket = _match(_NEXT_BRACKET, text, position)
        position = bracket.end()
        depth += 1 if bracket[1] in b"[{" else -1
        if depth == 0:
            return position


def _match(pattern: re.Pattern[bytes], text: bytes, position: int) -> re.Match[bytes]:
    if match := pattern.match(text, position):
        return match
    raise ValueError(f"not JSON at byte {position}")
