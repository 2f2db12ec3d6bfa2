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
    r"|too many requests|usage limit|budget (has been |is )?exceeded|extra usage|余额不足",
    "overflow": r"context.?(length|window|size|limit)|(prompt|input|conversation|request) (is |was )?too long"
    r"|too many (\w+ )?tokens|tokens?\b.{0,60}\bexceed|exceed.{0,60}\btokens?\b|token.limit|reduce the length"
    r"|input length|max(imum)?.?(prompt|model|seq\w{0,6}).len|prompt exceeds|\d\W?tokens\b|tokens\W.{0,40}must be|超长",
    "moderation": r"content.?(filter|polic|exists risk|management)|moderation|safety|\bflagged|inappropriate"
    r"|(?<!case.)sensitive|data.?inspection|usage (polic|guidelines)|prohibited|high risk|repetitive tool calls|敏感",
    "key": r"api.?key|unauthori[sz]ed|authenticat|authorization|(access|bearer|auth) token|token (has )?expired"
    r"|permission.denied|(organi[sz]ation|account) (has been|is) (disabled|deactivated|suspended)"
    r"|this credential|consumer terms",
    "model": r"(unknown|invalid|unsupported|no such|valid) model|model.?not.?(found|exist|supported)|no models? loaded"
    r"|model\W{1,4}(\S{1,200}\s)?(is |was |has been )?"
    r"(not found|does not exist|not (supported|available)\W{0,4}$|decommissioned"
    r"|not accessible|not available for|identifier is invalid|not supported when using|does not support \w+ API)"
    r"|unsupported.api.for.model",
}
_PATTERNS: dict[Unrelated, re.Pattern[str]] = {
    kind: re.compile(words, re.IGNORECASE | re.MULTILINE) for kind, words in _WORDS.items()
}
_ABOUT_THE_HISTORY = re.compile(r"messages|contents?\b|\brole|\btools\W?[\d\[]|schema for f|signature|\bblock", re.I)
_ABOUT_AN_ITEM = re.compile(r"\binput\W?[\d\[]|\bitem (with|of|id|type|'|found|was)", re.IGNORECASE)
# These are about an option or a header, whatever other words they hold.
_ABOUT_AN_OPTION = re.compile(
    r"\bbeta\b|support the \w+ parameter|(adaptive|extended) thinking is not supported|^thinking\.\w+[.:]"
    r"|^(store|stream) must be|^instructions (are|is) |encrypted content is not supported with this model",
    re.IGNORECASE | re.MULTILINE,
)
# An error that points at a tool or a message may hold any name, such as get_billing_info.
_POINTS_INTO_IT = re.compile(r"schema for function|\b(messages|tools|input)[.\[]\d", re.IGNORECASE)
_LISTS_VALUES = re.compile(r"supported values|expected one of|is not one of|unknown variant", re.IGNORECASE)
_QUOTED_NAME = re.compile(r"function '[\w.-]+'")
_NOT_PARAMETERS = ("messages", "tools", "model", "input", "system")
_ORDINARY_WORDS = ("user", "stop", "stream", "store", "thinking", "reasoning", "metadata", "audio", "text", "n")
_CONTEXT = 20


def unrelated_kind(status: int, words: str, sent: Sent, parameters: Iterable[str]) -> Unrelated | None:
    """`parameters` are the request's top-level keys."""
    words = _QUOTED_NAME.sub("function", words)
    for kind in ("overflow", "moderation") if _POINTS_INTO_IT.search(words[:300]) else _PATTERNS:
        if any(not _is_quoted(match, sent) for match in islice(_PATTERNS[kind].finditer(words), 8)):
            return kind
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    option = None if _POINTS_INTO_IT.search(words[:300]) else _ABOUT_AN_OPTION.search(words[:500])
    if option and not _is_quoted(option, sent):
        return "parameter"
    is_about_history = _ABOUT_THE_HISTORY.search(words) or _ABOUT_AN_ITEM.search(words)
    may_be_a_parameter = "must contain the word" in words or not is_about_history
    if may_be_a_parameter and any(_is_named(key, words) for key in islice(parameters, 200)):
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
    if key not in _ORDINARY_WORDS:
        return bool(re.search(rf"\b{re.escape(key).replace('_', '_?')}\b", words, re.IGNORECASE))
    # Only on a line of its own, called what it is, or in quotes outside a list of roles or types.
    named = rf"^{key}[:.]|^{key}$|(parameter|argument|supplied)\W{{1,4}}{key}\b|(parameter|argument).{{0,40}}: {key}\b"
    quoted = "" if _LISTS_VALUES.search(words) else rf"|['\"`]{key}['\"`.]"
    return bool(re.search(named + quoted, words, re.MULTILINE | re.IGNORECASE))
