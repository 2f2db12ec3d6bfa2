"""Real reasoning, kept in memory until the turn that it belongs to comes back without it."""

import hashlib
import sys
from collections.abc import Iterable
from time import monotonic
from typing import Any

import orjson

from proxy.lru import Lru
from proxy.repair import codec
from proxy.repair.chat.rules.reasoning import own_reasoning
from proxy.repair.chat.turns import Turn
from proxy.repair.content import is_blank, plain_text
from proxy.repair.handles import Json

_ENTRY_OVERHEAD = 256


class ReasoningStore(Lru[bytes, str]):
    def __init__(self, max_bytes: int, max_age: float) -> None:
        super().__init__(max_bytes, cost=_cost, max_idle=max_age, clock=monotonic)


class Recall:
    """One caller's view of the store, in one conversation.

    A turn is filed twice: under its content and its place, and under its content alone for when the agent
    has compressed the history. If two turns with different reasoning share content, the second key is void.
    """

    def __init__(self, store: ReasoningStore, caller: Iterable[bytes], conversation: str) -> None:
        self._store = store
        self._caller = _digest(*caller)
        self._conversation = conversation
        self._next_place = 0
        self.misses = 0

    def look_up(self, messages: list[Any]) -> dict[int, str]:
        """By message index, for the assistant turns that lack reasoning of their own."""
        found = {}
        self.misses = self._next_place = 0
        for index, message in enumerate(messages):
            if not (isinstance(message, dict) and message.get("role") == "assistant"):
                continue
            if not own_reasoning(message) and (keys := self._keys(message)):
                text = self._store.get(keys[0])
                if text is None:  # settle it now, hit or miss, so that a later twin cannot change this turn
                    text = self._store.get(keys[1]) or ""
                    self._store.put(keys[0], text)
                if text:
                    found[index] = text
                else:
                    self.misses += 1
            self._next_place += 1
        return found

    def keep(self, message: Json, reasoning: str) -> None:
        """File the reply to the request that was last looked up."""
        if not is_blank(reasoning) and (keys := self._keys(message)):
            exact, broad = keys
            self._store.put(exact, reasoning)
            self._store.put(broad, reasoning if self._store.get(broad) in (None, reasoning) else "")

    def _keys(self, message: Json) -> tuple[bytes, bytes] | None:
        text, calls = plain_text(message.get("content")).strip(), Turn(message).calls
        if not text and not calls:
            return None
        said = [part for call in calls for part in (codec.encode(call.name), _canonical(call.arguments))]
        broad = _digest(self._caller, codec.encode(text), *said)
        place = [self._conversation, self._next_place, [call.id for call in calls]]
        return _digest(broad, codec.encode(place)), broad


def _canonical(arguments: Any) -> bytes:
    """The same for any spelling of the same object."""
    try:
        value = orjson.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
        return orjson.dumps(value or {}, option=orjson.OPT_SORT_KEYS)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return codec.encode(arguments)


def _digest(*parts: bytes) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(b"%d:" % len(part))
        digest.update(part)
    return digest.digest()


def _cost(text: str) -> int:
    return sys.getsizeof(text) + _ENTRY_OVERHEAD
