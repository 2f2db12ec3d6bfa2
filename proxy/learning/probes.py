"""Finding out what a llama-server template takes, by having small histories rendered."""

import asyncio
import re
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
Render = Callable[[bytes, str], Awaitable[int]]  # the status that the server gives this body of this API

_MAX_SECONDS = 20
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


class ProbeFailed(Exception):
    """The server answered with something other than a verdict on the history."""


async def is_rendered(body: bytes, api: str, render: Render) -> bool | None:
    """None if the server does not say. Older builds cannot render a Responses request without running the model."""
    try:
        async with asyncio.timeout(_MAX_SECONDS):
            return {200: True, 400: False, 500: False}.get(await render(body, api))
    except (ProxyError, TimeoutError):
        return None


def is_template_error(words: str) -> bool:
    """Such an error comes before the model has run."""
    return bool(_TEMPLATE_ERROR.search(words[:200]))


async def probe_after_refusal(body: bytes, render: Render) -> Switches | None:
    """What the template needs, or None if that cannot be told. One template serves every API, so chat asks for all."""
    request = codec.decode(body).value
    context = {key: request[key] for key in ("model", "chat_template_kwargs", "reasoning_effort") if key in request}
    del request

    async def renders(history: Json) -> bool:
        if (verdict := await is_rendered(codec.encode({**context, **history}), "chat", render)) is None:
            raise ProbeFailed
        return verdict

    try:
        async with asyncio.timeout(_MAX_SECONDS):
            return await probe(renders)
    except (ProbeFailed, TimeoutError):
        return None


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
