"""Finding out what a llama-server template takes and shows, by having small histories rendered."""

import re
from time import monotonic

from proxy.apis import CHAT, RULES
from proxy.codec import Json
from proxy.history.builders import assistant, system, tool, user
from proxy.repair.engine import run
from proxy.repair.plan import make_plan
from proxy.rules.rule import Overrides, Probe, RuleSettings

from .memory import is_shareable
from .recognise import combine
from .steps import RenderProbe, Steps

_TEMPLATE_ERROR = re.compile(r"While executing \w+ at line \d|Unable to generate parser for this template")
_TOOLS = [tool(path={"type": "string", "description": "The file"})]
_PLAIN = Probe(
    [system("probe-one"), user("probe-two"), assistant("probe-three"), user()],
    marks=("probe-one", "probe-two", "probe-three"),
)


def is_template_error(words: str) -> bool:
    """Such an error comes before the model has run."""
    return bool(_TEMPLATE_ERROR.search(words[:200]))


def is_probed(rule: str, override: bool | RuleSettings) -> bool:
    return is_shareable(rule, override) and (rule in CHAT.rules or is_only_probed(rule))


def is_only_probed(rule: str) -> bool:
    """No error leads to it, so nothing else would show that it is no longer needed."""
    return bool(RULES[rule].probes) and not (RULES[rule].cures or RULES[rule].clues)


def probe(options: Json, deadline: float, only_losses: bool = False) -> Steps[Overrides | None]:
    """The cures that this template needs, or None if that cannot be told.

    A cure counts only if it turns a refusal, or a loss, into a whole prompt.
    """
    if not (yield _rendering(Probe([user()]), options, {})):
        return None
    found: Overrides = {}
    # Each runs with the cures found so far. Later rules come first, because they tidy up after earlier ones.
    probes = [(name, each) for name, rule in reversed(RULES.items()) for each in rule.probes]
    for name, each in probes:
        if only_losses and not each.marks:
            continue
        renders, cured = (yield _rendering(each, options, found)), combine(found, {name: each.settings})
        if renders is False and (renders := (yield _rendering(each, options, cured))):
            found = cured
        if renders is None or monotonic() > deadline:
            return None
    return found


def loses_text(options: Json, cures: Overrides) -> Steps[bool]:
    """Whether the template takes a plain conversation, and leaves some of it out despite these cures."""
    is_whole = yield _rendering(_PLAIN, options, cures)
    return is_whole is False and bool((yield _rendering(Probe(_PLAIN.messages), options, cures)))


def _rendering(each: Probe, options: Json, cures: Overrides) -> RenderProbe:
    history = run({"messages": each.messages, "tools": _TOOLS}, make_plan(cures), CHAT).request
    return RenderProbe({**options, **history}, each.marks, cures)
