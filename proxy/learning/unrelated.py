"""Refusals that are plainly not about the history. No repair is guessed for them."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Literal

from .texts import Sent

Unrelated = Literal["key", "quota", "model", "parameter", "overflow", "moderation"]

_BY_STATUS: dict[int, Unrelated] = {401: "key", 403: "key", 402: "quota", 429: "quota"}
_WORDS: dict[Unrelated, str] = {
    "quota": r"quota|rate.?limit|billing|credit balance|insufficient.(balance|funds|credit)|tokens per (min|day)"
    r"|too many requests|usage limit|余额不足",
    "overflow": r"context.?(length|window|size|limit)|(prompt|input|conversation|request) (is |was )?too long"
    r"|too many (\w+ )?tokens|tokens?\b.{0,60}\bexceed|exceed.{0,60}\btokens?\b|token.limit|reduce the length"
    r"|input length|max.?(prompt|model|seq\w*).len|prompt exceeds|超长",
    "moderation": r"content.?(filter|polic|exists risk|management)|moderation|safety|\bflagged|inappropriate"
    r"|(?<!case.)sensitive|data.?inspection|usage polic|prohibited|high risk|repetitive tool calls|敏感",
    "key": r"api.?key|unauthori[sz]ed|authenticat|authorization|(access|bearer|auth) token|token (has )?expired"
    r"|permission.denied",
    "model": r"(unknown|invalid|unsupported|no such|valid) model|model.?not.?(found|exist|supported)|no models? loaded"
    r"|model\W{1,4}(\S{1,200}\s)?(is |was |has been )?"
    r"(not found|does not exist|not (supported|available)\W{0,4}$|decommissioned)",
}
_PATTERNS = {kind: re.compile(words, re.IGNORECASE | re.MULTILINE) for kind, words in _WORDS.items()}
_ABOUT_THE_HISTORY = re.compile(r"messages|contents?\b|\brole|\btools\W?[\d\[]|schema for f|signature|\bblock", re.I)
_NOT_PARAMETERS = ("messages", "tools", "model", "input", "system")
_ORDINARY_WORDS = ("user", "stop", "stream", "store", "thinking", "reasoning", "metadata", "audio", "text", "n")
_CONTEXT = 20


def unrelated_kind(status: int, words: str, sent: Sent, parameters: Iterable[str]) -> Unrelated | None:
    """`parameters` are the request's top-level keys."""
    for kind, pattern in _PATTERNS.items():
        if any(not _is_quoted(match, sent) for match in islice(pattern.finditer(words), 8)):
            return kind
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if not _ABOUT_THE_HISTORY.search(words) and any(_is_named(key, words) for key in islice(parameters, 200)):
        return "parameter"
    return None


def _is_quoted(match: re.Match[str], sent: Sent) -> bool:
    """These words are common in conversations too, so their neighbours must match as well."""
    text, start, end = match.string, *match.span()
    before, after = text[max(0, start - _CONTEXT) : end], text[start : end + _CONTEXT]
    return any(len(window) == end - start + _CONTEXT and window in sent for window in (before, after))


def _is_named(key: str, words: str) -> bool:
    if key in _NOT_PARAMETERS or not 0 < len(key) <= 64:
        return False
    if key in _ORDINARY_WORDS:  # only in quotes, on a line of its own, or called what it is
        return bool(
            re.search(
                rf"['\"`]{key}['\"`.]|^{key}[:.]|^{key}$|(parameter|argument|supplied)\W{{1,4}}{key}\b", words, re.M
            )
        )
    return bool(re.search(rf"\b{re.escape(key)}\b", words))
