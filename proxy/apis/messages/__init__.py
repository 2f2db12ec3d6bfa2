"""The Messages API."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

import orjson

from proxy.apis.api import LETTERS, Api, Sdk, Summary
from proxy.codec import Json, label
from proxy.errors import ProxyError
from proxy.history.content import dig, listed, read_id, text_of, type_of
from proxy.rules import system
from proxy.rules.rule import Overrides, rules_in

from . import as_text, errors, keys, rules, server_tools
from .reply import MessagesWire
from .request import MessagesHistory

# The Assistants API has a /threads/ID/messages, which is something else.
_PATH = re.compile(rb"(/threads/[^/]*)?/messages(/count_tokens)?/*\Z")
_SESSION = re.compile(r'(?:"session_id":\s*"|_session_)([\w-]+)')  # in Claude Code's metadata.user_id
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
}


class Messages(Api):
    name, title, path = "messages", "Messages", "/v1/messages"
    sdk = Sdk(
        ("ANTHROPIC_BASE_URL",),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "https://api.anthropic.com",
        adds_version=True,
        key_headers=("x-api-key",),
    )
    session_headers = (b"x-claude-code-session-id",)
    telling_keys = frozenset(("system", "max_tokens"))
    history, wire = MessagesHistory, MessagesWire
    own_rules, lacks = rules_in(rules, as_text, keys, server_tools), (system.developer_role,)
    defaults: ClassVar[Overrides] = {"empty-tools": False, "consecutive-assistant": False, "media-type": True}
    has_error_codes = False
    cures, dead_ends = errors.CURES, errors.DEAD_ENDS
    for_refused_key = staticmethod(errors.for_refused_key)

    def serves(self, path: bytes) -> bool:
        return bool((match := _PATH.search(path)) and not match[1])

    def only_counts(self, path: bytes) -> bool:
        return path.rstrip(b"/").endswith(b"/count_tokens")

    def _reaches_template_in_parts(self, chat_message: Json) -> bool:
        return "tool_calls" in chat_message

    def error_body(self, error: ProxyError) -> bytes:
        return orjson.dumps({"type": "error", "error": error.fields(_ERROR_TYPES.get(error.status, "api_error"))})

    def error_envelope(self, body: Json) -> Json:
        return {**body, "type": "error"}

    @staticmethod
    def is_shown_by(entry: Json) -> bool:
        parts = listed(entry.get("content")) if entry.get("role") in ("user", "assistant") else []
        return any(type_of(part) in ("tool_use", "tool_result", "server_tool_use") for part in parts)

    def letters(self, entries: list[Any]) -> str:
        return "".join(map(_letter, entries))

    def count_items(self, request: Json) -> int:
        return sum(len(listed(dig(message, "content"))) or 1 for message in request["messages"])

    def summarise(self, request: Json) -> Summary:
        summary = super().summarise(request)
        session = _SESSION.search(text_of(dig(request, "metadata", "user_id"))[:1000])
        summary.conversation = label(session[1]) if session else ""
        summary.opening = label(dig(request, "thread", "previous_message_id")) or summary.opening
        if dig(request, "thinking", "block_binding", "prefix_mismatch_behavior") == "error":
            summary.features = frozenset(["binding_errors"])
        if (said := summary.roles.rstrip("s")).endswith("t"):
            summary.has_words_behind_results = any(
                map(_is_typed, listed(request["messages"][len(said) - 1]["content"]))
            )
        return summary

    def tools_in(self, tools: Any) -> Iterator[tuple[tuple[str, str], Any]]:
        return ((("", text_of(dig(each, "name"))), dig(each, "input_schema")) for each in listed(tools))

    def call_ids(self, request: Json) -> frozenset[str] | None:
        if self.history.is_stored(request):
            return None
        blocks = (block for message in request["messages"] for block in listed(dig(message, "content")))
        return frozenset(filter(None, (read_id(block.get("id")) for block in blocks if type_of(block) == "tool_use")))


def _is_typed(block: Any) -> bool:
    """Claude Code adds reminders of its own in the same place."""
    return type_of(block) == "text" and not text_of(block.get("text")).lstrip().startswith("<system-reminder>")


def _letter(message: Any) -> str:
    content = dig(message, "content")
    if isinstance(content, list) and content and type_of(content[0]) == "tool_result":
        return "t"
    return LETTERS.get(text_of(dig(message, "role")), "?")
