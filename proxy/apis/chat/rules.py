"""The rules that concern the wire form of chat."""

from collections.abc import Mapping
from typing import Any

from proxy import codec
from proxy.codec import Json, has_more_values, is_json_object
from proxy.history.builders import assistant, call, calling, result, user
from proxy.history.content import (
    is_blank,
    join,
    listed,
    plain_text,
    text_part,
    type_of,
    with_parts_edited,
    without_keys,
)
from proxy.history.ids import SIGNATURE_MARK, Ids
from proxy.rules import calls, keys, reasoning
from proxy.rules.rule import PROBE_IDS, Cure, Guess, Options, Probe, option, rule, same_as
from proxy.rules.tools import plain_name

from .call_lists import STRAY_KEYS
from .items import (
    PREFILL_MARKS,
    SKIP_SIGNATURE,
    ChatCall,
    ChatMessage,
    google_signature,
    is_signed_block,
    is_thinking_part,
)
from .request import ChatHistory

# Removing one of these would lose the conversation itself, whatever an error text says.
_ESSENTIAL = {
    "message": {"role", "content", "tool_calls"},
    "call": {"id", "type", "function", "custom"},
    "part": {"type", "text"},
}


@rule(
    "`tool_calls` is empty, or is one call instead of a list.",
    "misshapen list(s) of calls were put right",
    [user(), assistant("Done.", tool_calls=[]), user("Thanks")],
    stage="in place", local=True,
    cures=[Cure("DeepSeek", "Invalid 'messages[N].«tool_calls': empty array». Expected an array with minimum length 1, but got an empty array instead.")],
)  # fmt: skip
def empty_tool_calls(history: ChatHistory, _: Options) -> None:
    """A `tool_calls` of `[]`, `null`, `false` or `""` is removed. A single call becomes a list of one."""
    for message, made in history.messages():
        given = message.raw.get("tool_calls", ...)
        if made and isinstance(given, dict):
            message.listed = None
            history.report(message)
        elif not made and given is not ... and (not given or (message.role == "assistant" and not message.junk)):
            message.remove_keys(("tool_calls",))
            history.report(message, harmless=given is None)  # SDKs write null on every plain reply


@same_as(calls.malformed_call, local=True)
def malformed_call(history: ChatHistory, options: calls.MalformedCallOptions) -> None:
    """A call's `type` is supplied too, and null keys that llama-server refuses are removed. An entry that holds
    nothing goes. Any other that cannot be read as a call, such as the text `f(x=1)`, becomes the arguments of one, or its
    name if it is one word. So it keeps its result. `custom` calls stay as they are."""
    for message, _ in history.messages():
        raw = message.raw
        if message.is_misshapen:
            message.is_misshapen, message.junk, message.listed = False, (), None
            history.report(message)
        for key in options.null_keys:
            # A result's null id is for missing-call-id or orphan-result to count.
            if key in raw and raw[key] is None and (message.role, key) != ("tool", "tool_call_id"):
                message.remove_keys((key,))
                history.report(message, harmless=True)
    for each in history.calls:
        before = each.item.raw
        is_whole = each.name and before.get("type") == "function" and "arguments" not in before
        if is_whole and isinstance(function := before.get("function"), dict) and function.get("name"):
            continue
        if each.results or not each.is_hollow:
            _complete(each, options)
            if each.raw is not before:
                history.report(each)
    calls.malformed_call.apply(history, options)


def _complete(each: ChatCall, options: calls.MalformedCallOptions) -> None:
    kind = each.raw.get("type")
    if not isinstance(kind, str) or is_blank(kind):
        kind = "custom" if each.function is None and each.raw.get("custom") else "function"
        each.item.set("type", kind)
    if each.function is None:
        if kind != "function":
            return
        each.update_function(**_function_from(each.raw.get("function")))
    # The name and arguments may stand on the call itself.
    function = each.function or {}
    for key, spellings in STRAY_KEYS.items():
        if not function.get(key) and (stray := next((name for name in spellings if name in each.raw), None)):
            each.update_function(**{key: each.raw[stray]})
            each.item.remove_keys((stray,))
    if not (each.function and each.name):
        each.set_name(calls.name_for(each, options))


def _function_from(value: object) -> Json:
    """The function may have been stored as its JSON text, or as its name alone."""
    if not isinstance(value, str):
        return {}
    if is_json_object(value) and not has_more_values(value):
        return dict(codec.load(value.encode()))
    return {"arguments": value} if value.lstrip().startswith("{") else {"name": value}


class CallContentOptions(Options):
    value: str | None = option(None, 'What blank content becomes: `null` or `""`.', choices=(None, ""))


@rule(
    "Content beside calls is blank in a way that the provider refuses.",
    "blank content(s) beside a call were rewritten",
    [user(), calling(content=""), result()],
    stage="finish", everywhere=False, scope="model", local=True,
    guesses=[
        Guess({"value": None}, risky=True),
        Guess({"value": ""}, risky=True),
    ],
    probes=[Probe([user(), calling(call(PROBE_IDS[0])), result(PROBE_IDS[0])], {"value": ""})],
    cures=[
        Cure("OpenAI", "Invalid value for «'content': expected a string, got null».", {"value": ""}, {"reasoning-only": {"action": "keep"}}),
        Cure("Ollama", "«invalid message content type: <nil>»", {"value": ""}, {"reasoning-only": {"action": "keep"}}),
    ],
)  # fmt: skip
def call_content(history: ChatHistory, options: CallContentOptions) -> None:
    """Blank content beside calls becomes `null` or `""`, as set. Some providers refuse one and some the other, so no
    profile switches this on."""
    for message, made in history.messages():
        if made and is_blank(message.content) and message.content != options.value:
            message.set_content(options.value)
            history.report(message)


@rule(
    "Reasoning is a `thinking` part of the content, which the provider does not know.",
    "turn(s) with a thinking part were rewritten",
    [user(), assistant([{"type": "thinking", "thinking": "Hm."}, text_part("Done.")]), user("Thanks")],
    stage="in place", everywhere=False, scope="model", local=True,
    guesses=[Guess()],
    cures=[Cure("DeepSeek", "messages[N]: «unknown variant `thinking`», expected `text`")],
)  # fmt: skip
def thinking_part(history: ChatHistory, _: Options) -> None:
    """Its text moves to `reasoning_content`. A signed part also moves, as it is, to `thinking_blocks`."""
    for message, made in history.editing():
        if message.role == "assistant" and (found := list(filter(is_thinking_part, listed(message.content)))):
            own, blocks = message.raw.get("reasoning_content"), message.raw.get("thinking_blocks")
            texts = [plain_text(part.get("thinking", part.get("text"))) for part in found]
            if text := join(dict.fromkeys([plain_text(own), *texts])):
                message.set("reasoning_content", text)
            if (signed := list(filter(is_signed_block, found))) and is_blank(blocks):
                message.set("thinking_blocks", signed)
            message.remove_parts(is_thinking_part, bool(made))
            history.report(message)


@rule(
    "Reasoning is only in `reasoning_content`, and the server reads only `reasoning`.",
    "turn(s) with reasoning were given the key that the server reads",
    [user(), {**calling(), "reasoning_content": "Hm."}, result()],
    stage="finish", everywhere=False, local=True,
)  # fmt: skip
def reasoning_key(history: ChatHistory, _: Options) -> None:
    """It is copied to `reasoning`. Ollama and some versions of vLLM would otherwise drop it without a word."""
    for item in history.items:
        text = item.message_keys.get("reasoning_content") if item.kind == "reasoning" else None
        if isinstance(text, str) and not is_blank(text) and is_blank(item.message_keys.get("reasoning")):
            item.message.set("reasoning", text)
            history.report(item)


@same_as(reasoning.hollow_reasoning, local=True)
def hollow_reasoning(history: ChatHistory, _: Options) -> None:
    """This is an entry of `reasoning_details`."""
    for message, _made in history.editing():
        if message.role == "assistant" and message.remove_details(_is_hollow):
            history.report(message)


def _is_hollow(detail: Any) -> bool:
    return type_of(detail) == "reasoning.encrypted" and not detail.get("data")


class MissingSignatureOptions(Options):
    value: str = option(SKIP_SIGNATURE, "The value that Gemini documents for this.")


@rule(
    "A turn's first call lacks Gemini's thought signature.",
    "call(s) were given a stand-in signature",
    [user(), calling(), result()],
    stage="finish", everywhere=False, scope="options", local=True,
    guesses=[Guess(risky=True)],
    cures=[
        Cure("Gemini", "Function call is «missing a thought_signature» in functionCall parts."),
        Cure("Gemini", "Function call `X` in the `N.` content block is «missing a `thought_signature`»."),
    ],
)  # fmt: skip
def missing_signature(history: ChatHistory, options: MissingSignatureOptions) -> None:
    """The skip value is added to each turn's first call. Old turns get it too, so that the cached prefix holds. Real
    signatures are kept."""
    for first in (made[0] for _, made in history.messages() if made):
        if google_signature(first.raw) or SIGNATURE_MARK in (first.id or ""):
            continue
        extra = _as_object(first.raw.get("extra_content"))
        google = {**_as_object(extra.get("google")), "thought_signature": options.value}
        first.item.set("extra_content", {**extra, "google": google})
        history.report(first)


def _as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


@same_as(keys.unsupported_field, local=True)
def unsupported_field(history: ChatHistory, options: keys.UnsupportedFieldOptions) -> None:
    """A key can be renamed instead. The text of a `refusal` moves into the content, and a prefill mark stays only on
    the final message."""
    refused_in = _Refusals(options)
    for message, made in history.editing():
        before = message.raw
        if options.rename:
            _rename(message, options.rename)
        refused = refused_in(message.raw, message.role or "")
        if not (message.raw.keys().isdisjoint(PREFILL_MARKS) or history.is_prefill(message)):
            refused = [*refused, *(mark for mark in PREFILL_MARKS if message.raw.get(mark))]
        if refused:
            if "refusal" in refused and not is_blank(message.raw["refusal"]):
                message.set_content(join([message.content, message.raw["refusal"]]))
            message.remove_keys(refused)
        if isinstance(content := message.raw.get("content"), list):
            message.set_content(with_parts_edited(content, refused_in.without_on_a_part))
        if message.raw is not before:
            history.report(message)
        for each in made:
            if on_call := refused_in(each.raw, "call"):
                each.item.remove_keys(on_call)
                history.report(each)


def _rename(message: ChatMessage, renames: Mapping[str, str]) -> None:
    for old, new in renames.items():
        if old in message.raw and old not in _ESSENTIAL["message"]:
            if is_blank(message.raw.get(new)) and not is_blank(message.raw[old]):
                message.set(new, message.raw[old])
            message.remove_keys((old,))


class _Refusals:
    """Most messages have the same keys, so each set of them is judged once."""

    def __init__(self, options: keys.UnsupportedFieldOptions) -> None:
        self._remove, self._allow = options.remove, options.allow
        self._judged: dict[tuple[str, ...], list[str]] = {}

    def __call__(self, holder: Json, place: str) -> list[str]:
        if (keys := self._judged.get(shape := (place, *holder))) is None:
            self._judged[shape] = keys = [key for key in holder if self._is_refused(key, place)]
        return keys and [key for key in keys if not self._is_needed(holder, key, place)]

    def without_on_a_part(self, part: Any) -> Any:
        return without_keys(part, self(part, "part")) if isinstance(part, dict) else part

    def _is_refused(self, key: str, place: str) -> bool:
        essential = _ESSENTIAL[place if place in ("call", "part") else "message"]
        if key in essential or (place, key) == ("tool", "tool_call_id"):
            return False
        return self._is_named(key, place) or key not in self._allow.get(place, (key,))

    def _is_named(self, key: str, place: str) -> bool:
        return f"{place}.{key}" in self._remove or (key in self._remove and place not in ("call", "part"))

    def _is_needed(self, holder: Json, key: str, place: str) -> bool:
        if key == "function_call" and holder[key] and not self._is_named(key, place):
            return True
        return place == "part" and key == holder.get("type")


@rule(
    "A result has no `name`, which the provider demands.",
    "result(s) were given the name of their tool",
    [user(), calling(), result()],
    stage="finish", everywhere=False, scope="model", local=True,
    guesses=[Guess(risky=True)],
    cures=[Cure("Gemini", "contents[2].parts[0].«function_response.name: Name cannot be empty».")],
)  # fmt: skip
def result_name(history: ChatHistory, _: Options) -> None:
    """It takes its call's name."""
    for each in history.calls:
        for answer in each.results:
            if each.name and is_blank(answer.tool_name):
                answer.set("name", each.name)
                history.report(answer)


@rule(
    "A speaker's `name` has characters, or a length, that the provider refuses.",
    "speaker name(s) were rewritten",
    [user(), assistant("I vote yes.", name="First Speaker"), user("And you?")],
    stage="finish", everywhere=False, scope="model", local=True,
    guesses=[Guess()],
    cures=[
        Cure("OpenAI", "Invalid 'messages[N«].name': string does not match pattern». Expected a string that matches the pattern '^[a-zA-Z0-9_-]+$'.", also={"tool-name-format": True}),
        Cure("OpenAI", "Invalid 'messages[N«].name': string too long»."),
    ],
)  # fmt: skip
def speaker_name(history: ChatHistory, _: Options) -> None:
    """Anything but letters, digits, `_` and `-` becomes `_`. A name of which little would be left, as in another script,
    gets a digest too, so that speakers stay apart."""
    for message, _made in history.messages():
        name = message.raw.get("name")
        if message.role != "tool" and isinstance(name, str) and (plain := plain_name(name)) != name:
            is_lost = not name.isascii() or len(name) > len(plain)
            message.set("name", f"{plain[:54]}_{Ids().derive(name)}" if is_lost else plain)
            history.report(message)
