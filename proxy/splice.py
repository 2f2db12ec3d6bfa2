"""Writing a changed value over its old JSON text, so that whatever did not change keeps its bytes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from proxy import codec, spans
from proxy.codec import Json
from proxy.spans import Span

Chunks = list[bytes | memoryview]
Edit = tuple[int, int, bytes]  # start, end, replacement

_INDENTED = re.compile(rb"(\r?\n)([ \t]*)\Z")
_FIRST_INDENT = re.compile(rb"\A\s*[\[{]\r?\n([ \t]+)")


class Sourced(NamedTuple):
    """An entry of a changed list."""

    value: Any
    sources: tuple[int, ...]  # its places in the old list; none if it is new


@dataclass(frozen=True)
class Splicer:
    """`lists` and `written` go by the id() of the old list: its new entries, or else its new text."""

    text: bytes
    lists: Mapping[int, list[Sourced]] = field(default_factory=dict)
    written: Mapping[int, Chunks] = field(default_factory=dict)

    def rewrite(self, old: Any, new: Any) -> bytes:
        span = spans.at(self.text)
        return b"".join([self.text[: span.start], *self._value(span, old, new), self.text[span.end :]])

    def rewrite_members(self, found: dict[str, Span], old: Json, new: Json) -> bytes:
        """Quicker, for an object whose members have been found: one that has changed is written whole."""
        return b"".join(self._object(spans.at(self.text), found, old, new, deep=False))

    def _value(self, span: Span, old: Any, new: Any, deep: bool = True) -> Chunks:
        if id(old) in self.written:
            return self.written[id(old)]
        if new is old:
            return [memoryview(self.text)[span.value : span.end]]
        if deep and isinstance(old, dict) and isinstance(new, dict) and old:
            return self._object(span, spans.members(self.text, span), old, new, deep)
        if deep and isinstance(old, list) and isinstance(new, list) and old:
            if id(old) in self.lists:
                return self._array(span, old, self.lists[id(old)])
            if len(old) == len(new):
                return self._array(span, old, [Sourced(item, (place,)) for place, item in enumerate(new)])
        return [self._fresh(new, self._gap_before(span))]

    def _object(self, span: Span, found: dict[str, Span], old: Json, new: Json, deep: bool) -> Chunks:
        listed = sorted(found.values())
        colon = b": " if self.text[listed[0].value - 1] == ord(" ") else b":"
        gap = self._gap_before(listed[-1]) or colon[1:]
        items: list[Chunks] = [
            [self.text[found[key].start : found[key].value], *self._value(found[key], old[key], value, deep)]
            if key in found
            else [codec.encode(key) + colon + self._fresh(value, gap)]
            for key, value in new.items()
        ]
        return self._enclose(span, listed, items, gap)

    def _array(self, span: Span, old: list[Any], entries: list[Sourced]) -> Chunks:
        found = spans.elements(self.text, span)
        gap, one_line = self._gap_before(found[-1]), b"\n" not in self.text[found[0].start : found[0].end]
        items: list[Chunks] = [
            self._value(found[sources[0]], old[sources[0]], value) if sources else [self._fresh(value, gap, one_line)]
            for value, sources in entries
        ]
        return self._enclose(span, found, items, gap)

    def _enclose(self, span: Span, found: list[Span], items: list[Chunks], gap: bytes) -> Chunks:
        inside: Chunks = []
        for item in items:
            inside += [b"," + gap, *item] if inside else item
        opening = self.text[span.value : spans.first_value(self.text, span.value + 1)]
        return [opening, *inside, self.text[found[-1].end : span.end]]

    def _gap_before(self, span: Span) -> bytes:
        before = self.text[max(0, span.start - 256) : span.start]
        return before[len(before.rstrip()) :]

    def _fresh(self, value: Any, gap: bytes, one_line: bool = False) -> bytes:
        """A new value, indented like its neighbours."""
        compact = codec.encode(value)
        place, step = _INDENTED.search(gap), _FIRST_INDENT.match(self.text)
        if one_line or not (place and step):
            return compact
        try:
            indented = orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_PASSTHROUGH_DATACLASS)
        except orjson.JSONEncodeError:
            return compact
        return re.sub(rb"\n((?:  )*)", lambda line: place[0] + step[1] * (len(line[1]) // 2), indented)


def set_member(text: bytes, outer: Span, key: str, value: Any) -> Edit:
    """For a text that cannot be written anew, such as an event whose data has several lines."""
    found, spelt = spans.members(text, outer), codec.encode(value)
    if old := found.get(key):
        return old.value, old.end, spelt
    return outer.value + 1, outer.value + 1, codec.encode(key) + b":" + spelt + (b"," if found else b"")


def with_edits(text: bytes, edits: Iterable[Edit]) -> bytes:
    pieces, position = [], 0
    for start, end, replacement in sorted(edits):
        pieces += [text[position:start], replacement]
        position = end
    return b"".join([*pieces, text[position:]])
