"""Real reasoning, kept in memory until the turn that it belongs to comes back without it."""

import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

import orjson

from proxy import codec
from proxy.codec import has_more_values
from proxy.history.content import is_blank, plain_text
from proxy.lru import Lru

_ENTRY_OVERHEAD = 256
_RENEW_SECONDS = 10
# Eight characters in a row that are no word and no count: not call_0, functions.read:12 or readFile0001.
_RANDOM = re.compile(
    r"(?<![a-zA-Z\d])(?=[a-zA-Z\d]{8})"
    r"(?:(?!0000)(?![a-zA-Z]*+\d{0,7}+(?![a-zA-Z\d]))|(?:[a-zA-Z]{0,23}+\d++)*+[a-zA-Z]{24})"
)


class Said(NamedTuple):
    """One turn, as far as its digest depends on it."""

    place: int  # the index of the entry that it starts at
    content: Any
    calls: Sequence[tuple[str | None, str | None, Any]] | None = None  # id, name and arguments; None unless the model's
    thought: str | None = None


class ReasoningStore(Lru[bytes, str]):
    def __init__(self, max_bytes: int, max_age: float) -> None:
        super().__init__(max_bytes, cost=_cost, max_idle=max_age, clock=monotonic)
        # Told of each reply, by its keys. None stands for one without reasoning.
        self.on_reply: Callable[[dict[bytes, str | None]], None] | None = None


@dataclass(slots=True)
class Cursor:
    """How far a look-up has come, and what the store held for each turn on the way."""

    conversation: str
    chain: bytes
    prompt: bytes = b""
    keys: tuple[bytes, ...] = ()
    texts: tuple[str | None, ...] = ()
    hits: int = 0
    renewed_at: float = 0  # the one field that changes
    missing: tuple[tuple[bytes, bytes | None], ...] = ()  # both keys of each turn that another process may know

    @property
    def misses(self) -> int:
        return len(self.keys) - self.hits


class Recall:
    """One caller's view of the store, in one conversation.

    A turn is filed under its content together with all that came before it, so that "Done." in one conversation never
    matches "Done." in another. A turn with a unique call id is also filed under its content and that id, for when the
    agent has compressed the history. If two turns with different reasoning share that second key, it is void.
    """

    def __init__(self, store: ReasoningStore, caller: bytes, conversation: str) -> None:
        self._store = store
        self._caller = caller
        self._start = Cursor(conversation, _digest(caller, conversation.encode()), renewed_at=monotonic())
        self.cursor = self._start

    def still_holds(self, cursor: Cursor) -> bool:
        """Return whether looking those turns up again would find the same, and renew them as that would."""
        if cursor.conversation != self._start.conversation or self._store.peek(cursor.keys) != cursor.texts:
            return False
        if monotonic() - cursor.renewed_at > min(_RENEW_SECONDS, self._store.max_idle / 10):
            cursor.renewed_at = monotonic()
            for key in cursor.keys:
                self._store.get(key)
        return True

    def look_up(self, turns: Iterable[Said], earlier: Cursor | None = None) -> dict[int, str]:
        """Return the reasoning for the assistant turns that lack it, by index. The turns follow on `earlier`."""
        cursor, found, keys, texts = earlier or self._start, {}, [], []
        chain, prompt, missing = cursor.chain, cursor.prompt, []
        asked: list[bytes] = []
        for turn in turns:
            if turn.calls is None:
                asked.append(hashlib.sha256(_said(turn.content)).digest())
                continue
            if asked:  # else it answers the same prompt as the turn before it
                prompt, asked = _as_one(asked), []
            content, calls = _content_of(turn)
            if content:
                chain = hashlib.sha256(chain + prompt + content).digest()
                if is_blank(turn.thought):
                    keys.append(chain)
                    texts.append(text := self._settle(chain, content, calls))
                    if text:
                        found[turn.place] = text
                    elif self._store.on_reply:
                        missing.append((chain, self._key_by_id(content, calls)))
        self.cursor = Cursor(
            cursor.conversation,
            chain,
            _as_one(asked) if asked else prompt,
            (*cursor.keys, *keys),
            (*cursor.texts, *texts),
            cursor.hits + len(found),
            cursor.renewed_at,
            (*cursor.missing, *missing),
        )
        return found

    def keep(self, turn: Said) -> None:
        """File the reply to the request that was last looked up."""
        content, calls = _content_of(turn)
        if not content:
            return
        in_place = hashlib.sha256(self.cursor.chain + self.cursor.prompt + content).digest()
        reasoning = turn.thought or ""
        texts = {} if is_blank(reasoning) else {in_place: reasoning}
        if texts and (by_id := self._key_by_id(content, calls)):
            texts[by_id] = reasoning if self._store.get(by_id) in (None, reasoning) else ""
        for key, text in texts.items():
            self._store.put(key, text)
        if self._store.on_reply:
            self._store.on_reply({in_place: None, **texts})

    def _settle(self, in_place: bytes, content: bytes, calls: list[str]) -> str | None:
        """Return the reasoning for a turn. A miss is filed too, so that a later twin cannot change this turn."""
        text = self._store.get(in_place)
        if text is None and (by_id := self._key_by_id(content, calls)):
            self._store.put(in_place, text := self._store.get(by_id) or "")
        return text

    def _key_by_id(self, content: bytes, calls: list[str]) -> bytes | None:
        unique = next((each for each in calls if _RANDOM.search(each, 0, 200)), None)
        return _digest(self._caller, content, codec.encode(unique)) if unique else None


def _content_of(turn: Said) -> tuple[bytes, list[str]]:
    """Return a digest of an assistant turn, and its calls' ids. An empty turn has an empty digest."""
    text, calls = plain_text(turn.content).strip(), turn.calls or ()
    digest = hashlib.sha256(codec.encode(text))
    for _, name, arguments in calls:
        digest.update(b"%s\0%s\0" % (codec.encode(name), _canonical(arguments)))
    return digest.digest() if text or calls else b"", [call_id for call_id, _, _ in calls if call_id]


def _as_one(digests: list[bytes]) -> bytes:
    return hashlib.sha256(b"".join(digests)).digest() if digests[1:] else digests[0]


def _said(content: Any) -> bytes:
    """Return the same bytes for a string and for its one text part, wherever the cache markers are."""
    if isinstance(content, str):
        return content.encode("utf-8", "surrogatepass")
    parts = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    others = [{**part, "cache_control": None} for part in parts if part.get("type") != "text"]
    text = plain_text(content).encode("utf-8", "surrogatepass")
    return text + (_canonical(others) if others else b"" if parts else _canonical(content))


def _canonical(value: Any) -> bytes:
    """Return the same bytes for any spelling of an object, whichever parser has read its long numbers."""
    try:
        text = value if isinstance(value, str) else codec.encode(value)
        if not has_more_values(text):
            return orjson.dumps(orjson.loads(text.strip() or "{}") or {}, option=orjson.OPT_SORT_KEYS)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        pass
    return codec.encode(value)


def _digest(*parts: bytes) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(b"%d:" % len(part))
        digest.update(part)
    return digest.digest()


def _cost(text: str) -> int:
    return sys.getsizeof(text) + _ENTRY_OVERHEAD
