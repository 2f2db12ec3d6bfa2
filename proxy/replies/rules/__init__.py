"""The rules for replies, in the order in which they run."""

from collections.abc import Collection

from proxy.replies.answer import Answer, Asked

from . import calls, silence, streams, text_calls
from .rule import Defects

__all__ = ["REPLY_RULES", "WATCHED", "Defects", "mend", "report_only"]

_IN_ORDER = [
    text_calls.call_in_text,
    text_calls.call_in_reasoning,
    text_calls.possible_call,
    streams.looping_answer,
    streams.stalled_stream,
    streams.broken_stream,
    streams.unparsed_answer,
    streams.missing_events,
    silence.empty_answer,
    silence.empty_at_limit,
    silence.empty_at_stop_sequence,
    silence.filtered_answer,
    silence.only_thinking,
    calls.cut_call,
    calls.malformed_arguments,
    calls.undeclared_tool,
    calls.argument_type,
    calls.incomplete_call,
    calls.finish_reason,
    silence.silent_cut,
]
REPLY_RULES = {each.name: each for each in _IN_ORDER}
WATCHED = frozenset(each.name for each in _IN_ORDER if each.stalls)


def mend(answer: Answer, asked: Asked, names: Collection[str]) -> Defects:
    found = ((each.name, each.apply(answer, asked)) for each in _IN_ORDER if each.name in names)
    return {name: result for name, result in found if result is not False}


def report_only(answer: Answer, asked: Asked, names: Collection[str]) -> Defects:
    """Return what mending would have done. It would have held a call in text, and passed other text on."""
    if _is_plain_text(answer, asked):
        return {}
    for place, part in enumerate(answer.parts):
        is_out = part.kind != "call" and not answer.ended_normally and answer.is_stream
        part.place, part.sent = (place, part.length) if is_out else (None, 0)
    return {name: result and False for name, result in mend(answer, asked, names).items()}


def _is_plain_text(answer: Answer, asked: Asked) -> bool:
    """Return whether no rule could find anything in the answer. Trying them all takes time."""
    if answer.finish != "stop" or len(answer.parts) != 1 or (part := answer.parts[0]).kind != "text":
        return False
    if part.is_blank or part.is_looping or part.is_open or part.lacks_start or silence.is_only_a_thought(part.text):
        return False
    return not (text_calls.may_have_a_call_in_text(answer, asked) or silence.was_cut_silently(answer, asked))
