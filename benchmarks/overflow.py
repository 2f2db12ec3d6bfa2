"""Prints the figures in docs/overflow.md: what real agents do on overflow, and what trimming does to a prompt cache."""

import contextlib
import tempfile
from pathlib import Path

from benchmarks.prompt_cache import cached_and_all, share
from benchmarks.report import table
from tests.support.llama import STOP_AT_ONCE, TEMPLATES, llama_server
from tests.support.marked import PATHS, UNPARSED, written_in
from tests.support.messages import call, calls, result, user
from tests.support.mock import Mock
from tests.support.outgrowing import AGENTS, WORDINGS, outgrow
from tests.support.running import Proxy

TURNS = 200
_TEMPLATE = TEMPLATES / "llama.cpp/mistralai-Mistral-Nemo-Instruct-2407.jinja"
_CONTEXT, _RESULT_LENGTH = 45056, 1000  # The toy model takes a token for each byte.


def never_compacting(api):
    """The errors that the client sees, its turns after the first of them, and those turns' share from the cache."""
    history, errors, counts = [user("Read them all")], 0, []
    with (
        llama_server(_TEMPLATE, UNPARSED, "-fa", "on", "--cache-ram", "0", "-c", str(_CONTEXT)) as url,
        Proxy(url) as proxy,
    ):
        for number in range(10 * TURNS):
            call_id = f"call{number:05}"
            history += [
                calls(call(call_id, "{}", "f"), content=""),
                result(call_id, f"{number:04}." * (_RESULT_LENGTH // 5)),
            ]
            if len(history) * _RESULT_LENGTH < 1.4 * _CONTEXT:
                continue  # These turns fit, and would only take time.
            request = {**written_in(api, history), "max_output_tokens": 1, **STOP_AT_ONCE}
            if (reply := proxy.chat(request, PATHS[api], timeout=600)).is_error:
                errors, reply = errors + 1, proxy.chat(request, PATHS[api], timeout=600)
            counts += [cached_and_all(reply.raise_for_status().json()["usage"])] * (errors > 0)
            if len(counts) == TURNS:
                break
    return errors, len(counts), share([None, *counts])


def _outcome(agent, wording, is_direct):
    with tempfile.TemporaryDirectory() as home, contextlib.closing(Mock()) as mock:
        go_ons, model, _ = outgrow(agent, wording, mock, Path(home), is_direct, most=3)
    return "fails" if go_ons is None else f"{go_ons}{', trimmed' * model.was_trimmed}"


if __name__ == "__main__":
    rows = [
        [agent, *(" / ".join(_outcome(agent, each, way) for way in (True, False)) for each in WORDINGS)]
        for agent in AGENTS
    ]
    print(table(['"Go on" needed, direct / chatmend', *WORDINGS], rows), flush=True)
    rows = [[api, *never_compacting(api)] for api in PATHS]
    print(
        table(
            ["API", "Errors", "Turns past the limit", "From the cache"],
            [[*map(str, row[:3]), f"{row[3]:.1%}"] for row in rows],
        )
    )
