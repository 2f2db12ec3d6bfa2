"""What to make of the calls in a finished text. docs/replies.md has this as a table."""

from contextlib import suppress
from typing import NamedTuple

from proxy import codec
from proxy.codec import Json
from proxy.history.markup import OPENER, Run
from proxy.history.values import fits, has_required, typed
from proxy.replies.answer import Asked
from proxy.replies.tools import Tool

from .echo import is_echo
from .finding import last_run
from .lead_in import announces
from .unmarked import TooMuchText, calls_anywhere

_MAX_SEARCHED = 64 * 1024  # characters at the text's end


class MeantCalls(NamedTuple):
    start: int  # in the text
    calls: list[tuple[Tool, Json]]


def meant_calls(text: str, asked: Asked) -> MeantCalls | None:
    """Return the calls that the text ends in, if the model surely meant them to be run. Each is there once."""
    if not (found := last_run(text, asked)):
        return None
    start, run = found
    if run.is_broken or not run.calls or not (run.is_bare or announces(text[:start])):
        return None
    calls: dict[object, tuple[Tool, Json]] = {}
    for each in run.calls:
        if not (tool := asked.tools.find(each.name)):
            return None
        arguments = typed(each.arguments, schema := asked.tools[tool])
        if not (fits if run.is_bare else has_required)(arguments, schema):
            return None
        calls.setdefault((tool, codec.to_text(arguments)), (tool, arguments))
    return None if is_echo(run.calls, text[start:], asked) else MeantCalls(start, list(calls.values()))


def may_hold_a_call(text: str, asked: Asked) -> bool:
    """Return False, quickly, for nearly all texts that hold none."""
    has_brackets = "{" in text or "(" in text or "<" in text or "[" in text
    return has_brackets and bool(asked.tools) and bool(OPENER.search(text) or asked.tools.named_in(text))


def holds_a_possible_call(text: str, asked: Asked) -> bool:
    """Return whether anything in the text looks like a call, and is not taken from the request."""
    text = text[-_MAX_SEARCHED:]
    names = asked.tools.named_in(text)
    with suppress(TooMuchText):
        for run in calls_anywhere(text, asked.tools, names):
            if _looks_like_a_call(run, text, names, asked):
                return not is_echo(run.calls, text[run.start : run.end], asked)
    return False


def _looks_like_a_call(run: Run, text: str, names: set[str], asked: Asked) -> bool:
    if run.is_bare:
        first = run.calls[0]
        schema = asked.tools.get(asked.tools.find(first.name) or ("", ""))
        return not asked.wants_json and bool(first.arguments) and fits(typed(first.arguments, schema), schema)
    # Prose about a markup reads as a broken call too, but does not name a tool there.
    return bool(run.calls) or any(name in text[run.start : run.start + 200] for name in names)
