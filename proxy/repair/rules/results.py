"""Tool results: one for each call, in a form that providers take."""

from itertools import takewhile

from ..builders import assistant, calling, result, user
from ..codec import to_text
from ..content import is_blank
from ..handles import Call, Result
from ..history import History
from ..rule import Setting, Settings, rule


@rule(
    "A tool result has no call.",
    "result(s) without a call were dropped or given to the likely call",
    [user(), assistant("Done."), result("gone"), user("Thanks")],
    settings={
        "uncertain": Setting(
            "[This result did not carry the id of this call, so it may belong to another.]",
            "Put in front of a result that is kept although its call is not certain.",
        )
    },
    lossy=True,
)
def orphan_result(history: History, settings: Settings) -> None:
    """If it stands by a call that no id answered, it becomes that call's result, marked as uncertain. If it follows a
    call that is written another way, it stays. Only a result that nothing could have asked for is dropped. It is not
    turned into user text, which would give tool output the user's authority."""
    for answer, likely in history.doubts.likely.items():
        history.report(answer)
        likely.link(answer)
        answer.set_call_id(likely.id)
        answer.add_note(settings["uncertain"])
    asked = history.doubts.asked_by
    history.drop([each for each in history.results() if not (each.owner or each in asked or each.stands_alone)])


@rule(
    "A call has more than one result.",
    "repeated result(s) were dropped or joined",
    [user(), calling(), result(), result()],
)
def duplicate_result(history: History, _: Settings) -> None:
    """Identical repeats are dropped, and differing results are joined."""
    repeats: list[Result] = []
    joined: list[Result] = []
    for each in history.calls:
        if len(each.results) < 2:
            continue
        distinct: dict[str, Result] = {}
        for answer in sorted(each.results, key=lambda answer: answer.sources):
            if distinct.setdefault(to_text(answer.content), answer) is not answer:
                repeats.append(answer)
        first, *others = distinct.values()
        for answer in others:
            history.report(answer)
        if others:
            history.join_results([first, *others])
        joined += others
        each.results = [first]
    history.drop(repeats)
    if joined:
        history.remove(joined)


@rule(
    "A tool result is null, or is data instead of text.",
    "result(s) were turned into text",
    [user(), calling(), result(content={"lines": 3})],
    settings={
        "no_output": Setting("(no output)", "Stands for a null or missing result."),
        "fill_blank": Setting(False, "Treat a blank result as a missing one."),
    },
)
def result_content(history: History, settings: Settings) -> None:
    """A null or missing result becomes a short "no output". An object, a number or a list of anything but
    content parts becomes its JSON text. In Messages a result needs no content, unless it is marked as an error."""
    for answer in history.results():
        content = answer.content
        if isinstance(content, str) and content and not content.isspace():
            continue
        mended = None if content is None else answer.sendable_content()
        if mended is None or ((settings["fill_blank"] or answer.needs_text) and is_blank(mended)):
            mended = settings["no_output"]
        if mended is not content:
            answer.set_content(mended)
            history.report(answer)


@rule(
    "A call has no result.",
    "missing result(s) were filled in with a note",
    [user(), calling(), user("Go on")],
    settings={
        "text": Setting(
            "[No result was recorded for this call, so its outcome is unknown. Check before repeating it.]",
            "The supplied result.",
        )
    },
)
def missing_result(history: History, settings: Settings) -> None:
    """A result is supplied. It claims neither failure nor a cause, because the call may well have run. In Responses,
    the answer to a shell or patch call has to state an outcome, so it gives a timeout or `failed` beside these words. A
    computer call, whose answer would be a screenshot, is dropped. An `async` call is left to be answered later."""
    unanswered, hints = [each for each in history.calls if not each.results], history.hints
    awaited = _final_calls(history) if hints.may_end_on_call else ()
    if unanswered := [each for each in unanswered if each not in awaited and each.client_id not in hints.answered]:
        history.supply_results(unanswered, settings["text"])


def _final_calls(history: History) -> set[Call]:
    """Those that nothing follows but other calls, or the rest of their own message."""
    steps = history.steps()[::-1]
    ending = takewhile(lambda step: (step.calls and steps[0].calls) or step.index == steps[0].index, steps)
    return {each for step in ending for each in step.calls}
