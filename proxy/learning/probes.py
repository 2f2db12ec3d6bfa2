"""Finding out what a llama-server template takes, by having small histories rendered."""

import re
from time import monotonic

from proxy import codec
from proxy.apis import CHAT
from proxy.codec import Json
from proxy.history.builders import tool, user
from proxy.repair.engine import run
from proxy.repair.plan import make_plan
from proxy.rules.rule import Overrides, Probe, RuleSettings

from .memory import is_shareable
from .recognise import combine
from .steps import Render, Steps

_TEMPLATE_ERROR = re.compile(r"While executing \w+ at line \d|Unable to generate parser for this template")
_TOOLS = [tool(path={"type": "string", "description": "The file"})]


def is_template_error(words: str) -> bool:
    """Such an error comes before the model has run."""
    return bool(_TEMPLATE_ERROR.search(words[:200]))


def is_probed(rule: str, override: bool | RuleSettings) -> bool:
    return is_shareable(rule, override) and rule in CHAT.rules


def probe(options: Json, deadline: float, only_losses: bool = False) -> Steps[Overrides | None]:
    """The cures that this template needs, or None if that cannot be told. One template serves every API.

    A cure counts only if it turns a refusal, or a loss, into a whole prompt.
    """

    def rendering(each: Probe, overrides: Overrides) -> Render:
        history = run({"messages": each.messages, "tools": _TOOLS}, make_plan(overrides), CHAT).request
        return Render(codec.encode({**options, **history}), each.marks)

    if not (yield rendering(Probe([user("probe-one")], marks=("probe-one",) * only_losses), {})):
        return None
    found: Overrides = {}
    # Each runs with the cures found so far. Later rules come first, because they tidy up after earlier ones.
    probes = [(name, each) for name, rule in reversed(CHAT.rules.items()) for each in rule.probes]
    for name, each in probes:
        if only_losses and not each.marks:
            continue
        renders, cured = (yield rendering(each, found)), combine(found, {name: each.settings})
        if renders is False and (renders := (yield rendering(each, cured))):
            found = cured
        if renders is None or monotonic() > deadline:
            return None
    return found
