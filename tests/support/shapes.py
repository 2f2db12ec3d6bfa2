"""Histories of size n that would make a careless repair quadratic."""

from tests.support.items import (
    encrypted,
    function_call,
    image_block,
    output,
    plain_reasoning,
    said,
    server_call,
    thinking,
    tool_result,
    tool_use,
    turn,
)
from tests.support.messages import assistant, call, calls, empty, result, system, user


def _flat(groups):
    return [user(), *(message for group in groups for message in group)]


SHAPES = {
    "empty turns between users": lambda n: _flat([empty(), user(f"u{i}")] for i in range(n)),
    "neighbours to merge": lambda n: _flat([assistant(f"a{i}")] for i in range(n)),
    "one id on every call": lambda n: _flat([calls(call("c")), result("c", f"r{i}")] for i in range(n)),
    "all results at the end": lambda n: _flat(
        [*([calls(call(f"c{i}")), user()] for i in range(n)), [result(f"c{i}") for i in range(n)]]
    ),
    "one turn, no ids": lambda n: _flat([[calls(*(call(None, "{") for _ in range(n)))], [result(None)] * n]),
    "one call, many results": lambda n: _flat([[calls()], [result(content=f"r{i}") for i in range(n)]]),
    "split calls": lambda n: _flat([[calls(call(f"c{i}")) for i in range(n)], [result(f"c{i}") for i in range(n)]]),
    "unknown ids": lambda n: _flat([calls(call(f"call_{i}_a")), user(), result(f"other_{i}")] for i in range(n)),
    "one turn, unknown ids": lambda n: _flat([[calls(*map(call, map(str, range(n))))], [result("?")] * n]),
    "calls in text": lambda n: _flat([assistant("<tool_call>?"), result()] for _ in range(n)),
    "signed replies": lambda n: _flat([assistant(reasoning_opaque="s"), empty(), user("")] for _ in range(n)),
    "blank lines before a result": lambda n: _flat([[calls(), assistant("\n" * 20 * n), result()]]),
    "system messages": lambda n: [system(f"s{i}") for i in range(n)] + [user("")] * n,
}


def _items(groups):
    return [said("user"), *(item for group in groups for item in group)]


def _pairs(n):
    return [function_call(f"c{i}", id=f"fc_{i}") for i in range(n)], [output(f"c{i}") for i in range(n)]


_SHELL = {"type": "shell_call", "call_id": "c", "action": {}}
_NAMED = {"type": "function_call_output", "name": "f", "output": "x"}
_MARKED = {"type": "text", "text": "", "cache_control": {"type": "ephemeral"}}

ITEM_SHAPES = {
    "responses": {
        "empty turns": lambda n: _items([said("assistant", ""), said("user")] for _ in range(n)),
        "one id on everything": lambda n: _items([encrypted(), function_call(id="x"), output()] for _ in range(n)),
        "outputs first": lambda n: _items(_pairs(n)[::-1]),
        "one turn": lambda n: _items(_pairs(n)),
        "no outputs": lambda n: _items([encrypted(i), function_call(f"c{i}", "{")] for i in range(n)),
        "outputs at the end": lambda n: _items([*([call, said("user")] for call in _pairs(n)[0]), _pairs(n)[1]]),
        "one call, many outputs": lambda n: _items([[function_call()], [output(content=f"r{i}") for i in range(n)]]),
        "shells": lambda n: _items([[_SHELL] * n, [output("c", [], type="shell_call_output")] * n]),
        "named outputs": lambda n: _items([[_NAMED] * n]),
        "lone reasoning": lambda n: _items([encrypted(i), plain_reasoning(), said("user")] for i in range(n)),
        "system messages": lambda n: [said("developer")] * n + _items([said("developer")] for _ in range(n)),
        "unknown items": lambda n: _items([{"type": "novel"}, {"type": "web_search_call"}] for _ in range(n)),
    },
    "messages": {
        "empty turns": lambda n: _flat([assistant(""), user()] for _ in range(n)),
        "one id on everything": lambda n: _flat([assistant([tool_use()]), user([tool_result()])] for _ in range(n)),
        "one turn, text first": lambda n: _flat(
            [
                [
                    assistant([tool_use(f"c{i}") for i in range(n)]),
                    turn("user", "a", *(tool_result(f"c{i}") for i in range(n))),
                ]
            ]
        ),
        "no results": lambda n: _flat([assistant([thinking(), tool_use(f"c{i}", "{")])] for i in range(n)),
        "results at the end": lambda n: _flat(
            [
                *([assistant([tool_use(f"c{i}")]), user()] for i in range(n)),
                [user([tool_result(f"c{i}")]) for i in range(n)],
            ]
        ),
        "signed replies": lambda n: _flat(
            [turn("assistant", thinking(), "a"), assistant(""), user("")] for _ in range(n)
        ),
        "blank marked blocks": lambda n: _flat([[turn("assistant", *[thinking(), _MARKED] * n, "a"), user()]]),
        "system messages": lambda n: _flat([system(), user()] for _ in range(n)),
        "lone server calls": lambda n: _flat([turn("assistant", "a", server_call(f"s{i}")), user()] for i in range(n)),
        "images": lambda n: _flat([[assistant([tool_use()]), user([tool_result(content=[image_block()] * n)])]]),
    },
}
