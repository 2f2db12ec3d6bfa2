"""Datasets have forms of their own, which are no damage in a file although a provider would refuse them."""

from contextlib import closing
from typing import Any

from proxy.apis.api import Api
from proxy.codec import label, to_text
from proxy.history.content import listed, type_of
from proxy.history.records import Hints
from proxy.rules.arguments import misencoded_arguments
from proxy.rules.calls import malformed_call, missing_call_id
from proxy.rules.results import orphan_result, result_content
from proxy.rules.roles import consecutive_assistant
from proxy.rules.rule import Overrides

_PART_KEYS = {"value"}  # LLaMA-Factory's, for any part


def unknown_form(entries: list[Any], api: Api) -> str | None:
    """What shows that these are in a dialect whose calls and results we cannot see."""
    for entry in entries:
        if not (isinstance(entry, dict) and api.is_entry(entry)):
            continue
        if "role" in entry and not api.role_of(entry):
            return f"the role {label(to_text(entry['role']))}"
        if any(type_of(part) and part.keys() - {"type"} == _PART_KEYS for part in listed(entry.get("content"))):
            return "parts that keep their content under `value`"
        calls = [each for each in listed(entry.get("tool_calls")) if isinstance(each, dict)]
        if any(each.get("name") and each.keys().isdisjoint(("function", "custom")) for each in calls):
            return "calls without a `function`"
    return None


def only_what_is_sure(entries: list[Any], api: Api, only_damage: bool) -> Overrides:
    """Switches off each rule that would take one of this conversation's own forms for a defect."""
    with closing(api.history({api.key: entries}, Hints())) as history:
        calls, results = history.calls, history.of_kind("result")
        is_own_form = {
            missing_call_id.name: not any(each.id for each in calls),
            malformed_call.name: bool(calls) and all(each.name and "type" not in each.raw for each in calls),
            misencoded_arguments.name: any(isinstance(each.arguments, dict) and not each.sound for each in calls),
            result_content.name: any(e.content is not None and e.sendable_content() is not e.content for e in results),
            orphan_result.name: not calls,
        }
    harmless = [name for name, each in api.rules.items() if only_damage and not each.is_damage]
    off = [*harmless, *(name for name, is_so in is_own_form.items() if is_so)]
    merges = api.defaults.get(consecutive_assistant.name, True)
    return {consecutive_assistant.name: merges and {"only_calls": True}, **dict.fromkeys(off, False)}
