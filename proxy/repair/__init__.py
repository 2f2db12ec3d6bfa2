"""The repair engine. It is pure: no I/O, no clock, no randomness, and nothing from the rest of chatmend."""

from typing import Any

from .engine import Repaired, RuleError, run
from .history import Repair
from .order import DIALECTS
from .plan import Switches, check_switches, make_plan, unknown
from .profiles import profile_layers

__all__ = ["Repair", "Repaired", "RuleError", "repair"]


def repair(
    request: dict[str, Any], profile: str = "generic", *, rules: Switches | None = None, api: str = "chat"
) -> Repaired:
    """Repair a request for a provider. The argument is left unchanged.

    `rules` switches rules on or off, or gives their settings, as the `rules` configuration key does.
    `api` is "chat" (chat completions), "responses" or "messages".
    An unknown API, profile, rule or setting raises ValueError.
    """
    if api not in DIALECTS:
        raise ValueError(unknown("api", api, DIALECTS))
    check_switches(rules or {})
    model = request.get("model") if isinstance(request, dict) else None
    layers = profile_layers("generic" if profile == "auto" else profile, model, api=api)
    return run(request, make_plan(*layers, rules or {}), DIALECTS[api])
