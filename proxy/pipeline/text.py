"""A request's text: read without the entries that a checkpoint has dealt with, and written from the client's bytes."""

import secrets
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from proxy import codec, spans
from proxy.codec import Json
from proxy.errors import ProxyError
from proxy.history.before import NeedsFullHistory
from proxy.repair import Repaired
from proxy.splice import Splicer

# Stands for the skipped entries. No client can know it, so finding it first in the list proves where they stood.
_STAND_IN = secrets.token_hex(16)
_STAND_IN_TEXT = codec.encode(_STAND_IN)
Stretch = slice | bytes  # of the client's list, or something new

_TEXT = frozenset((str, type(None)))
_LONG_TEXT = 128
_MAX_MISSES = 3


class RequestText:
    """A body and what was decoded of it. Places count from `origin`, so they also hold for later requests."""

    def __init__(self, body: bytes, key: str, skipped: slice | None, max_depth: int, exactly: bool) -> None:
        self.body = self.data = body
        self.key = key
        self._skipped = skipped
        self._members: dict[str, spans.Span] = {}
        self._bounds: tuple[list[int], list[int]] | None = None
        if skipped:
            self.data = b"".join((body[: skipped.start], _STAND_IN_TEXT, memoryview(body)[skipped.stop :]))
        try:
            decoded = codec.decode(self.data, max_depth, exactly)
        except (codec.NotJSON, codec.TooDeep) as error:
            if skipped:
                raise NeedsFullHistory from None
            if isinstance(error, codec.TooDeep):
                raise ProxyError("too_deep", f"the body is {error} (max_depth)") from None
            raise
        self.request, self.is_exact = decoded.value, decoded.exact
        listed = self.request.get(key) if isinstance(self.request, dict) else None
        self.entries: list[Any] = listed if isinstance(listed, list) else []
        if skipped and not (self.entries and self.entries.pop(0) == _STAND_IN):
            raise NeedsFullHistory

    # Not cached_property, whose one lock would make the event loop wait for the thread that repairs large requests.
    @property
    def members(self) -> dict[str, spans.Span]:
        """Return the places of the request's top-level members in `data`."""
        self._members = self._members or spans.members(self.data, spans.at(self.data))
        return self._members

    @property
    def origin(self) -> int:
        return self._skipped.start if self._skipped else spans.first_value(self.data, self.members[self.key].value + 1)

    @property
    def bounds(self) -> tuple[list[int], list[int]]:
        """Return where each entry starts, and where the one before it ends. The second list also has the last end."""
        if self._bounds is None:
            starts, ends = spans.bounds(self.data, self.members[self.key])
            if self._skipped:
                shift, starts = self._skipped.stop - self._skipped.start - ends[0], starts[1:]
            else:
                shift, ends = -starts[0], [starts[0], *ends]
            self._bounds = [each + shift for each in starts], [each + shift for each in ends]
        return self._bounds

    def span_of(self, first: int, stop: int) -> tuple[int, int]:
        """Return where these entries start and end in `body`."""
        starts, ends = self.bounds
        return self.origin + starts[first], self.origin + ends[stop]


@dataclass(frozen=True, slots=True)
class Packed:
    """The pieces of a written list, in a form that takes a third of the memory."""

    new: bytes = b""
    places: "array[int]" = field(default_factory=lambda: array("Q"))  # in threes: an end in `new`, and a stretch

    def with_more(self, pieces: Iterable[Stretch]) -> "Packed":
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
) -> list[Stretch]:
    """Return the pieces of text for the entries from `first` to `stop`.

    `opens` says that nothing goes before them, and `sparing` that the pieces will be kept in a checkpoint.
    """
    starts, ends = text.bounds
    if not repaired.repairs:
        return [slice(ends[first], ends[stop])]
    old, is_kept = text.entries, bytearray(stop)
    pieces: list[Stretch] = []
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


def written(text: RequestText, request: Json, earlier: Packed, pieces: Sequence[Stretch] | None) -> bytes:
    """Return the body to send. `earlier` and `pieces` make up its list, which is encoded anew without them."""
    old, members, lists = text.request, text.members, {}
    if pieces is not None:
        listed = memoryview(text.body)[text.origin :]
        own = [listed[each] if isinstance(each, slice) else each for each in pieces]
        lists[id(old[text.key])] = [b"[", *earlier.unpacked(listed), *own, b"]"]
    changed = (key for key in old if request.get(key) is not old[key] and (key != text.key or pieces is None))
    _check_numbers(text, (text.data[members[key].value : members[key].end] for key in changed))
    return Splicer(text.data, written=lists).rewrite_members(members, old, request)


def _is_all_text(entry: Any) -> bool:
    """Return whether an entry holds only text, as a tool's result does. It need not be searched for numbers."""
    return type(entry) is dict and _TEXT.issuperset(map(type, entry.values()))


def _check_numbers(text: RequestText, values: Iterable[bytes]) -> None:
    if not text.is_exact and (joined := b",".join(values)) and codec.may_round(joined):
        raise MayBeRounded


def _sharing_long_texts(text: RequestText, index: int, value: Any, new: bytes) -> list[Stretch]:
    """Return `new` in pieces, with each long text taken from the client's entry where it is spelt the same there."""
    pieces: list[Stretch] = []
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
