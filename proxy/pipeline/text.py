"""A request's text and its value, without the entries that a checkpoint has dealt with."""

import secrets
from typing import Any

from proxy import spans
from proxy.errors import ProxyError
from proxy.repair import codec
from proxy.repair.before import ReachesAcross

from . import layout

# Stands for the skipped entries. No client can know it, so finding it first in the list proves where they stood.
_STAND_IN = secrets.token_hex(16)
_STAND_IN_TEXT = codec.encode(_STAND_IN)


class RequestText:
    """Places in the body count from `origin`, where its list's first entry starts, so they hold for later ones."""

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
                raise ReachesAcross from None
            if isinstance(error, codec.TooDeep):
                raise ProxyError("too_deep", f"the body is {error} (max_depth)") from None
            raise
        self.request, self.is_exact = decoded.value, decoded.exact
        listed = self.request.get(key) if isinstance(self.request, dict) else None
        self.entries: list[Any] = listed if isinstance(listed, list) else []
        if skipped and not (self.entries and self.entries.pop(0) == _STAND_IN):
            raise ReachesAcross

    # Not cached_property, whose one lock would make the event loop wait for the thread that repairs large requests.
    @property
    def members(self) -> dict[str, spans.Span]:
        """In `data`."""
        self._members = self._members or layout.members(self.data)
        return self._members

    @property
    def origin(self) -> int:
        return self._skipped.start if self._skipped else spans.first_value(self.data, self.members[self.key].value + 1)

    @property
    def bounds(self) -> tuple[list[int], list[int]]:
        """For each entry, where it starts, and where the one before it ends. The second list ends with the last end."""
        if self._bounds is None:
            starts, ends = layout.elements(self.data, self.members[self.key])
            if self._skipped:
                shift, starts = self._skipped.stop - self._skipped.start - ends[0], starts[1:]
            else:
                shift, ends = -starts[0], [starts[0], *ends]
            self._bounds = [each + shift for each in starts], [each + shift for each in ends]
        return self._bounds

    def span_of(self, first: int, stop: int) -> tuple[int, int]:
        """Of these entries, in `body`."""
        starts, ends = self.bounds
        return self.origin + starts[first], self.origin + ends[stop]
