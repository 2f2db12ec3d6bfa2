"""The repair engine. It is pure: no I/O, no clock and no randomness."""

from typing import Any

from proxy.history.records import Repair
from proxy.rules.rule import Overrides

from .engine import Repaired, RuleError, run
from .given import as_request
from .plan import check_overrides, make_plan
from .profiles import profile_layers

__all__ = ["Repair", "Repaired", "RuleError", "repair"]


def repair(
    request: dict[str, Any], profile: str = "generic", *, rules: Overrides | None = None, api: str | None = None
) -> Repaired:
    """Repair a request for a provider. The argument is left unchanged.

    `rules` switches rules on or off, or gives their settings, as the `rules` configuration key does.
    `api` is "chat" (chat completions), "responses" or "messages". Without it, the request's own form decides.
    The history may hold an SDK's own objects. If anything is repaired, the result has dicts in their place.
    An unknown API, profile, rule or setting raises ValueError. So does a request that is not understood, or TypeError.
    """
    plain, chosen = as_request(request, api)
    check_overrides(rules or {})
    layers = profile_layers("generic" if profile == "auto" else profile, plain.get("model"), api=chosen.name)
    repaired = run(plain, make_plan(*layers, rules or {}), chosen)
    return repaired if repaired.repairs else Repaired(request)
