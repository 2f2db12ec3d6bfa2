"""From a refusal's words to the rule switches that cure it."""

import functools
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice

from proxy.apis import APIS
from proxy.apis.api import Api
from proxy.history.content import dig
from proxy.rules.roles import trailing_assistant
from proxy.rules.rule import Cure, Overrides, Rule, RuleSettings

from .texts import words_of

BEFORE_SIGNED: Overrides = {trailing_assistant.name: {"before_signed": True}}
_MAX_KEYS = 32
_MOST_LISTED = {"remove": _MAX_KEYS, "only": 100_000, "seen": _MAX_KEYS}
_QUOTES = "'\"`"


@dataclass(frozen=True, slots=True)
class Recognised:
    words: str
    overrides: Overrides
    is_vague: bool
    names_a_key: bool


def recognise(body: str, api: Api) -> Overrides:
    """Empty if no cure knows this error."""
    return overrides_of(cures_in(words_of(body), api))


def cures_in(words: str, api: Api) -> list[Recognised]:
    return [
        Recognised(match[0], overrides, cure.vague, "KEY" in cure.marked)
        for name, cure, pattern in _patterns(api)
        for match in islice(pattern.finditer(words), _MAX_KEYS)
        if (overrides := _overrides(name, cure, match, api))
    ]


def overrides_of(found: list[Recognised]) -> Overrides:
    return functools.reduce(combine, (each.overrides for each in found), {})


def combine(old: Overrides, new: Overrides) -> Overrides:
    """The newer setting wins, except that refused keys and pieces add up."""
    merged = dict(old)
    for name, override in new.items():
        before = merged.get(name)
        if isinstance(before, bool | None) or override is False:
            merged[name] = override
        elif not isinstance(override, bool):
            lists = (key for key in _MOST_LISTED if key in before and key in override)
            united = {key: list(dict.fromkeys([*before[key], *override[key]]))[-_MOST_LISTED[key] :] for key in lists}
            merged[name] = {**before, **override, **united}
    return merged


def common(one: Overrides, other: Overrides) -> Overrides:
    """What both do."""
    both: dict[str, bool | RuleSettings] = {}
    for name, override in other.items():
        own = one.get(name)
        if own == override:
            both[name] = override
        elif not (isinstance(own, bool | None) or isinstance(override, bool)):
            lists = {
                key: [e for e in override[key] if e in own.get(key, ())] for key in _MOST_LISTED if key in override
            }
            if lists and all(names or key == "seen" for key, names in lists.items()):
                both[name] = {**override, **lists}
    return both


def without(learned: Overrides, rules: Collection[str]) -> Overrides:
    """A "Continue." that a signed reply depends on has to stay."""
    kept = {name: override for name, override in learned.items() if name not in rules}
    return {**BEFORE_SIGNED, **kept} if dig(learned, trailing_assistant.name, "before_signed") else kept


def cures_of(rule: Rule, apis: Iterable[Api] = APIS.values()) -> list[Cure]:
    return [*rule.cures, *(cure for api in apis for cure in api.cures.get(rule.name, ()))]


@functools.cache
def _patterns(api: Api) -> list[tuple[str, Cure, re.Pattern[str]]]:
    """An API's own wording comes last, so that its settings win."""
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
