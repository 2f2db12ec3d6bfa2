"""Repairing only what is new in a request, and leaving a checkpoint for the next."""

import re
from contextlib import suppress

from proxy.repair.before import ReachesAcross
from proxy.repair.handles import Json
from proxy.telemetry.identity import Thread

from .checkpoints import MIN_LENGTH, Checkpoint, Shelf
from .progress import NOTHING, Progress, Work

# A checkpoint moves on once this much has settled behind it.
_ENOUGH_ENTRIES, _ENOUGH_BYTES = 8, 32 * 1024
_RECENT = 16  # entries, in which agents move their cache markers about
_MODELS_TURN = re.compile(r"(?<=[uts])a(?=a*s*[ut])")


def repair_rest(
    work: Work, checkpoint: Checkpoint | None, roles: str, shelf: Shelf | None, conversation: str
) -> tuple[Progress, Json]:
    """`roles` are those of the entries behind the checkpoint. With a shelf, those that have settled get a new one."""
    earlier = checkpoint.progress if checkpoint else NOTHING
    if shelf and (checkpoint or shelf.may_start(conversation)) and (cut := _cut(work, roles, bool(checkpoint))):
        finished = None
        with suppress(ReachesAcross, RecursionError):  # a value can be too deep to be sized or compared
            settled, _ = work.through(earlier, 0, cut)
            finished = work.through(settled, cut, None)
            listed = memoryview(work.text.body)[work.text.origin :]
            shelf.add(_checkpoint_at(work, checkpoint, cut, settled), listed, goes_on=bool(checkpoint))
        if not checkpoint:
            shelf.note_start(conversation, worked=bool(finished))
        if finished:
            return finished
    return work.through(earlier, 0, None)


def _cut(work: Work, roles: str, is_resumed: bool) -> int | None:
    """The start of the model's latest turn that has been answered, and before which the client will change nothing."""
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
    summary = work.api.summarise({work.text.key: work.text.entries[index : index + 1]})
    return bool(summary and summary.trailing_empties)


def _checkpoint_at(work: Work, last: Checkpoint | None, cut: int, progress: Progress) -> Checkpoint:
    entries = {work.text.key: work.text.entries[:cut]}
    summary, items, length = work.api.summarise(entries), work.api.count_items(entries), work.text.bounds[1][cut]
    assert summary
    thread = Thread.of(summary.opening, entries[work.text.key], summary.roles, last.thread if last else None)
    if last is None:
        return Checkpoint(length, work.plan, progress, summary.roles, thread, summary.features, items)
    roles, features = last.roles + summary.roles, last.features | summary.features
    return Checkpoint(length, work.plan, progress, roles, thread, features, last.items + items)
