"""The Messages API."""

import re
from typing import Any

import orjson

from proxy.errors import ProxyError
from proxy.repair.chat import is_chat_request
from proxy.repair.content import dig, listed, plain_text, text_of, type_of
from proxy.repair.handles import Json, read_id
from proxy.repair.messages import MESSAGES
from proxy.repair.messages.history import MessagesHistory
from proxy.replies.filters import ReplyFilter
from proxy.replies.item_ids import MessagesIdEditor
from proxy.replies.item_readers import Keep, MessagesReader
from proxy.telemetry.identity import label

from .api import LETTERS, MAX_OPENING, Summary, options_of
from .items import ItemApi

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


class MessagesApi(ItemApi):
    dialect = MESSAGES
    session_headers: tuple[bytes, ...] = (b"x-claude-code-session-id",)
    history = MessagesHistory
    editor = MessagesIdEditor

    def serves(self, path: bytes) -> bool:
        return bool((match := _PATH.search(path)) and not match[1])

    def only_counts(self, path: bytes) -> bool:
        return path.rstrip(b"/").endswith(b"/count_tokens")

    def count_items(self, request: Any) -> int:
        messages = request["messages"] if is_chat_request(request) else ()
        return sum(len(listed(dig(message, "content"))) or 1 for message in messages)

    def summarise(self, request: Any) -> Summary | None:
        if not is_chat_request(request):
            return None
        messages = request["messages"]
        letters = "".join(map(_letter, messages))
        said = plain_text(messages[letters.index("u")].get("content"))[:MAX_OPENING] if "u" in letters else ""
        last = len(letters.rstrip("s")) - 1
        session = _SESSION.search(text_of(dig(request, "metadata", "user_id"))[:1000])
        on_mismatch = dig(request, "thinking", "block_binding", "prefix_mismatch_behavior")
        return Summary(
            label(request.get("model")),
            label(session[1]) if session else "",
            label(dig(request, "thread", "previous_message_id")) or said,
            letters,
            self.history.trailing_empties(request),
            options_of(request),
            frozenset(["binding_errors"] if on_mismatch == "error" else []),
            any(map(_is_typed, listed(dig(messages[last], "content")))) if letters[last : last + 1] == "t" else False,
        )

    def call_ids(self, request: Json) -> frozenset[str] | None:
        if request.get("thread"):
            return None
        blocks = (block for message in request["messages"] for block in listed(dig(message, "content")))
        return frozenset(filter(None, (read_id(block.get("id")) for block in blocks if type_of(block) == "tool_use")))

    def reader(self, keep: Keep, encoding: bytes, streamed: bool) -> ReplyFilter:
        return MessagesReader(keep, encoding, streamed)

    def error_body(self, error: ProxyError) -> bytes:
        return orjson.dumps({"type": "error", "error": error.fields(_ERROR_TYPES.get(error.status, "api_error"))})


def _is_typed(block: Any) -> bool:
    """Claude Code adds reminders of its own in the same place."""
    return type_of(block) == "text" and not text_of(block.get("text")).lstrip().startswith("<system-reminder>")


def _letter(message: Any) -> str:
    content = dig(message, "content")
    if isinstance(content, list) and content and type_of(content[0]) == "tool_result":
        return "t"
    return LETTERS.get(text_of(dig(message, "role")), "?")
