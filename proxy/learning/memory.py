"""What refusals have shown about one upstream. Each thing is kept only as widely as it is known to hold."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from time import monotonic, time
from typing import Literal, NamedTuple

from proxy.apis import RULES
from proxy.lru import Lru
from proxy.rules.rule import Overrides

from .checks import RECHECK_SECONDS
from .entry import ByVariant, CureEntry
from .notes import NO_NOTES, Known, Lesson, Notes, Scope
from .overrides import BEFORE_SIGNED, Part, combine, without
from .reach import Reach, reach_of, removes_identity

MAX_MODELS = 256
MAX_CONVERSATIONS = 4096
MAX_IDLE_SECONDS = 24 * 3600
KEY_PREFIX = "key "  # in the name of an API key's entry
_MAX_VARIANTS = 32  # of one entry's cures, and of its served names
_SHORTEST_NAME = 4  # A shorter one can be in another by chance.
_SERVED_MODEL = re.compile(rb'"model":\s*"([^"]{1,300})"')

_NOTHING = CureEntry()


class InForce(NamedTuple):
    rule: str
    is_on: bool
    reach: Reach | Literal["options", "next refusal"]
    is_guess: bool


class CureMemory:
    """An entry belongs to a model and an owner: None for everyone, or the name of an API key or of a conversation."""

    def __init__(self) -> None:
        self._shared: Lru[tuple[str, str | None], CureEntry] = Lru(
            MAX_MODELS, max_idle=MAX_IDLE_SECONDS, clock=monotonic
        )
        self._owned: Lru[tuple[str, str | None], CureEntry] = Lru(
            MAX_CONVERSATIONS, max_idle=MAX_IDLE_SECONDS, clock=monotonic
        )
        self._notes: Lru[tuple[str, int], Notes] = Lru(
            4 * MAX_CONVERSATIONS, max_idle=MAX_IDLE_SECONDS, clock=monotonic
        )
        self._probed: Lru[str, float] = Lru(MAX_MODELS)
        self.on_change: Callable[[str, str | None, CureEntry], None] | None = None

    @property
    def is_empty(self) -> bool:
        return not (len(self._shared) or len(self._owned))

    def recall(self, scope: Scope) -> Overrides:
        """Return the cures for a request. That renews their entries, so a live conversation keeps its repairs."""
        if self.is_empty:
            return {}
        entries = self._entries_for(scope).values()
        return combine(*(entry.cures.get(each, {}) for entry in entries for each in _variants_of(scope)))

    def load(self, scope: Scope, cures: Overrides) -> Known:
        """Return what else is known for a request. `cures` are those that `recall` gave."""
        if not cures:  # So it is for nearly every request.
            return Known(self._notes_for(scope))
        entries, now = self._entries_for(scope), time()
        times = (pair for entry in entries.values() for pair in entry.recheck_at.items())
        due = {rule: at for rule, at in times if rule in cures and at <= now}
        return Known(
            self._notes_for(scope), due, [rule for rule in due if not due[rule]], entries["conversation"].guessed
        )

    def save(self, scope: Scope, lesson: Lesson) -> None:
        """Write only the difference, because another request may have learned something meanwhile."""
        if lesson.notes:
            for each in (scope.answered, scope.turns[-1]) if lesson.notes.failure else scope.turns[-1:]:
                self._notes.put((scope.model, hash(each)), lesson.notes)
        if not (lesson.changes_cures or lesson.was_continued):
            return
        added = _by_reach(lesson)
        for reach, old in self._entries_for(scope).items():
            # What a conversation holds of its own would hide a newer setting that it shares with others.
            hidden = [Part(rule) for rule in added["model"] if reach == "conversation"]
            cures = _united(
                _without(old.cures, _variants_of(scope), [*lesson.removed, *hidden]), _by_variant(added[reach], scope)
            )
            if reach == "conversation" and lesson.was_continued:  # A signed reply needs it under any later options.
                cures = _united(cures, {"": BEFORE_SIGNED})
            guessed = old.guessed.union(added[reach]) if lesson.basis == "guess" else old.guessed
            checked = (rule for rule in lesson.recheck if rule in added[reach] or rule in old.recheck_at)
            times = {rule: lesson.recheck[rule] and time() + lesson.recheck[rule] for rule in checked}
            self._replace(scope.model, owners_of(scope)[reach], old, _with(old, cures, guessed, times))
        # A young conversation gets a new name with each turn. Its guesses move with it, and do not stay behind.
        if self.entry(scope.model, scope.conversation[-1]):
            for name in scope.conversation[:-1]:
                self._remove(scope.model, name, (self.entry(scope.model, name) or _NOTHING).guessed)

    def in_force(self, scope: Scope) -> list[InForce]:
        entries = self._entries_for(scope)

        def reach(rule: str) -> Reach | Literal["options", "next refusal"]:
            narrowest = next(each for each in reversed(entries) if rule in entries[each].rules)
            if narrowest == "conversation":
                return "next refusal" if entries[narrowest].recheck_at.get(rule) == 0 else narrowest
            return "options" if narrowest == "model" and RULES[rule].scope == "options" else narrowest

        guessed = entries["conversation"].guessed
        return [InForce(rule, bool(on), reach(rule), rule in guessed) for rule, on in self.recall(scope).items()]

    def forget(self, scope: Scope, rule: str) -> None:
        """Forget a rule wherever it could reach this conversation from, also under older names and other options."""
        for owner in all_owners_of(scope):
            self._remove(scope.model, owner, [rule])

    def is_to_probe(self, scope: Scope) -> bool:
        """Return whether the template is due for probing. Another model may have been loaded under the name."""
        return (at := self._probed.get(scope.model)) is None or monotonic() - at >= RECHECK_SECONDS

    def note_probed(self, scope: Scope) -> None:
        self._probed.put(scope.model, monotonic())

    def check_served(self, scope: Scope, lesson: Lesson, reply_start: bytes) -> None:
        """Set a model's cures aside when another model answers to its name. `lesson` is that of this very request."""
        if not (match := _SERVED_MODEL.search(reply_start)):
            return
        # A name that holds the one asked for is that model, from another host or with a date.
        asked = _plain(scope.model.encode())
        served = b"" if len(asked) >= _SHORTEST_NAME and asked in _plain(match[1]) else match[1]
        for reach, owner in owners_of(scope).items():
            old = self.entry(scope.model, owner) if reach != "conversation" else None
            if old is None or old.served[-1:] == (served,):
                continue
            cures, set_aside = old.cures, old.set_aside
            if old.served and served not in old.served:
                self._probed.remove(scope.model)
                cures, set_aside = _by_variant(_by_reach(lesson)[reach], scope), _united(set_aside, cures)
            elif old.served:  # They take turns, so each request must suit them all.
                cures, set_aside = _united(set_aside, cures), {}
            names = (*(name for name in old.served[-_MAX_VARIANTS:] if name != served), served)
            self._replace(scope.model, owner, old, replace(old, cures=cures, set_aside=set_aside, served=names))

    def everything(self) -> dict[str, Overrides]:
        """Return the cures that reach beyond one conversation, by model."""
        found: dict[str, Overrides] = {}
        for model, owner, entry in self.entries():
            if entry.cures and (owner is None or owner.startswith(KEY_PREFIX)):
                found[model] = combine(found.get(model, {}), entry.rules)
        return found

    def entry(self, model: str, owner: str | None) -> CureEntry | None:
        return self._kept_for(owner).get((model, owner))

    def entries(self) -> list[tuple[str, str | None, CureEntry]]:
        return [(*key, entry) for key, entry in (*self._shared.items(), *self._owned.items())]

    def adopt(self, model: str, owner: str | None, entry: CureEntry) -> bool:
        """Take in what the store holds, and give back what it lacks. Return whether that changes any cure here."""
        own = self.entry(model, owner) or _NOTHING
        both = own.merged(entry)
        self._kept_for(owner).put((model, owner), both)
        if both.cures != entry.cures and self.on_change:
            self.on_change(model, owner, both)
        return both.cures != own.cures

    def clear(self, only_model: str | None = None) -> None:
        for memory in (self._shared, self._owned, self._notes):
            memory.remove_where(lambda key: only_model in (None, key[0]))
        self._probed.clear()

    def _kept_for(self, owner: str | None) -> Lru[tuple[str, str | None], CureEntry]:
        return self._shared if owner is None else self._owned

    def _entries_for(self, scope: Scope) -> dict[Reach, CureEntry]:
        """Return the widest first. A conversation's entry is the one under the latest of its names that has any."""
        own = (self.entry(scope.model, each) for each in reversed(scope.conversation))
        return {
            "model": self.entry(scope.model, None) or _NOTHING,
            "key": self.entry(scope.model, KEY_PREFIX + scope.caller) or _NOTHING,
            "conversation": next(filter(None, own), _NOTHING),
        }

    def _notes_for(self, scope: Scope) -> Notes:
        for each in reversed(scope.turns):
            if notes := self._notes.get((scope.model, hash(each))):
                return notes
        return NO_NOTES

    def _remove(self, model: str, owner: str | None, rules: Collection[str]) -> None:
        if old := self.entry(model, owner):
            cures = {variant: {k: v for k, v in each.items() if k not in rules} for variant, each in old.cures.items()}
            self._replace(model, owner, old, _with(old, _united(cures, {}), old.guessed, {}))

    def _replace(self, model: str, owner: str | None, old: CureEntry, new: CureEntry) -> None:
        if new != old:
            new = new.succeeding(old)
            self._kept_for(owner).put((model, owner), new)
            if self.on_change:
                self.on_change(model, owner, new)


def owners_of(scope: Scope) -> dict[Reach, str | None]:
    """Return the owners of the entries that this request writes to."""
    return {"model": None, "key": KEY_PREFIX + scope.caller, "conversation": scope.conversation[-1]}


def all_owners_of(scope: Scope) -> list[str | None]:
    """Return the owners of all entries that this request may read."""
    return [None, KEY_PREFIX + scope.caller, *scope.conversation]


def _by_reach(lesson: Lesson) -> dict[Reach, Overrides]:
    """Probes use no one's request, so what they prove of a template holds for every key."""
    reaches = {
        rule: reach_of(rule, each) if lesson.basis in ("cure", "fit") else "conversation"
        for rule, each in lesson.added.items()
    }
    unproven = {
        rule: each
        for rule, each in lesson.added.items()
        if lesson.proven.get(rule) != each and RULES[rule].scope != "request"
    }
    found: dict[Reach, Overrides] = {"model": lesson.proven, "key": {}, "conversation": {}}
    return {
        reach: {**given, **{rule: each for rule, each in unproven.items() if reaches[rule] == reach}}
        for reach, given in found.items()
    }


def _with(entry: CureEntry, cures: ByVariant, guessed: frozenset[str], times: Mapping[str, float]) -> CureEntry:
    """Return the entry with these cures, and with nothing about rules that it no longer has."""
    rules = {rule for each in (*cures.values(), *entry.set_aside.values()) for rule in each}
    recheck_at = {rule: at for rule, at in {**entry.recheck_at, **times}.items() if rule in rules}
    return replace(entry, cures=cures, guessed=guessed & rules, recheck_at=recheck_at)


def _variants_of(scope: Scope) -> Collection[str]:
    return dict.fromkeys(("", scope.options, scope.asker))


def _by_variant(cures: Overrides, scope: Scope) -> ByVariant:
    found: ByVariant = {}
    for rule, override in cures.items():
        depends_on_options = RULES[rule].scope == "options"
        variant = scope.asker if removes_identity(rule, override) else scope.options if depends_on_options else ""
        found[variant] = {**found.get(variant, {}), rule: override}
    return found


def _united(old: Mapping[str, Overrides], new: ByVariant) -> ByVariant:
    variants = [each for each in {**old, **new} if old.get(each) or new.get(each)]
    if len(variants) > _MAX_VARIANTS:
        variants.remove(next(filter(None, variants)))
    return {each: combine(old.get(each, {}), new.get(each, {})) for each in variants}


def _without(cures: ByVariant, variants: Collection[str], parts: Collection[Part]) -> ByVariant:
    return {variant: without(each, parts) if variant in variants else each for variant, each in cures.items()}


def _plain(name: bytes) -> bytes:
    return re.sub(rb"[^a-z0-9]", b"", name.rpartition(b"/")[2].lower())
