"""Tool results: one for each call, straight behind it, in a form that providers take."""

from collections.abc import Iterator
from itertools import pairwise

from ..builders import assistant, call, calling, result, user
from ..codec import to_text
from ..content import as_content, is_blank, is_image, text_part
from ..history import History
from ..merging import merge
from ..rule import Setting, Settings, rule
from ..turns import Turn

_IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}


@rule("A tool result has no call.", [user(), assistant("Done."), result("gone"), user("Thanks")])
def orphan_result(history: History, _: Settings) -> None:
    """A result that no call can own is dropped. It is not turned into user text, which would give tool
    output the user's authority."""
    history.drop([turn for turn in history.turns if turn.role == "tool" and turn.owner is None])


@rule("A call has more than one result.", [user(), calling(), result(), result()])
def duplicate_result(history: History, _: Settings) -> None:
    """Identical repeats are dropped, and differing results are joined."""
    repeats: list[Turn] = []
    joined: set[Turn] = set()
    for each in history.calls:
        if len(each.results) < 2:
            continue
        distinct: dict[str, Turn] = {}
        for answer in sorted(each.results, key=lambda answer: answer.sources):
            if distinct.setdefault(to_text(answer.content), answer) is not answer:
                repeats.append(answer)
        first, *others = distinct.values()
        for answer in others:
            history.report(answer)
        joined.update(others)
        each.results = [merge([first, *others]) if others else first]
    history.drop(repeats)
    if joined:
        history.turns = [turn for turn in history.turns if turn not in joined]


@rule(
    "A tool result is null, or is data instead of text.",
    [user(), calling(), result(content={"lines": 3})],
    settings={
        "no_output": Setting("(no output)", "Stands for a null or missing result."),
        "fill_blank": Setting(False, "Treat a blank result as a missing one."),
    },
)
def result_content(history: History, settings: Settings) -> None:
    """A null or missing result becomes a short "no output". An object, a number or a list of anything but
    content parts becomes its JSON text."""
    fill_blank = settings["fill_blank"]
    for turn in history.with_role("tool"):
        content = turn.message.get("content")
        if isinstance(content, str) and not fill_blank:
            continue
        mended = None if content is None else as_content(content)
        if mended is None or (fill_blank and is_blank(mended)):
            mended = settings["no_output"]
        if mended is not content:
            turn.set_content(mended)
            history.report(turn)


@rule("Another message stands between a call and its result.", [user(), calling(), user("Wait"), result()])
def displaced_result(history: History, _: Settings) -> None:
    """The result moves back behind its call, and what stood between follows the results."""
    displaced: dict[Turn, list[Turn]] = {}
    head = None
    for turn in history.turns:
        if turn.role != "tool":
            head = turn
        elif turn.owner and turn.owner.turn is not head:
            displaced.setdefault(turn.owner.turn, []).append(turn)
            history.report(turn)
    if displaced:
        moved = {turn for turns in displaced.values() for turn in turns}
        history.turns = [
            turn
            for head, results in _blocks([turn for turn in history.turns if turn not in moved])
            for turn in (head, *results, *displaced.get(head, ()))
        ]


@rule(
    "A call has no result.",
    [user(), calling(), user("Go on")],
    settings={
        "text": Setting(
            "[No result was recorded for this call, so its outcome is unknown. Check before repeating it.]",
            "The supplied result.",
        )
    },
)
def missing_result(history: History, settings: Settings) -> None:
    """A result is supplied. It claims neither failure nor a cause, because the call may well have run."""
    unanswered = [each for each in history.calls if not each.results and not history.is_prefill(each.turn)]
    if not unanswered:
        return
    supplied: dict[Turn, list[Turn]] = {}
    for each in unanswered:
        answer = Turn(result(each.id or "", settings["text"]))
        answer.owner = each
        each.results.append(answer)
        supplied.setdefault(each.turn, []).append(answer)
        history.report(each)
    history.turns = [
        turn
        for head, results in _blocks(history.turns)
        for turn in (head, *(_in_call_order(head, results, supplied[head]) if head in supplied else results))
    ]


def _in_call_order(head: Turn, recorded: list[Turn], supplied: list[Turn]) -> list[Turn]:
    """Many templates match results to calls by position. Recorded results keep their order regardless."""
    places = {answer: place for place, each in enumerate(head.calls) for answer in each.results}
    order = [places.get(answer, len(head.calls)) for answer in recorded]
    if all(first <= second for first, second in pairwise(order)):
        return sorted(recorded + supplied, key=lambda answer: places.get(answer, len(head.calls)))
    return recorded + supplied


@rule(
    "A tool result holds an image, which the provider takes only from the user.",
    [user(), calling(call(name="screenshot")), result(content=[_IMAGE])],
    settings={
        "label": Setting("[Images from the tool results above]", "Opens the user turn that holds the images."),
        "text": Setting("(image follows)", "Stands for a result that held nothing else."),
    },
    everywhere=False,
)
def image_in_result(history: History, settings: Settings) -> None:
    """The image moves to a labelled user turn after the results."""
    turns: list[Turn] = []
    for head, results in _blocks(history.turns):
        images = []
        for answer in results:
            if isinstance(answer.content, list) and (found := list(filter(is_image, answer.content))):
                images += found
                answer.set_content([part for part in answer.content if not is_image(part)] or settings["text"])
                history.report(answer)
        turns += [head, *results]
        if images:
            turns.append(Turn(user([text_part(settings["label"]), *images])))
    history.turns = turns


def _blocks(turns: list[Turn]) -> Iterator[tuple[Turn, list[Turn]]]:
    """Each message with the results that stand straight behind it."""
    starts = [place for place, turn in enumerate(turns) if turn.role != "tool" or place == 0]
    for start, end in pairwise([*starts, len(turns)]):
        yield turns[start], turns[start + 1 : end]
