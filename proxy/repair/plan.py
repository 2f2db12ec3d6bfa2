"""Which rules run, with which settings."""

from collections.abc import Mapping
from typing import Any

from proxy.apis import RULES
from proxy.errors import unknown
from proxy.history.content import is_blank
from proxy.replies.rules import REPLY_RULES
from proxy.rules.rule import Option, Overrides, Plan

_HELD: dict[tuple[type, ...], str] = {
    (list,): "lists of keys",
    (str,): "keys",
    (int,): "whole numbers",
    (int, float): "numbers",
}
_USUAL = {name: rule.options() for name, rule in RULES.items()}


def make_plan(*layers: Overrides, mends_replies: bool = False) -> Plan:
    """Lay switches over the rules that are on everywhere. A later layer wins, setting by setting."""
    on = {name for name, rule in RULES.items() if rule.everywhere}
    settings: dict[str, dict[str, Any]] = {}
    for layer in layers:
        for name, override in layer.items():
            (on.discard if override is False else on.add)(name)
            if not isinstance(override, bool):
                settings.setdefault(name, {}).update(override)
    return {
        name: rule.options(**settings[name]) if name in settings else _USUAL[name]
        for name, rule in RULES.items()
        if name in on and (mends_replies or not rule.needs_mending)
    }


def check_overrides(overrides: Mapping[str, Any]) -> None:
    """Raise ValueError, naming the mistake, unless these are sound."""
    for name, override in overrides.items():
        if name not in RULES and name not in REPLY_RULES:
            raise ValueError(unknown("rule", name, [*RULES, *REPLY_RULES]))
        if isinstance(override, bool):
            continue
        if name in REPLY_RULES:
            raise ValueError(f"{name} must be true or false")
        if not isinstance(override, Mapping):
            raise ValueError(f"{name} must be true, false or a mapping of its settings")
        for key, value in override.items():
            if key not in RULES[name].settings:
                raise ValueError(unknown(f"{name} setting", key, RULES[name].settings))
            if problem := _problem(RULES[name].settings[key], value):
                raise ValueError(f"{name}.{key}: {problem}")


def _problem(setting: Option, value: Any) -> str | None:
    default = setting.default
    if setting.choices:
        return None if value in setting.choices else unknown("value", value, map(_spelled, setting.choices))
    if isinstance(default, bool):
        return None if isinstance(value, bool) else "must be true or false"
    if isinstance(default, int):
        fine = type(value) is int and value >= setting.minimum
        return None if fine else f"must be a whole number of at least {setting.minimum}"
    if isinstance(default, str):
        fine = isinstance(value, str) and (setting.may_be_blank or not is_blank(value))
        return None if fine else "must be text" + ("" if setting.may_be_blank else ", and not blank")
    if isinstance(default, tuple):
        return None if _is_key_list(value) else "must be a list of keys"
    lists = list in setting.holds
    values = value.values() if isinstance(value, Mapping) else [None]
    fine = all(_is_key_list(each) if lists else type(each) in setting.holds for each in values)
    return None if fine else f"must map names to {_HELD.get(setting.holds, 'values')}"


def _is_key_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def _spelled(choice: Any) -> str:
    return "null" if choice is None else choice or '""'
