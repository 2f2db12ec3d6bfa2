"""Repairing some of a request's entries, and adding what that shows to what the earlier ones did."""

from dataclasses import dataclass
from typing import Any

from proxy.repair import Repair
from proxy.repair.before import START, Before
from proxy.repair.engine import run_part
from proxy.repair.handles import Json
from proxy.repair.history import Hints
from proxy.repair.rule import Plan
from proxy.replies.reasoning_store import Recall, Trail
from proxy.telemetry.identity import anchor_of, kinds_of
from proxy.telemetry.tally import NO_REPAIRS, Tally

from .api import Api
from .policy import Policy
from .text import RequestText
from .writing import Packed, Piece, list_pieces

_EMPTY = Packed()


@dataclass(slots=True)
class Progress:
    """All that is known of a request's first `count` entries. It is never changed once it is made."""

    count: int = 0
    before: Before = START
    placed: tuple[Repair, ...] = ()  # those with an index
    unplaced: tuple[Repair, ...] = ()
    tally: Tally = NO_REPAIRS  # of the placed ones
    kinds: tuple[int, ...] = ()  # for each of those that is corruption
    anchor: int = 0  # of the last entry, for a defect in the next
    call_ids: frozenset[str] | None = frozenset()
    has_image: bool = False
    trail: Trail | None = None
    packed: Packed = _EMPTY
    pieces: list[Piece] | None = None  # of the last part, if the list has to be written
    size: int = 0  # about how many bytes its repairs and its trail hold


NOTHING = Progress()


@dataclass(slots=True)
class Work:
    text: RequestText
    api: Api
    policy: Policy
    plan: Plan
    recall: Recall | None  # if reasoning is wanted

    def through(self, earlier: Progress, first: int, stop: int | None) -> tuple[Progress, Json]:
        """And the repaired request, with these entries alone. With `stop`, more are to follow and it will be kept."""
        text, api, policy, key = self.text, self.api, self.policy, self.text.key
        is_kept = stop is not None
        request = {**text.request, key: text.entries[first:stop]} if first or stop else text.request
        recalled = api.look_up_reasoning(request, self.recall, earlier.trail) if self.recall else {}
        hints = Hints(recalled, policy.nudge, not text.is_exact, earlier.before, is_kept)
        repaired, before = run_part(request, self.plan, api.dialect, hints)
        entries, repairs = request[key] if text.entries else [], repaired.repairs

        progress = Progress(earlier.count + len(entries), before, earlier.placed, earlier.unplaced, earlier.tally)
        progress.kinds, progress.trail = earlier.kinds, self.recall.trail if self.recall else None
        if repairs:
            self._add_repairs(progress, earlier, entries, repairs)
        progress.has_image = policy.flags_images and (earlier.has_image or api.has_image(repaired.request))
        if policy.collects_ids:
            # The upstream also sees the ids that a repair made.
            requests = (request, repaired.request) if repairs else (request,)
            ids = [earlier.call_ids, *(api.call_ids({key: each[key]} if is_kept else each) for each in requests)]
            progress.call_ids = None if None in ids else frozenset().union(*filter(None, ids))

        progress.packed = earlier.packed
        if policy.repairing and text.entries and (is_kept or progress.placed or progress.unplaced):
            pieces = list_pieces(text, first, first + len(entries), repaired, not earlier.count, is_kept)
            if is_kept:
                progress.packed = earlier.packed.with_more(pieces)
            else:
                progress.pieces = pieces
        if is_kept:
            progress.anchor = anchor_of(entries[-1])
            looked_up = (
                len(progress.trail.keys) - len(earlier.trail.keys if earlier.trail else ()) if progress.trail else 0
            )
            progress.size = earlier.size + _size(repairs) + 90 * looked_up + sum(map(len, recalled.values()))
        return progress, repaired.request

    def _add_repairs(self, progress: Progress, earlier: Progress, entries: list[Any], new: tuple[Repair, ...]) -> None:
        placed = [each for each in new if each.index is not None]
        progress.unplaced += new[len(placed) :]
        progress.kinds += kinds_of(entries, [each for each in placed if each.corruption], earlier.anchor)
        if earlier.count:
            placed = [each.moved_by(earlier.count) for each in placed]
        progress.placed += tuple(placed)
        progress.tally = earlier.tally.with_more(placed)


def _size(repairs: tuple[Repair, ...]) -> int:
    texts = (each for repair in repairs for each in (repair.call_id, repair.function, repair.preview) if each)
    return sum(240 if repair.corruption else 130 for repair in repairs) + sum(map(len, texts))
