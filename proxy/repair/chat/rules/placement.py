"""Where a chat history's results stand."""

from ...builders import call, calling, result, user
from ...content import is_image, text_part
from ...handles import Step
from ...rule import Setting, Settings, rule
from ..history import ChatHistory, blocks
from ..turns import Turn

_IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}


@rule(
    "Another message stands between a call and its result.",
    "result(s) were moved back to the call",
    [user(), calling(), user("Wait"), result()],
    settings={"strict": Setting(False, "In Responses, also move an output that comes later than it could.")},
)
def displaced_result(history: ChatHistory, _: Settings) -> None:
    """The result moves back behind its call, and what stood between follows the results."""
    displaced: dict[Step, list[Turn]] = {}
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
            for head, results in blocks([turn for turn in history.turns if turn not in moved])
            for turn in (head, *results, *displaced.get(head, ()))
        ]


@rule(
    "A tool result holds an image, which the provider takes only from the user.",
    "result(s) with an image were split, to send the image as the user's",
    [user(), calling(call(name="screenshot")), result(content=[_IMAGE])],
    settings={
        "label": Setting("[Images from the tool results above]", "Opens the user turn that holds the images."),
        "text": Setting("(image follows)", "Stands for a result that held nothing else."),
    },
    everywhere=False,
)
def image_in_result(history: ChatHistory, settings: Settings) -> None:
    """The image moves to a labelled user turn after the results."""
    turns: list[Turn] = []
    for head, results in blocks(history.turns):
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
