"""The words of an upstream's error, whatever it is wrapped in, and whether they are only quoted from the request."""

import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from proxy import codec
from proxy.codec import Json
from proxy.inflate import Inflater, Unreadable

_MAX_BODY = 4 * 1024 * 1024
_MAX_TEXT = 64 * 1024
_PIECE = 128 * 1024
_ESCAPE = re.compile(rb"\\+(?:u[0-9a-fA-F]{4}|[nrt])?")
_NOT_LETTERS = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())
_ESCAPED_SPACE = re.compile(r"\\{1,16}[nrt]")
_ESCAPED_QUOTE = re.compile(r"\\{1,16}(?:u002[27]|u0060|['\"`])")
_DECODER = json.JSONDecoder()


def error_body(body: bytes, encoding: bytes) -> str:
    pieces, size = [], 0
    try:
        for piece in Inflater(encoding).feed(body):
            pieces.append(piece)
            size += len(piece)
            if size > _MAX_BODY:
                break
    except Unreadable:
        pass
    return b"".join(pieces).decode("utf-8", "replace")


def words_of(body: str) -> str:
    text = "\n".join(_messages(body, depth=12))[:_MAX_TEXT]
    return _ESCAPED_QUOTE.sub("'", _ESCAPED_SPACE.sub(" ", text))


def gist(words: str) -> str:
    """Return a text that is the same for two errors that differ only in an index, a count or a request's id."""
    return "".join(word for word in re.findall(r"[\w-]+", words[:1000]) if word.isalpha())[:200]


class Sent:
    """A request's text. Reading it takes a pass over the body, so that waits until something is looked up."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._found: dict[str, bool] = {}
        # These are no cached_property, whose one lock would make every request wait while a huge one is read.
        self._request: Json | None = None
        self._letters: bytes | None = None

    def __contains__(self, words: str) -> bool:
        if words not in self._found:
            letters = _letters(words.encode("utf-8", "replace"))
            self._found[words] = bool(letters) and letters in self._all_letters()
        return self._found[words]

    @property
    def request(self) -> Json:
        if self._request is None:
            self._request = codec.object_in(self._body)
        return self._request

    def _all_letters(self) -> bytes:
        if self._letters is None:
            starts = range(0, len(self._body), _PIECE)
            self._letters = b"".join([_letters(self._body[start : start + _PIECE]) for start in starts])
        return self._letters


def _letters(data: bytes) -> bytes:
    """Return what is left of a text however it was escaped or quoted."""
    return _ESCAPE.sub(b"", data).lower().translate(None, _NOT_LETTERS)


def _messages(value: Any, depth: int) -> Iterator[str]:
    """Yield every text in any envelope, including an error that a gateway quotes as JSON inside its own."""
    if depth == 0:
        return
    if isinstance(value, str):
        try:
            yield from _messages(orjson.loads(value), depth - 1)
        except orjson.JSONDecodeError:
            yield from _behind_prefix(value, depth)
    elif isinstance(value, list):
        for item in value:
            yield from _messages(item, depth - 1)
    elif isinstance(value, dict):
        if isinstance(value.get("loc"), list):  # pydantic's form, which also quotes the request
            yield f"{value.get('msg')}, field: '{'.'.join(map(str, value['loc']))}'"
        else:
            yield from _messages(list(value.values()), depth)


def _behind_prefix(text: str, depth: int) -> Iterator[str]:
    """Yield the texts of an error in which a gateway, such as LiteLLM, puts its words before the provider's JSON."""
    start = text.find('{"', 0, 500)
    try:
        inner, end = _DECODER.raw_decode(text, start) if start > 0 else (None, 0)
    except (ValueError, RecursionError):
        inner = None
    if isinstance(inner, dict) and inner.keys() & {"error", "message", "detail"}:
        yield text[:start]
        yield from _messages(inner, depth - 1)
        yield text[end:]
    else:
        yield text
