"""The rules for calls that a model wrote as text."""

from proxy import codec
from proxy.replies.answer import Answer, Asked, Part
from proxy.replies.written.finding import after_thought
from proxy.replies.written.verdict import holds_a_possible_call, may_hold_a_call, meant_calls

from .calls import fresh_id
from .rule import rule


def may_have_a_call_in_text(answer: Answer, asked: Asked) -> bool:
    """Return whether these rules could find anything. They then need the request's schemas and messages."""
    if answer.calls or not (answer.ended_normally and asked.tools):
        return False
    return may_hold_a_call(_all_of(answer, "text" if answer.has_output else "reasoning"), asked)


@rule("The model wrote a call as text.")
def call_in_text(answer: Answer, asked: Asked) -> bool | None:
    """It becomes a real call, and its values get the types of the tool's schema. The reply has to be nothing but calls,
    or to end in calls that are in a model's markup and not shown as an example. A call needs its required arguments,
    and one that is repeated is made once. It stays text beside a real call, and if the request holds the same call."""
    said = [each for each in answer.parts if not each.is_blank]
    return bool(said) and said[-1].kind == "text" and _promote(said[-1], answer, asked)


@rule("The model wrote a call inside its reasoning, and nothing else.")
def call_in_reasoning(answer: Answer, asked: Asked) -> bool | None:
    """It becomes a real call, under the guards of `call-in-text`. The reasoning stays as it is."""
    thoughts = [each for each in answer.parts if not each.is_blank]
    return bool(thoughts) and not answer.has_output and bool(_promote(thoughts[-1], answer, asked))


@rule(
    "The reply has something that looks like a call, but may only be shown, or is not whole.",
    "If the model meant to call a tool, tell the agent to go on. If this is frequent, check the chat template.",
)
def possible_call(answer: Answer, asked: Asked) -> bool | None:
    """This is only reported, and the text stays text."""
    if not may_have_a_call_in_text(answer, asked):
        return False
    text = _all_of(answer, "text")
    return None if holds_a_possible_call(text[after_thought(text) :], asked) and not meant_calls(text, asked) else False


def _all_of(answer: Answer, kind: str) -> str:
    return "".join(each.text for each in answer.parts if each.kind == kind)


def _promote(part: Part, answer: Answer, asked: Asked) -> bool | None:
    said, text = _all_of(answer, part.kind), part.text
    if not (may_have_a_call_in_text(answer, asked) and (meant := meant_calls(said, asked))):
        return False
    start = meant.start - said.rfind(text)
    is_allowed = all(asked.tools[tool] is not False and asked.may_call(tool[1]) for tool, _ in meant.calls)
    is_out = asked.has_prefill or (part.kind == "text" and (part.is_fixed or part.sent > start))
    if not is_allowed or is_out or asked.is_stored or answer.is_stored or (asked.one_call and meant.calls[1:]):
        return None
    for tool, arguments in meant.calls:
        call = answer.new("call", {})
        call.id, (call.namespace, call.name), call.text = fresh_id(), tool, codec.to_text(arguments)
    part.is_looping = False  # The same call many times over has become one.
    if part.kind == "text":
        part.text = text[:start] if text[:start].strip() else text[: part.sent]
        if part.place is None and not part.length:
            answer.parts.remove(part)
    answer.finish = "calls"
    return True
