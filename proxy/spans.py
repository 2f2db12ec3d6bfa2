"""Where values stand in JSON text, so that one can be replaced while every other byte stays."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from proxy.repair import codec

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_SPACE = re.compile(rb"(?:\xef\xbb\xbf)?[\s,:]*+")
_SCALAR = re.compile(_STRING + rb"|[^\s,\]}]++", re.DOTALL)
_NEXT_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|' + _STRING + rb")*+(.)", re.DOTALL)

Edit = tuple[int, int, bytes]  # start, end, replacement


@dataclass(frozen=True, slots=True)
class Span:
    start: int  # of the key, in an object
    value: int
    end: int


def first_value(text: bytes, position: int = 0) -> int:
    return _match(_SPACE, text, position).end()


def elements(text: bytes, start: int) -> list[Span]:
    """The entries of the array that opens at `start`. The text must be valid JSON."""
    found = []
    position = first_value(text, start + 1)
    while text[position] not in b"]}":
        found.append(Span(position, position, _end_of(text, position)))
        position = first_value(text, found[-1].end)
    return found


def members(text: bytes, start: int) -> dict[str, Span]:
    """The members of the object that opens at `start`."""
    flat = elements(text, start)  # keys and values in turn
    return {
        codec.decode(text[key.start : key.end]).value: Span(key.start, value.start, value.end)
        for key, value in zip(flat[::2], flat[1::2], strict=True)
    }


def start_of(text: bytes, *path: str | int) -> int:
    start = first_value(text)
    for step in path:
        start = (members(text, start)[step] if isinstance(step, str) else elements(text, start)[step]).value
    return start


def set_member(text: bytes, start: int, key: str, value: bytes) -> Edit:
    """In the object that opens at `start`."""
    found = members(text, start)
    if old := found.get(key):
        return old.value, old.end, value
    return start + 1, start + 1, codec.encode(key) + b":" + value + (b"," if found else b"")


def apply(text: bytes, edits: Iterable[Edit]) -> bytes:
    pieces, position = [], 0
    for start, end, replacement in sorted(edits):
        pieces += [text[position:start], replacement]
        position = end
    return b"".join([*pieces, text[position:]])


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
