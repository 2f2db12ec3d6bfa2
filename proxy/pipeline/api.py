"""What the pipeline needs to know of an API that agents speak. Each API is one object of this shape."""

from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass
from typing import Any, Protocol

from proxy.errors import ProxyError
from proxy.repair import Repair
from proxy.repair.engine import Dialect
from proxy.repair.handles import Json
from proxy.repair.rule import Plan
from proxy.replies.filters import ReplyFilter
from proxy.replies.reasoning_store import Recall


@dataclass(frozen=True, slots=True)
class Summary:
    model: str
    conversation: str  # the client's own name for it, if any
    opening: str  # the start of the first thing that the user said
    roles: str  # a letter for each message
    trailing_empties: int
    options: str  # a digest of those that can change which histories a model takes


class Api(Protocol):
    dialect: Dialect  # how the engine reads and repairs it

    def serves(self, path: bytes) -> bool: ...

    def count_items(self, request: Any) -> int:
        """Its messages or its calls, whichever are more. It does no work that grows faster than they do."""

    def summarise(self, request: Any) -> Summary | None:
        """None if this is not a request of this API."""

    def fingerprints(self, request: Json, repairs: Iterable[Repair]) -> tuple[int, ...]: ...

    def has_image(self, request: Json) -> bool: ...

    def call_ids(self, request: Json) -> frozenset[str]: ...

    def look_up_reasoning(self, request: Json, summary: Summary, plan: Plan, recall: Recall) -> dict[int, str] | None:
        """By message index. None if the provider will not want reasoning back in this conversation."""

    def reasoning_reader(self, recall: Recall, encoding: bytes, streamed: bool) -> ReplyFilter: ...

    def id_editor(self, taken: Set[str], kimi_form: bool, streamed: bool, count: Callable[[], None]) -> ReplyFilter: ...

    def error_body(self, error: ProxyError) -> bytes: ...
