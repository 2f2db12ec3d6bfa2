"""Forms of OpenAI's own that other servers refuse, or leave out of the prompt without an error."""

from itertools import takewhile
from typing import Any, cast

from proxy.codec import to_text
from proxy.history.builders import assistant, calling, user
from proxy.history.content import dig, is_blank, join, plain_text, read_id, text_of, text_part, type_of, without_keys
from proxy.history.item import Call, Item
from proxy.history.text_calls import TextCall
from proxy.rules import calls
from proxy.rules.rule import Cure, Guess, Options, rule, same_as

from .items import ChatItem
from .request import ChatHistory

_LEGACY = assistant(None, function_call={"name": "read", "arguments": "{}"})


@rule(
    "A call is a legacy `function_call`, whose result has the role `function`.",
    "legacy call(s) were rewritten",
    [user(), _LEGACY, {"role": "function", "name": "read", "content": "hello"}],
    stage="in place", everywhere=False, scope="model", local=True,
    guesses=[Guess()],
    cures=[Cure("DeepSeek", "messages[N].role: «unknown variant `function`», expected one of `system`, `user`, `assistant`, `tool`")],
)  # fmt: skip
def legacy_call(history: ChatHistory, _: Options) -> None:
    """They become an entry of `tool_calls` and a message with the role `tool`. Such a result that has no call is given
    one, without arguments."""
    if not [item for item in history.items if item.role == "function" or item.message_keys.get("function_call")]:
        return
    turns = history.turns()
    for turn in turns:
        if not (turn.said and isinstance(legacy := turn.said[0].message_keys.get("function_call"), dict)):
            continue
        message, old = cast(ChatItem, turn.said[0]).message, TextCall.of(legacy)
        unowned = (each for each in (*turn.results, *turn.rest) if each.role in ("tool", "function") and not each.owner)
        answer = next(unowned, None)
        # Some clients write a call in both forms.
        made = next((item for item in turn.said if item.call and item.call.name == old.name), None)
        if made and not (answer and answer.role == "function"):
            continue
        history.report(turn.said[0])
        message.remove_keys(("function_call",))
        if made is None:
            history.add_calls(turn.said, [made := history.new_call(old, message)])
        if answer and made.call:
            _make_result(answer)
            made.call.link(answer)
            history.unpaired.asked_by.pop(answer, None)
    history.set_turns(turns)
    history.items = [each for item in history.items for each in _with_a_call(history, item)]
    history.list_calls()


def _with_a_call(history: ChatHistory, item: ChatItem) -> list[ChatItem]:
    if item.role != "function":
        return [item]
    made = history.new_call(TextCall("", text_of(item.tool_name), "{}"), history.speech("assistant", None))
    _make_result(item)
    cast(Call, made.call).link(item)
    history.report(item)
    return [cast(ChatItem, made), item]


def _make_result(item: Item) -> None:
    item.set_role("tool")
    item.kind = "result"


@rule(
    "A result for an entry of `tool_calls` has the legacy role `function`.",
    "result(s) were given the role `tool`",
    [user(), calling(), {"role": "function", "name": "read", "content": "hello"}],
    stage="read", local=True,
)  # fmt: skip
def legacy_result(history: ChatHistory, _: Options) -> None:
    """It gets the role `tool`, if the turn that it follows has too few results. It is then paired like any other."""
    if not [item for item in history.items if item.role == "function"]:
        return
    results = 0  # up to the next turn with calls
    for turn in reversed(history.turns()):
        results += sum(item.role == "tool" for item in turn)
        if not (ids := [item.call.id for item in turn.said if item.call]):
            continue
        lacking, results, known = max(0, len(ids) - results), 0, set(ids)
        if any(item.message_keys.get("function_call") for item in turn.said):
            continue
        behind = takewhile(lambda item: item.role in ("tool", "function"), (*turn.results, *turn.rest))
        for item in [item for item in behind if item.role == "function"][:lacking]:
            if read_id(item.call_id) not in known:
                item.remove_keys(("tool_call_id",))
            _make_result(item)
            history.report(item)


@rule(
    "An answer is stored as a `refusal` or as an audio transcript, which the server does not read.",
    "refusal(s) or spoken answer(s) were sent as plain text",
    [user(), assistant(None, refusal="I cannot help with that."), user("Why not?")],
    stage="in place", everywhere=False, scope="model", local=True,
    guesses=[Guess()],
)  # fmt: skip
def unread_refusal(history: ChatHistory, _: Options) -> None:
    """Its words become the answer's text."""

    def as_text(part: Any) -> Any:
        return text_part(text_of(part.get("refusal"))) if type_of(part) == "refusal" else part

    for item in history.items:
        if item.role == "assistant" and item.kind == "speech":
            before = item.raw
            item.edit_parts(as_text)
            for key, given in (("refusal", before.get("refusal")), ("audio", dig(before, "audio", "transcript"))):
                if not is_blank(words := text_of(given)) and words not in plain_text(item.content):
                    item.set_content(join([item.content, words]))
                    item.remove_keys((key,))
            if item.raw is not before:
                history.report(item)


@same_as(calls.custom_call, local=True)
def custom_call(history: ChatHistory, _: Options) -> None:
    for each in history.calls:
        if each.function is None and isinstance(custom := each.raw.get("custom"), dict):
            each.item.remove_keys(("custom",))
            each.item.set("type", "function")
            each.update_function(name=each.name or "custom", arguments=to_text(without_keys(custom, ("name",))))
            history.report(each)
