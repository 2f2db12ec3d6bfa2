"""Runs a plan over a request."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from . import order
from .builders import user
from .history import History, Repair
from .pairing import pair
from .plan import Plan
from .rule import Rule
from .turns import Json, Turn, is_marked_prefill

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


def is_chat_request(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("messages"), list)


def run(
    request: Json,
    plan: Plan,
    *,
    recalled: Mapping[int, str] | None = None,
    nudge: str | None = None,
    valid_unicode: bool = False,
) -> Repaired:
    """`recalled` is real reasoning by message index, and `nudge` a user turn to put at the end."""
    if not is_chat_request(request):
        return Repaired(request)
    history = History(request, recalled or {}, valid_unicode)
    _apply(order.BEFORE_PAIRING, history, plan)
    history.calls = pair(history.turns)
    _apply(order.IN_PLACE, history, plan)
    for _ in range(_MAX_ROUNDS):
        before = len(history.repairs)
        _apply(order.STRUCTURE, history, plan)
        if len(history.repairs) == before:
            break
    if nudge and not history.marked:
        history.turns.append(Turn(user(nudge)))
        history.repairs.append(Repair("trailing-assistant", None))
    _apply(order.FINISH, history, plan)
    history.unlink()
    if not history.repairs:
        return Repaired(request)
    return Repaired(
        {**history.request, "messages": [turn.finished() for turn in history.turns]},
        history.reported(),
        tuple(turn.sources for turn in history.turns),
    )


def trailing_empties(request: Json) -> int:
    """How many empty assistant messages the request ends on."""
    count = 0
    for entry in reversed(request["messages"]):
        turn = Turn(entry)
        if turn.role != "assistant" or not turn.is_empty() or (count == 0 and is_marked_prefill(turn, request)):
            break
        count += 1
    return count


def _apply(rules: Iterable[Rule], history: History, plan: Plan) -> None:
    for rule in rules:
        if (settings := plan.get(rule.name)) is not None:
            history.rule, history.corruption = rule.name, rule.corruption
            try:
                rule.apply(history, settings)
            except Exception as error:
                raise RuleError(rule.name) from error
