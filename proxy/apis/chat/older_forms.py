"""Forms of OpenAI's own that other servers refuse, or leave out of the prompt without an error."""

from itertools import takewhile
from typing import Any, cast

from proxy.history.builders import assistant, calling, user
from proxy.history.content import is_blank, join, plain_text, read_id, text_of, text_part, type_of
from proxy.history.item import Call
from proxy.history.text_calls import TextCall
from proxy.rules.rule import Clue, Cure, Options, rule

from .items import ChatItem
from .request import ChatHistory

_LEGACY = assistant(None, function_call={"name": "read", "arguments": "{}"})


@rule(
    "A call is a legacy `function_call`, whose result has the role `function`.",
    "legacy call(s) were rewritten",
    [user(), _LEGACY, {"role": "function", "name": "read", "content": "hello"}],
    stage="in place", everywhere=False, scope="model", local=True,
    clues=[Clue(r"function|\brole")],
    cures=[Cure("DeepSeek", "messages[N].role: «unknown variant `function`», expected one of `system`, `user`, `assistant`, `tool`")],
)  # fmt: skip
def legacy_call(history: ChatHistory, _: Options) -> None:
    """They become an entry of `tool_calls` and a message with the role `tool`."""
    if not [item for item in history.items if item.role == "assistant" and item.message_keys.get("function_call")]:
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
            answer.set_role("tool")
            answer.kind = "result"
            made.call.link(answer)
            history.unpaired.asked_by.pop(answer, None)
    history.set_turns(turns)
    history.list_calls()


@rule(
    "A result for an entry of `tool_calls` has the legacy role `function`.",
    "result(s) were given the role `tool`",
    [user(), calling(), {"role": "function", "name": "read", "content": "hello"}],
    stage="read", local=True,
)  # fmt: skip
def legacy_result(history: ChatHistory, _: Options) -> None:
    """If it follows a call of its name that has no other result there, it gets the role `tool` and that call's id."""
    if not [item for item in history.items if item.role == "function"]:
        return
    for turn in history.turns():
        if any(item.message_keys.get("function_call") for item in turn.said):
            continue
        behind = list(takewhile(lambda item: item.role in ("tool", "function"), (*turn.results, *turn.rest)))
        answered = {read_id(item.call_id) for item in behind if item.role == "tool"}
        ids = {item.call.id for item in turn.said if item.call and item.call.id}
        waiting: dict[str | None, list[Call]] = {}  # by name, the next to answer last
        for each in (item.call for item in reversed(turn.said) if item.call and item.call.id not in answered):
            waiting.setdefault(each.name, []).append(each)
        for item in behind:
            if item.role == "function" and (named := waiting.get(text_of(item.tool_name))):
                if (call_id := named.pop().id) and read_id(item.call_id) not in ids:
                    item.set_call_id(call_id)
                item.set_role("tool")
                item.kind = "result"
                history.report(item)


@rule(
    "An answer is stored as a `refusal`, in a key or a part that the server does not read.",
    "refusal(s) by the model were sent as plain text",
    [user(), assistant(None, refusal="I cannot help with that."), user("Why not?")],
    stage="in place", everywhere=False, scope="model", local=True,
    clues=[Clue(r"refusal|content")],
)  # fmt: skip
def unread_refusal(history: ChatHistory, _: Options) -> None:
    """Its words become the answer's text."""

    def as_text(part: Any) -> Any:
        return text_part(text_of(part.get("refusal"))) if type_of(part) == "refusal" else part

    for item in history.items:
        if item.role == "assistant" and item.kind == "speech":
            before = item.raw
            item.edit_parts(as_text)
            if not is_blank(words := text_of(before.get("refusal"))) and words not in plain_text(item.content):
                item.set_content(join([item.content, words]))
                item.remove_keys(("refusal",))
            if item.raw is not before:
                history.report(item)
