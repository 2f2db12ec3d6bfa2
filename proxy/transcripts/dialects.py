"""Datasets have forms of their own, which are no damage in a file although a provider would refuse them."""

import re
from contextlib import closing
from typing import Any

from proxy.apis import CHAT
from proxy.apis.api import Api
from proxy.apis.chat.call_lists import are_text, calls_as_listed, is_filler
from proxy.apis.chat.older_forms import legacy_result
from proxy.codec import label, to_text
from proxy.history.content import SYSTEM_ROLES, dig, listed, plain_text, read_id, type_of
from proxy.history.item import Item, Turn
from proxy.history.records import Hints
from proxy.rules.arguments import misencoded_arguments
from proxy.rules.calls import malformed_call, missing_call_id
from proxy.rules.empties import empty_assistant, empty_content
from proxy.rules.results import missing_result, orphan_result, result_content, stray_key
from proxy.rules.roles import consecutive_assistant
from proxy.rules.rule import Overrides

_PART_KEYS = {"value"}  # LLaMA-Factory's, for any part
_RESULT_KEYS = ("tool_responses", "tool_results", "tool_outputs")
_RESULT_ON_A_CALL = ("result", "output", "response", "observation")
_RESULT_TAG = re.compile(r"\s*[<\[]?((tool|function)[_ ](response|result|output)s?|observation)[>\]:]", re.IGNORECASE)


def unknown_form(entries: list[Any], api: Api) -> str | None:
    """What shows that these are in a dialect whose calls and results we cannot see."""
    if any(isinstance(entry, dict) and {"from", "value"} <= entry.keys() for entry in entries):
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
    questions = (plain_text(entry.get("content")) for entry in messages if entry.get("role") == "user")
    if calls and "t" not in api.letters(messages) and any(map(_RESULT_TAG.match, questions)):
        return "results in a user's text"
    return None


def _may_answer_several(turn: Turn) -> bool:
    has_ids = any(read_id(each.call_id) for each in turn.results)
    return not has_ids and 0 < len(turn.results) < sum(bool(item.call) for item in turn.said)


def _has_own_content(result: Item) -> bool:
    return bool(stray_key(result)) if result.content is None else result.sendable_content() is not result.content


def _has_answered_blank(items: list[Item]) -> bool:
    """An empty user turn, which is all that stands between two answers, or between the prompt and an answer."""
    roles = [None, *(item.role for item in items), None]
    return any(
        item.role == "user" and item.is_blank_speech and before in (None, "assistant", *SYSTEM_ROLES)
        for before, item, after in zip(roles, items, roles[2:], strict=False)
        if after == "assistant"
    )


def _is_a_label(entry: Any) -> bool:
    """An answer that is data, and only looks empty."""
    is_answer = dig(entry, "role") == "assistant" and not entry.get("tool_calls")
    return is_answer and isinstance(content := entry.get("content"), bool | list | dict) and not content


def only_what_is_sure(entries: list[Any], api: Api, only_damage: bool, is_example: bool) -> Overrides:
    """Switches off each rule that would take one of this conversation's own forms for a defect."""
    with closing(api.history({api.key: entries}, Hints())) as history:
        calls, results = history.calls, history.of_kind("result")
        is_text = all(are_text(each.item.message_keys.get("tool_calls")) for each in calls)
        is_untyped = all("type" not in each.raw for each in calls)
        calls_have_ids, results_have_ids = any(each.id for each in calls), any(read_id(e.call_id) for e in results)
        has_legacy_results = any(item.role == "function" for item in history.items)
        records_no_results = is_example and not (results or calls_have_ids)
        is_own_form = {
            missing_call_id.name: not calls_have_ids or (is_example and bool(results) and not results_have_ids),
            missing_result.name: has_legacy_results
            or records_no_results
            or any(map(_may_answer_several, history.turns())),
            legacy_result.name: has_legacy_results,
            malformed_call.name: bool(calls) and all(each.name for each in calls) and (is_text or is_untyped),
            misencoded_arguments.name: any(isinstance(e.arguments, dict | list) and not e.sound for e in calls),
            result_content.name: any(map(_has_own_content, results)),
            orphan_result.name: not calls or not (calls_have_ids or results_have_ids),
            empty_content.name: is_example and _has_answered_blank(history.items),
            empty_assistant.name: is_example and api is CHAT and any(map(_is_a_label, entries)),
        }
    harmless = [name for name, each in api.rules.items() if only_damage and not each.is_damage]
    off = [*harmless, *(name for name, is_so in is_own_form.items() if is_so)]
    merges = api.defaults.get(consecutive_assistant.name, True)
    return {consecutive_assistant.name: merges and {"only_calls": True}, **dict.fromkeys(off, False)}
