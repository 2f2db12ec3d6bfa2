"""Refusals that are plainly not about the history. No repair is guessed for them."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Literal

from .texts import Sent

Unrelated = Literal["key", "quota", "model", "parameter", "overflow", "moderation", "generation", "busy", "feature"]

NAMES_THE_ANSWER_LIMIT = r"max.?(completion|output|new)?.?tokens|maximum (output )?tokens|(completion|output) tokens"
_ABOUT_THE_PROMPT = re.compile(
    r"prompt|messages|in request|\binputs?\b(?! should)|context_length_exceeded|got -", re.IGNORECASE
)
_OTHERS_MAY_FILL_IT = (
    "Context size has been exceeded."  # llama-server says so of the cache that all its requests share.
)
_BY_STATUS: dict[int, Unrelated] = {401: "key", 403: "key", 402: "quota", 429: "quota"}
_WORDS: dict[Unrelated, str] = {
    "generation": r"tool_use_failed|json_validate_failed|output_parse_failed|failed.generation"
    r"|failed to call a function"
    r"|tool call validation failed|model did not call a tool|output limit was reached|could not finish the message"
    r"|model (produced|generated) (an? )?(invalid|malformed)|failed to generate (valid )?json",
    "parameter": r"budget_tokens\W{1,2}must be less|must be greater than \W?thinking\.budget"
    r"|reasoning_effort .{0,40}not supp"
    r"|logprobs is not supported|cannot use custom grammar|support effort level|\bschema_? is required"
    r"|invalid (schema for response_format|json_schema format)|structured outputs? not support",
    "quota": r"quota|rate.?limit|billing|credit balance|insufficient.(balance|funds|credit)|tokens per (min|day)"
    r"|too many tokens\W{1,3}please wait|too many requests"
    r"|usage limit|budget (has been |is )?exceeded|exceeded.?budget|extra usage|余额不足",
    "overflow": r"context.?(length|window|size|limit)|(prompt|input|conversation|request) (is |was )?too long"
    r"|too many (\w+ )?tokens|tokens?\b.{0,60}\bexceed|exceed.{0,60}\btokens?\b|token.limit|reduce the length"
    r"|input length|max(imum)?.?(prompt|model|seq\w{0,6}).len|prompt exceeds|\d\W?tokens\b|tokens\W.{0,40}must be|超长"
    r"|more than max tokens|current length is \d+ while limit|max input token|超过最大长度|上下文长度"
    r"|\bcontent\W{1,3}string too long|\bn_ctx\b|tokens must be at least 1, got -"
    r"|\b(prompts?|inputs?|conversation|context|history|messages?)( text| length| size)?( \([^)]{1,30}\))? "
    r"(is |are |was )?(too (long|large|big)|longer than|exceeds? (\w+ ){0,4}(length|limit|max))"
    r"|(total|combined) length"
    r"|(输入|上下文|内容|对话|消息|提示词|请求|prompt).{0,12}(过长|太长|過長|(超过|超出).{0,12}(长度|上限|限制))"
    r"|(入力|プロンプト|コンテキスト).{0,12}(長すぎ|超え)|(입력|프롬프트|컨텍스트).{0,12}(너무 [길깁]|초과)"
    r"|(запрос|контекст|промпт).{0,20}(слишком длин|превыш)|(eingabe|anfrage|prompt) ist zu lang"
    r"|(entrée|requête|prompt) est trop long|(entrada|solicitud|prompt) es demasiado larg",
    "busy": r"overloaded|(server|service|system|model|engine) (is )?(too |currently )?busy|at capacity"
    r"|no available (channel|provider|endpoint|server|worker|instance)"
    r"|temporarily unavailable|service (is )?unavailable|(download|fetch)\w*( \w+){0,4} timed? ?out"
    r"|time(d )?out (while )?(download|fetch)|负载已饱和|服务繁忙|系统繁忙",
    "feature": r"not support (tools|thinking(?! block)|tool (use|call(s|ing))|function call)"
    r"|(tool|function).calling\W{0,2}(is )?not support"
    r"|enable-auto-tool-choice|requires --jinja|tool type \S{1,80} is not supported|default chat template is no longer"
    r"|no endpoints found that support tool|tools\S{0,40}type must be one of|should be 'function', field: 'body\.tools"
    r"|^tools\.\d+\.type$|'tools': array too long|'tools' ?: maximum number of items|maximum tools limit"
    r"|at most \d+ function declarations|more than \d+ tools",
    "moderation": r"content.?(filter|polic|exists risk|management)|moderation|safety|\bflagged|inappropriate"
    r"|(?<!case.)sensitive|data.?inspection|usage (polic|guidelines)|prohibited|high risk"
    r"|repetitive tool calls|off_topic|guardrail|敏感",
    "key": r"api.?key|unauthori[sz]ed|authenticat|authorization|(access|bearer|auth) token|token (has )?expired"
    r"|permission.denied|(organi[sz]ation|account) (has been|is) (disabled|deactivated|suspended)"
    r"|this credential|consumer terms|\buser (is |has been )?(blocked|banned)|location is not supported"
    r"|unsupported.country|organi[sz]ation must be verified",
    "model": r"(unknown|invalid|unsupported|no such|valid) model|model.?not.?(found|exist|supported)|no models? loaded"
    r"|model is not loaded|failed to load model"
    r"|model\W{1,4}(\S{1,200}\s)?(is |was |has been )?"
    r"(not found|does not exist|not (supported|available)\W{0,4}$|decommissioned"
    r"|not accessible|not available for|identifier is invalid|not supported when using|does not support (\w+ ){1,2}API)"
    r"|unsupported.api.for.model|not supported model|supported API model names|deployment.?not.?found",
}
_PATTERNS: dict[Unrelated, re.Pattern[str]] = {
    kind: re.compile(words, re.IGNORECASE | re.MULTILINE) for kind, words in _WORDS.items()
}
_ABOUT_THE_HISTORY = re.compile(
    r"messages|contents?\b|\brole|\btools\W?[\d\[]|schema for f|signature|\bblock(?!ed)", re.I
)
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
# KEY stands for the field's name. These say that the field cannot be there, or that its value has the wrong form.
_OBJECTS_TO_THE_FIELD = (
    r"\b(un(supported|known|recogni[sz]ed|expected)|extra|not support) (\w+ )?(param|arg|field|propert|name|key)\w*"
    r"( supplied)?\W{1,4}([\w']+, ){0,9}\W?KEY\b"
    r"|\b(param|arg|field|propert)\w*\W{1,3}KEY\W{1,3}is (unsupported|not (supported|allowed|permitted))"
    r"|\bKEY(\.\w+)?\W{1,4}(extra inputs|string too long|string should have at most|is too long|was unexpected)"
    r"|(extra inputs are not permitted|at most \d+ characters), field: '(body\.)?KEY\b"
    r"|invalid type for \W?KEY\b"
    r"|['\"`]KEY['\"`] (parameter |field )?is (unsupported|not supported\W*$|only allowed when)"
)
_QUOTED_NAME = re.compile(r"function '[\w.-]+'")
_NOT_PARAMETERS = ("messages", "tools", "model", "input", "system")
_ORDINARY_WORDS = ("user", "stop", "stream", "store", "thinking", "reasoning", "metadata", "audio", "text", "n")
_FEATURE: Unrelated = "feature"
_CONTEXT = 20


def unrelated_kind(status: int, words: str, sent: Sent, parameters: Iterable[str]) -> Unrelated | None:
    """Return what the error is about, if that is not the history. `parameters` are the request's top-level keys."""
    words = _QUOTED_NAME.sub("function", words)
    if any("safety" in key and objects_to_the_field(key, words) for key in islice(parameters, 200)):
        return "parameter"  # The word alone would read as a content filter's.
    if words.startswith(_OTHERS_MAY_FILL_IT):
        return "busy"
    place = _POINTS_INTO_IT.search(words[:300])
    even_then: list[Unrelated] = ["overflow", "moderation"]
    for kind in _PATTERNS if place is None else [*even_then, _FEATURE] if place[1] == "tools" else even_then:
        if any(not _is_quoted(match, sent) for match in islice(_PATTERNS[kind].finditer(words), 8)):
            return (kind == "overflow" and _in_place_of_overflow(status, words)) or kind
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    option = None if place else _ABOUT_AN_OPTION.search(words[:500])
    if option and not _is_quoted(option, sent):
        return "parameter"
    is_about_history = _ABOUT_THE_HISTORY.search(words) or _ABOUT_AN_ITEM.search(words)
    may_be_a_parameter = "must contain the word" in words or not is_about_history
    if may_be_a_parameter and any(is_named(key, words) for key in islice(parameters, 200)):
        return "parameter"
    return None


def _in_place_of_overflow(status: int, words: str) -> Unrelated | None:
    """Return the real kind of an error that only speaks of tokens or lengths. Agents compact after an overflow."""
    if re.search(NAMES_THE_ANSWER_LIMIT, words[:500], re.IGNORECASE) and not _ABOUT_THE_PROMPT.search(words[:500]):
        return "parameter"
    return _BY_STATUS.get(status)


def objects_to_the_field(key: str, words: str) -> bool:
    """Return whether the error is about a field's being there or its form, as opposed to the person whom it names."""
    return bool(
        re.search(_OBJECTS_TO_THE_FIELD.replace("KEY", re.escape(key)), words[:500], re.IGNORECASE | re.MULTILINE)
    )


def _is_quoted(match: re.Match[str], sent: Sent) -> bool:
    """Return whether the match is from the request. Its words are common there, so their neighbours must match too."""
    text, start, end = match.string, *match.span()
    before, after = text[max(0, start - _CONTEXT) : end], text[start : end + _CONTEXT]
    return any(len(window) == end - start + _CONTEXT and window in sent for window in (before, after))


def is_named(key: str, words: str) -> bool:
    if key in _NOT_PARAMETERS or not 0 < len(key) <= 64:
        return False
    if key not in _ORDINARY_WORDS:
        return bool(re.search(rf"\b{re.escape(key).replace('_', '_?')}\b", words, re.IGNORECASE))
    # Only on a line of its own, called what it is, or in quotes outside a list of roles or types.
    named = rf"^{key}[:.]|^{key}$|(parameter|argument|supplied)\W{{1,4}}{key}\b|(parameter|argument).{{0,40}}: {key}\b"
    quoted = "" if _LISTS_VALUES.search(words) else rf"|['\"`]{key}['\"`.]"
    return bool(re.search(named + quoted, words, re.MULTILINE | re.IGNORECASE))
