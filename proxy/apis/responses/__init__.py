"""The Responses API."""

from collections.abc import Iterator
from typing import Any, ClassVar

from proxy.apis.api import MORE_TOOLS, Api, Summary
from proxy.codec import Json, label, to_text
from proxy.history.builders import user
from proxy.history.content import dig, listed, read_id, text_of, type_of
from proxy.rules import roles
from proxy.rules.rule import Overrides, rules_in

from . import as_text, errors, item_ids, rules
from .items import is_reference, role_of
from .reply import ResponsesWire
from .request import COMPACTIONS, DECLARE_TOOLS, DEFAULT_NAMESPACE, ResponsesHistory


class Responses(Api):
    name, title, path = "responses", "Responses", "/v1/responses"
    # Codex's subagents share its session, and each has a thread of its own.
    session_headers = (b"thread-id", b"session-id", b"session_id")
    history, wire = ResponsesHistory, ResponsesWire
    own_rules, lacks = rules_in(rules, item_ids, as_text), (roles.consecutive_assistant,)
    defaults: ClassVar[Overrides] = {"empty-tools": False}
    cures, implied, dead_ends = errors.CURES, errors.IMPLIED, errors.DEAD_ENDS
    for_refused_key, role_of = staticmethod(errors.for_refused_key), staticmethod(role_of)

    def serves(self, path: bytes) -> bool:
        return path.rstrip(b"/").endswith((b"/responses", b"/responses/compact")) or self.only_counts(path)

    def only_counts(self, path: bytes) -> bool:
        return path.rstrip(b"/").endswith(b"/responses/input_tokens")

    def as_template_gets(self, chat_request: Json, cures: Overrides) -> Json:
        if cures.get(as_text.unread_input.name):
            return {**chat_request, "messages": [user(to_text(chat_request["messages"]))]}
        return super().as_template_gets(chat_request, cures)

    def _reaches_template_in_parts(self, chat_message: Json) -> bool:
        return bool(chat_message["role"] != "tool")

    @staticmethod
    def is_shown_by(entry: Json) -> bool:
        parts = listed(entry.get("content")) if entry.get("role") in ("user", "assistant") else []
        is_call = type_of(entry) in ("function_call", "function_call_output")
        return is_call or any(type_of(part) in ("input_text", "output_text") for part in parts)

    def is_entry(self, value: Any) -> bool:
        return super().is_entry(value) or bool(type_of(value))

    def summarise(self, request: Json) -> Summary:
        summary, stored = super().summarise(request), request.get("conversation")
        previous = label(request.get("previous_response_id"))
        entries = self.history.entries(request)
        others = [entry for entry, role in zip(entries, summary.roles, strict=True) if role == "?"]
        features = {
            "previous_response_id": previous,
            "compaction": any(type_of(entry) in COMPACTIONS for entry in others),
            "item_reference": any(map(is_reference, others)),
            MORE_TOOLS: any(type_of(entry) in DECLARE_TOOLS for entry in entries),
        }
        summary.conversation = label(dig(stored, "id") or stored) or summary.conversation
        summary.opening = previous or summary.opening  # a tail alone says nothing of which conversation it is
        summary.features = frozenset(name for name, is_there in features.items() if is_there)
        return summary

    def tools_in(self, tools: Any) -> Iterator[tuple[tuple[str, str], Any]]:
        for tool in listed(tools):
            is_group = type_of(tool) == "namespace"
            namespace = text_of(tool.get("name")) if is_group and tool.get("name") != DEFAULT_NAMESPACE else ""
            for each in listed(tool.get("tools")) if is_group else (tool,):
                if type_of(each) in ("function", "custom"):
                    yield (namespace, text_of(each.get("name"))), each["type"] == "function" and each.get("parameters")

    def call_ids(self, request: Json) -> frozenset[str] | None:
        entries = self.history.entries(request)
        if self.history.is_stored(request) or any(map(is_reference, entries)):
            return None
        return frozenset(filter(None, (read_id(dig(entry, "call_id")) for entry in entries)))
