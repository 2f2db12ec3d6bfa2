"""Runs a plan over a request."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .before import START, Before, ReachesAcross
from .handles import Json
from .history import Hints, History, Repair
from .pairing import pair
from .rule import Plan, Rule

_MAX_ROUNDS = 8  # three is the most seen; this only guards against settings that fight each other


@dataclass(frozen=True, slots=True)
class Repaired:
    """`request` shares its unchanged parts with the original, and is the original if `repairs` is empty."""

    request: Json
    repairs: tuple[Repair, ...] = ()
    # When there are repairs: for each message, the indexes of the client's messages that it came from.
    sources: tuple[tuple[int, ...], ...] = ()


class RuleError(Exception):
    """A rule raised, which is a bug in chatmend."""

    def __init__(self, rule: str) -> None:
        super().__init__(f"the rule {rule} raised an exception")
        self.rule = rule


@dataclass(frozen=True)
class Dialect:
    """One API as the engine sees it: how to read a request, and its rules in four stages."""

    name: str
    key: str  # of the request's list of messages
    read: Callable[[Any, Hints], History | None]
    before_pairing: tuple[Rule, ...]
    in_place: tuple[Rule, ...]
    structure: tuple[Rule, ...]  # each can expose work for another, so they repeat until nothing changes
    finish: tuple[Rule, ...]

    @property
    def rules(self) -> tuple[Rule, ...]:
        return (*self.before_pairing, *self.in_place, *self.structure, *self.finish)

    @cached_property
    def rule_names(self) -> set[str]:
        return {rule.name for rule in self.rules}


def run(request: Json, plan: Plan, dialect: Dialect, hints: Hints | None = None) -> Repaired:
    return run_part(request, plan, dialect, hints or Hints())[0]


def run_part(request: Json, plan: Plan, dialect: Dialect, hints: Hints) -> tuple[Repaired, Before]:
    """And what the next part needs to know, if `hints` say that one follows."""
    history = dialect.read(request, hints)
    if history is None:
        return Repaired(request), START
    try:
        _repair(history, plan, dialect)
        after = history.after() if hints.open_end else START
    finally:
        history.unlink()
    if not history.repairs:
        return Repaired(request), after
    repaired, sources = history.finished()
    return Repaired(repaired, history.reported(), sources), after


def _repair(history: History, plan: Plan, dialect: Dialect) -> None:
    is_part = history.is_resumed or history.hints.open_end
    _apply(dialect.before_pairing, history, plan)
    history.doubts = pair(steps := history.steps())
    if is_part:
        history.check_part_as_read(steps)
    _apply(dialect.in_place, history, plan)
    for _ in range(_MAX_ROUNDS):
        before = len(history.repairs)
        _apply(dialect.structure, history, plan)
        if len(history.repairs) == before:
            break
    if history.hints.nudge:
        history.add_nudges(history.hints.nudge)
    _apply(dialect.finish, history, plan)
    if is_part:
        history.check_part_as_repaired()


def _apply(rules: Iterable[Rule], history: History, plan: Plan) -> None:
    for rule in rules:
        if rule.name in plan:
            history.rule, history.corruption = rule.name, rule.corruption
            try:
                rule.apply(history, plan[rule.name])
            except ReachesAcross:
                raise
            except Exception as error:
                raise RuleError(rule.name) from error
