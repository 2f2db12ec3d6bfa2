"""Repairing a history in parts, with the same outcome as repairing it whole.

A part ends on a user message or a result, and the next opens with the model's turn. Where one part would change the
repair of another, the run raises `NeedsFullHistory`.
"""

from itertools import dropwhile, takewhile

from proxy.history.before import START, Before, NeedsFullHistory, names_only
from proxy.history.content import SYSTEM_ROLES
from proxy.history.history import History
from proxy.history.item import Item
from proxy.rules.rule import Options, Rule


class Part:
    """Watches over the repair of one part."""

    def __init__(self, history: History) -> None:
        self._history, self._before = history, history.hints.before
        self._is_resumed, self._goes_on = self._before is not START, history.hints.open_end
        self._relied_on: dict[str, object] = {}
        self._ends_waiting = self._has_loose_results = False

    def check_rule(self, rule: Rule, options: Options) -> None:
        """For one that is not plainly local. Unless it says what it depends on, it gets the whole history."""
        if not callable(rule.local):
            raise NeedsFullHistory
        self._relied_on[rule.name] = value = rule.local(self._history, options)
        if self._before.relied_on.get(rule.name, value) != value:
            raise NeedsFullHistory

    def check_as_read(self, steps: list[Item]) -> None:
        """Once results are paired."""
        history, before, unpaired = self._history, self._before, self._history.unpaired
        self._has_loose_results = unpaired.has_loose_results or history.has_strays
        last = next((each for each in reversed(steps) if each.calls or each.role == "tool"), None)
        self._ends_waiting = bool(last.calls) if last else before.ends_waiting
        if history.open_start or history.reaches_across() or (before.ends_waiting and unpaired.has_placed_results):
            raise NeedsFullHistory
        if unpaired.counts_on_no_calls:
            raise NeedsFullHistory
        if before.has_loose_results and (
            unpaired.has_waiting_calls
            or not all(each.is_paired_by_guess for each in history.calls)
            or any(each.other_call_ids for each in steps)
        ):
            raise NeedsFullHistory
        if (self._is_resumed and not self._opens_well()) or (self._goes_on and not self._ends_well()):
            raise NeedsFullHistory

    def check_as_repaired(self) -> None:
        history = self._history
        if self._is_resumed:
            first = next((item for item in history.items if item.index is not None or not _is_models(item)), None)
            opening = (item.index for item in takewhile(_is_models, history.as_read))
            if not (first and _is_models(first) and first.index in opening):
                raise NeedsFullHistory
        if self._goes_on and (_is_models(history.items[-1]) or history.reaches_across()):
            raise NeedsFullHistory

    def after(self) -> Before:
        """What the next part needs to know."""
        history, earlier = self._history, self._before
        tools = tuple(map(names_only, history.entry_tools()))
        fixed = earlier.fixed_size if self._is_resumed else 2 * len(repr(self._relied_on))
        return Before(
            history.has_calls,
            earlier.has_loose_results or self._has_loose_results,
            self._ends_waiting,
            earlier.tools + tools,
            self._relied_on,
            {**earlier.carried, **history.states},
            fixed + 4 * len(repr(tools)),
        )

    def _opens_well(self) -> bool:
        items = self._history.items
        is_answered = any(each.role == "tool" or _is_question(each) for each in items)
        return is_answered and items[0].index == 0 and _is_models(items[0]) and not self._has_loose_results

    def _ends_well(self) -> bool:
        """On a question, or on the only result of a call in the model's last turn."""
        items = self._history.items
        last = next((each for each in reversed(items) if each.role not in SYSTEM_ROLES), None)
        if last is None or last.owner is None:
            return bool(last and _is_question(last))
        asker = takewhile(_is_models, dropwhile(lambda each: not _is_models(each), reversed(items)))
        return last.owner.results == [last] and last.owner.item in asker


def _is_models(item: Item) -> bool:
    return item.role == "assistant"


def _is_question(item: Item) -> bool:
    return item.role == "user" and not item.is_blank_speech
