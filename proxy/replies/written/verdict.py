"""What to make of the calls in a finished text. docs/replies.md has this as a table."""

import re
from contextlib import suppress
from itertools import groupby, islice
from typing import NamedTuple

from proxy.codec import Json
from proxy.history.arguments import WrittenCall
from proxy.history.markup import OPENER, Run
from proxy.history.values import fits, has_required, typed
from proxy.replies.answer import Asked
from proxy.replies.tools import Tool

from .echo import is_echo
from .finding import MAX_HELD_CHARACTERS, last_run
from .lead_in import announces
from .unmarked import TooMuchText, calls_anywhere

_MAX_SEARCHED = 1024 * 1024  # characters at the text's end
# The start of a call in JSON. What follows need not be readable, but a tool's definition would have a schema there.
_STARTS_AS_JSON = re.compile(
    r'"(?:tool|tool_name|name(?=[^{}]{1,200}?"(?:arguments|parameters|args|input)"))"\s*+:\s*+"(?P<name>[\w.-]{1,128})"'
    r'(?![^}]{0,600}?"properties")[^}]{0,400}'
)


class MeantCalls(NamedTuple):
    start: int  # in the text
    calls: list[tuple[Tool, Json]]


def meant_calls(text: str, asked: Asked) -> MeantCalls | None:
    """Return the calls that the text ends in, if the model surely meant them to be run."""
    if not (found := last_run(text, asked)):
        return None
    start, run = found
    if run.is_broken or not run.calls or len(text) - start > MAX_HELD_CHARACTERS:
        return None
    if not (run.is_bare or announces(text[:start])):
        return None
    written, calls = _without_repeats(run.calls), []
    for each in written:
        if not (tool := asked.tools.find(each.name)):
            return None
        arguments = typed(each.arguments, schema := asked.tools[tool])
        if not (fits if run.is_bare else has_required)(arguments, schema):
            return None
        calls.append((tool, arguments))
    return None if is_echo(written, text[start:], asked) else MeantCalls(start, calls)


def _without_repeats(calls: list[WrittenCall]) -> list[WrittenCall]:
    """Return one of each call, or round of calls, that is repeated. A test that is run again after an edit stays."""
    calls = [next(alike) for _, alike in groupby(calls, lambda each: each[:2])]
    keys = [each[:2] for each in calls]
    rounds = (
        length for length in range(2, len(keys) // 2 + 1) if keys[length] == keys[0] and keys[length:] == keys[:-length]
    )
    return calls[: next(rounds, len(calls))]


def may_hold_a_call(text: str, asked: Asked) -> bool:
    """Return False, quickly, for nearly all texts that hold none."""
    has_brackets = "{" in text or "(" in text or "<" in text or "[" in text
    return (
        has_brackets
        and bool(asked.tools)
        and any(find(text) for find in (OPENER.search, _STARTS_AS_JSON.search, asked.tools.named_in))
    )


def holds_a_possible_call(text: str, asked: Asked) -> bool:
    """Return whether anything in the text looks like a call, and is not taken from the request."""
    text = text[-_MAX_SEARCHED:]
    names = asked.tools.named_in(text)
    with suppress(TooMuchText):
        for run in calls_anywhere(text, asked.tools, names):
            if _looks_like_a_call(run, text, names, asked):
                return not is_echo(run.calls, text[run.start : run.end], asked)
    starts = () if asked.wants_json else islice(_STARTS_AS_JSON.finditer(text), 100)
    start = next((each for each in starts if asked.tools.find(each["name"])), None)
    return bool(start and not is_echo([WrittenCall(start["name"], {})], start[0], asked))


def _looks_like_a_call(run: Run, text: str, names: set[str], asked: Asked) -> bool:
    if run.is_bare:
        first = run.calls[0]
        schema = asked.tools.get(asked.tools.find(first.name) or ("", ""))
        return not asked.wants_json and bool(first.arguments) and fits(typed(first.arguments, schema), schema)
    # Prose about a markup reads as a broken call too, but does not name a tool there.
    return bool(run.calls) or any(name in text[run.start : run.start + 200] for name in names)
