"""Reading an error that says what to do: it names a parameter with its replacement or its bound, or a beta feature."""

import re
from collections.abc import Collection
from itertools import islice
from typing import Any

from proxy.history.content import listed
from proxy.rules.keys import HINTS
from proxy.rules.parameters import ANSWER_LIMITS, BETA_LIST, parameters_of, refused_beta, refused_parameter, with_value
from proxy.rules.rule import Overrides, RuleSettings

from .texts import Sent
from .unrelated import NAMES_THE_ANSWER_LIMIT

# A change to one of these would change who answers, what is asked, or the form of the reply.
_FIXED = {"model", "stream", "n", "messages", "input", "instructions", "system", "tools", "tool_choice", *HINTS}
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_MAX_PARAMETERS, _MAX_WORDS = 200, 600

_NUMBER = r"-?\d{1,9}(?:\.\d{1,9})?"
_BOUND = rf"\W{{1,4}}(?:\w+=)?(-?\d{{1,3}}(?:,\d{{3}})+|{_NUMBER})(?![\d,]*\d)"
_RANGE = re.compile(
    rf"(?:\[|between |from |range\W+)(?P<low>{_NUMBER})(?: \(inclusive\))?(?: ?, ?| and | to |\.\.)"
    rf"(?P<high>{_NUMBER})(?P<open>\)| \(exclusive\))?"
)
_ONLY = re.compile(rf"only (?:the default \(|be set to )?({_NUMBER})(?:\)? (?:value )?is (?:allowed|supported)| when)")
_AT_MOST = re.compile(
    r"(?:<=|(?:less|smaller) than or equal to|at most|up to|(?:no|not be) (?:more|greater|larger) than|not exceed"
    rf"|(?:limit|maximum)(?: allowed)?(?: value)?(?: of| is)?|\d >(?= \d+, which is the max)){_BOUND}"
)
_AT_LEAST = re.compile(rf"(?:>=|(?:greater|larger) than or equal to|at least|minimum(?: value)? (?:of|is)){_BOUND}")
_BELOW = re.compile(rf"(?:be|value) (?:less than|below|<){_BOUND}")
_NEW_NAME = re.compile(
    r"use \W?([a-z]+[_.][a-z_.]*[a-z])\W? instead|(?:moved to|renamed to|replaced (?:by|with)|in favou?r of) "
    r"\W?([a-z]+[_.][a-z_.]*[a-z])"
)
_CHOICES = re.compile(r"(?:(?:supported|valid|allowed) (?:values|levels)(?: are)?|one of|should be(?= '))\W([^.\n]*)")
_SWITCH = re.compile(r"must be (?:set to )?\W?(true|false)\b")


def instructions_in(words: str, sent: Sent, betas: Collection[str]) -> Overrides:
    """Return the cure that the error spells out, if it does. `betas` are the values of the request's beta headers."""
    words = words[:_MAX_WORDS]
    if "beta" in words.lower():
        in_words = set(re.findall(r"[\w=-]+", words))
        given = [*betas, *listed(sent.request.get(BETA_LIST))]
        if named := [each for each in given if isinstance(each, str) and each in in_words]:
            return {refused_beta.name: {"remove": named}}
    words = words.lower()
    if words in sent or not (first := _first_named(words, sent)):
        return {}
    name, value = first
    change = _new_name(name, words) or (
        _bounds(name, value, words) if type(value) in (int, float) else _new_value(name, value, words)
    )
    return {refused_parameter.name: change} if change else {}


def _first_named(words: str, sent: Sent) -> tuple[str, Any] | None:
    """Return the name and the value of the parameter that the error mentions first."""
    found = []
    for name, value in islice(parameters_of(sent.request), _MAX_PARAMETERS):
        key, _, inner = name.partition(".")
        if key in _FIXED or len(name) > 64:
            continue
        spellings = [name, inner] if inner not in ("", "type") else [name]
        pattern = "|".join(r"\b" + re.sub(r"_|\\\.", "[_. ]?", re.escape(each.lower())) + r"\b" for each in spellings)
        if match := re.search(NAMES_THE_ANSWER_LIMIT if name in ANSWER_LIMITS else pattern, words, re.ASCII):
            found.append(((match.start(), -len(match[0]), name not in words), name, value))
    return min(found, key=lambda each: each[0])[1:] if found else None


def _new_name(name: str, words: str) -> RuleSettings:
    new = (match := _NEW_NAME.search(words)) and (match[1] or match[2])
    is_fit = new and new != name and new.count(".") <= 1 and new.partition(".")[0] not in _FIXED
    return {"rename": {name: new}} if is_fit and name in words else {}


def _bounds(name: str, value: float, words: str) -> RuleSettings:
    """Return the bound that the value breaks. An open bound counts only for a whole number."""
    low = high = None
    if match := _RANGE.search(words):
        low, high = _number(match["low"]), _number(match["high"])
        high = high if not match["open"] else high - 1 if type(value) is int and high > 2 else None
    elif match := _ONLY.search(words):
        return {"at_least": {name: _number(match[1])}, "at_most": {name: _number(match[1])}}
    else:
        low = _number(match[1]) if (match := _AT_LEAST.search(words)) else None
        highs = [_number(each[1]) for each in _AT_MOST.finditer(words)]
        highs += [_number(each[1]) - 1 for each in _BELOW.finditer(words) if name in ANSWER_LIMITS]
        high = max((each for each in highs if each < value), default=None)
    if high is not None and value > high:
        return {"at_most": {name: high}}
    return {"at_least": {name: low}} if low is not None and value < low else {}


def _number(text: str) -> float:
    return float(text) if "." in text else int(text.replace(",", ""))


def _new_value(name: str, value: str | bool, words: str) -> RuleSettings:
    new: Any
    if isinstance(value, bool):
        new = match[1] == "true" if (match := _SWITCH.search(words)) else value
    elif match := re.search(rf"use \W?{re.escape(name)}\.(\w+)", words):
        new = match[1]
    else:
        listed_choices = match[1] if (match := _CHOICES.search(words)) else ""
        new = _nearest(value, [each for each in re.findall(r"\w[\w-]*", listed_choices) if each not in ("and", "or")])
    return {"instead": {with_value(name, value): new}} if new != value else {}


def _nearest(value: str, choices: list[str]) -> str:
    """Return the only choice, or the nearest level of effort. With no such thing, return the value itself."""
    levels = [_EFFORTS.index(each) for each in choices if each in _EFFORTS]
    if value in _EFFORTS and levels:
        own, middle = _EFFORTS.index(value), _EFFORTS.index("medium")
        return _EFFORTS[min(levels, key=lambda each: (abs(each - own), abs(each - middle)))]
    return choices[0] if len(choices) == 1 else value
