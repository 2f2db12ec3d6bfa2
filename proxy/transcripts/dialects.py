"""Datasets have forms of their own, which are no damage in a file although a provider would refuse them."""

import re
from contextlib import closing
from typing import Any

from proxy.apis.api import Api
from proxy.apis.chat.call_lists import are_text, calls_as_listed, is_filler
from proxy.codec import label, to_text
from proxy.history.content import dig, listed, plain_text, read_id, type_of
from proxy.history.item import Turn
from proxy.history.records import Hints
from proxy.rules.arguments import misencoded_arguments
from proxy.rules.calls import malformed_call, missing_call_id
from proxy.rules.results import missing_result, orphan_result, result_content
from proxy.rules.roles import consecutive_assistant
from proxy.rules.rule import Overrides

_PART_KEYS = {"value"}  # LLaMA-Factory's, for any part
_RESULT_KEYS = ("tool_responses", "tool_results", "tool_outputs")
_RESULT_TAG = re.compile(r"\s*<(tool|function)_(response|result|output)s?>")


def unknown_form(entries: list[Any], api: Api) -> str | None:
    """What shows that these are in a dialect whose calls and results we cannot see."""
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
    questions = (plain_text(entry.get("content")) for entry in messages if entry.get("role") == "user")
    if calls and "t" not in api.letters(messages) and any(map(_RESULT_TAG.match, questions)):
        return "results in a user's text"
    return None


def _may_answer_several(turn: Turn) -> bool:
    has_ids = any(read_id(each.call_id) for each in turn.results)
    return not has_ids and 0 < len(turn.results) < sum(bool(item.call) for item in turn.said)


def only_what_is_sure(entries: list[Any], api: Api, only_damage: bool) -> Overrides:
    """Switches off each rule that would take one of this conversation's own forms for a defect."""
    with closing(api.history({api.key: entries}, Hints())) as history:
        calls, results = history.calls, history.of_kind("result")
        is_text = all(are_text(each.item.message_keys.get("tool_calls")) for each in calls)
        is_untyped = all("type" not in each.raw for each in calls)
        is_own_form = {
            missing_call_id.name: not any(each.id for each in calls),
            missing_result.name: any(map(_may_answer_several, history.turns())),
            malformed_call.name: bool(calls) and all(each.name for each in calls) and (is_text or is_untyped),
            misencoded_arguments.name: any(isinstance(each.arguments, dict) and not each.sound for each in calls),
            result_content.name: any(e.content is not None and e.sendable_content() is not e.content for e in results),
            orphan_result.name: not calls,
        }
    harmless = [name for name, each in api.rules.items() if only_damage and not each.is_damage]
    off = [*harmless, *(name for name, is_so in is_own_form.items() if is_so)]
    merges = api.defaults.get(consecutive_assistant.name, True)
    return {consecutive_assistant.name: merges and {"only_calls": True}, **dict.fromkeys(off, False)}
