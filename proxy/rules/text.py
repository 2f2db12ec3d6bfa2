"""Text that is broken, is in parts, or holds what a server reads as its own control tokens."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import orjson

from proxy.codec import as_unicode, encode, to_text
from proxy.history.builders import assistant, call, calling, result, user
from proxy.history.content import is_text, join, joined_text, shortened, text_part, type_of, with_parts_edited
from proxy.history.history import History
from proxy.history.item import Item
from proxy.history.pieces import Piece, first_of_each
from proxy.history.records import Repair

from .recovery import mended_escapes
from .rule import PROBE_IDS, Cure, Guess, Options, Probe, Removal, option, rule

# Only the opening bracket is matched, also as some JSON writers escape it inside arguments.
_OPENS_A_TOKEN = re.compile(
    r"(?:<|\\u003[cC])(?=(\|[^\s<>|\\]{1,64}\||\uff5c[^<>\\]{1,64}\uff5c|__\w{1,64}__)"
    r"|(image|video|audio|(?:start|end)_of_\w{1,20}|\w{1,20}_soft_token|bos|eos)(?:>|\\u003[eE]))"
    r"|\[(?=(/?(?:INST|IMG|IMG_BREAK|IMG_END|AUDIO|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS|SYSTEM_PROMPT))\])"
)
_CHANNEL = "<|channel|>"
_ENDS_A_MESSAGE = re.compile(r"<\|(?:end|return|call|start)\|>")


@rule(
    "Text holds half a character: a lone surrogate or invalid UTF-8.",
    "message(s) with a broken character were mended",
    [user("Done \ud83d")],
    stage="read", local=True,
    cures=[
        Cure("DeepSeek", "messages[N].content: «unexpected end of hex escape»"),
        Cure("DeepSeek, Cerebras", "Invalid JSON: «lone leading surrogate» in hex escape"),
        Cure("Claude", "The request body is not valid JSON: «no low surrogate in string»"),
        Cure("llama-server", "[json.exception.parse_error.101] ... «invalid string: surrogate»"),
    ],
)  # fmt: skip
def invalid_unicode(history: History, _: Options) -> None:
    """Each broken character becomes U+FFFD, inside arguments too. Cutting text to a length is the usual cause."""
    if not history.hints.valid_unicode and not _is_plainly_valid(history.request):
        _mend_all_text(history)
    for each in history.calls:
        if not each.sound and (text := mended_escapes(each.arguments)):
            each.set_arguments(text)
            history.report(each)


def _mend_all_text(history: History) -> None:
    old, key = history.request, history.key
    if (new := as_unicode(old)) is old:
        return
    history.reread(new)
    for index, (before, after) in enumerate(zip(history.entries(old), history.entries(new), strict=True)):
        if after is not before and after != before:
            history.repairs.append(Repair(history.rule, index))
            if isinstance(before, dict) and after.get("content") is not before.get("content"):
                after.pop("api_content", None)  # which would win over the mended content
    if any(name != key and new.get(name) is not value for name, value in old.items()):
        history.report(None)


def _is_plainly_valid(value: Any) -> bool:
    try:
        orjson.dumps(value)
    except orjson.JSONEncodeError:
        return False
    return True


@rule(
    "Content is a list of text parts, and the provider takes only a string.",
    "list(s) of text parts were joined",
    [user([text_part("Read"), text_part("a.txt")])],
    stage="finish", everywhere=False, lossy=True, scope="model", local=True,
    guesses=[Guess(loses=("part.",))],
    probes=[
        Probe([user([text_part("probe-one")]), assistant([text_part("probe-two")]), user()], marks=("probe-one", "probe-two")),
        Probe([user(), calling(call(PROBE_IDS[0]), content=""), result(PROBE_IDS[0], [text_part("probe-one")])], marks=("probe-one",)),
    ],
    cures=[
        Cure("DeepSeek", "messages[N]: «invalid type: sequence, expected a string»", vague=True),
        Cure("Groq", "messages[N].«content must be a string»", also={"unsupported-media": True}),
    ],
)  # fmt: skip
def text_parts(history: History, _: Options) -> None:
    """The texts are joined with a blank line, and cache markers on them go. Content with any other part stays."""
    for item in history.of_kind("speech", "result"):
        if (item.kind == "result" or item.block is None) and (text := joined_text(item.content)) is not None:
            item.set_content(text)
            history.report(item)


@rule(
    "An assistant message holds gpt-oss's raw channel tags.",
    "message(s) were rid of channel tags",
    [user(), assistant("<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>Done."), user("Thanks")],
    stage="in place", everywhere=False, damage=True, lossy=True, local=True,
    guesses=[Guess(loses=True)],
    cures=[Cure("gpt-oss templates", "You have passed a message containing «<|channel|> tags in the» content field.", vague=True)],
)  # fmt: skip
def channel_tags(history: History, _: Options) -> None:
    """Only the final channel's text stays. If there is none, the text of all channels does. Tags that are merely quoted
    in a sentence are left to `special-token`."""
    for item in history.of_kind("speech"):
        if item.role == "assistant" and _edit_text(item, _final_channel):
            history.report(item)


def _final_channel(text: str) -> str:
    if not text.lstrip().startswith((_CHANNEL, "<|start|>")) or "<|message|>" not in text:
        return text
    messages = [piece.partition("<|message|>") for piece in text.split(_CHANNEL)[1:]]
    said = [(header.strip(), _ENDS_A_MESSAGE.split(body, 1)[0]) for header, _, body in messages]
    final = [body for header, body in said if header.startswith("final")]
    return str(join(final) or join(body for _, body in said) or "") if said else text


def _tokens_in(history: History) -> list[Piece]:
    texts = enumerate(encode(entry).decode("utf-8", "replace") for entry in history.entries(history.request))
    found = ((index, _token_name(each)) for index, text in texts for each in _OPENS_A_TOKEN.finditer(text))
    return first_of_each(special_token.name, found)


class SpecialTokenOptions(Options):
    only: Sequence[str] = option((), "The tokens to break up, each without its brackets. Empty means all.")


@rule(
    "Text quotes a special token, which the server reads as its own.",
    "message(s) with a special token were made plain text",
    [user(), calling(), result(content="The marker is <__media__>")],
    stage="finish", everywhere=False, damage=True, lossy=True, local=True,
    removal=Removal(r"token|marker", weight=0, find=_tokens_in),
    cures=[Cure("llama-server", "«Failed to tokenize prompt»", vague=True)],
)  # fmt: skip
def special_token(history: History, options: SpecialTokenOptions) -> None:
    """A space goes behind the token's opening bracket, in content, arguments and unsigned reasoning. It is a visible
    one, so that a model which copies the text into a file plants nothing that cannot be seen. After a refusal, only the
    tokens that the refused request held are broken up."""
    only = set(options.only)

    def edit(text: str) -> str:
        return _OPENS_A_TOKEN.sub(lambda at: at[0] + " " * (not only or _token_name(at) in only), text)

    for item in history.items:
        is_thought = item.kind == "reasoning" and not item.signature
        if item.edit_thought(edit) if is_thought else _edit_text(item, edit):
            history.report(item)
    for each in history.calls:
        if each.sound and (arguments := edit(text := each.arguments_text)) != text:
            each.set_arguments(arguments)
            history.report(each)


def _token_name(opening: re.Match[str]) -> str:
    return opening[1] or opening[2] or opening[3]


def _edit_text(holder: Item, edit: Callable[[str], str]) -> bool:
    """True if that changed any."""
    if changed := (new := _with_text_edited(old := holder.content, edit)) is not old:
        holder.set_content(new)
    return changed


def _with_text_edited(content: Any, edit: Callable[[str], str]) -> Any:
    """Pass its unsigned text through `edit`. The very same object if that changes none."""

    def edited(part: Any) -> Any:
        is_text = isinstance(part, dict) and isinstance(part.get("text"), str) and not part.get("signature")
        return {**part, "text": new} if is_text and (new := edit(part["text"])) != part["text"] else part

    if isinstance(content, str):
        return content if (text := edit(content)) == content else text
    return with_parts_edited(content, edited)


class OversizedTextOptions(Options):
    max_length: int = option(
        1024 * 1024, "The most characters in one text of a message, a result or the system prompt.", minimum=200
    )
    note: str = option(
        "[... {count} characters were left out here, because the provider takes no more ...]", "Stands for the middle."
    )
    results_only: bool = option(False, "Shorten only the results of tools. A guess always sets this.")


@rule(
    "One text is longer than the provider allows for a single value.",
    "oversized text(s) were shortened",
    [user(), calling(), result(content="Long. " * 40)],
    example_settings={"max_length": 200},
    stage="finish", everywhere=False, damage=True, lossy=True, local=True,
    guesses=[Guess({"max_length": each, "results_only": True}, loses=True) for each in (1024 * 1024, 256_000)],
    cures=[
        Cure("OpenAI", "Invalid 'messages[3].«content': string too long. Expected a string with maximum length N»", {"max_length": "N"}),
        Cure("OpenAI", "Invalid '«instructions': string too long. Expected a string with maximum length N»", {"max_length": "N"}),
        Cure("OpenAI", "Invalid '«input': string too long. Expected a string with maximum length N»", {"max_length": "N"}),
        Cure("OpenAI", "Invalid 'input[3].«output': string too long. Expected a string with maximum length N»", {"max_length": "N"}),
        Cure("OpenAI", "Invalid 'input[3].content[0].«text': string too long. Expected a string with maximum length N»", {"max_length": "N"}),
    ],
)  # fmt: skip
def oversized_text(history: History, options: OversizedTextOptions) -> None:
    """Its start and its end stay, and a note stands for the middle. The user's or the system's text is shortened only
    after an error that states the limit for one text."""
    shorten = partial(shortened, limit=options.max_length, note=options.note)
    for item in history.of_kind("result") if options.results_only else history.of_kind("speech", "result"):
        if _edit_text(item, shorten):
            history.report(item)
    if options.results_only:
        return
    if history.prompt_key and (prompt := _with_text_edited(history.prompt, shorten)) is not history.prompt:
        history.set(history.prompt_key, prompt)
        history.report(None)


@rule(
    "A part of a message has no `type`.",
    "message(s) with untyped parts were sent as text",
    [user([{"text": "Read a.txt"}])],
    stage="in place", everywhere=False, damage=True, local=True,
    guesses=[Guess()],
)  # fmt: skip
def untyped_part(history: History, _: Options) -> None:
    """One that has only a `text` gets the type. Any other becomes a text part that holds its JSON."""

    def typed(part: Any) -> Any:
        if type_of(part) or not isinstance(part, dict):
            return part
        return text_part(part["text"] if part.keys() == {"text"} and is_text(part["text"]) else to_text(part))

    for item in history.of_kind("speech"):
        if item.edit_parts(typed):
            history.report(item)
