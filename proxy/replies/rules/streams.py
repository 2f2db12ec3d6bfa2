"""The rules for replies that die, stall, loop or lack the events that frame them."""

import re

from proxy.replies.answer import Answer, Asked

from .rule import rule

LOOK_AT_THE_SERVER = (
    "Look in the server's log, and at the time limits of anything in front of it. The agent can try again."
)
_MAY_PASS = re.compile(
    r'overloaded|server.error|api_error|internal|unavailable|timeout|timed out|connection|terminated|": ?"?5\d\d\b',
    re.IGNORECASE,
)


def can_go_on(answer: Answer, asked: Asked) -> bool:
    """Return whether another attempt can go on behind what the client has of this one.

    Reasoning can be followed by more, unless it is signed. Text can too, but only once a call shows that it is whole.
    """
    if asked.is_stored or answer.is_stored:
        return False
    out = [each for each in answer.parts if each.place is not None]
    if any(each.is_signed or each.kind in ("call", "other") for each in out):
        return False
    return bool(answer.calls or answer.holds_written_call) or not any(
        each.kind == "text" and each.sent and not each.is_blank for each in out
    )


def is_parse_failure(error: str) -> bool:
    return bool(re.search(r"Failed to parse input at pos|does not match the expected peg", error[:2000]))


@rule(
    "The model repeated exactly the same passage many times.",
    "Stop the agent, and ask again. If this is frequent, raise the temperature or the penalty for repetition.",
    asks_again=True,
)
def looping_answer(answer: Answer, asked: Asked) -> bool | None:
    """That is 20 times and 8,000 bytes at least, or 48,000 bytes of a very short passage. A loop in the reasoning is
    ended, and the request is sent again. A loop in the text is ended by cutting the connection."""
    if not answer.is_looping:
        return False
    if answer.has_output and not answer.is_unfinished:  # The model has found its own way out, or the text is whole.
        return None if any(each.is_looping and each.kind == "text" for each in answer.parts) else False
    return can_go_on(answer, asked) or None


@rule(
    "The stream has had no content for a long time.",
    "Wait, or stop the agent and try again. If the server is only slow, raise `stall_timeout`.",
    asks_again=True,
)
def stalled_stream(answer: Answer, asked: Asked) -> bool | None:
    """After `stall_timeout` it is treated like `broken-stream`. A local server's wait for its first token does not
    count."""
    return answer.has_stalled and answer.is_unfinished and (can_go_on(answer, asked) or None)


@rule("The reply broke off, or ended in an error.", LOOK_AT_THE_SERVER, asks_again=True)
def broken_stream(answer: Answer, asked: Asked) -> bool | None:
    """If the agent has no text yet, or a call is being held, the request is sent again, and the reply goes on in the
    same stream. Otherwise the agent gets the error or a cut connection, so that half an answer never looks whole."""
    if not answer.is_unfinished or not (answer.is_stream or answer.is_cut or answer.error):
        return False
    if answer.has_stalled or answer.is_looping or _is_unparsed(answer):  # These have their own rules.
        return False
    if answer.error and not _MAY_PASS.search(answer.error[:2000]):
        return None if answer.parts else False
    return can_go_on(answer, asked) or None


@rule("llama-server could not parse what its model wrote.", asks_again=True)
def unparsed_answer(answer: Answer, asked: Asked) -> bool | None:
    """The request is sent again, within the limits of `empty-answer`. That also holds if the error comes as a 500."""
    return _is_unparsed(answer) and (None if asked.is_stored else True)


def _is_unparsed(answer: Answer) -> bool:
    return bool(answer.error) and not answer.has_output and is_parse_failure(answer.error)


@rule("The stream lacks the events that begin or end a part of the answer.", "Update the server or the gateway.")
def missing_events(answer: Answer, _: Asked) -> bool:
    """They are supplied. Codex, for one, drops text and calls that come without them."""
    is_open = any(each.is_open and each.kind in ("text", "call") for each in answer.parts)
    return (is_open and answer.has_end and answer.ended_normally) or any(each.lacks_start for each in answer.parts)
