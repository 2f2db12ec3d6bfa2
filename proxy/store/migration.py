"""Reading the cures that releases before 0.4.0 stored. Those releases allowed some that promise P10 forbids."""

from collections.abc import Collection
from dataclasses import replace

from proxy.apis import RULES
from proxy.learning.checks import RECHECK_SECONDS
from proxy.learning.entry import ByVariant, CureEntry
from proxy.learning.overrides import Part, without
from proxy.rules.keys import IDENTITY, refused_hint
from proxy.rules.text import oversized_text


def migrated(entry: CureEntry, is_shared: bool, settled: Collection[str]) -> CureEntry:
    """Return the entry without the forbidden cures, and with times for its checks.

    `settled` were the rules that needed no check. In a shared entry, probes may have proven them.
    """
    forbidden = [Part(refused_hint.name, "remove", key) for key in IDENTITY]
    if oversized_text.name in entry.guessed:  # It would shorten the user's text too.
        forbidden.append(Part(oversized_text.name))
    if is_shared:  # No one knows which API key these were learned with.
        lossy = (rule for rule in RULES if RULES[rule].lossy)
        forbidden += [Part(rule) for rule in lossy if not (rule in settled and RULES[rule].probes)]
    entry = replace(entry, cures=_without(entry.cures, forbidden), set_aside=_without(entry.set_aside, forbidden))

    def next_check(rule: str) -> float:
        is_loss_on_a_hunch = rule in entry.guessed and RULES[rule].lossy
        return 0 if is_loss_on_a_hunch else entry.rules_changed.get(rule, 0) + RECHECK_SECONDS

    to_check = [rule for rule in entry.rules if not is_shared and (RULES[rule].lossy or rule not in settled)]
    return replace(
        entry, guessed=entry.guessed.intersection(entry.rules), recheck_at={rule: next_check(rule) for rule in to_check}
    )


def _without(cures: ByVariant, parts: list[Part]) -> ByVariant:
    return {variant: kept for variant, each in cures.items() if (kept := without(each, parts))}
