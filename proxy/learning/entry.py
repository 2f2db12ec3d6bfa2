"""What is known to hold for a model or a conversation, in a form that two processes can change at once."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from time import time

from proxy.rules.rule import Overrides, RuleSettings

ByOptions = dict[str, Overrides]  # "" holds those for any options


@dataclass(frozen=True, slots=True)
class CureEntry:
    cures: ByOptions = field(default_factory=dict)
    set_aside: ByOptions = field(default_factory=dict)
    served: tuple[bytes, ...] = ()  # the names in its replies, the latest last
    settled: frozenset[str] = frozenset()  # the rules that need never show again that they are needed
    guessed: frozenset[str] = frozenset()  # the rules that no known error called for
    changed: float = field(default=0, compare=False)  # when, by the clock on the wall
    rules_changed: dict[str, float] = field(default_factory=dict, compare=False)  # also those that were removed

    @property
    def rules(self) -> Overrides:
        return {rule: override for overrides in self.cures.values() for rule, override in overrides.items()}

    def succeeding(self, old: "CureEntry", renewed: Iterable[str] = ()) -> "CureEntry":
        """With the time on whatever differs, or was found to be still needed."""
        now = max(time(), old.changed + 0.001)  # later, whatever another host's clock says
        differing = [rule for rule in {**old.rules, **self.rules} if old._uses(rule) != self._uses(rule)]
        return replace(
            self, changed=now, rules_changed={**old.rules_changed, **dict.fromkeys([*differing, *renewed], now)}
        )

    def merged(self, other: "CureEntry") -> "CureEntry":
        """Each rule as it stands in the one that changed it last."""
        cures: dict[str, dict[str, bool | RuleSettings]] = {}
        times, settled, guessed = {}, set[str](), set[str]()
        for rule in {**self.rules_changed, **other.rules_changed}:
            later = max(self, other, key=lambda entry: entry.rules_changed.get(rule, 0))
            times[rule] = later.rules_changed[rule]
            settled |= later.settled & {rule}
            guessed |= later.guessed & {rule}
            for options in later._uses(rule):
                cures.setdefault(options, {})[rule] = later.cures[options][rule]
        latest = max(self, other, key=lambda entry: entry.changed)
        return replace(
            latest, cures={**cures}, settled=frozenset(settled), guessed=frozenset(guessed), rules_changed=times
        )

    def _uses(self, rule: str) -> dict[str, object]:
        return {options: overrides[rule] for options, overrides in self.cures.items() if rule in overrides}
