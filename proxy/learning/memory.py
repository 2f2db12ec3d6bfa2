"""The cures that have worked on one upstream, each kept only as widely as it is known to hold."""

import re
from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from typing import NamedTuple

from proxy.lru import Lru
from proxy.repair.chat.turns import REASONING
from proxy.repair.plan import Switches
from proxy.repair.rule import Settings

from .entry import ByOptions, Entry
from .recognise import combine
from .trials import Trials

MAX_MODELS = 256
MAX_CONVERSATIONS = 4096
MAX_IDLE_SECONDS = 24 * 3600
_MAX_VARIANTS = 32  # of one model's options, and of its served names
_SHORTEST_NAME = 4  # a shorter one can be in another by chance
_SERVED_MODEL = re.compile(rb'"model":\s*"([^"]{1,300})"')

# Any rule that is in neither list may have been about what one conversation holds.
_FACTS_ABOUT_A_MODEL = {
    *("call-id-format", "tool-name-format", "call-content", "parallel-calls", "foreign-call", "image-in-result"),
    *("role-alternation", "late-system", "developer-role", "missing-user", "history-without-tools"),
    *("incomplete-schema", "media-type", "text-parts", "thinking-part", "text-and-reasoning", "hollow-reasoning"),
    *(
        "standalone-output",
        "custom-call",
        "incomplete-item",
        "foreign-reasoning",
        "item-id-format",
        "duplicate-item-id",
    ),
    *("text-document", "text-beside-result"),
}
_DEPEND_ON_OPTIONS = {
    "trailing-assistant",
    "missing-reasoning",
    "missing-signature",
    "reasoning-only",
    "unsupported-field",
}


class Scope(NamedTuple):
    model: str
    options: str = ""
    conversation: str = ""


_NOTHING = Entry()


class CureMemory:
    """A model's name alone will do as a scope. A conversation of None stands for all of that model's."""

    def __init__(self) -> None:
        self._models: Lru[tuple[str, str | None], Entry] = Lru(MAX_MODELS, max_idle=MAX_IDLE_SECONDS, clock=monotonic)
        self._conversations: Lru[tuple[str, str | None], Entry] = Lru(
            MAX_CONVERSATIONS, max_idle=MAX_IDLE_SECONDS, clock=monotonic
        )
        self.trials = Trials()
        self.on_change: Callable[[str, str | None, Entry], None] | None = None

    @property
    def is_empty(self) -> bool:
        return not (len(self._models) or len(self._conversations))

    def recall(self, scope: Scope | str) -> Switches:
        """Use renews an entry, so a live conversation keeps its repairs and its cached prefix."""
        model, options, conversation = _fields(scope)
        found: Switches = {}
        for entry in filter(None, (self.entry(model, None), self.entry(model, conversation))):
            found = combine(combine(found, entry.cures.get("", {})), entry.cures.get(options, {}))
        return found

    def remember(self, scope: Scope | str, switches: Switches, private: bool = False) -> None:
        """Adds to what is there. With `private`, nothing is shared with other conversations."""
        model, options, conversation = _fields(scope)
        shared = {} if private else _shareable(switches)
        self._change(model, None, lambda cures: _united(cures, _by_options(shared, options)))
        # What a conversation holds of its own would hide the newer setting.
        hidden, own = shared.keys() - {"unsupported-field"}, _only(switches, switches.keys() - shared.keys())
        self._change(
            model, conversation, lambda cures: _united(_without(cures, options, hidden), _by_options(own, options))
        )

    def forget(self, scope: Scope, rules: set[str]) -> None:
        for conversation in (None, scope.conversation):
            self._change(scope.model, conversation, lambda cures: _without(cures, scope.options, rules))

    def check_served(self, scope: Scope, just_learned: Switches, reply_start: bytes) -> None:
        """When a new model answers to the name, the old one's cures are set aside until it answers again."""
        model, options, _ = scope
        match, entry = _SERVED_MODEL.search(reply_start), self.entry(model, None)
        if not (match and entry):
            return
        # A name that holds the one asked for is that model, from another host or with a date.
        asked, cures, set_aside = _plain(model.encode()), entry.cures, entry.set_aside
        served = b"" if len(asked) >= _SHORTEST_NAME and asked in _plain(match[1]) else match[1]
        if entry.served and served not in entry.served:
            cures, set_aside = _by_options(_shareable(just_learned), options), _united(set_aside, cures)
        elif entry.served and served != entry.served[-1]:  # they take turns, so each request must suit them all
            cures, set_aside = _united(set_aside, cures), {}
        names = (*(name for name in entry.served[-_MAX_VARIANTS:] if name != served), served)
        self._replace(model, None, entry, Entry(cures, set_aside, names))

    def everything(self) -> dict[str, Switches]:
        """What is shared among conversations, by model."""
        return {model: entry.rules for (model, _), entry in self._models.items() if entry.cures}

    def entry(self, model: str, conversation: str | None) -> Entry | None:
        return self._kept_for(conversation).get((model, conversation))

    def entries(self) -> list[tuple[str, str | None, Entry]]:
        return [(*key, entry) for key, entry in (*self._models.items(), *self._conversations.items())]

    def adopt(self, model: str, conversation: str | None, entry: Entry) -> bool:
        """Take in what the store holds, and give back what it lacks. True if that changes any cure here."""
        own = self.entry(model, conversation) or _NOTHING
        both = own.merged(entry)
        self._kept_for(conversation).put((model, conversation), both)
        if both.cures != entry.cures and self.on_change:
            self.on_change(model, conversation, both)
        return both.cures != own.cures

    def clear(self, only_model: str | None = None) -> None:
        for model, conversation, _ in self.entries():
            if only_model in (None, model):
                self._kept_for(conversation).remove((model, conversation))
        self.trials.clear()

    def _kept_for(self, conversation: str | None) -> Lru[tuple[str, str | None], Entry]:
        return self._models if conversation is None else self._conversations

    def _change(self, model: str, conversation: str | None, edit: Callable[[ByOptions], ByOptions]) -> None:
        old = self.entry(model, conversation) or _NOTHING
        self._replace(model, conversation, old, replace(old, cures=edit(old.cures)))

    def _replace(self, model: str, conversation: str | None, old: Entry, new: Entry) -> None:
        if new != old:
            new = new.succeeding(old)
            self._kept_for(conversation).put((model, conversation), new)
            if self.on_change:
                self.on_change(model, conversation, new)


def is_shareable(rule: str, switch: bool | Settings) -> bool:
    if rule == "unsupported-field" and not isinstance(switch, bool):  # a key that was refused in one place only
        return all("." in key or key in REASONING for key in switch.get("remove", ()))
    return rule in _FACTS_ABOUT_A_MODEL or rule in _DEPEND_ON_OPTIONS


def _shareable(switches: Switches) -> Switches:
    return {rule: switch for rule, switch in switches.items() if is_shareable(rule, switch)}


def _fields(scope: Scope | str) -> Scope:
    return Scope(scope) if isinstance(scope, str) else scope


def _only(switches: Switches, rules: set[str]) -> Switches:
    return {rule: switch for rule, switch in switches.items() if rule in rules}


def _by_options(switches: Switches, options: str) -> ByOptions:
    general = _only(switches, switches.keys() - _DEPEND_ON_OPTIONS)
    return _united({"": general}, {options: _only(switches, _DEPEND_ON_OPTIONS)})


def _united(old: ByOptions, new: ByOptions) -> ByOptions:
    keys = [key for key in {**old, **new} if old.get(key) or new.get(key)]
    if len(keys) > _MAX_VARIANTS:
        keys.remove(next(filter(None, keys)))
    return {key: combine(old.get(key, {}), new.get(key, {})) for key in keys}


def _without(cures: ByOptions, options: str, rules: set[str]) -> ByOptions:
    kept = {key: _only(each, each.keys() - rules) if key in ("", options) else each for key, each in cures.items()}
    return {key: switches for key, switches in kept.items() if switches}


def _plain(name: bytes) -> bytes:
    return re.sub(rb"[^a-z0-9]", b"", name.rpartition(b"/")[2].lower())
