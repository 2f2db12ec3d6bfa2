"""Bytes to values and back, without changing a value.

orjson does the usual work. It refuses lone surrogates, invalid UTF-8, NaN and a byte order mark,
rounds long and tiny numbers, and writes only 255 levels, so those bodies take a slower path.
"""

import codecs
import json
import re
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import orjson

from proxy.fairness import rest_after_pass

Json = dict[str, Any]

MAX_DEPTH = 1024  # what orjson reads
MAX_VALUES = 1_000_000  # each costs far more memory than the few bytes that spell it
MAX_LABEL = 128  # clients choose ids and names, and can make them any length
SURROGATE = re.compile("[\ud800-\udfff]")

# Each byte becomes "0" if it can be in a number, ":" if it can stand before one, and "x" otherwise.
_BYTE_CLASSES = bytes(
    ord("0" if chr(byte) in "0123456789." else ":" if chr(byte) in "-:,[ \t\r\n" else "x") for byte in range(256)
)
_LONG_NUMBER = b"0" * 17  # anything shorter survives a trip through a double
_TINY_EXPONENT = re.compile(rb"-(?<=[eE]-)\d{3,}+(?![\w-])")  # a double has fewer digits down there, and then none
_ENCODED_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]")
_RECURSION_LIMIT = threading.Lock()
_T = TypeVar("_T")
_PIECE = 1024 * 1024
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'",[{')


def _mark_broken(error: UnicodeError) -> tuple[str, int]:
    """A broken UTF-8 sequence is read as one lone surrogate, for invalid-unicode to find."""
    assert isinstance(error, UnicodeDecodeError)
    return "\udcff", error.start + 3 if _ENCODED_SURROGATE.match(error.object, error.start) else error.end


codecs.register_error("chatmend-mark", _mark_broken)


class NotJSON(ValueError):
    def __init__(self, reason: str, position: int = 0) -> None:
        super().__init__(reason)
        self.position = position  # from `value_at`: the text's end, if that came too soon


class TooDeep(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Number:
    """A number kept as it was written, because a double or 64 bits would change it."""

    text: str


class _LongFloat(float):
    """The same for a value that a Python caller gets back, and so may give to any JSON writer."""

    text: str


@dataclass(slots=True)
class Decoded:
    value: Any
    exact: bool  # false: long numbers may be rounded, and the text is known to be valid Unicode


def decode(data: bytes, max_depth: int = MAX_DEPTH, exactly: bool = False) -> Decoded:
    """Read quickly. Before writing a changed value back, ask `may_round`."""
    try:
        decoded = Decoded(decode_exactly(data), exact=True) if exactly else Decoded(orjson.loads(data), exact=False)
    except orjson.JSONDecodeError:
        decoded = Decoded(decode_exactly(data), exact=True)
    rest_after_pass(len(data))
    if max_depth < MAX_DEPTH:
        _check_depth(decoded.value, max_depth)
    return decoded


def object_in(data: bytes, exactly: bool = False) -> dict[str, Any]:
    """Empty if the data is anything else. `exactly` keeps every digit, for what may be written again."""
    try:
        value = load(data) if exactly else decode(data).value
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def may_round(data: bytes) -> bool:
    classes = data.translate(_BYTE_CLASSES)
    rest_after_pass(len(data))
    return b":" + _LONG_NUMBER in classes or classes.startswith(_LONG_NUMBER) or bool(_TINY_EXPONENT.search(data))


def load(data: bytes) -> Any:
    """Read with every value kept, at the cost of one more scan than `decode`."""
    return decode_exactly(data) if may_round(data) else decode(data).value


def load_native(text: str) -> Any:
    """Like `load`, but every number is an int or a float."""

    def decimal(spelt: str) -> float:
        if not isinstance(_number(spelt), Number):
            return float(spelt)
        (number := _LongFloat(spelt)).text = spelt
        return number

    return recursing(json.JSONDecoder(parse_float=decimal).decode, text)


def decode_exactly(data: bytes) -> Any:
    text = data.decode("utf-8-sig", "chatmend-mark")
    rest_after_pass(len(data))
    try:
        value = recursing(_EXACT.decode, text)
    except json.JSONDecodeError as error:
        raise NotJSON(f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}") from None
    except RecursionError:
        raise TooDeep(f"nested more than {MAX_DEPTH} levels deep") from None
    _check_depth(value, MAX_DEPTH)
    return value


def value_at(text: str, position: int) -> tuple[Any, int]:
    """One value inside a model's text, and where it ends. Its strings may hold raw line breaks."""
    try:
        return _IN_TEXT.raw_decode(text, position)
    except json.JSONDecodeError as error:
        position = len(text) if error.msg.startswith("Unterminated") else error.pos
    except (RecursionError, NotJSON):
        pass
    raise NotJSON("no value", position)


def encode(value: Any) -> bytes:
    """Write a value that `decode` or `load` produced."""
    try:
        return orjson.dumps(value, default=_as_fragment, option=orjson.OPT_PASSTHROUGH_DATACLASS)
    except orjson.JSONEncodeError:
        return _encode_slowly(value)


def to_text(value: Any) -> str:
    """The JSON text of any value, including a Python caller's NaN, which orjson writes as null."""
    data = encode(value)
    return (_encode_slowly(value) if b"null" in data else data).decode()


def recursing(function: Callable[[Any], _T], value: Any) -> _T:
    """Call a function that recurses through `value`, with room for MAX_DEPTH levels if it needs that."""
    try:
        return function(value)
    except RecursionError:
        with _RECURSION_LIMIT:
            limit = sys.getrecursionlimit()
            sys.setrecursionlimit(limit + 4 * MAX_DEPTH)
            try:
                return function(value)
            finally:
                sys.setrecursionlimit(limit)


def has_more_values(text: str | bytes, limit: int = MAX_VALUES) -> bool:
    """Without parsing: it counts commas and opening brackets outside strings."""
    if len(text) <= limit:
        return False
    count, in_string, carried = 0, False, b""
    for start in range(0, len(text), _PIECE):
        piece = text[start : start + _PIECE]
        data = carried + (piece if isinstance(piece, bytes) else piece.encode("ascii", "replace"))
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
        carried = b"\\" if data.endswith(b"\\") else b""
        spans = data.translate(None, _NOT_STRUCTURE).split(b'"')
        count += sum(map(len, spans[in_string::2]))
        in_string ^= len(spans) % 2 == 0
        if count > limit:
            return True
    return False


def is_json_object(text: Any) -> bool:
    """Strictly so: Python's own parser takes NaN and lone surrogates, which servers refuse."""
    if not isinstance(text, str):
        return False
    if len(text) > MAX_VALUES and has_more_values(text):  # too costly to parse, so its ends must do
        return text.startswith("{") and text.endswith("}")
    try:
        return isinstance(orjson.loads(text), dict)
    except orjson.JSONDecodeError:
        return False


def label(value: Any) -> str:
    """A client's text, made safe to keep and to write as JSON."""
    text = value.decode("latin-1") if isinstance(value, bytes) else value if isinstance(value, str) else ""
    return SURROGATE.sub("\ufffd", text[:MAX_LABEL])


def as_unicode(value: Any) -> Any:
    """With U+FFFD for each half of a character. The very same object if there is none."""
    return recursing(_mend, value)


def _mend(value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isascii() or not SURROGATE.search(value) else SURROGATE.sub("\ufffd", value)
    if isinstance(value, list):
        items = [_mend(item) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if isinstance(value, dict):
        keys, values = list(value), list(value.values())
        new_keys, new_values = _mend(keys), _mend(values)
        if new_keys is not keys or new_values is not values:
            return dict(zip(new_keys, new_values, strict=True))
    return value


def _number(text: str) -> Any:
    """As orjson reads it wherever that is safe, so that how one number is written never depends on another."""
    if len(text) < len(_LONG_NUMBER) and text.isdigit():
        return int(text)
    try:
        return Number(text) if may_round(b":" + text.encode()) else orjson.loads(text)
    except orjson.JSONDecodeError:  # too large for a double
        return Number(text)


_EXACT = json.JSONDecoder(parse_int=_number, parse_float=_number, parse_constant=Number)


def _refuse_constant(name: str) -> None:
    raise NotJSON(name)


_IN_TEXT = json.JSONDecoder(parse_int=_number, parse_float=_number, parse_constant=_refuse_constant, strict=False)


def _check_depth(value: Any, limit: int) -> None:
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    raise TooDeep(f"nested more than {limit} levels deep")


def _as_fragment(value: Any) -> orjson.Fragment:
    if isinstance(value, Number | _LongFloat):
        return orjson.Fragment(value.text)
    raise TypeError


def _encode_slowly(value: Any) -> bytes:
    return recursing(_write, value).encode("utf-8", "backslashreplace")  # spells a lone surrogate as JSON does


def _write(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join([f"{_write(str(key))}:{_write(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join([_write(item) for item in value]) + "]"
    return value.text if isinstance(value, Number | _LongFloat) else json.dumps(value, ensure_ascii=False)
