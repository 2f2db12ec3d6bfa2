"""Finding out what a llama-server template takes, by having small histories rendered."""

import asyncio
from collections.abc import Awaitable, Callable

from proxy.errors import ProxyError
from proxy.repair import codec
from proxy.repair.builders import assistant, call, calling, result, system, tool, user
from proxy.repair.chat import CHAT
from proxy.repair.engine import run
from proxy.repair.handles import Json
from proxy.repair.plan import Switches, make_plan

from .recognise import combine

Accepts = Callable[[Json], Awaitable[bool]]
Render = Callable[[bytes], Awaitable[int]]  # the status that the server gives this body

_MAX_SECONDS = 20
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


class ProbeFailed(Exception):
    """The server answered with something other than a verdict on the history."""


async def probe_after_refusal(body: bytes, render: Render) -> Switches | None:
    """What the template needs. None if that cannot be told, or if the template takes this request."""
    request = codec.decode(body).value
    context = {key: request[key] for key in ("model", "chat_template_kwargs", "reasoning_effort") if key in request}
    del request

    async def renders(data: bytes) -> bool:
        if (status := await render(data)) not in (200, 400, 500):
            raise ProbeFailed
        return status == 200

    try:
        async with asyncio.timeout(_MAX_SECONDS):
            # If the history renders, it was not the cause, and inference may have begun.
            if await renders(body):
                return None
            return await probe(lambda history: renders(codec.encode({**context, **history})))
    except (ProbeFailed, ProxyError, TimeoutError):
        return None


async def is_rendered(body: bytes, render: Render) -> bool:
    try:
        async with asyncio.timeout(_MAX_SECONDS):
            return await render(body) == 200
    except (ProxyError, TimeoutError):
        return False


async def probe(accepts: Accepts) -> Switches:
    """The cures that this template needs. One counts only if it turns a refusal into an acceptance."""

    async def takes(messages: list[Json], switches: Switches) -> bool:
        return await accepts(run({"messages": messages, "tools": _TOOLS}, make_plan(switches), CHAT).request)

    if not await takes([user()], {}):
        raise ProbeFailed
    found: Switches = {}
    for messages, cure in PROBES:
        if not await takes(messages, found) and await takes(messages, combine(found, cure)):
            found = combine(found, cure)
    return found
