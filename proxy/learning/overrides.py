"""Adding sets of cures together, and taking parts out of them again."""

from collections.abc import Iterable
from typing import NamedTuple

from proxy.history.content import dig
from proxy.rules.roles import trailing_assistant
from proxy.rules.rule import Overrides, RuleSettings

BEFORE_SIGNED: Overrides = {trailing_assistant.name: {"before_signed": True}}
_LISTS_OF_REMOVED = ("only", "remove")
_MOST_LISTED = {"remove": 1000, "only": 100_000, "seen": 32}


class Part(NamedTuple):
    """One thing that a set of cures does. It is a whole rule, or one name in a list of what that rule removes."""

    rule: str
    setting: str = ""
    name: str = ""


def combine(*layers: Overrides) -> Overrides:
    """Lay each over the one before it. The later setting wins, except that lists and mappings add up."""
    merged: dict[str, bool | RuleSettings] = {}
    for name, override in (pair for layer in layers for pair in layer.items()):
        before = merged.get(name)
        if isinstance(before, bool | None) or override is False:
            merged[name] = override
        elif not isinstance(override, bool):
            lists = (key for key in _MOST_LISTED if key in before and key in override)
            united = {key: list(dict.fromkeys([*before[key], *override[key]]))[-_MOST_LISTED[key] :] for key in lists}
            mappings = {
                key: {**before[key], **each} for key, each in override.items() if isinstance(before.get(key), dict)
            }
            merged[name] = {**before, **override, **united, **mappings}
    return merged


def parts_of(cures: Overrides, beyond: Overrides) -> list[Part]:
    """Return the parts of `cures` that `beyond` does not have."""
    parts = []
    for rule, override in cures.items():
        if override != beyond.get(rule):
            names = [Part(rule, key, name) for key in _LISTS_OF_REMOVED for name in _new_in(rule, key, cures, beyond)]
            parts += names or [Part(rule)]
    return parts


def only_new(cures: Overrides, beyond: Overrides) -> Overrides:
    """Return the cures that differ from `beyond`. Their lists have only the names that `beyond` lacks."""
    found: dict[str, bool | RuleSettings] = {}
    for rule, override in cures.items():
        if override != beyond.get(rule):
            found[rule] = override if isinstance(override, bool) else _with_new_names(rule, override, beyond)
    return found


def _with_new_names(rule: str, settings: RuleSettings, beyond: Overrides) -> RuleSettings:
    lists = {key: _new_in(rule, key, {rule: settings}, beyond) for key in _LISTS_OF_REMOVED if key in settings}
    return {key: lists.get(key, value) for key, value in settings.items() if lists.get(key) != []}


def _new_in(rule: str, setting: str, cures: Overrides, beyond: Overrides) -> list[str]:
    old = set(dig(beyond, rule, setting) or ())
    return [name for name in dig(cures, rule, setting) or () if name not in old]


def without(cures: Overrides, parts: Iterable[Part]) -> Overrides:
    """Return the cures without these parts. A "Continue." that a signed reply depends on always stays."""
    gone = set(parts)
    edited = ((rule, _without_names(rule, each, gone)) for rule, each in cures.items() if Part(rule) not in gone)
    kept = {rule: each for rule, each in edited if each is not None}
    return {**BEFORE_SIGNED, **kept} if dig(cures, trailing_assistant.name, "before_signed") else kept


def _without_names(rule: str, override: bool | RuleSettings, gone: set[Part]) -> bool | RuleSettings | None:
    """Return None if the rule has nothing left to do. It would take an empty list to mean everything."""
    if isinstance(override, bool):
        return override
    listed = (key for key in _LISTS_OF_REMOVED if override.get(key))
    lists = {key: [name for name in override[key] if Part(rule, key, name) not in gone] for key in listed}
    return {**override, **lists} if all(lists.values()) or override.get("rename") else None
