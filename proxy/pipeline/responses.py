"""The Responses API."""

from typing import Any

from proxy.errors import ProxyError
from proxy.repair.content import dig, plain_text, type_of
from proxy.repair.handles import Json, read_id
from proxy.repair.responses import RESPONSES
from proxy.repair.responses.handles import is_reference, role_of
from proxy.repair.responses.history import COMPACTIONS, ResponsesHistory, is_stored
from proxy.repair.responses.order import is_responses_request
from proxy.replies.filters import ReplyFilter
from proxy.replies.item_ids import ResponsesIdEditor
from proxy.replies.item_readers import Keep, ResponsesReader
from proxy.telemetry.identity import label

from .api import LETTERS, MAX_OPENING, Summary, options_of
from .items import ItemApi


class ResponsesApi(ItemApi):
    dialect = RESPONSES
    # Codex's subagents share its session, and each has a thread of its own.
    session_headers: tuple[bytes, ...] = (b"thread-id", b"session-id", b"session_id")
    history = ResponsesHistory
    editor = ResponsesIdEditor

    def serves(self, path: bytes) -> bool:
        return path.rstrip(b"/").endswith((b"/responses", b"/responses/compact")) or self.only_counts(path)

    def only_counts(self, path: bytes) -> bool:
        return path.rstrip(b"/").endswith(b"/responses/input_tokens")

    def count_items(self, request: Any) -> int:
        return len(self.history.entries(request)) if is_responses_request(request) else 0

    def summarise(self, request: Any) -> Summary | None:
        if not is_responses_request(request):
            return None
        entries, previous = self.history.entries(request), label(request.get("previous_response_id"))
        letters = "".join([LETTERS.get(role_of(entry) or "", "?") for entry in entries])
        said = plain_text(entries[letters.index("u")].get("content"))[:MAX_OPENING] if "u" in letters else ""
        stored = request.get("conversation")
        others = [entry for entry, letter in zip(entries, letters, strict=True) if letter == "?"]
        features = {
            "previous_response_id": previous,
            "compaction": any(type_of(entry) in COMPACTIONS for entry in others),
            "item_reference": any(map(is_reference, others)),
        }
        return Summary(
            label(request.get("model")),
            label(dig(stored, "id") or stored or request.get("prompt_cache_key")),
            previous or said,  # a tail alone says nothing of which conversation it is
            letters,
            self.history.trailing_empties(request),
            options_of(request),
            frozenset(name for name, is_there in features.items() if is_there),
        )

    def call_ids(self, request: Json) -> frozenset[str] | None:
        entries = self.history.entries(request)
        if is_stored(request) or any(map(is_reference, entries)):
            return None
        return frozenset(filter(None, (read_id(dig(entry, "call_id")) for entry in entries)))

    def reader(self, keep: Keep, encoding: bytes, streamed: bool) -> ReplyFilter:
        return ResponsesReader(keep, encoding, streamed)

    def error_body(self, error: ProxyError) -> bytes:
        return error.body()
