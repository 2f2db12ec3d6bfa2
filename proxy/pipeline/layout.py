"""Where a request's top-level values and the entries of its list stand in its text, which must be valid JSON.

msgspec finds the ends of values many times faster than `spans`, which takes over for the texts that it refuses.
"""

import re
from contextlib import suppress

import msgspec

from proxy import spans

_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ELEMENTS = msgspec.json.Decoder(list[msgspec.Raw])
_KEY = re.compile(rb'\s*+[{,]\s*+("(?:[^"\\]++|\\.)*+"\s*+:\s*+)', re.DOTALL)
_END = re.compile(rb"\s*+}\s*+")
_GAP = re.compile(rb"[\s,]*+")
_REFUSED = (msgspec.DecodeError, RecursionError, UnicodeError)


def members(text: bytes) -> dict[str, spans.Span]:
    with suppress(*_REFUSED):
        found, position = {}, 0
        for name, value in _MEMBERS.decode(text).items():
            key = _KEY.match(text, position)
            if not (key and text.startswith(memoryview(value), key.end())):
                break  # a key is there twice
            position = key.end() + len(value)
            found[name] = spans.Span(key.start(1), key.end(), position)
        else:
            if _END.fullmatch(text, position):
                return found
    return spans.members(text, spans.first_value(text))


def elements(text: bytes, array: spans.Span) -> tuple[list[int], list[int]]:
    """Their starts, and their ends."""
    try:
        lengths = map(len, _ELEMENTS.decode(memoryview(text)[array.value : array.end]))
    except _REFUSED:
        found = spans.elements(text, array.value)
        return [each.start for each in found], [each.end for each in found]
    starts, ends, position, skip_gap = [], [], array.value + 1, _GAP.match
    for length in lengths:
        starts.append(position := skip_gap(text, position).end())  # type: ignore[union-attr]  # it matches anywhere
        ends.append(position := position + length)
    return starts, ends
