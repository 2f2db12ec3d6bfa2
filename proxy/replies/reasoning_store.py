"""Real reasoning, kept in memory until the turn that it belongs to comes back without it."""

import hashlib
import re
import sys
from time import monotonic
from typing import Any

import orjson

from proxy.lru import Lru
from proxy.repair import codec
from proxy.repair.chat.rules.reasoning import own_reasoning
from proxy.repair.chat.turns import ChatCall, Turn
from proxy.repair.content import is_blank, plain_text
from proxy.repair.crowding import has_more_values
from proxy.repair.handles import Json

_ENTRY_OVERHEAD = 256
# Eight characters in a row that are no word and no count: not call_0, functions.read:12 or readFile0001.
_RANDOM = re.compile(r"(?![a-zA-Z]*\d{0,7}(?![a-zA-Z\d]))(?<![a-zA-Z\d])(?!0000)[a-zA-Z\d]{8}|[a-zA-Z]{24}")


class ReasoningStore(Lru[bytes, str]):
    def __init__(self, max_bytes: int, max_age: float) -> None:
        super().__init__(max_bytes, cost=_cost, max_idle=max_age, clock=monotonic)


class Recall:
    """One caller's view of the store, in one conversation.

    A turn is filed under its content together with all that came before it, so that "Done." in one conversation never
    matches "Done." in another. A turn with a unique call id is also filed under its content and that id, for when the
    agent has compressed the history. If two turns with different reasoning share that second key, it is void.
    """

    def __init__(self, store: ReasoningStore, caller: bytes, conversation: str) -> None:
        self._store = store
        self._caller = caller
        self._conversation = conversation
        self._before = b""
        self.misses = 0

    def look_up(self, messages: list[Any]) -> dict[int, str]:
        """By message index, for the assistant turns that lack reasoning of their own."""
        found, self.misses = {}, 0
        chain, prompt = _digest(self._caller, self._conversation.encode()), b""
        asked: list[bytes] = []
        for index, message in enumerate(messages):
            if not isinstance(message, dict):
                continue
            if message.get("role") != "assistant":
                asked.append(hashlib.sha256(_said(message.get("content"))).digest())
                continue
            if asked:  # else it answers the same prompt as the turn before it
                prompt, asked = _as_one(asked), []
            content, calls = _content_of(message)
            if content:
                chain = hashlib.sha256(chain + prompt + content).digest()
                if not own_reasoning(message):
                    if text := self._settle(chain, content, calls):
                        found[index] = text
                    else:
                        self.misses += 1
        self._before = chain + (_as_one(asked) if asked else prompt)
        return found

    def keep(self, message: Json, reasoning: str) -> None:
        """File the reply to the request that was last looked up."""
        content, calls = _content_of(message)
        if content and not is_blank(reasoning):
            self._store.put(hashlib.sha256(self._before + content).digest(), reasoning)
            if by_id := self._key_by_id(content, calls):
                self._store.put(by_id, reasoning if self._store.get(by_id) in (None, reasoning) else "")

    def _settle(self, in_place: bytes, content: bytes, calls: list[ChatCall]) -> str:
        """A miss is filed too, so that a later twin cannot change this turn."""
        text = self._store.get(in_place)
        if text is None and (by_id := self._key_by_id(content, calls)):
            self._store.put(in_place, text := self._store.get(by_id) or "")
        return text or ""

    def _key_by_id(self, content: bytes, calls: list[ChatCall]) -> bytes | None:
        unique = next((call.id for call in calls if call.id and _RANDOM.search(call.id, 0, 200)), None)
        return _digest(self._caller, content, codec.encode(unique)) if unique else None


def _content_of(message: Json) -> tuple[bytes, list[ChatCall]]:
    """A digest of an assistant turn, which is empty if the turn is, and its calls."""
    text, calls = plain_text(message.get("content")).strip(), Turn(message).calls
    digest = hashlib.sha256(codec.encode(text))
    for call in calls:
        digest.update(b"%s\0%s\0" % (codec.encode(call.name), _canonical(call.arguments)))
    return digest.digest() if text or calls else b"", calls


def _as_one(digests: list[bytes]) -> bytes:
    return hashlib.sha256(b"".join(digests)).digest() if digests[1:] else digests[0]


def _said(content: Any) -> bytes:
    """The same for a string and its one text part, wherever the agent has moved its cache markers."""
    if isinstance(content, str):
        return content.encode("utf-8", "surrogatepass")
    parts = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    others = [{**part, "cache_control": None} for part in parts if part.get("type") != "text"]
    text = plain_text(content) or ("" if parts else codec.to_text(content))
    return text.encode("utf-8", "surrogatepass") + (codec.encode(others) if others else b"")


def _canonical(arguments: Any) -> bytes:
    """The same for any spelling of the same object."""
    try:
        readable = isinstance(arguments, str) and not has_more_values(arguments)
        value = orjson.loads(arguments.strip() or "{}") if readable else arguments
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
