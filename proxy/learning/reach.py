"""How widely a cure holds. Only a fact about a model's wire form that loses nothing is shared between API keys."""

from typing import Literal

from proxy.apis import RULES
from proxy.apis.chat.items import REASONING
from proxy.history.content import dig
from proxy.rules.keys import IDENTITY, refused_hint, unsupported_field
from proxy.rules.rule import RuleSettings

Reach = Literal["model", "key", "conversation"]


def reach_of(rule: str, override: bool | RuleSettings) -> Reach:
    """Return the reach of a cure that a known error has stated. Any other cure stays with its conversation."""
    if (
        RULES[rule].scope in ("conversation", "request")
        or removes_identity(rule, override)
        or _removes_bare_key(rule, override)
    ):
        return "conversation"
    return "key" if RULES[rule].lossy else "model"


def removes_identity(rule: str, override: bool | RuleSettings) -> bool:
    return rule == refused_hint.name and not set(dig(override, "remove") or ()).isdisjoint(IDENTITY)


def _removes_bare_key(rule: str, override: bool | RuleSettings) -> bool:
    """A key whose place the error did not give may be welcome elsewhere."""
    keys = dig(override, "remove") or () if rule == unsupported_field.name else ()
    return any("." not in key and key not in REASONING for key in keys)
