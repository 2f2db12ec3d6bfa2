"""What a rule is: one function, with the words and the example that the manual shows."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .handles import Json

Settings = Mapping[str, Any]
Plan = Mapping[str, Settings]  # by name, the rules that run
Apply = Callable[[Any, Settings], None]  # takes a History: any for a shared rule, or else its own API's


@dataclass(frozen=True)
class Setting:
    default: Any  # a new value must be of this kind
    help: str
    choices: tuple[Any, ...] = ()
    minimum: int = 0
    may_be_blank: bool = False


@dataclass(frozen=True)
class Rule:
    name: str  # the metric label, log field, configuration key and docs anchor
    apply: Apply = field(repr=False)
    defect: str  # one plain sentence
    deed: str  # what was done, to follow a number: "empty turn(s) were dropped"
    remedy: str
    example: Json = field(repr=False)
    example_settings: Settings
    settings: Mapping[str, Setting]
    everywhere: bool  # on in every profile
    corruption: bool  # a sign that something broke, not a difference between providers
    lossy: bool  # it can leave out something that the model or the provider would use

    def told(self, count: int, done: bool = True) -> str:
        verb = "would be" if not done else "was" if count == 1 else "were"
        return f"{count:,} " + self.deed.replace("(s)", "s" * (count != 1)).replace("were", verb, 1)


def rule(
    defect: str,
    deed: str,
    example: list[Json] | Json,
    *,
    settings: Mapping[str, Setting] | None = None,
    example_settings: Settings | None = None,
    everywhere: bool = True,
    damage: bool | None = None,
    lossy: bool = False,
) -> Callable[[Apply], Rule]:
    """The function's name becomes the rule's, and its docstring the description of the repair."""

    def define(apply: Apply) -> Rule:
        return Rule(
            name=apply.__name__.replace("_", "-"),
            apply=apply,
            defect=defect,
            deed=deed,
            remedy=_words_of(apply),
            example={"messages": example} if isinstance(example, list) else example,
            example_settings=example_settings or {},
            settings=settings or {},
            everywhere=everywhere,
            corruption=everywhere if damage is None else damage,
            lossy=lossy,
        )

    return define


def same_as(original: Rule) -> Callable[[Apply], Rule]:
    """Another API's body for a rule. Its docstring, if it has one, tells the manual what differs there."""
    return lambda apply: replace(original, apply=apply, remedy=_words_of(apply) or original.remedy)


def _words_of(apply: Apply) -> str:
    return " ".join((inspect.getdoc(apply) or "").split())
