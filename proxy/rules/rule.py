"""What a rule is: one function, with every fact about it beside its body."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property, partial
from types import ModuleType
from typing import Any, Literal, NamedTuple, ParamSpec, dataclass_transform

from proxy.codec import Json
from proxy.history.history import History
from proxy.history.item import Item
from proxy.history.pieces import Piece

RuleSettings = Mapping[str, Any]  # a rule's options, as the configuration and the store write them
Overrides = Mapping[str, bool | RuleSettings]  # by a rule's name: off, on, or on with these settings
Plan = Mapping[str, "Options"]  # by name, the rules that run
Body = Callable[[Any, Any], None]  # takes a History and the rule's Options

# read       before results are paired with calls
# in place   mends each item where it stands
# structure  drops, merges and moves; these repeat until nothing changes, as each can expose work for another
# finish     adds what is still lacking, and undoes none of the above
Stage = Literal["read", "in place", "structure", "finish"]

# How widely it holds once it has cured a known error: for the model, for the model's requests with the same options,
# for one conversation, or only for the request that drew the error.
Reach = Literal["model", "options", "conversation", "request"]

# Whether a checkpoint may skip earlier turns. True says that the rule's work on a turn depends on no other turn, but
# for what it keeps in `history.state`. A function says the same, and returns what it reads from outside the list.
Local = bool | Callable[[Any, Any], object]

_Given = ParamSpec("_Given")
_WAYS = re.compile(r"\{(.*)\}")


class Option(NamedTuple):
    default: Any  # a new value must be of this kind
    help: str
    choices: tuple[Any, ...]
    minimum: int
    may_be_blank: bool
    holds: tuple[type, ...]  # the kinds of a mapping's values


def option(
    default: Any,
    help: str,
    choices: tuple[Any, ...] = (),
    minimum: int = 0,
    may_be_blank: bool = False,
    holds: tuple[type, ...] = (str,),
) -> Any:
    about = Option(default, help, choices, minimum, may_be_blank, holds)
    return field(default_factory=lambda: default, metadata={"option": about})


@dataclass_transform(frozen_default=True)
@dataclass(frozen=True)
class Options:
    """A rule that has any declares them in a subclass, which its second parameter names."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


class Chosen(Options):
    only: Sequence[str] = option(
        (), "The names of those to remove, as chatmend learns them from a refusal. Empty means all."
    )


def to_remove(history: History, options: Chosen, seen: Collection[str] = ()) -> list[tuple[Piece, list[Item]]]:
    """The running rule's pieces. If a new attachment is refused, it stays until the user has `seen` that error."""
    only = set(options.only)
    allowed = (each for each in history.removable(history.rule) if each[0].new_text is None or each[0].name in seen)
    return [each for each in allowed if not only or each[0].name in only]


@dataclass(frozen=True)
class Cure:
    """An error that a provider is known to give, as it was reported. «Marks» enclose the part that identifies it.

    In that part, N stands for a number and KEY for a key. Both can go into the settings.
    """

    provider: str
    marked: str
    settings: RuleSettings = field(default_factory=dict)
    also: Overrides = field(default_factory=dict)  # other rules to switch
    vague: bool = False  # the provider says this of other faults too, so guessing may follow

    @property
    def error(self) -> str:
        return self.marked.replace("«", "").replace("»", "")


@dataclass(frozen=True)
class Guess:
    """A way to try the rule after a refusal whose text is unknown."""

    settings: RuleSettings = field(default_factory=dict)
    also: Overrides = field(default_factory=dict)  # other rules to switch
    risky: bool = False  # Some providers refuse what it does, so it is kept out of the first guess.
    loses: bool | tuple[str, ...] = False  # It leaves something out: always, or where an optional key starts so.


@dataclass(frozen=True)
class Removal:
    """For a rule that removes the pieces that a search chooses."""

    pattern: str  # An error that matches it moves this rule's guesses forward.
    weight: int  # the least loss is tried first
    find: Callable[[History], Iterable[Piece]] | None = None  # unless the history finds them
    is_content: bool = False  # so it goes only after keys, tokens and keywords have


PROBE_IDS = ("probe0001", "probe0002")  # every known template takes these


class Probe(NamedTuple):
    """A small chat history. A template that refuses it, or leaves one of its marks out of the prompt, needs the rule."""

    messages: list[Json]
    settings: RuleSettings | bool = True
    marks: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class Facts:
    """What `@rule` is told about a rule."""

    defect: str  # one plain sentence
    summary_template: str  # what was done, to follow a number: "empty turn(s) were dropped", or "were {joined|dropped}"
    example: list[Json] | Json  # a request, or only its messages
    stage: Stage
    _: KW_ONLY
    again_after: str | None = None  # a later rule that can give it more work
    example_settings: RuleSettings = field(default_factory=dict)
    everywhere: bool = True  # on in every profile
    damage: bool | None = None  # if that differs from `everywhere`
    lossy: bool = False  # it can leave out something that the model or the provider would use
    scope: Reach = "conversation"
    local: Local = False
    on_the_wire: bool = False  # it concerns the wire form, so only an API with a body of its own has it
    needs: str | None = None  # a rule without which it does not run
    needs_mending: bool = False  # it has to be undone in the reply, so it never runs without `mend_replies`
    cures: Sequence[Cure] = ()
    guesses: Sequence[Guess] = ()
    removal: Removal | None = None
    probes: Sequence[Probe] = ()


@dataclass(frozen=True, repr=False, kw_only=True)
class Rule(Facts):
    name: str  # the metric label, log field, configuration key and docs anchor
    apply: Body
    options: type[Options]
    remedy: str
    example: Json

    @cached_property
    def is_damage(self) -> bool:
        """Whether it is a sign that something broke, and not a difference between providers."""
        return self.everywhere if self.damage is None else self.damage

    @cached_property
    def settings(self) -> dict[str, Option]:
        return {each.name: each.metadata["option"] for each in fields(self.options)}

    def pieces_in(self, history: History) -> Iterable[Piece]:
        if self.removal and self.removal.find:
            return self.removal.find(history)
        return [piece for piece, _ in history.removable(self.name)]

    @cached_property
    def ways(self) -> list[str]:
        """Return the ways that its summary names, the usual one first. Most rules have only one, and name none."""
        return named[1].split("|") if (named := _WAYS.search(self.summary_template)) else []

    @property
    def loss(self) -> str | None:
        return self._summary("s", "are") if self.lossy else None

    def told(self, count: int, done: bool = True, way: str = "") -> str:
        verb = "would be" if not done else "was" if count == 1 else "were"
        return f"{count:,} {self._summary('s' * (count != 1), verb, way)}"

    def _summary(self, plural: str, verb: str, way: str = "") -> str:
        return (
            _WAYS.sub(way or " or ".join(self.ways), self.summary_template)
            .replace("(s)", plural)
            .replace("were", verb, 1)
        )


def _decorator_taking(facts_of: Callable[_Given, Facts]) -> Callable[_Given, Callable[[Body], Rule]]:
    """Return a decorator that has the very parameters of `facts_of`, so that a type checker sees a wrong one."""

    def decorator(*arguments: _Given.args, **keywords: _Given.kwargs) -> Callable[[Body], Rule]:
        return partial(_define, facts_of(*arguments, **keywords))

    return decorator


def _define(facts: Facts, apply: Body) -> Rule:
    """The function's name becomes the rule's, and its docstring the description of the repair."""
    _, options, _ = apply.__annotations__.values()
    request = {"messages": facts.example} if isinstance(facts.example, list) else facts.example
    given = {**vars(facts), "example": request}
    return Rule(**given, name=apply.__name__.replace("_", "-"), apply=apply, options=options, remedy=_words_of(apply))


rule = _decorator_taking(Facts)


def same_as(original: Rule, local: Local = False) -> Callable[[Body], Rule]:
    """One API's body for a rule. Its docstring, if it has one, tells the manual what differs there."""
    return lambda apply: replace(original, apply=apply, local=local, remedy=_words_of(apply) or original.remedy)


def rules_in(*modules: ModuleType) -> dict[str, Rule]:
    """Those that these define."""
    found = ((module, each) for module in modules for each in vars(module).values() if isinstance(each, Rule))
    return {each.name: each for module, each in found if each.apply.__module__ == module.__name__}


def _words_of(apply: Body) -> str:
    return " ".join((inspect.getdoc(apply) or "").split())
