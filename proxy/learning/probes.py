"""Finding out what a llama-server template takes, by having small histories rendered."""

import re
from time import monotonic

from proxy.repair import codec
from proxy.repair.builders import assistant, call, calling, result, system, tool, user
from proxy.repair.chat import CHAT
from proxy.repair.engine import run
from proxy.repair.handles import Json
from proxy.repair.plan import Switches, make_plan
from proxy.repair.rule import Settings

from .memory import is_shareable
from .recognise import combine
from .steps import Render, Steps

_TEMPLATE_ERROR = re.compile(r"While executing \w+ at line \d|Unable to generate parser for this template")
_A, _B = "probe0001", "probe0002"  # ids that every known template takes
_CALL, _RESULT = calling(call(_A), content=""), result(_A)
_HEALTHY = [user(), _CALL, _RESULT]
_TOOLS = [tool(path={"type": "string", "description": "The file"})]
_ALTERNATE: Switches = {"role-alternation": {"filler": "OK."}}

# A history with one feature, and the cure if it is refused. Later ones run with the cures found so far.
PROBES: tuple[tuple[list[Json], Switches], ...] = (
    ([user(), calling(call(_A)), _RESULT], {"call-content": {"value": ""}}),
    ([user(), calling(call("call_1"), content=""), result("call_1")], {"call-id-format": {"format": "nine"}}),
    ([user(), calling(call(_A, name="a.b"), content=""), _RESULT], {"tool-name-format": True}),
    ([user(), calling(call(_A), call(_B), content=""), _RESULT, result(_B)], {"parallel-calls": True}),
    ([user(), user()], _ALTERNATE),
    ([*_HEALTHY, user()], _ALTERNATE),
    ([{"role": "developer", "content": "Be brief."}, user()], {"developer-role": True}),
    ([system(), system(), user()], {"late-system": True}),
    ([user(), assistant("Done."), system(), user()], {"late-system": True}),
    ([system(), _CALL, _RESULT], {"missing-user": True}),
    ([assistant("Hello."), user()], {"missing-user": True}),
    ([system()], {"missing-user": True}),
    ([user(), assistant("", reasoning_content="Hm."), user()], {"reasoning-only": {"action": "drop"}}),
    (
        [user(), {**calling(call(_A), content="Reading."), "reasoning_content": "Hm."}, _RESULT],
        {"text-and-reasoning": True},
    ),
    ([user(), assistant("It says")], {"trailing-assistant": {"refuses_prefill": True}}),
)


def is_template_error(words: str) -> bool:
    """Such an error comes before the model has run."""
    return bool(_TEMPLATE_ERROR.search(words[:200]))


def is_probed(rule: str, switch: bool | Settings) -> bool:
    return is_shareable(rule, switch) and rule in CHAT.rule_names


def probe(options: Json, deadline: float) -> Steps[Switches | None]:
    """The cures that this template needs, or None if that cannot be told. One template serves every API.

    A cure counts only if it turns a refusal into an acceptance.
    """

    def rendering(messages: list[Json], switches: Switches) -> Render:
        history = run({"messages": messages, "tools": _TOOLS}, make_plan(switches), CHAT).request
        return Render(codec.encode({**options, **history}), is_probe=True)

    if not (yield rendering([user()], {})):
        return None
    found: Switches = {}
    for messages, cure in PROBES:
        renders = yield rendering(messages, found)
        if renders is False and (renders := (yield rendering(messages, combine(found, cure)))):
            found = combine(found, cure)
        if renders is None or monotonic() > deadline:
            return None
    return found
