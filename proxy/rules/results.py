"""Tool results: one for each call, straight behind it, in a form that providers take."""

import re
from collections.abc import Callable
from itertools import groupby, pairwise, takewhile
from typing import Any

from proxy.codec import to_text
from proxy.history.builders import call, calling, result, user
from proxy.history.content import is_blank, is_image, listed, plain_text, text_part
from proxy.history.history import History
from proxy.history.item import Call, Item, Turn

from .rule import Cure, Guess, Options, option, rule

_IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
_CONTENT_KEYS = ("content", "output", "result", "response", "text")


class OrphanResultOptions(Options):
    uncertain: str = option(
        "[This result did not carry the id of this call, so it may belong to another.]",
        "Put in front of a result that is kept although its call is not certain.",
    )


@rule(
    "A tool result has no call.",
    "result(s) without a call were {given to the likely call|dropped}",
    [user(), result("gone"), user("Go on")],
    stage="in place", lossy=True, local=True,
    cures=[
        Cure("DeepSeek", "Messages with «role 'tool' must be a response to a» preceding message with 'tool_calls'", also={"foreign-call": True}),
        Cure("Claude", "«unexpected `tool_use_id` found» in `tool_result` blocks", also={"foreign-call": True}),
        Cure("MiniMax", "«tool result's tool id»(X) not found (2013)", also={"foreign-call": True}),
        Cure("Mistral", "«Unexpected role 'tool' after» role 'user'", also={"foreign-call": True}),
        Cure("Mistral", "«Unexpected tool call id» X in tool results", also={"foreign-call": True}),
        Cure("Gemini", "«function_response.name: Name cannot be empty».", also={"foreign-call": True}),
        Cure("llama-server", "«Message has tool role, but there was no previous assistant» message with a tool call!", also={"foreign-call": True}),
    ],
)  # fmt: skip
def orphan_result(history: History, options: OrphanResultOptions) -> None:
    """If it stands by a call that no id answered, it becomes that call's result, marked as uncertain. If it follows a
    call that is written another way, it stays. Only a result that nothing could have asked for is dropped. It is not
    turned into user text, which would give tool output the user's authority."""
    for answer, likely in history.unpaired.likely.items():
        if history.must_leave(answer):
            continue
        history.report(answer)
        likely.link(answer)
        if answer.call_id != likely.id:
            answer.set_call_id(likely.id)
        answer.add_note(options.uncertain)
    asked = history.unpaired.asked_by
    if asked:  # the reasoning that held the call may have been removed
        thinkers = {item.message for item in history.of_kind("reasoning")}
        asked = {answer: by for answer, by in asked.items() if by.kind != "reasoning" or by.message in thinkers}
    unowned = [each for each in history.of_kind("result") if not (each.owner or each in asked or each.loose)]
    if orphans := [each for each in unowned if not history.must_leave(each)]:
        history.drop(orphans)


@rule(
    "A call has more than one result.",
    "repeated result(s) were {joined|dropped}",
    [user(), calling(), result(), result()],
    stage="in place", local=True,
    cures=[Cure("Claude", "«each tool_use must have a single result». Found multiple tool_result blocks with id: X")],
)  # fmt: skip
def duplicate_result(history: History, _: Options) -> None:
    """Identical repeats are dropped, and differing results are joined."""
    repeats: list[Item] = []
    joined: list[Item] = []
    for each in history.calls:
        if len(each.results) < 2:
            continue
        distinct: dict[str, Item] = {}
        for answer in sorted(each.results, key=lambda answer: (answer.sources, answer.block or 0)):
            if distinct.setdefault(to_text(answer.content), answer) is not answer:
                repeats.append(answer)
        first, *others = distinct.values()
        for answer in others:
            history.report(answer)
        if others:
            history.join_results([first, *others])
        joined += others
        each.results = [first]
    if repeats:
        history.drop(repeats)
    if joined:
        history.remove(joined)


class ResultContentOptions(Options):
    no_output: str = option("(no output)", "Stands for a null or missing result.")
    fill_blank: bool = option(False, "Treat a blank result as a missing one.")


@rule(
    "A tool result is null, or is data instead of text.",
    "result(s) were turned into text",
    [user(), calling(), result(content={"lines": 3})],
    stage="in place", local=True,
    cures=[
        Cure("Claude", "«content cannot be empty if» is_error is true", {"fill_blank": True}),
        Cure("OpenAI", "Missing required parameter: 'messages[N].«content[N].type'»", also={"untyped-part": True}),
        Cure("llama-server", "«Expected 'content' to be a string or an array»"),
    ],
)  # fmt: skip
def result_content(history: History, options: ResultContentOptions) -> None:
    """A null or missing result becomes a short "no output". An object, a number or a list of anything but content parts
    becomes its JSON text. One that stands under another key, such as `result`, moves to the right one. In Messages
    a result needs no content, unless it is marked as an error."""
    for answer in history.of_kind("result"):
        content = answer.content
        if (isinstance(content, str) and content and not content.isspace()) or history.must_leave(answer):
            continue
        if stray := stray_key(answer):
            answer.set_content(answer.raw[stray])
            answer.remove_keys((stray,))
        mended = None if answer.content is None else answer.sendable_content()
        if mended is None or ((options.fill_blank or answer.needs_text) and is_blank(mended)):
            mended = options.no_output
        if mended is not content:
            answer.set_content(mended)
            history.report(answer)


def stray_key(answer: Item) -> str | None:
    """The key that holds this result, if its own holds nothing."""
    keys = _CONTENT_KEYS if answer.content is None else ()
    return next((key for key in keys if answer.raw.get(key) not in (None, "")), None)


_SEE_BELOW = "[Any result of this call is in the user's message that follows.]"
# Cline writes `[read_file for 'a'] Result:`, and others use a tag or a label.
RESULT_IN_TEXT = re.compile(
    r"\s*+(?:[<\[]?(?:(?:tool|function)[_ ](?:response|result|output)s?|observation)[>\]:]|\[\w.{0,5000}?\] Result:)",
    re.IGNORECASE | re.DOTALL,
)


def has_results_in_text(turn: Turn) -> bool:
    """Return whether the user's message behind the calls holds results as text."""
    said = (each.content for each in turn.rest if each.role == "user")
    texts = (plain_text([part]) if isinstance(part, dict) else part for each in said for part in listed(each) or [each])
    return any(isinstance(text, str) and RESULT_IN_TEXT.match(text) for text in texts)


class MissingResultOptions(Options):
    text: str = option(
        "[No result was recorded for this call, so its outcome is unknown. Check before repeating it.]",
        "The supplied result.",
    )


@rule(
    "A call has no result.",
    "missing result(s) were filled in with a note",
    [user(), calling(), user("Go on")],
    stage="structure", local=True,
    cures=[
        Cure("OpenAI, Kimi, Copilot, DeepSeek", "An assistant message with «'tool_calls' must be followed by tool messages» responding to each 'tool_call_id'."),
        Cure("Claude", "«`tool_use` ids were found without `tool_result`» blocks immediately after"),
        Cure("Gemini", "Please ensure that the «number of function response parts is equal» to the number of function call parts of the function call turn."),
        Cure("Mistral", "«Not the same number of function calls and responses»"),
        Cure("llama-server", "«Cannot continue an assistant message that contains tool calls»."),
    ],
)  # fmt: skip
def missing_result(history: History, options: MissingResultOptions) -> None:
    """A result is supplied. It claims neither failure nor a cause, because the call may well have run. If the
    user's next message holds results as text, it points there. In Responses,
    the answer to a shell or patch call has to state an outcome, so it gives a timeout or `failed` beside these words. A
    computer call, whose answer would be a screenshot, is dropped. An `async` call is left to be answered later. In
    Messages, a call in front of a `fallback` block is dropped, since its model declined and it never ran."""
    unanswered, hints = [each for each in history.calls if not each.results and each.wants_result], history.hints
    if not unanswered:
        return
    turns, unanswerable = history.turns(), []
    awaited = _final_calls(turns) if hints.may_end_on_call else ()
    wanted = {each for each in unanswered if each not in awaited and each.client_id not in hints.answered}
    for turn in turns:
        supplied: list[Item] = []
        for item in turn.said:
            if item.call and item.call in wanted and not (history.is_prefill(item) or history.must_leave(item)):
                history.report(item.call)
                if answer := history.answer(item.call, _SEE_BELOW if has_results_in_text(turn) else options.text):
                    item.call.link(answer)
                    supplied.append(answer)
                else:
                    unanswerable.append(item)
        if supplied:
            turn.results = _in_call_order(turn, supplied)
            history.seat_results(turn)
    history.set_turns(turns)
    if unanswerable:
        history.remove(unanswerable)


def _final_calls(turns: list[Turn]) -> set[Call]:
    """Those that nothing follows but other calls, or the rest of their own turn."""
    ending = takewhile(
        lambda turn: not (turn.results or turn.rest) and any(item.call for item in turn.said), turns[::-1]
    )
    return {item.call for turn in ending for item in turn.said if item.call}


def _in_call_order(turn: Turn, supplied: list[Item]) -> list[Item]:
    """Many templates match results to calls by position. Recorded results keep their order regardless."""
    places = {item.call: place for place, item in enumerate(turn.said) if item.call}

    def place(result: Item) -> int:
        return places.get(result.owner, len(turn.said)) if result.owner else len(turn.said)

    own = [place(each) for each in turn.results if each.owner in places]
    in_order = all(first <= second for first, second in pairwise(own))
    return sorted(turn.results + supplied, key=place if in_order else lambda each: each.owner not in places)


class DisplacedResultOptions(Options):
    strict: bool = option(False, "In Responses, also move an output that comes later than it could.")


@rule(
    "Another message stands between a call and its result.",
    "result(s) were moved back to the call",
    [user(), calling(), user("Wait"), result()],
    stage="structure", local=True,
    guesses=[Guess({"strict": True})],
    cures=[
        Cure("MiniMax", "«tool call result does not follow tool call» (2013)"),
        Cure("DeepSeek", "«insufficient tool messages following tool_calls» message"),
    ],
)  # fmt: skip
def displaced_result(history: History, options: DisplacedResultOptions) -> None:
    """The result moves back behind its call, and what stood between follows the results. In Responses, OpenAI pairs by
    id, so only an output that comes before its call moves, unless `strict` is set."""
    if _are_behind_their_calls(history.items):
        return
    may_come_late = history.results_may_come_late and not options.strict
    turns = history.turns()
    home = {item.call: place for place, turn in enumerate(turns) for item in turn.said if item.call}
    moving: dict[Item, Turn] = {}
    for place, turn in enumerate(turns):
        for item in turn.results:
            there = home[item.owner] if item.owner else place
            if there > place or not (may_come_late or item.owner is None or (there == place and item.is_seated)):
                moving[item] = turns[there]
        for item in turn.rest:
            if item.owner and (home[item.owner] > place or not may_come_late):
                moving[item] = turns[home[item.owner]]
    if not moving:
        return
    for turn in turns:
        turn.results, turn.rest = ([each for each in some if each not in moving] for some in (turn.results, turn.rest))
    for item, turn in moving.items():
        history.report(item)
        turn.results.append(item)
    for turn in {id(turn): turn for turn in moving.values()}.values():
        history.seat_results(turn)
    history.set_turns(turns)


def _are_behind_their_calls(items: list[Item]) -> bool:
    """A quick look for the usual history, in which the calls are all in the message before the results."""
    asker = None
    for item in items:
        if item.kind != "result":
            asker = item.message
        elif item.owner and not (item.owner.item.message is asker and item.is_seated):
            return False
    return True


class ImageInResultOptions(Options):
    label: str = option("[Images from the tool results above]", "Opens the user turn that holds the images.")
    text: str = option("(image follows)", "Stands for a result that held nothing else.")


@rule(
    "A tool result holds an image, which the provider takes only from the user.",
    "result(s) with an image were split, to send the image as the user's",
    [user(), calling(call(name="screenshot")), result(content=[_IMAGE])],
    stage="finish", everywhere=False, scope="model", local=True,
    guesses=[Guess()],
    cures=[Cure("OpenAI", "«Image URLs are only allowed for messages with role 'user'», but this message with role 'tool' contains an image URL.")],
)  # fmt: skip
def image_in_result(history: History, options: ImageInResultOptions) -> None:
    """The image moves to a labelled user turn after the results."""
    move_out_of_results(history, lambda _, part: is_image(part), options.label, options.text)


def move_out_of_results(history: History, goes: Callable[[Item, Any], bool], label: str, instead: str) -> None:
    """Such parts move to a labelled user message behind the results. `instead` stands for a result that held no more."""
    if not [item for item in history.of_kind("result") if isinstance(item.content, list)]:
        return
    items: list[Item] = []
    for is_result, group in groupby(history.items, lambda item: item.kind == "result"):
        run, parts = list(group), []
        for answer in run if is_result else ():
            if isinstance(answer.content, list) and (found := [part for part in answer.content if goes(answer, part)]):
                parts += found
                answer.set_content([part for part in answer.content if not goes(answer, part)] or instead)
                history.report(answer)
        items += [*run, history.speech("user", [text_part(label), *parts])] if parts else run
    history.items = items


class InterpretedResultOptions(Options):
    label: str = option("Result:", "Put in front of the text, so that it is no longer JSON.")


@rule(
    "A result is JSON with a `$ref`, which the server tries to follow.",
    "result(s) were made plain text",
    [user(), calling(), result(content='{"$ref": "#/$defs/Config"}')],
    stage="finish", everywhere=False, scope="model", local=True,
    guesses=[Guess()],
    cures=[Cure("Gemini", "The referenced name `X` «in function_response.response does not match» to a display_name in the function_response.parts.")],
)  # fmt: skip
def interpreted_result(history: History, options: InterpretedResultOptions) -> None:
    """It gets a label, and is otherwise unchanged."""
    for answer in history.of_kind("result"):
        text = plain_text(answer.content)
        if (
            '"$ref"' in text
            and text.lstrip().startswith(("{", "["))
            and answer.owner
            and answer.owner.is_paired_by_guess
        ):
            answer.add_note(options.label)
            history.report(answer)
