"""Finding out what a llama-server template takes and shows, by having small histories of our own rendered."""

from time import monotonic

from proxy.apis import CHAT, RULES
from proxy.codec import Json
from proxy.history.builders import assistant, system, tool, user
from proxy.repair.engine import run
from proxy.repair.plan import make_plan
from proxy.rules.rule import Overrides, Probe, RuleSettings

from .attempts import Upstream
from .overrides import combine
from .reach import reach_of

_TOOLS = [tool(path={"type": "string", "description": "The file"})]
_PLAIN = Probe(
    [system("probe-one"), user("probe-two"), assistant("probe-three"), user()],
    marks=("probe-one", "probe-two", "probe-three"),
)


def is_probed(rule: str, override: bool | RuleSettings) -> bool:
    """Return whether probes take the place of this cure, which may have been learned from another template."""
    return reach_of(rule, override) != "conversation" and (rule in CHAT.rules or is_only_probed(rule))


def is_only_probed(rule: str) -> bool:
    """Return whether no error leads to this rule, so that only probes can show that it is no longer needed."""
    return bool(RULES[rule].probes) and not (RULES[rule].cures or RULES[rule].guesses)


async def probe(upstream: Upstream, options: Json, deadline: float, only_losses: bool = False) -> Overrides | None:
    """Return the cures that this template needs, or None if that cannot be told.

    A cure counts only if it turns a refusal, or a loss, into a whole prompt.
    """
    if not await _renders(upstream, Probe([user()]), options, {}):
        return None
    found: Overrides = {}
    # Each runs with the cures found so far. Later rules come first, because they tidy up after earlier ones.
    probes = [(name, each) for name, rule in reversed(RULES.items()) for each in rule.probes]
    for name, each in probes:
        if only_losses and not each.marks:
            continue
        renders, cured = await _renders(upstream, each, options, found), combine(found, {name: each.settings})
        if renders is False and (renders := await _renders(upstream, each, options, cured)):
            found = cured
        if renders is None or monotonic() > deadline:
            return None
    return found


async def loses_text(upstream: Upstream, options: Json, cures: Overrides) -> bool:
    """Return whether the template takes a plain conversation, and leaves some of it out despite these cures."""
    is_whole = await _renders(upstream, _PLAIN, options, cures)
    return is_whole is False and bool(await _renders(upstream, Probe(_PLAIN.messages), options, cures))


async def _renders(upstream: Upstream, each: Probe, options: Json, cures: Overrides) -> bool | None:
    history = run({"messages": each.messages, "tools": _TOOLS}, make_plan(cures), CHAT).request
    return await upstream.renders_probe({**options, **history}, each.marks, cures)
