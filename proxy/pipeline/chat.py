"""The chat completions API."""

from collections.abc import Callable, Set
from typing import Any

from proxy.errors import ProxyError
from proxy.repair.chat import CHAT, is_chat_request, trailing_empties
from proxy.repair.chat.history import tools_in
from proxy.repair.chat.turns import Turn
from proxy.repair.content import is_image, plain_text
from proxy.repair.handles import Json
from proxy.replies.filters import ReplyFilter
from proxy.replies.reasoning_reader import ReasoningReader
from proxy.replies.reasoning_store import Recall, Trail
from proxy.replies.unique_ids import IdEditor
from proxy.telemetry.identity import label

from .api import LETTERS, MAX_OPENING, Summary, options_of


class ChatApi:
    dialect = CHAT
    session_headers: tuple[bytes, ...] = ()

    def serves(self, path: bytes) -> bool:
        return path.rstrip(b"/").endswith(b"/chat/completions")

    def only_counts(self, path: bytes) -> bool:
        return False

    def count_items(self, request: Any) -> int:
        messages = request["messages"] if is_chat_request(request) else ()
        lists = [each["tool_calls"] for each in messages if isinstance(each, dict) and each.get("tool_calls")]
        return max(len(messages), sum(map(_count_calls, lists)))

    def summarise(self, request: Any) -> Summary | None:
        if not is_chat_request(request):
            return None
        messages = request["messages"]
        roles = [message.get("role") if isinstance(message, dict) else None for message in messages]
        letters = "".join([LETTERS.get(role, "?") if isinstance(role, str) else "?" for role in roles])
        # Text alone: agents move cache markers from turn to turn.
        opening = plain_text(messages[letters.index("u")].get("content"))[:MAX_OPENING] if "u" in letters else ""
        named = label(request.get("prompt_cache_key"))
        return Summary(
            label(request.get("model")), named, opening, letters, trailing_empties(request), options_of(request)
        )

    def has_image(self, request: Json) -> bool:
        contents = (message.get("content") for message in request["messages"] if isinstance(message, dict))
        return any(is_image(part) for content in contents if isinstance(content, list) for part in content)

    def call_ids(self, request: Json) -> frozenset[str]:
        return frozenset(call.id for message in request["messages"] for call in Turn(message).calls if call.id)

    def declares_tools(self, request: Json) -> bool:
        return bool(request.get("tools") or tools_in(request["messages"]))

    def look_up_reasoning(self, request: Json, recall: Recall, earlier: Trail | None) -> dict[int, str]:
        return recall.look_up(request["messages"], earlier)

    def reasoning_reader(self, recall: Recall, encoding: bytes, streamed: bool) -> ReplyFilter:
        return ReasoningReader(recall.keep, encoding, streamed)

    def id_editor(self, taken: Set[str], kimi_form: bool, streamed: bool, count: Callable[[], None]) -> ReplyFilter:
        return IdEditor(taken, kimi_form, streamed, count)

    def error_body(self, error: ProxyError) -> bytes:
        return error.body()


def _count_calls(listed: Any) -> int:
    if isinstance(listed, str):  # not parsed yet, and so not among the values that were counted
        return listed.count("{") + (listed.count(",") + listed.count("[")) // 10
    return len(listed) if isinstance(listed, list) else 1
