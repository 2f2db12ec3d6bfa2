"""Histories of size n that would make a careless repair quadratic."""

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
