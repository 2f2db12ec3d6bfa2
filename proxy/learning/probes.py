"""Finding out what a llama-server template takes, by having small histories rendered."""

from collections.abc import Awaitable, Callable

from proxy.repair.builders import assistant, call, calling, result, system, tool, user
from proxy.repair.engine import run
from proxy.repair.plan import Switches, make_plan
from proxy.repair.turns import Json

from .recognise import combine

Accepts = Callable[[Json], Awaitable[bool]]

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
        {"unsupported-field": {"remove": ["reasoning_content"]}},
    ),
    ([user(), assistant("It says")], {"trailing-assistant": {"refuses_prefill": True}}),
)


class ProbeFailed(Exception):
    """The server answered with something other than a verdict on the history."""


async def probe(accepts: Accepts) -> Switches:
    """The cures that this template needs. One counts only if it turns a refusal into an acceptance."""

    async def takes(messages: list[Json], switches: Switches) -> bool:
        return await accepts(run({"messages": messages, "tools": _TOOLS}, make_plan(switches)).request)

    if not await takes([user()], {}):
        raise ProbeFailed
    found: Switches = {}
    for messages, cure in PROBES:
        if not await takes(messages, found) and await takes(messages, combine(found, cure)):
            found = combine(found, cure)
    return found
