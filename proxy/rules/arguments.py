"""Arguments that are not the JSON text of an object."""

import re
from typing import Any

from proxy.codec import SURROGATE, has_more_values, load, to_text
from proxy.history.builders import call, calling, result, user
from proxy.history.history import History
from proxy.history.item import Call

from .recovery import mended_escapes, recover, with_cut_marked
from .rule import Cure, Guess, Options, option, rule

KEPT = "kept"  # the way of a repair that is only reported, because it would erase the arguments from a file
_EXCERPT_LENGTH = 200
_STRING = re.compile(r'"((?:[^"\\]++|\\.?)*+)"?\s*+(:?)', re.DOTALL)  # and the colon that makes it a key


@rule(
    "A call's arguments are missing or blank.",
    "call(s) without arguments were given empty ones",
    [user(), calling(call(arguments="")), result()],
    stage="in place", damage=False, local=True,
    cures=[Cure("Ollama", "«invalid tool call arguments»")],
)  # fmt: skip
def empty_arguments(history: History, _: Options) -> None:
    """Missing, `null`, blank, `"null"` or `[]` arguments become `"{}"`. Models do this for tools without parameters, so there
    is no note and no warning."""
    for each in history.calls:
        if not each.sound and _are_empty(each.arguments):
            each.set_arguments("{}")
            history.report(each)


@rule(
    "A call's arguments hold an object, but not as plain JSON text.",
    "call(s) with misencoded arguments were decoded",
    [user(), calling(call(arguments="{'path': 'a.txt'}")), result()],
    stage="in place", local=True,
    cures=[
        Cure("OpenAI", "Invalid type for 'messages[N].tool_calls[0].function.«arguments': expected a string», but got an object instead."),
        Cure("Qwen templates", "«Can only get item pairs from a mapping»."),
        Cure("vLLM", "«Extra data: line» 1 column N"),
    ],
)  # fmt: skip
def misencoded_arguments(history: History, _: Options) -> None:
    """The object is recovered where that needs no guess: from an object in place of a string, double encoding, a code
    fence, raw control characters, a trailing comma, a Python dict literal, an array of one object, or one object
    repeated."""
    for each in _damaged(history):
        if text := recover(each.arguments):
            history.report(each, preview=each.arguments)
            each.set_arguments(text)


class InvalidArgumentsOptions(Options):
    note: str = option(
        "[The recorded arguments of this call were damaged and are shown as {}. They began: {excerpt}]",
        "Put in front of the call's result. `{excerpt}` stands for the damaged text.",
    )
    excerpt_length: int = option(_EXCERPT_LENGTH, "The most characters that the note quotes.")
    keep_start: bool = option(
        False,
        "Keep arguments that were cut inside a text value, ending that value in `…`. This helps when most calls "
        "in a history are cut, but the model may then shorten its own values. [The study](study.md) has both.",
    )
    keep_start_note: str = option(
        "[The recorded arguments of this call were cut off where they end in …]",
        "Put in front of the result of such a call.",
    )


@rule(
    "A call's arguments are cut off, or are not a JSON object.",
    "call(s) with broken arguments were given empty ones and a note",
    [user(), calling(call(arguments='{"path":"a.t')), result()],
    stage="finish", lossy=True, local=True,
    cures=[
        Cure("Copilot", "«Invalid JSON format in tool call arguments» (invalid_tool_call_format)"),
        Cure("llama-server", "«Failed to parse tool call arguments as JSON»"),
        Cure("DashScope", 'The «"function.arguments" parameter of the code model must be in JSON» format.'),
        Cure("MiniMax", "invalid params, «invalid function arguments json string», tool_call_id: X (2013)"),
        Cure("vLLM", "«Unterminated string starting at»: line 1 column N"),
        Cure("Gateways", "«arguments must be a valid JSON object» string"),
    ],
)  # fmt: skip
def invalid_arguments(history: History, options: InvalidArgumentsOptions) -> None:
    """The arguments become `"{}"`, and a note in front of the result quotes their start. A cut-off value is never
    closed so that it looks whole, and the note stays out of the arguments, where models would copy it."""
    for each in _damaged(history):
        if recover(each.arguments):
            continue  # misencoded-arguments is switched off
        text = each.arguments if isinstance(each.arguments, str) else to_text(each.arguments)
        stays = history.must_leave(each.item) or (history.hints.is_stored and not each.results)
        history.report(each, preview=text, way=KEPT if stays else "")
        if stays:
            continue
        start = with_cut_marked(text) if options.keep_start else None
        each.set_arguments(start or "{}")
        excerpt = _excerpt(text, options.excerpt_length)
        note = options.keep_start_note if start else options.note.replace("{excerpt}", excerpt)
        _tell(each, note)


class OversizedArgumentsOptions(Options):
    max_length: int = option(1024 * 1024, "The most characters in a call's arguments.", minimum=2)
    max_key_length: int = option(256, "The most characters in a key.", minimum=1)
    note: str = option(
        "[Arguments of this call that were too long to send again are left out. They began: {excerpt}]",
        "Put in front of the call's result. `{excerpt}` stands for what went.",
    )


@rule(
    "A call's arguments, or a key in them, are longer than the provider allows.",
    "call(s) with oversized arguments were shortened, with a note",
    [user(), calling(call(arguments='{"path":"a.txt","text":"A long text"}')), result()],
    example_settings={"max_length": 20},
    stage="finish", everywhere=False, damage=True, lossy=True, local=True,
    guesses=[Guess({"max_length": each}, loses=True) for each in (1024 * 1024, 256_000)],
    cures=[Cure("OpenAI", "Invalid 'input[3].«arguments': string too long. Expected a string with maximum length N»", {"max_length": "N"})],
)  # fmt: skip
def oversized_arguments(history: History, options: OversizedArgumentsOptions) -> None:
    """The longest arguments are left out, until the others fit. A note in front of the result quotes their start. A
    value is not cut where it stands, since the model would copy that."""
    for each in history.calls:
        text = each.arguments_text
        if len(text) > options.max_length or _longest_key(text) > options.max_key_length:
            history.report(each)
            kept, gone = _split(text, options) if each.sound and not has_more_values(text) else ("{}", text)
            each.set_arguments(kept)
            if gone:  # or leaving out its spaces was enough
                _tell(each, options.note.replace("{excerpt}", _excerpt(gone, _EXCERPT_LENGTH)))


def _split(text: str, options: OversizedArgumentsOptions) -> tuple[str, str]:
    """The object of those that fit, and the others."""
    members = [f"{to_text(key)}:{to_text(value)}" for key, value in load(text.encode()).items()]
    room, kept = options.max_length - 1, set()
    for each in sorted(members, key=len):
        if len(each) < room and _longest_key(each) <= options.max_key_length:
            room -= len(each) + 1
            kept.add(each)
    return f"{{{','.join(e for e in members if e in kept)}}}", ",".join(e for e in members if e not in kept)


def _excerpt(text: str, length: int) -> str:
    return SURROGATE.sub("\ufffd", text[:length]) + ("…" if len(text) > length else "")


def _longest_key(text: str) -> int:
    return max((len(string[1]) for string in _STRING.finditer(text) if string[2]), default=0)


def _tell(each: Call, note: str) -> None:
    if each.results:
        each.results[0].add_note_once(note)


def _are_empty(arguments: Any) -> bool:
    """PHP writes an empty object as a list."""
    return (arguments.strip() if isinstance(arguments, str) else arguments) in (None, [], "", "null", "[]")


def _damaged(history: History) -> list[Call]:
    """Leaves out what belongs to another rule, even if that rule is switched off."""
    return [
        each
        for each in history.calls
        if not (each.sound or _are_empty(each.arguments) or mended_escapes(each.arguments))
    ]
