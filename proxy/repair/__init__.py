"""The repair engine. It is pure: no I/O, no clock and no randomness."""

from typing import Any

from proxy.apis import APIS
from proxy.errors import unknown
from proxy.history.records import Repair
from proxy.rules.rule import Overrides

from .engine import Repaired, RuleError, run
from .plan import check_overrides, make_plan
from .profiles import profile_layers

__all__ = ["Repair", "Repaired", "RuleError", "repair"]


def repair(
    request: dict[str, Any], profile: str = "generic", *, rules: Overrides | None = None, api: str = "chat"
) -> Repaired:
    """Repair a request for a provider. The argument is left unchanged.

    `rules` switches rules on or off, or gives their settings, as the `rules` configuration key does.
    `api` is "chat" (chat completions), "responses" or "messages".
    An unknown API, profile, rule or setting raises ValueError.
    """
    if api not in APIS:
        raise ValueError(unknown("api", api, APIS))
    check_overrides(rules or {})
    model = request.get("model") if isinstance(request, dict) else None
    layers = profile_layers("generic" if profile == "auto" else profile, model, api=api)
    return run(request, make_plan(*layers, rules or {}), APIS[api])
