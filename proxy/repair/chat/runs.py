"""Merging neighbours that have the same role."""

from collections.abc import Callable
from itertools import pairwise

from .history import ChatHistory
from .merging import merge
from .turns import Turn


def merge_runs(history: ChatHistory, continues: Callable[[list[Turn], Turn], bool], report: bool = True) -> None:
    """Merge each turn that `continues` the run of its role before it."""
    runs: dict[Turn, list[Turn]] = {}
    kept: list[Turn] = []
    for turn in history.turns:
        if kept and turn.role == kept[-1].role and turn.role is not None and not _declare_tools(kept[-1], turn):
            run = runs.setdefault(kept[-1], [kept[-1]])
            if continues(run, turn):
                run.append(turn)
                if report:
                    history.report(turn)
                continue
        kept.append(turn)
    for run in runs.values():
        if len(run) > 1:
            merge(run)
    history.turns = kept


def drop_and_close_gaps(history: ChatHistory, gone: list[Turn]) -> None:
    """Drop assistant turns, and merge the user turns that this makes neighbours."""
    if not gone:
        return
    dropped = set(gone)
    behind_gap = {after for before, after in pairwise(history.turns) if before in dropped}
    history.drop(gone)
    merge_runs(
        history,
        lambda run, turn: (
            turn.role == "user" and turn in behind_gap and turn.message.get("name") == run[0].message.get("name")
        ),
        report=False,
    )


def _declare_tools(*turns: Turn) -> bool:
    """Such a message may hold nothing else."""
    return any(turn.message.get("tools") for turn in turns)
