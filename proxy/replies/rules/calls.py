"""The rules for real calls that are cut, malformed or misnamed."""

import secrets

from proxy import codec
from proxy.history.ids import Ids
from proxy.history.values import Cursor, Unreadable, typed
from proxy.replies.answer import Answer, Asked, Part, whole
from proxy.rules.recovery import recover
from proxy.rules.tools import name_for_the_wire

from .rule import rule

CUT_CALL = "call_was_cut_off"


def fresh_id() -> str:
    return Ids().derive(secrets.token_hex(8))


def rename_back(answer: Answer, asked: Asked) -> bool:
    """Give tools that went up under another name their own back. That is no defect, and cannot be switched off."""
    unknown = [each for each in answer.calls if (each.namespace, each.name) not in asked.tools]
    originals = {name_for_the_wire(*each): each for each in asked.tools} if unknown else {}
    renamed = [each for each in unknown if not each.namespace and each.name in originals]
    for call in renamed:
        call.namespace, call.name = originals[call.name]
    return bool(renamed)


@rule(
    "A call was cut off before its arguments were complete.",
    "Raise the limit on the answer's length, or ask for the work in smaller steps.",
)
def cut_call(answer: Answer, asked: Asked) -> bool | None:
    """Some agents would run what there is. So it becomes a call of `call_was_cut_off`, a tool that no agent has, and
    the model gets the agent's error for that. The finish reason stays."""
    cut = [each for each in answer.calls if _is_cut(each, answer)]
    for call in cut:
        call.namespace, call.name, call.text, call.is_cut = "", CUT_CALL, "{}", True
    return bool(cut)


def _is_cut(call: Part, answer: Answer) -> bool:
    text = call.text
    may_be_cut = not answer.ended_normally and call is next(e for e in reversed(answer.parts) if not e.is_blank)
    if call.is_cut or call.is_fixed:
        return call.is_cut or (may_be_cut and call.raw.get("status") != "completed")
    if codec.is_json_object(text) or may_be_cut:
        return not codec.is_json_object(text)
    if "{" not in text or recover(text):
        return False
    for read in (Cursor.json, Cursor.literal):
        try:
            read(Cursor(text))
        except Unreadable as error:
            if error.position == len(text):
                return True
    return not text.rstrip().endswith("}")


@rule("A call's arguments are not a JSON object.")
def malformed_arguments(answer: Answer, _: Asked) -> bool | None:
    """They are rewritten if they have only one reading, as with a trailing comma, Python's quotes or double
    encoding."""
    broken = [
        e for e in _checked(answer) if e.text.strip() not in ("", "null") and not codec.is_json_object(whole(e.text))
    ]
    mended = [(call, text) for call in broken if (text := recover(whole(call.text)))]
    for call, text in mended:
        call.text = text
    return bool(mended) or (None if broken else False)


def _checked(answer: Answer) -> list[Part]:
    return [each for each in answer.calls if not (each.is_cut or each.is_fixed)]


@rule("The model called a tool that was not declared.")
def undeclared_tool(answer: Answer, asked: Asked) -> bool | None:
    """The name is corrected if it fits exactly one tool, apart from case, separators and a prefix such as
    `functions.`."""
    if asked.has_more_tools or not asked.tools:
        return False
    wrong = [each for each in answer.calls if not (each.is_cut or _is_declared(each, asked))]
    mended = [(call, tool) for call in wrong if (tool := asked.tools.find(f"{call.namespace}.{call.name}"))]
    mended = [(call, tool) for call, tool in mended if asked.may_call(tool[1])]
    for call, tool in mended:
        call.namespace, call.name = tool
    return bool(mended) or (None if wrong else False)


def _is_declared(call: Part, asked: Asked) -> bool:
    """Return whether the call's tool exists. OpenAI puts a tool that was loaded late in a namespace of its name."""
    return (call.namespace, call.name) in asked.tools or (
        call.namespace == call.name and ("", call.name) in asked.tools
    )


@rule("A number, a list or an object in a call's arguments came as a string.", stalls=False)
def argument_type(answer: Answer, asked: Asked) -> bool:
    """It is converted if the tool's schema forbids a string there, and the whole of it reads as what is allowed."""
    changed = False
    for call in _checked(answer):
        if (schema := asked.tools.get((call.namespace, call.name))) and codec.is_json_object(text := whole(call.text)):
            given = codec.load(text.encode())
            if (right := typed(given, schema)) != given:
                call.text, changed = codec.to_text(right), True
    return changed


@rule(
    "A call lacks its id, its index or its type, repeats its name, or has the id of another call in the reply.",
    stalls=False,
)
def incomplete_call(answer: Answer, asked: Asked) -> bool:
    """It is written as the API wants it. Ids stay as they are in a conversation that the provider stores."""
    changed, taken = any(each.is_incomplete for each in answer.calls), {""}
    for call in () if asked.is_stored else answer.calls:
        if call.id in taken:
            call.id, changed = fresh_id(), True
        taken.add(call.id)
    return changed


@rule("The finish reason is missing, or does not fit the content.", stalls=False)
def finish_reason(answer: Answer, asked: Asked) -> bool:
    """It is made to say whether there are calls. A missing one is supplied only for whole calls. The token limit and a
    filter's verdict always stay."""
    calls, is_fine = answer.calls, asked.is_forced and answer.finish == "stop"  # as OpenAI ends a forced call
    if (
        not answer.ended_normally
        or (calls and is_fine)
        or any(each.is_cut for each in calls)
        or not (calls or answer.finish)
    ):
        return False
    given, answer.finish = answer.finish, "calls" if calls else "stop"
    return given != answer.finish
