"""An error that a provider is known to give, and the rule that cures it.

The error is as it was reported, for the manual. «Marks» enclose the part that identifies it.
In that part, N stands for a number and KEY for a key; both can go into the rule's settings.
"""

from dataclasses import dataclass, field

from proxy.repair.plan import Switches
from proxy.repair.rule import Settings


@dataclass(frozen=True)
class Cure:
    rule: str
    provider: str
    marked: str
    settings: Settings = field(default_factory=dict)
    also: Switches = field(default_factory=dict)  # other rules to switch
    vague: bool = False  # the provider says this of other faults too, so guessing may follow

    @property
    def error(self) -> str:
        return self.marked.replace("«", "").replace("»", "")
