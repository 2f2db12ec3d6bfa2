"""Get a JSON object back out of badly encoded arguments, where that needs no guess.

Each step edits the text and never closes a cut-off value so that it looks whole. Numbers therefore keep their digits.
"""

import ast
import json
import re
from typing import Any

import orjson

from proxy.codec import SURROGATE, is_json_object, to_text

_MAX_LAYERS = 6
_MAX_WRAPPED = 2_000_000  # characters: more than a model writes, and each layer costs many copies
_FENCE = re.compile(r"```[\w+-]*+(.*)```", re.DOTALL)
_ESCAPE = re.compile(r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})|\\.", re.I | re.DOTALL)
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_CONTROL = re.compile(r"[\x00-\x1f]")
_BACKSLASH_BEFORE_CONTROL = re.compile(r"(?:[^\\]++|\\[^\x00-\x1f])*+\\[\x00-\x1f]")
# An unclosed string matches to the end, or each later quote would scan the rest again.
_TOKEN = re.compile(
    r"""
      "(?:[^"\\]++|\\.)*+(?:"|\\?\Z)
    | '(?:[^'\\]++|\\.)*+(?:'|\\?\Z)
    | \b(?:True|False|None)\b
    | [\[{,]\s*+,
    | ,(?=\s*+[\]}])
    """,
    re.VERBOSE | re.DOTALL,
)
# A cut string ends before half an escape.
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"|"(?P<cut>(?:[^"\\]++|\\u.{4}|\\[^u])*+)|[][{}]', re.DOTALL)
_PYTHON_STRING = re.compile(r"""(?:[^\\]++|\\[\\'"nrtbf]|\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8})*+""")
_WORDS = {"True": "true", "False": "false", "None": "null", ",": ""}
_SCANNER = json.JSONDecoder(parse_int=str, parse_float=str)  # used only to find where a value ends


def recover(arguments: Any) -> str | None:
    """The object's JSON text, or None."""
    text = arguments if isinstance(arguments, str) else to_text(arguments)
    if not text.rstrip().endswith(("}", "]", '"', "`")):
        return None  # cut off, which is the usual damage
    for _ in range(_MAX_LAYERS):
        text = without_lone_surrogates(text.strip().removeprefix("\ufeff"))
        if is_json_object(text):
            return text
        inner = text if len(text) > _MAX_WRAPPED else _unwrap(text)
        if inner == text:
            break
        text = inner
    return None


def with_cut_marked(text: str) -> str | None:
    """An object that was cut off inside a text value, closed behind an ellipsis. None if it was cut elsewhere."""
    closers: list[str] = []
    for match in _STRING_OR_BRACKET.finditer(text):
        if match["cut"] is not None:
            closed = without_lone_surrogates(text[: match.end("cut")]) + '…"' + "".join(reversed(closers))
            return closed if is_json_object(closed) else None
        if match[0] in "{[":
            closers.append("}" if match[0] == "{" else "]")
        elif match[0] in "}]":
            del closers[-1:]
    return None


def without_lone_surrogates(text: str) -> str:
    """Replace the ones that JSON text spells as escapes."""
    if not _SURROGATE_ESCAPE.search(text):
        return text
    return _ESCAPE.sub(lambda match: "\\ufffd" if match[1] else match[0], text)


def mended_escapes(arguments: Any) -> str | None:
    """The arguments, if lone surrogates written as escapes were all that was wrong with them."""
    text = without_lone_surrogates(arguments) if isinstance(arguments, str) else None
    return text if text != arguments and is_json_object(text) else None


def _unwrap(text: str) -> str:
    if fenced := _FENCE.fullmatch(text):
        return fenced[1]
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        respelled = _TOKEN.sub(_respell, text)
        return respelled if respelled != text else _first_of_repeats(text)
    if isinstance(value, str):
        return value
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        return text[1:-1]
    return text


def _respell(match: re.Match[str]) -> str:
    """One token in JSON's spelling: Python's strings and words, raw control characters, trailing commas."""
    token = match[0]
    if token[0] not in "\"'":
        return _WORDS.get(token, token)
    if _BACKSLASH_BEFORE_CONTROL.match(token):
        return token  # that has no one meaning
    token = _CONTROL.sub(lambda control: json.dumps(control[0])[1:-1], token)
    try:
        orjson.loads(token)
    except orjson.JSONDecodeError:
        return _from_python_string(token) or match[0]
    return token


def _from_python_string(token: str) -> str | None:
    # Python would also take "C:\dir\new", and read a line break into it.
    if not _PYTHON_STRING.fullmatch(token):
        return None
    try:
        return to_text(SURROGATE.sub("\ufffd", ast.literal_eval(token)))
    except (SyntaxError, ValueError):
        return None


def _first_of_repeats(text: str) -> str:
    try:
        first = text[: _SCANNER.raw_decode(text)[1]]
    except (ValueError, RecursionError):
        return text
    return first if first.startswith("{") and not text.replace(first, "").strip() else text
