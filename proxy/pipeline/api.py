"""What the pipeline needs to know of an API that agents speak. Each API is one object of this shape."""

import hashlib
import re
from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Any, Protocol

from proxy.errors import ProxyError
from proxy.repair import codec
from proxy.repair.engine import Dialect
from proxy.repair.handles import Json
from proxy.replies.filters import ReplyFilter
from proxy.replies.reasoning_store import Recall, Trail

LETTERS = {"system": "s", "developer": "s", "user": "u", "assistant": "a", "tool": "t", "function": "t"}
MAX_OPENING = 65536
_OPTION = re.compile(
    r"think|reason|template|prefi(x|ll)|continue|generation_prompt|format|grammar|provider|extra_body|tool_choice"
)


@dataclass(frozen=True, slots=True)
class Summary:
    model: str
    conversation: str  # the client's own name for it, if any
    opening: str  # the start of the first thing that the user said
    roles: str  # a letter for each message
    trailing_empties: int
    options: str  # a digest of those that can change which histories a model takes
    features: frozenset[str] = frozenset()  # those that learning/dead_ends.py asks about
    has_words_behind_results: bool = False  # of the user's, in the last message


class Api(Protocol):
    dialect: Dialect  # how the engine reads and repairs it
    session_headers: tuple[bytes, ...]  # in which its agents name a conversation

    def serves(self, path: bytes) -> bool: ...

    def only_counts(self, path: bytes) -> bool:
        """Whether this path counts tokens. Its refusals need not be the model's, so nothing is guessed from them."""

    def count_items(self, request: Any) -> int:
        """Its messages or its calls, whichever are more. It does no work that grows faster than they do."""

    def summarise(self, request: Any) -> Summary | None:
        """None if this is not a request of this API."""

    def has_image(self, request: Json) -> bool: ...

    def call_ids(self, request: Json) -> frozenset[str] | None:
        """None if the provider stores the conversation, and so would not know a call by a new id."""

    def declares_tools(self, request: Json) -> bool: ...

    def look_up_reasoning(self, request: Json, recall: Recall, earlier: Trail | None) -> dict[int, str]:
        """By message index."""

    def reasoning_reader(self, recall: Recall, encoding: bytes, streamed: bool) -> ReplyFilter: ...

    def id_editor(self, taken: Set[str], kimi_form: bool, streamed: bool, count: Callable[[], None]) -> ReplyFilter: ...

    def error_body(self, error: ProxyError) -> bytes: ...


def options_of(request: Json) -> str:
    tools = "tools " if request.get("tools") else "none "
    if chosen := sorted(filter(_OPTION.search, request)):
        return tools + hashlib.sha256(codec.encode([(key, request[key]) for key in chosen])).hexdigest()[:16]
    return tools
