"""What refusals have shown about one upstream, each thing kept only as widely as it is known to hold."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from time import monotonic, time
from typing import Literal, NamedTuple

from proxy.apis import RULES
from proxy.apis.chat.items import REASONING
from proxy.history.content import dig
from proxy.lru import Lru
from proxy.rules.keys import unsupported_field
from proxy.rules.roles import trailing_assistant
from proxy.rules.rule import Overrides, RuleSettings

from .entry import ByOptions, CureEntry
from .recognise import BEFORE_SIGNED, combine
from .steps import NO_NOTES, Knowledge, LateError, Lesson, Notes, Scope, Version
from .texts import gist, words_of

RECHECK_SECONDS = 600
FAILURE_SECONDS = 300
MAX_MODELS = 256
MAX_CONVERSATIONS = 4096
MAX_IDLE_SECONDS = 24 * 3600
_MAX_ERROR_LENGTH = 4096
_MAX_VARIANTS = 32  # of one model's options, and of its served names
_SHORTEST_NAME = 4  # a shorter one can be in another by chance
_SERVED_MODEL = re.compile(rb'"model":\s*"([^"]{1,300})"')

_NOTHING = CureEntry()


class InForce(NamedTuple):
    rule: str
    is_on: bool
    reach: Literal["model", "options", "conversation", "next refusal"]
    is_guess: bool


class CureMemory:
    """A conversation of None stands for all of that model's."""

    def __init__(self) -> None:
        self._models: Lru[tuple[str, str | None], CureEntry] = Lru(
            MAX_MODELS, max_idle=MAX_IDLE_SECONDS, clock=monotonic
        )
        self._conversations: Lru[tuple[str, str | None], CureEntry] = Lru(
            MAX_CONVERSATIONS, max_idle=MAX_IDLE_SECONDS, clock=monotonic
        )
        self._notes: Lru[int, Notes] = Lru(4 * MAX_CONVERSATIONS, max_idle=MAX_IDLE_SECONDS, clock=monotonic)
        self._liked: Lru[str, frozenset[str]] = Lru(MAX_MODELS)
        self._probed: Lru[str, float] = Lru(MAX_MODELS)
        self.on_change: Callable[[str, str | None, CureEntry], None] | None = None

    @property
    def is_empty(self) -> bool:
        return not (len(self._models) or len(self._conversations))

    def recall(self, scope: Scope) -> Overrides:
        """Use renews an entry, so a live conversation keeps its repairs and its cached prefix."""
        found: Overrides = {}
        for entry in () if self.is_empty else self._entries_for(scope):
            found = combine(combine(found, entry.cures.get("", {})), entry.cures.get(scope.options, {}))
        return found

    def load(self, scope: Scope, cures: Overrides) -> Knowledge:
        """`cures` are those that `recall` gave."""
        notes = self._notes_for(scope)
        if notes.failed_at is None and not (cures or len(self._liked)):  # as for nearly every request
            return Knowledge(cures, notes)
        due = [
            rule
            for is_own, entry in enumerate(self._entries_for(scope) if cures else ())
            for rule in cures
            if rule in entry.rules and rule not in entry.settled and (is_own or RULES[rule].lossy)
            if rule in notes.doubted or time() - entry.rules_changed.get(rule, 0) >= RECHECK_SECONDS
        ]
        has_failed = notes.failed_at is not None and monotonic() - notes.failed_at < FAILURE_SECONDS
        return Knowledge(
            cures, notes, () if has_failed else due, self._liked.get(scope.model) or frozenset(), has_failed
        )

    def save(self, scope: Scope, lesson: Lesson, sent: Version) -> None:
        """Only the difference is written, because another request may have learned something meanwhile."""
        if lesson.notes:
            self._keep_notes(scope, lesson.notes)
        if lesson.basis == "guess":
            self._liked.put(scope.model, frozenset(lesson.found))
        # A signed reply needs its "Continue." in every later request, whatever options those have.
        trailing = sent.learned.get(trailing_assistant.name)
        is_continued = trailing and any(each.rule == trailing_assistant.name for each in sent.repairs)
        if not (lesson.changes_cures or is_continued):
            return
        shared = _shareable(lesson.shared)
        own = combine(_only(lesson.shared, lesson.shared.keys() - shared.keys()), lesson.own)
        general, particular = self._entries_for(scope)
        self._change(scope, None, general, lesson, lesson.dropped, _by_options(shared, scope.options))
        # What a conversation holds of its own would hide the newer setting.
        gone, added = {*lesson.dropped, *shared.keys() - {unsupported_field.name}}, _by_options(own, scope.options)
        if is_continued and (dig(trailing, "refuses_prefill") or dig(trailing, "before_signed")):
            added = _united(added, {"": BEFORE_SIGNED})
        self._change(scope, scope.conversation[-1], particular, lesson, gone, added)

    def in_force(self, scope: Scope) -> list[InForce]:
        shared, own = self._entries_for(scope)

        def reach(rule: str) -> Literal["model", "options", "conversation"]:
            return "conversation" if rule in own.rules else "model" if rule in shared.cures.get("", {}) else "options"

        return [
            *(InForce(rule, bool(on), reach(rule), rule in own.guessed) for rule, on in self.recall(scope).items()),
            *(InForce(rule, bool(on), "next refusal", True) for rule, on in self._notes_for(scope).guess.items()),
        ]

    def forget(self, scope: Scope, rule: str) -> None:
        """Wherever it could reach this conversation from: under its older names too, and with any options."""
        for key in (hash((scope.model, each)) for each in scope.turns):
            if notes := self._notes.get(key):
                self._notes.put(key, replace(notes, guess=_only(notes.guess, notes.guess.keys() - {rule})))
        for conversation in (None, *scope.conversation):
            if old := self.entry(scope.model, conversation):
                cures = {options: _only(each, each.keys() - {rule}) for options, each in old.cures.items()}
                new = replace(old, cures=_united(cures, {}), settled=old.settled - {rule}, guessed=old.guessed - {rule})
                self._replace(scope.model, conversation, old, new)

    def is_to_probe(self, scope: Scope) -> bool:
        """Again now and then, because another model may have been loaded under the name."""
        return (at := self._probed.get(scope.model)) is None or monotonic() - at >= RECHECK_SECONDS

    def note_probed(self, scope: Scope) -> None:
        self._probed.put(scope.model, monotonic())

    def note_late_error(self, scope: Scope, late: LateError, known: Knowledge, lesson: Lesson, sent: Version) -> None:
        if earlier := known.notes.late:
            late = late._replace(is_repeat=(earlier.messages, earlier.length) == (late.messages, late.length))
        if earlier and lesson.own and gist(words_of(earlier.body)) == gist(words_of(late.body)):
            before = _only(known.cures, set(lesson.own))  # what this request took for a cure was none
            self.save(scope, Lesson(dropped=set(lesson.own), own=before, settled=set(before)), sent)
            late = late._replace(tries=earlier.tries + 1)
        self._keep_notes(
            scope, replace(known.notes, late=late._replace(body=late.body[:_MAX_ERROR_LENGTH]), doubted=(*known.cures,))
        )

    def check_served(self, scope: Scope, just_learned: Overrides, reply_start: bytes) -> None:
        """When a new model answers to the name, the old one's cures are set aside until it answers again."""
        model, options = scope.model, scope.options
        match, entry = _SERVED_MODEL.search(reply_start), self.entry(model, None)
        if not (match and entry):
            return
        # A name that holds the one asked for is that model, from another host or with a date.
        asked, cures, set_aside = _plain(model.encode()), entry.cures, entry.set_aside
        served = b"" if len(asked) >= _SHORTEST_NAME and asked in _plain(match[1]) else match[1]
        if entry.served and served not in entry.served:
            self._probed.remove(model)
            cures, set_aside = _by_options(_shareable(just_learned), options), _united(set_aside, cures)
        elif entry.served and served != entry.served[-1]:  # they take turns, so each request must suit them all
            cures, set_aside = _united(set_aside, cures), {}
        names = (*(name for name in entry.served[-_MAX_VARIANTS:] if name != served), served)
        self._replace(model, None, entry, replace(entry, cures=cures, set_aside=set_aside, served=names))

    def everything(self) -> dict[str, Overrides]:
        """What is shared among conversations, by model."""
        return {model: entry.rules for (model, _), entry in self._models.items() if entry.cures}

    def entry(self, model: str, conversation: str | None) -> CureEntry | None:
        return self._kept_for(conversation).get((model, conversation))

    def entries(self) -> list[tuple[str, str | None, CureEntry]]:
        return [(*key, entry) for key, entry in (*self._models.items(), *self._conversations.items())]

    def adopt(self, model: str, conversation: str | None, entry: CureEntry) -> bool:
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
        self._notes.clear()
        self._liked.clear()
        self._probed.clear()

    def _kept_for(self, conversation: str | None) -> Lru[tuple[str, str | None], CureEntry]:
        return self._models if conversation is None else self._conversations

    def _entries_for(self, scope: Scope) -> tuple[CureEntry, ...]:
        """The model's, and the one under the conversation's latest name that has any."""
        latest = (self.entry(scope.model, each) for each in reversed(scope.conversation))
        return self.entry(scope.model, None) or _NOTHING, next(filter(None, latest), _NOTHING)

    def _notes_for(self, scope: Scope) -> Notes:
        for each in reversed(scope.turns):
            if notes := self._notes.get(hash((scope.model, each))):
                return notes
        return NO_NOTES

    def _keep_notes(self, scope: Scope, notes: Notes) -> None:
        is_refused = notes.failed_at or notes.refused
        for each in (scope.answered, scope.turns[-1]) if is_refused else scope.turns[-1:]:
            self._notes.put(hash((scope.model, each)), notes)

    def _change(
        self,
        scope: Scope,
        conversation: str | None,
        old: CureEntry,
        lesson: Lesson,
        gone: Collection[str],
        new: ByOptions,
    ) -> None:
        changed = replace(old, cures=_united(_without(old.cures, scope.options, gone), new))
        settled = (old.settled - {*lesson.own}).union(lesson.settled) & changed.rules.keys()
        renewed = [rule for rule in lesson.renewed if rule in changed.rules]
        guessed = old.guessed.union(lesson.own) if lesson.basis == "guess" else old.guessed - {*lesson.found}
        changed = replace(changed, settled=frozenset(settled), guessed=frozenset(guessed & changed.rules.keys()))
        self._replace(scope.model, conversation, old, changed, renewed)

    def _replace(
        self, model: str, conversation: str | None, old: CureEntry, new: CureEntry, renewed: Collection[str] = ()
    ) -> None:
        if new != old or renewed:
            new = new.succeeding(old, renewed)
            self._kept_for(conversation).put((model, conversation), new)
            if self.on_change:
                self.on_change(model, conversation, new)


def is_shareable(rule: str, override: bool | RuleSettings) -> bool:
    if rule == unsupported_field.name and not isinstance(override, bool):  # a key that was refused in one place only
        return all("." in key or key in REASONING for key in override.get("remove", ()))
    return RULES[rule].scope != "conversation"


def _shareable(overrides: Overrides) -> Overrides:
    return {rule: override for rule, override in overrides.items() if is_shareable(rule, override)}


def _only(overrides: Overrides, rules: set[str]) -> Overrides:
    return {rule: override for rule, override in overrides.items() if rule in rules}


def _by_options(overrides: Overrides, options: str) -> ByOptions:
    dependent = {rule for rule in overrides if RULES[rule].scope == "options"}
    return _united({"": _only(overrides, overrides.keys() - dependent)}, {options: _only(overrides, dependent)})


def _united(old: ByOptions, new: ByOptions) -> ByOptions:
    keys = [key for key in {**old, **new} if old.get(key) or new.get(key)]
    if len(keys) > _MAX_VARIANTS:
        keys.remove(next(filter(None, keys)))
    return {key: combine(old.get(key, {}), new.get(key, {})) for key in keys}


def _without(cures: ByOptions, options: str, rules: Collection[str]) -> ByOptions:
    kept = {key: _only(each, each.keys() - {*rules}) if key in ("", options) else each for key, each in cures.items()}
    return {key: overrides for key, overrides in kept.items() if overrides}


def _plain(name: bytes) -> bytes:
    return re.sub(rb"[^a-z0-9]", b"", name.rpartition(b"/")[2].lower())
