"""Runs a plan over a request."""

import functools
from dataclasses import dataclass

from proxy.apis.api import Api
from proxy.codec import Json
from proxy.history.before import START, Before, NeedsFullHistory
from proxy.history.history import History
from proxy.history.pairing import pair
from proxy.history.records import Hints, Repair
from proxy.rules.roles import add_nudges
from proxy.rules.rule import Plan, Rule, Stage

from .parts import Part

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


def run(request: Json, plan: Plan, api: Api, hints: Hints | None = None) -> Repaired:
    if not api.history.is_request(request):
        return Repaired(request)
    return run_part(api.history(request, hints or Hints()), plan, api)[0]


def run_part(history: History, plan: Plan, api: Api) -> tuple[Repaired, Before]:
    """Repair one part and close it. Return the result, and the state that the next part needs."""
    request, hints = history.request, history.hints
    part = Part(history) if hints.open_end or hints.before is not START else None
    try:
        _repair(history, plan, api, part)
        after = part.after() if part and hints.open_end else START
        if not history.repairs:
            return Repaired(request), after
        repaired, sources = history.finished()
        return Repaired(repaired, history.reported(), sources), after
    finally:
        history.close()


@functools.lru_cache(256)
def _in_stages(api: Api, names: tuple[str, ...]) -> dict[Stage, list[Rule]]:
    return {
        stage: [rule for rule in rules if rule.name in names and rule.needs in (None, *names)]
        for stage, rules in api.stages.items()
    }


def _repair(history: History, plan: Plan, api: Api, part: Part | None) -> None:
    stages = _in_stages(api, tuple(plan))

    def apply(stage: Stage) -> None:
        for rule in stages[stage]:
            history.rule, history.is_damage, options = rule.name, rule.is_damage, plan[rule.name]
            try:
                if part and rule.local is not True:
                    part.check_rule(rule, options)
                rule.apply(history, options)
            except NeedsFullHistory:
                raise
            except Exception as error:
                raise RuleError(rule.name) from error

    apply("read")
    history.unpaired = pair(steps := history.steps(), history.has_calls)
    if part:
        part.check_as_read(steps)
    apply("in place")
    for _ in range(_MAX_ROUNDS):
        before = len(history.repairs)
        apply("structure")
        if len(history.repairs) == before:
            break
    if history.hints.nudge:
        add_nudges(history, history.hints.nudge)
    apply("finish")
    if part:
        part.check_as_repaired()
