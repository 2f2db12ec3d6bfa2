"""Finding out what a llama-server template takes, by having small histories rendered."""

import re
from time import monotonic

from proxy import codec
from proxy.apis import CHAT
from proxy.codec import Json
from proxy.history.builders import tool, user
from proxy.repair.engine import run
from proxy.repair.plan import make_plan
from proxy.rules.rule import Overrides, RuleSettings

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


def probe(options: Json, deadline: float) -> Steps[Overrides | None]:
    """The cures that this template needs, or None if that cannot be told. One template serves every API.

    A cure counts only if it turns a refusal into an acceptance.
    """

    def rendering(messages: list[Json], overrides: Overrides) -> Render:
        history = run({"messages": messages, "tools": _TOOLS}, make_plan(overrides), CHAT).request
        return Render(codec.encode({**options, **history}), is_probe=True)

    if not (yield rendering([user()], {})):
        return None
    found: Overrides = {}
    # Each runs with the cures found so far. Later rules come first, because they tidy up after earlier ones.
    for messages, cure in (
        (each.messages, {name: each.settings}) for name, rule in reversed(CHAT.rules.items()) for each in rule.probes
    ):
        renders = yield rendering(messages, found)
        if renders is False and (renders := (yield rendering(messages, combine(found, cure)))):
            found = combine(found, cure)
        if renders is None or monotonic() > deadline:
            return None
    return found
