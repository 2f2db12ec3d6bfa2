"""From a refusal's words to the rule switches that cure it."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from proxy.apis import APIS
from proxy.apis.api import Api
from proxy.rules.rule import Cure, Overrides, Rule, RuleSettings

from .overrides import combine
from .texts import words_of

_MAX_KEYS = 32
_QUOTES = "'\"`"


@dataclass(frozen=True, slots=True)
class Recognised:
    words: str
    overrides: Overrides
    is_vague: bool
    names_a_key: bool


def recognise(body: str, api: Api) -> Overrides:
    """Return the cures for an error's body. There are none if the error is unknown."""
    return overrides_of(cures_in(words_of(body), api))


def cures_in(words: str, api: Api) -> list[Recognised]:
    return [
        Recognised(match[0], overrides, cure.vague, "KEY" in cure.marked)
        for name, cure, pattern in _patterns(api)
        for match in islice(pattern.finditer(words), _MAX_KEYS)
        if (overrides := _overrides(name, cure, match, api))
    ]


def overrides_of(found: list[Recognised]) -> Overrides:
    return combine(*(each.overrides for each in found))


def cures_of(rule: Rule, apis: Iterable[Api] = APIS.values()) -> list[Cure]:
    return [*rule.cures, *(cure for api in apis for cure in api.cures.get(rule.name, ()))]


@functools.cache
def _patterns(api: Api) -> list[tuple[str, Cure, re.Pattern[str]]]:
    """Return each known error's rule, cure and pattern. An API's own wording comes last, so that its settings win."""
    cures = [(name, cure) for name, rule in api.rules.items() for cure in cures_of(rule, [api])]
    return [(name, cure, re.compile(_pattern(cure), re.IGNORECASE)) for name, cure in cures]


def _pattern(cure: Cure) -> str:
    pattern = re.escape(cure.marked.partition("«")[2].partition("»")[0])
    pattern = re.sub(f"[{_QUOTES}]", f"[{_QUOTES}]?", pattern)  # reports differ on the quotes
    pattern = re.sub(r"\bN\b", r"(?P<N>\\d{1,9})", pattern)
    return pattern.replace("KEY", r"(?<![\w.\[\]-])(?P<KEY>[\w.\[\]-]{1,200})")


def _overrides(name: str, cure: Cure, match: re.Match[str], api: Api) -> Overrides:
    settings: RuleSettings = cure.settings
    if settings.get("max_length") == "N":
        settings = {"max_length": max(api.rules[name].settings["max_length"].minimum, int(match["N"]))}
    elif settings.get("remove") == ["KEY"]:
        steps = [step for step in re.split(r"[.\[\]]", match["KEY"]) if step]
        return api.for_refused_key(steps, settings.get("rename", {})) if steps and len(steps[-1]) <= 64 else {}
    overrides = combine(api.implied.get(name, {}), {**cure.also, name: settings or True})
    return {rule: override for rule, override in overrides.items() if rule in api.rules}
