"""The cures that have worked on one upstream, each kept only as widely as it is known to hold."""

import re
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

from proxy.lru import Lru
from proxy.repair.chat.turns import REASONING
from proxy.repair.plan import Switches
from proxy.repair.rule import Settings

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


_ByOptions = dict[str, Switches]  # "" holds those for any options


@dataclass(slots=True)
class _Model:
    """Its dicts are replaced and never changed, because a thread may be reading them."""

    cures: _ByOptions = field(default_factory=dict)
    set_aside: _ByOptions = field(default_factory=dict)
    served: tuple[bytes, ...] = ()  # the names in its replies, the latest last


class CureMemory:
    """A model's name alone will do as a scope."""

    def __init__(self) -> None:
        self._models: Lru[str, _Model] = Lru(MAX_MODELS, max_idle=MAX_IDLE_SECONDS, clock=monotonic)
        self._conversations: Lru[tuple[str, str], _ByOptions] = Lru(
            MAX_CONVERSATIONS, max_idle=MAX_IDLE_SECONDS, clock=monotonic
        )
        self.trials = Trials()

    @property
    def is_empty(self) -> bool:
        return not (len(self._models) or len(self._conversations))

    def recall(self, scope: Scope | str) -> Switches:
        """Use renews an entry, so a live conversation keeps its repairs and its cached prefix."""
        model, options, conversation = _fields(scope)
        entry, own = self._models.get(model), self._conversations.get((model, conversation)) or {}
        found: Switches = {}
        for cures in (entry.cures if entry else {}, own):
            found = combine(combine(found, cures.get("", {})), cures.get(options, {}))
        return found

    def remember(self, scope: Scope | str, switches: Switches, private: bool = False) -> None:
        """Adds to what is there. With `private`, nothing is shared with other conversations."""
        model, options, conversation = _fields(scope)
        shared = {} if private else _shareable(switches)
        if shared:
            entry = self._models.get(model) or _Model()
            entry.cures = _united(entry.cures, _by_options(shared, options))
            self._models.put(model, entry)
        key = model, conversation
        # What a conversation holds of its own would hide the newer setting.
        own = _without(self._conversations.get(key) or {}, options, shared.keys() - {"unsupported-field"})
        own = _united(own, _by_options(_only(switches, switches.keys() - shared.keys()), options))
        self._conversations.put(key, own) if own else self._conversations.remove(key)

    def forget(self, scope: Scope, rules: set[str]) -> None:
        model, options, conversation = scope
        if entry := self._models.get(model):
            entry.cures = _without(entry.cures, options, rules)
        if own := self._conversations.get((model, conversation)):
            self._conversations.put((model, conversation), _without(own, options, rules))

    def check_served(self, scope: Scope, just_learned: Switches, reply_start: bytes) -> None:
        """When a new model answers to the name, the old one's cures are set aside until it answers again."""
        model, options, _ = scope
        match, entry = _SERVED_MODEL.search(reply_start), self._models.get(model)
        if not (match and entry):
            return
        # A name that holds the one asked for is that model, from another host or with a date.
        asked = _plain(model.encode())
        served = b"" if len(asked) >= _SHORTEST_NAME and asked in _plain(match[1]) else match[1]
        if entry.served and served not in entry.served:
            entry.set_aside = _united(entry.set_aside, entry.cures)
            entry.cures = _by_options(_shareable(just_learned), options)
        elif entry.served and served != entry.served[-1]:  # they take turns, so each request must suit them all
            entry.cures, entry.set_aside = _united(entry.set_aside, entry.cures), {}
        entry.served = (*(name for name in entry.served[-_MAX_VARIANTS:] if name != served), served)

    def everything(self) -> dict[str, Switches]:
        """What is shared among conversations, by model."""
        return {
            model: {rule: switch for switches in entry.cures.values() for rule, switch in switches.items()}
            for model, entry in self._models.items()
            if entry.cures
        }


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


def _by_options(switches: Switches, options: str) -> _ByOptions:
    general = _only(switches, switches.keys() - _DEPEND_ON_OPTIONS)
    return _united({"": general}, {options: _only(switches, _DEPEND_ON_OPTIONS)})


def _united(old: _ByOptions, new: _ByOptions) -> _ByOptions:
    keys = [key for key in {**old, **new} if old.get(key) or new.get(key)]
    if len(keys) > _MAX_VARIANTS:
        keys.remove(next(filter(None, keys)))
    return {key: combine(old.get(key, {}), new.get(key, {})) for key in keys}


def _without(cures: _ByOptions, options: str, rules: set[str]) -> _ByOptions:
    kept = {key: _only(each, each.keys() - rules) if key in ("", options) else each for key, each in cures.items()}
    return {key: switches for key, switches in kept.items() if switches}


def _plain(name: bytes) -> bytes:
    return re.sub(rb"[^a-z0-9]", b"", name.rpartition(b"/")[2].lower())
