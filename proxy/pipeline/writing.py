"""Writing a repaired request from the client's own bytes, wherever they need no change."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from proxy.repair import Repaired, codec
from proxy.repair.handles import Json

from .text import RequestText

Piece = slice | bytes  # a stretch of the client's list, or something new

_TEXT = frozenset((str, type(None)))
_LONG_TEXT = 128
_MAX_MISSES = 3


@dataclass(frozen=True, slots=True)
class Packed:
    """Pieces as they are kept, in a third of the memory."""

    new: bytes = b""
    places: "array[int]" = field(default_factory=lambda: array("Q"))  # in threes: an end in `new`, and a stretch

    def with_more(self, pieces: Iterable[Piece]) -> "Packed":
        new, places = bytearray(self.new), self.places[:]
        for each in pieces:
            if isinstance(each, bytes):
                new += each
            elif places and (places[-3], places[-1]) == (len(new), each.start):
                places[-1] = each.stop
            else:
                places.extend((len(new), each.start, each.stop))
        return Packed(bytes(new), places)

    def unpacked(self, listed: memoryview) -> list[bytes | memoryview]:
        out: list[bytes | memoryview] = []
        new, done, places = self.new, 0, iter(self.places)
        for end, start, stop in zip(places, places, places, strict=True):
            out += new[done:end], listed[start:stop]
            done = end
        return [*out, new[done:]]

    @property
    def size(self) -> int:
        return len(self.new) + self.places.itemsize * len(self.places)


class MayBeRounded(Exception):
    """A value that has to be written anew may hold a number that the quick parser changed."""


def list_pieces(
    text: RequestText, first: int, stop: int, repaired: Repaired, opens: bool, sparing: bool
) -> list[Piece]:
    """For the entries from `first` to `stop`. `opens`: nothing goes before them. `sparing`: the pieces will be kept."""
    starts, ends = text.bounds
    if not repaired.repairs:
        return [slice(ends[first], ends[stop])]
    old, is_kept = text.entries, bytearray(stop)
    pieces: list[Piece] = []
    start = end = 0  # of the stretch that is still growing
    for value, sources in zip(repaired.request[text.key], repaired.sources, strict=True):
        index = first + sources[0] if sources else -1
        if sources and value is old[index]:
            is_kept[index] = True
            if ends[index] == end > start:
                end = ends[index + 1]
                continue
        if end > start:
            pieces.append(slice(start, end))
        comma = b"," if pieces or not opens else b""
        if sources and is_kept[index] and value is old[index]:
            # It brings its own comma, unless it was or has become the very first.
            has_own_comma = bool(comma) and ends[index] > 0
            pieces += [comma] if comma and not has_own_comma else []
            start, end = ends[index] if has_own_comma else starts[index], ends[index + 1]
        else:
            written, start, end = comma + codec.encode(value), 0, 0
            pieces += _sharing_long_texts(text, index, value, written) if sparing and sources else [written]
    if end > start:
        pieces.append(slice(start, end))
    origin = text.origin
    touched = (index for index in range(first, stop) if not (is_kept[index] or _is_all_text(old[index])))
    _check_numbers(text, (text.body[origin + starts[index] : origin + ends[index + 1]] for index in touched))
    return pieces


def written(text: RequestText, request: Json, earlier: Packed, pieces: Sequence[Piece] | None) -> bytes:
    """`earlier` and `pieces` make up its list. Without `pieces`, the list is a value like any other."""
    old, members, data = text.request, text.members, memoryview(text.data)
    out: list[bytes | memoryview] = []
    for key, value in request.items():
        out.append(b"," if out else b"{")
        if key == text.key and pieces is not None:
            listed = memoryview(text.body)[text.origin :]
            out += (data[members[key].start : members[key].value], b"[")
            out += earlier.unpacked(listed)
            out += [listed[each] if type(each) is slice else each for each in pieces]
            out.append(b"]")
        elif key in old and value is old[key]:
            out.append(data[members[key].start : members[key].end])
        else:
            out.append(codec.encode(key) + b":" + codec.encode(value))
    changed = (key for key in old if request.get(key) is not old[key] and (key != text.key or pieces is None))
    _check_numbers(text, (text.data[members[key].value : members[key].end] for key in changed))
    return b"".join([*out, b"}"]) if out else b"{}"


def _is_all_text(entry: Any) -> bool:
    """As a tool's result is, which spares looking through most of a request for numbers."""
    return type(entry) is dict and _TEXT.issuperset(map(type, entry.values()))


def _check_numbers(text: RequestText, values: Iterable[bytes]) -> None:
    if not text.is_exact and (joined := b",".join(values)) and codec.may_round(joined):
        raise MayBeRounded


def _sharing_long_texts(text: RequestText, index: int, value: Any, new: bytes) -> list[Piece]:
    """The same bytes, with each long text taken from the client's entry where it is spelt the same there."""
    pieces: list[Piece] = []
    (start, end), done, misses = text.span_of(index, index + 1), 0, 0
    for spelt in map(codec.encode, _long_texts(value)) if len(new) > _LONG_TEXT else ():
        here, there = new.find(spelt, done), text.body.find(spelt, start, end)
        if min(here, there) >= 0:
            pieces += [new[done:here], slice(there - text.origin, there - text.origin + len(spelt))]
            done, start = here + len(spelt), there + len(spelt)
        elif (misses := misses + 1) == _MAX_MISSES:
            break
    return [*pieces, new[done:]]


def _long_texts(value: Any, depth: int = 6) -> Iterator[str]:
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if isinstance(each, str):
            if len(each) >= _LONG_TEXT:
                yield each
        elif depth:
            yield from _long_texts(each, depth - 1)
