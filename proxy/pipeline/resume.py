"""Repairing only what is new in a request, and leaving a checkpoint for the next."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from proxy.apis.api import Api, text_length
from proxy.codec import Json
from proxy.history.before import NeedsFullHistory
from proxy.history.records import Hints, Repair
from proxy.history.repeats import last_rounds
from proxy.repair.engine import run_part
from proxy.replies.recall import Recall
from proxy.rules.parameters import refused_beta
from proxy.rules.rule import Plan
from proxy.telemetry.identity import Thread, anchor_of, kinds_of
from proxy.telemetry.outcome import MANY_REPEATS

from .betas import betas_in
from .checkpoints import MIN_LENGTH, NOTHING, Checkpoint, CheckpointCache, Progress
from .policy import Policy
from .text import RequestText, list_pieces

# A checkpoint moves on once this much has settled behind it.
_ENOUGH_ENTRIES, _ENOUGH_BYTES = 8, 32 * 1024
_RECENT = 16  # entries, in which agents move their cache markers about
_MODELS_TURN = re.compile(r"(?<=[uts])a(?=a*s*[ut])")


@dataclass(slots=True)
class Work:
    text: RequestText
    api: Api
    policy: Policy
    plan: Plan
    recall: Recall | None  # if reasoning is wanted

    def through(self, earlier: Progress, first: int, stop: int | None) -> tuple[Progress, Json]:
        """Repair these entries, and return the progress and the request with them alone. With `stop`, more follow."""
        text, api, policy, key = self.text, self.api, self.policy, self.text.key
        is_kept = stop is not None
        request = {**text.request, key: text.entries[first:stop]} if first or stop else text.request
        recalled = (
            self.recall.look_up(api.turns_said(api.history.entries(request)), earlier.cursor) if self.recall else {}
        )
        hints = Hints(recalled, policy.nudge, not text.is_exact, earlier.before, is_kept)
        hints.betas = betas_in(policy.headers) if refused_beta.name in self.plan else hints.betas
        history = api.history(request, hints)
        rounds = last_rounds(history.items, earlier.rounds, MANY_REPEATS)
        repaired, before = run_part(history, self.plan, api)
        entries, repairs = request[key] if text.entries else [], repaired.repairs

        progress = Progress(earlier.count + len(entries), before, earlier.placed, earlier.unplaced, earlier.tally)
        progress.kinds, progress.cursor = earlier.kinds, self.recall.cursor if self.recall else None
        progress.rounds = rounds
        if repairs:
            self._add_repairs(progress, earlier, entries, repairs)
        progress.has_image = policy.flags_images and (earlier.has_image or api.has_image(repaired.request))
        sent = repaired.request if policy.repairing else request
        progress.text_length = earlier.text_length + text_length(api.history.entries(sent))
        if policy.collects_ids:
            # The upstream also sees the ids that a repair made.
            requests = (request, repaired.request) if repairs else (request,)
            ids = [earlier.call_ids, *(api.call_ids({key: each[key]} if is_kept else each) for each in requests)]
            progress.call_ids = None if None in ids else frozenset().union(*filter(None, ids))

        progress.packed = earlier.packed
        stays_a_list = text.entries and isinstance(repaired.request[key], list)
        if policy.repairing and stays_a_list and (is_kept or progress.placed or progress.unplaced):
            pieces = list_pieces(text, first, first + len(entries), repaired, not earlier.count, is_kept)
            if is_kept:
                progress.packed = earlier.packed.with_more(pieces)
            else:
                progress.pieces = pieces
        if is_kept:
            progress.anchor = anchor_of(entries[-1])
            looked_up = (
                len(progress.cursor.keys) - len(earlier.cursor.keys if earlier.cursor else ()) if progress.cursor else 0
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


def repair_rest(
    work: Work, checkpoint: Checkpoint | None, roles: str, cache: CheckpointCache | None, conversation: str
) -> tuple[Progress, Json]:
    """Repair the entries behind the checkpoint, whose letters are `roles`. Those that have settled get a new one."""
    earlier = checkpoint.progress if checkpoint else NOTHING
    if cache and (checkpoint or cache.may_start(conversation)) and (cut := _cut(work, roles, bool(checkpoint))):
        finished = None
        with suppress(NeedsFullHistory, RecursionError):  # a value can be too deep to be sized or compared
            settled, _ = work.through(earlier, 0, cut)
            finished = work.through(settled, cut, None)
            listed = memoryview(work.text.body)[work.text.origin :]
            cache.add(_checkpoint_at(work, checkpoint, cut, settled), listed, goes_on=bool(checkpoint))
        if not checkpoint:
            cache.note_start(conversation, worked=bool(finished))
        if finished:
            return finished
    return work.through(earlier, 0, None)


def _cut(work: Work, roles: str, is_resumed: bool) -> int | None:
    """Return the index of the model's latest answered turn before which the client will change nothing."""
    text = work.text
    if len(roles) < _ENOUGH_ENTRIES + 2 and len(text.data) < _ENOUGH_BYTES:
        return None
    recent = max(0, len(roles) - _RECENT)
    turns = [match.start() for match in _MODELS_TURN.finditer(roles, max(0, len(roles) - 16 * _RECENT))]
    if not turns or not text.entries:
        return None
    ends, (start, end) = text.bounds[1], text.span_of(recent, len(roles))
    marker = text.body.find(b'"cache_control"', start, end)
    for cut in reversed(turns):
        is_enough = cut >= _ENOUGH_ENTRIES or ends[cut] - ends[0] >= _ENOUGH_BYTES
        if not (is_enough and ends[cut] >= MIN_LENGTH and (is_resumed or "u" in roles[:cut])):
            return None
        is_settled = marker < 0 or text.origin + ends[cut] <= marker or cut <= len(roles) - _RECENT // 2
        if is_settled and not _is_empty(work, cut):
            return cut
    return None


def _is_empty(work: Work, index: int) -> bool:
    return bool(work.api.history.trailing_empties({work.text.key: work.text.entries[index : index + 1]}))


def _checkpoint_at(work: Work, last: Checkpoint | None, cut: int, progress: Progress) -> Checkpoint:
    entries = {work.text.key: work.text.entries[:cut]}
    summary, items, length = work.api.summarise(entries), work.api.count_items(entries), work.text.bounds[1][cut]
    thread = Thread.of(summary.opening, entries[work.text.key], summary.roles, last.thread if last else None)
    if last is None:
        return Checkpoint(length, work.plan, progress, summary.roles, thread, summary.features, items)
    roles, features = last.roles + summary.roles, last.features | summary.features
    return Checkpoint(length, work.plan, progress, roles, thread, features, last.items + items)
