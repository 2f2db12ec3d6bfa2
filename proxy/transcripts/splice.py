"""Writing a changed value over its old JSON text, so that whatever did not change keeps its bytes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import orjson

from proxy import spans
from proxy.repair import codec

from .conversation import Entry

_INDENTED = re.compile(rb"(\r?\n)([ \t]*)\Z")
_FIRST_INDENT = re.compile(rb"\A\s*[\[{]\r?\n([ \t]+)")


@dataclass(frozen=True)
class Splicer:
    text: bytes
    entries: Mapping[int, list[Entry]]  # each repaired conversation, by the id() of the list that it replaces

    def rewrite(self, old: Any, new: Any) -> bytes:
        start, end = spans.first_value(self.text), len(self.text.rstrip())
        return self.text[:start] + self._value(spans.Span(start, start, end), old, new) + self.text[end:]

    def _value(self, span: spans.Span, old: Any, new: Any) -> bytes:
        if new is old:
            return self.text[span.value : span.end]
        if isinstance(old, dict) and isinstance(new, dict) and old:
            return self._object(span, old, new)
        if isinstance(old, list) and isinstance(new, list) and old:
            if id(old) in self.entries:
                return self._array(span, old, self.entries[id(old)])
            if len(old) == len(new):
                return self._array(span, old, [Entry(item, (place,)) for place, item in enumerate(new)])
        return self._fresh(new, self._gap_before(span))

    def _object(self, span: spans.Span, old: dict[str, Any], new: dict[str, Any]) -> bytes:
        found = spans.members(self.text, span.value)
        listed = sorted(found.values(), key=lambda member: member.start)
        colon = b": " if self.text[listed[0].value - 1] == ord(" ") else b":"
        gap = self._gap_before(listed[-1]) or colon[1:]
        items = [
            self.text[found[key].start : found[key].value] + self._value(found[key], old[key], value)
            if key in found
            else codec.encode(key) + colon + self._fresh(value, gap)
            for key, value in new.items()
        ]
        return self._enclose(span, listed, items, gap)

    def _array(self, span: spans.Span, old: list[Any], entries: list[Entry]) -> bytes:
        found = spans.elements(self.text, span.value)
        gap = self._gap_before(found[-1])
        items = [
            self._value(found[entry.sources[0]], old[entry.sources[0]], entry.value)
            if entry.sources
            else self._fresh(entry.value, gap, one_line=b"\n" not in self.text[found[0].start : found[0].end])
            for entry in entries
        ]
        return self._enclose(span, found, items, gap)

    def _enclose(self, span: spans.Span, found: list[spans.Span], items: list[bytes], gap: bytes) -> bytes:
        opening = self.text[span.value : spans.first_value(self.text, span.value + 1)]
        return opening + (b"," + gap).join(items) + self.text[found[-1].end : span.end]

    def _gap_before(self, span: spans.Span) -> bytes:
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
