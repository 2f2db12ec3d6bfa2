"""Datasets have forms of their own, which are no damage in a file although a provider would refuse them."""

import re
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from typing import Any

from proxy.apis.api import Api
from proxy.apis.chat.call_lists import are_text, calls_as_listed, is_filler
from proxy.apis.chat.older_forms import legacy_result
from proxy.codec import label, to_text
from proxy.history.content import SYSTEM_ROLES, dig, listed, plain_text, read_id, type_of
from proxy.history.history import History
from proxy.history.item import Item
from proxy.history.records import Hints
from proxy.rules.arguments import invalid_arguments, misencoded_arguments
from proxy.rules.calls import malformed_call, missing_call_id
from proxy.rules.empties import empty_assistant, empty_content
from proxy.rules.results import (
    RESULT_IN_TEXT,
    has_results_in_text,
    missing_result,
    orphan_result,
    result_content,
    stray_key,
)
from proxy.rules.roles import consecutive_assistant
from proxy.rules.rule import Overrides, Rule

_PART_KEYS = {"value"}  # LLaMA-Factory's, for any part
_RESULT_KEYS = ("tool_responses", "tool_results", "tool_outputs")
_RESULT_ON_A_CALL = ("result", "output", "response", "observation")
_OPENS_JSON = re.compile(r"""[\s"'\[\\]*+(```\w*+\s*+)?\{""")  # even in quotes, a list or a fence

OwnForms = set[tuple[str, int | None]]


def unknown_form(entries: list[Any], api: Api) -> str | None:
    """What shows that these are in a dialect whose calls and results we cannot see."""
    if any(dig(entry, "from") and "value" in entry and "type" not in entry for entry in entries):
        return "turns with `from` and `value`"
    messages = [entry for entry in entries if isinstance(entry, dict) and api.is_entry(entry)]
    for entry in messages:
        if "role" in entry and not api.role_of(entry):
            return f"the role {label(to_text(entry['role']))}"
        if any(type_of(part) and part.keys() - {"type"} == _PART_KEYS for part in listed(entry.get("content"))):
            return "parts that keep their content under `value`"
        if key := next((key for key in _RESULT_KEYS if entry.get(key)), None):
            return f"results under `{key}`"
    # Beside calls or results in the usual form, an odd one is damage, unless it has a name.
    calls = [each for entry in messages for each in calls_as_listed(entry.get("tool_calls")) if not is_filler(each)]
    odd = [each for each in calls if not isinstance(each, dict) or each.keys().isdisjoint(("function", "custom"))]
    if odd and (len(odd) == len(calls) or any(dig(each, "name") for each in odd)):
        return "calls without a `function`"
    if key := next((key for key in _RESULT_ON_A_CALL for each in calls if dig(each, key) is not None), None):
        return f"results under a call's `{key}`"
    answers = (each for before, each in pairwise(messages) if before.get("tool_calls") and each.get("role") == "user")
    if "t" not in api.letters(messages) and any(
        RESULT_IN_TEXT.match(plain_text(each.get("content"))) for each in answers
    ):
        return "results in a user's text"
    return None


def _forms_of_results(history: History, has_ids: bool) -> Iterator[tuple[Rule, Item]]:
    for turn in history.turns():
        made = [item for item in turn.said if item.call]
        may_answer_several = 0 < len(turn.results) < len(made) and not any(read_id(e.call_id) for e in turn.results)
        if may_answer_several or has_results_in_text(turn) or any(item.role == "function" for item in turn.rest[:1]):
            yield from ((missing_result, item) for item in made)
        if made and not has_ids:
            yield from ((orphan_result, item) for item in turn.results)
    for each in history.of_kind("result"):
        if stray_key(each) if each.content is None else each.sendable_content() is not each.content:
            yield result_content, each


def _forms_of_examples(history: History) -> Iterator[tuple[Rule, Item]]:
    roles = [None, *(item.role for item in history.items), None]
    for before, item, after in zip(roles, history.items, roles[2:], strict=False):
        if (item.role, after) == ("user", "assistant") and before in (None, "assistant", *SYSTEM_ROLES):
            yield empty_content, item  # it is all that the answer follows
        elif (before, item.role) == ("user", "assistant") and item.content in (False, [], {}):
            yield empty_assistant, item  # a label
        elif item.call and not _OPENS_JSON.match(item.call.arguments_text):
            yield invalid_arguments, item  # such as code


def only_what_is_sure(entries: list[Any], api: Api, only_damage: bool, is_example: bool) -> tuple[Overrides, OwnForms]:
    """The rules to switch off for a form that the whole conversation has, and the messages that a rule must leave."""
    with closing(api.history({api.key: entries}, Hints())) as history:
        calls, results = history.calls, history.of_kind("result")
        is_text = all(are_text(each.item.message_keys.get("tool_calls")) for each in calls)
        is_untyped = all("type" not in each.raw for each in calls)
        calls_have_ids, results_have_ids = any(each.id for each in calls), any(read_id(e.call_id) for e in results)
        is_own_form = {
            missing_call_id.name: not calls_have_ids or (is_example and bool(results) and not results_have_ids),
            missing_result.name: is_example and not (results or calls_have_ids),
            legacy_result.name: True,
            malformed_call.name: bool(calls) and all(each.name for each in calls) and (is_text or is_untyped),
            misencoded_arguments.name: any(isinstance(e.arguments, dict | list) and not e.sound for e in calls),
            orphan_result.name: not calls,
        }
        found = [*_forms_of_results(history, calls_have_ids or results_have_ids)]
        found += _forms_of_examples(history) if is_example else ()
        own_forms = {(rule.name, item.index) for rule, item in found}
    harmless = [name for name, each in api.rules.items() if only_damage and not each.is_damage]
    off = [*harmless, *(name for name, is_so in is_own_form.items() if is_so)]
    merges = api.defaults.get(consecutive_assistant.name, True)
    return {consecutive_assistant.name: merges and {"only_calls": True}, **dict.fromkeys(off, False)}, own_forms
