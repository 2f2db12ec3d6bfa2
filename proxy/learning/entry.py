"""The cures of one model, API key or conversation, in a form that two processes can change at once."""

from dataclasses import dataclass, field, replace
from time import time

from proxy.rules.rule import Overrides, RuleSettings

# The key is a digest of a request's options or of who is asking. The cures under "" hold for any request.
ByVariant = dict[str, Overrides]


@dataclass(frozen=True, slots=True)
class CureEntry:
    """Its times are by the clock on the wall."""

    cures: ByVariant = field(default_factory=dict)
    set_aside: ByVariant = field(default_factory=dict)  # the cures of another model that had the same name
    served: tuple[bytes, ...] = ()  # the model's names in its replies, the latest last
    guessed: frozenset[str] = frozenset()  # the rules that no known error called for
    recheck_at: dict[str, float] = field(default_factory=dict)  # by rule; 0 for one that is on probation
    changed: float = field(default=0, compare=False)
    rules_changed: dict[str, float] = field(default_factory=dict, compare=False)  # also for those that were removed

    @property
    def rules(self) -> Overrides:
        return {rule: override for overrides in self.cures.values() for rule, override in overrides.items()}

    def succeeding(self, old: "CureEntry") -> "CureEntry":
        """Return this entry with the time noted on each rule that differs from the old entry's."""
        now = max(time(), old.changed + 0.001)  # It must be later, whatever another host's clock says.
        differing = [rule for rule in {**old.rules, **self.rules} if old._state_of(rule) != self._state_of(rule)]
        return replace(self, changed=now, rules_changed={**old.rules_changed, **dict.fromkeys(differing, now)})

    def merged(self, other: "CureEntry") -> "CureEntry":
        """Return an entry that has each rule as it stands in the one that changed it last."""
        cures: dict[str, dict[str, bool | RuleSettings]] = {}
        times, recheck_at, guessed = {}, {}, set[str]()
        for rule in {**self.rules_changed, **other.rules_changed}:
            later = max(self, other, key=lambda entry: entry.rules_changed.get(rule, 0))
            times[rule] = later.rules_changed[rule]
            guessed |= later.guessed & {rule}
            if rule in later.recheck_at:
                recheck_at[rule] = later.recheck_at[rule]
            for variant, override in later._uses_of(rule).items():
                cures.setdefault(variant, {})[rule] = override
        latest = max(self, other, key=lambda entry: entry.changed)
        return replace(latest, cures={**cures}, guessed=frozenset(guessed), recheck_at=recheck_at, rules_changed=times)

    def _state_of(self, rule: str) -> object:
        return self._uses_of(rule), self.recheck_at.get(rule)

    def _uses_of(self, rule: str) -> dict[str, bool | RuleSettings]:
        return {variant: overrides[rule] for variant, overrides in self.cures.items() if rule in overrides}
