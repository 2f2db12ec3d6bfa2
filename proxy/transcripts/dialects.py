"""Datasets have forms of their own, which are no damage in a file although a provider would refuse them."""

import re
from contextlib import closing
from typing import Any

from proxy.apis.api import Api
from proxy.apis.chat.items import calls_as_listed
from proxy.codec import label, to_text
from proxy.history.content import SYSTEM_ROLES, is_blank, listed, plain_text, read_id, type_of
from proxy.history.records import Hints
from proxy.rules.arguments import misencoded_arguments
from proxy.rules.calls import malformed_call, missing_call_id
from proxy.rules.empties import empty_content
from proxy.rules.results import missing_result, orphan_result, result_content
from proxy.rules.roles import consecutive_assistant
from proxy.rules.rule import Overrides

_PART_KEYS = {"value"}  # LLaMA-Factory's, for any part
_RESULT_KEYS = ("tool_responses", "tool_results", "tool_outputs")
_RESULT_TAG = re.compile(r"\s*<(tool|function)_(response|result|output)s?>")


def unknown_form(entries: list[Any], api: Api) -> str | None:
    """What shows that these are in a dialect whose calls and results we cannot see."""
    has_tagged_results = False
    for entry in entries:
        if not (isinstance(entry, dict) and api.is_entry(entry)):
            continue
        if "role" in entry and not api.role_of(entry):
            return f"the role {label(to_text(entry['role']))}"
        if any(type_of(part) and part.keys() - {"type"} == _PART_KEYS for part in listed(entry.get("content"))):
            return "parts that keep their content under `value`"
        if not all(map(_is_known_call, calls_as_listed(entry.get("tool_calls")))):
            return "calls without a `function`"
        if key := next((key for key in _RESULT_KEYS if entry.get(key)), None):
            return f"results under `{key}`"
        if entry.get("role") == "user" and _RESULT_TAG.match(plain_text(entry.get("content"))):
            has_tagged_results = True
    has_calls = any(each.calls for each in api.turns_said(entries)) if has_tagged_results else False
    return "results in a user's text" if has_calls else None


def _is_known_call(entry: Any) -> bool:
    """Or what a broken stream leaves of one, which holds nothing."""
    if not isinstance(entry, dict):
        return is_blank(entry)
    is_bare = all(is_blank(value) for key, value in entry.items() if key not in ("id", "type", "index"))
    return is_bare or not entry.keys().isdisjoint(("function", "custom"))


def only_what_is_sure(entries: list[Any], api: Api, only_damage: bool) -> Overrides:
    """Switches off each rule that would take one of this conversation's own forms for a defect."""
    with closing(api.history({api.key: entries}, Hints())) as history:
        calls, results = history.calls, history.of_kind("result")
        lacks_ids = not any(each.id for each in calls)
        is_text = [isinstance(each.item.message_keys.get("tool_calls"), str) for each in calls]
        is_own_form = {
            missing_call_id.name: lacks_ids,
            # Without ids, one result may well answer several calls.
            missing_result.name: lacks_ids or bool(results and not any(read_id(each.call_id) for each in results)),
            empty_content.name: any(each.is_blank_speech for each in history.items[:1] if each.role in SYSTEM_ROLES),
            malformed_call.name: bool(calls) and (all(is_text) or all(e.name and "type" not in e.raw for e in calls)),
            misencoded_arguments.name: any(isinstance(each.arguments, dict) and not each.sound for each in calls),
            result_content.name: any(e.content is not None and e.sendable_content() is not e.content for e in results),
            orphan_result.name: not calls,
        }
    harmless = [name for name, each in api.rules.items() if only_damage and not each.is_damage]
    off = [*harmless, *(name for name, is_so in is_own_form.items() if is_so)]
    merges = api.defaults.get(consecutive_assistant.name, True)
    return {consecutive_assistant.name: merges and {"only_calls": True}, **dict.fromkeys(off, False)}
