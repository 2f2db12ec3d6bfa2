"""Finding which of an accepted attempt's new switches made a difference."""

from collections.abc import Awaitable, Callable

from proxy.repair.plan import Switches

GivesSameBody = Callable[[Switches], Awaitable[bool]]


async def that_mattered(before: Switches, new: Switches, gives_same_body: GivesSameBody) -> Switches:
    """Leaves out each rule, and each key to remove, without which the body is the same."""
    needed = dict(new)
    for rule, switch in new.items():
        without = {name: each for name, each in needed.items() if name != rule}
        if await gives_same_body({**before, **without}):
            needed = without
        elif not isinstance(switch, bool) and len(keys := switch.get("remove", ())) > 1:
            for key in list(keys):
                fewer = {**switch, "remove": [each for each in keys if each != key]}
                if await gives_same_body({**before, **needed, rule: fewer}):
                    needed[rule], keys = fewer, fewer["remove"]
    return needed
