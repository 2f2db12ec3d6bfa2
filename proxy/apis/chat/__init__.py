"""The chat completions API. The errors that were reported for it stand with their rules, and hold in every API."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from proxy.apis.api import LETTERS, MORE_TOOLS, Api, Summary, removing_key
from proxy.codec import Json
from proxy.history.content import dig
from proxy.replies.recall import Said
from proxy.rules import calls, reasoning
from proxy.rules.rule import Overrides, rules_in

from . import older_forms, rules
from .call_lists import count_calls
from .items import calls_in, reasoning_in
from .reply import ChatWire
from .request import ChatHistory

_ROLES = ("system", "developer", "user", "assistant", "tool")


class Chat(Api):
    name, title, path = "chat", "chat", "/v1/chat/completions"
    history, wire = ChatHistory, ChatWire
    own_rules, lacks = rules_in(rules, older_forms), (reasoning.foreign_reasoning, calls.text_behind_call)
    chains_signatures = True

    def serves(self, path: bytes) -> bool:
        return path.rstrip(b"/").endswith(b"/chat/completions")

    @staticmethod
    def for_refused_key(steps: list[str], renames: Mapping[str, str]) -> Overrides:
        """The path is a bare key, or one like messages.2.assistant.tool_calls.0.name."""
        *parents, key = steps
        if parents and "messages" not in parents:
            return {}
        if "tool_calls" in parents:
            key = f"call.{key}"
        elif "content" in parents:
            key = f"part.{key}"
        elif key == "reasoning_content":
            change = {"rename": renames} if key in renames else {"remove": [key]}
            return {"unsupported-field": change, "missing-reasoning": False}
        elif parents and parents[-1] in _ROLES:
            key = f"{parents[-1]}.{key}"
        return removing_key(key)

    @staticmethod
    def is_shown_by(entry: Json) -> bool:
        return entry.get("role") in ("tool", "function") or bool(entry.get("tool_calls"))

    def letters(self, entries: list[Any]) -> str:
        try:
            return "".join([LETTERS[each["role"]] for each in entries])  # as nearly always, and far quicker
        except (LookupError, TypeError):
            return super().letters(entries)

    def count_items(self, request: Json) -> int:
        lists = [
            each["tool_calls"] for each in request["messages"] if isinstance(each, dict) and each.get("tool_calls")
        ]
        return max(len(request["messages"]), sum(map(count_calls, lists)))

    def summarise(self, request: Json) -> Summary:
        summary, messages = super().summarise(request), request["messages"]
        if "s" in summary.roles and any("tools" in messages[each.start()] for each in re.finditer("s", summary.roles)):
            summary.features = frozenset([MORE_TOOLS])
        return summary

    def call_ids(self, request: Json) -> frozenset[str]:
        asking = [each for each in request["messages"] if isinstance(each, dict) and each.get("role") == "assistant"]
        return frozenset([call_id for message in asking for call_id, _, _ in calls_in(message) if call_id])

    def declares_tools(self, request: Json) -> bool:
        return bool(request.get("tools") or any(dig(each, "tools") for each in request["messages"]))

    def turns_said(self, entries: list[Any]) -> Iterator[Said]:
        """Each message is one, and is read without the work of making items."""
        for index, each in enumerate(entries):
            if isinstance(each, dict):
                own = (calls_in(each), reasoning_in(each)) if each.get("role") == "assistant" else (None, None)
                yield Said(index, each.get("content"), *own)
