"""The repair engine. It is pure: no I/O, no clock, no randomness, and nothing from the rest of chatmend."""

from typing import Any

from .chat import CHAT
from .engine import Repaired, RuleError, run
from .history import Repair
from .plan import Switches, check_switches, make_plan
from .profiles import profile_layers

__all__ = ["Repair", "Repaired", "RuleError", "repair"]


def repair(request: dict[str, Any], profile: str = "generic", *, rules: Switches | None = None) -> Repaired:
    """Repair a chat completions request for a provider. The argument is left unchanged.

    `rules` switches rules on or off, or gives their settings, as the `rules` configuration key does.
    An unknown profile, rule or setting raises ValueError.
    """
    check_switches(rules or {})
    model = request.get("model") if isinstance(request, dict) else None
    layers = profile_layers("generic" if profile == "auto" else profile, model)
    return run(request, make_plan(*layers, rules or {}), CHAT)
