"""Content in a shape that the provider does not take."""

from ...builders import assistant, calling, result, user
from ...content import is_blank, is_text, join, joined_text, plain_text, text_part, with_parts_edited
from ...media import with_real_type
from ...rule import Settings, rule
from ..history import ChatHistory
from ..removable import is_thinking_part
from ..turns import REASONING_TEXT, is_signed_block

_PNG_AS_JPEG = {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,iVBORw0KGgoA"}}


@rule(
    "An image's declared type is not what its bytes show.",
    "image(s) were given the right type",
    [user([_PNG_AS_JPEG])],
    everywhere=False,
)
def media_type(history: ChatHistory, _: Settings) -> None:
    """The type in a data URL is set from the first bytes, for PNG, JPEG, GIF and WebP."""
    for turn in history.turns:
        if (parts := with_parts_edited(turn.content, with_real_type)) is not turn.content:
            turn.set_content(parts)
            history.report(turn)


@rule(
    "Content is a list of text parts, and the provider takes only a string.",
    "list(s) of text parts were joined",
    [user([text_part("Read"), text_part("a.txt")])],
    everywhere=False,
    lossy=True,
)
def text_parts(history: ChatHistory, _: Settings) -> None:
    """The texts are joined with a blank line, and cache markers on them go. Content with any other part stays."""
    for turn in history.turns:
        if (text := joined_text(turn.content)) is not None:
            turn.set_content(text)
            history.report(turn)


@rule(
    "Reasoning is a `thinking` part of the content, which the provider does not know.",
    "turn(s) with a thinking part were rewritten",
    [user(), assistant([{"type": "thinking", "thinking": "Hm."}, text_part("Done.")]), user("Thanks")],
    everywhere=False,
)
def thinking_part(history: ChatHistory, _: Settings) -> None:
    """Its text moves to `reasoning_content`. A signed part also moves, as it is, to `thinking_blocks`."""
    for turn in history.with_role("assistant"):
        if not (isinstance(turn.content, list) and (found := list(filter(is_thinking_part, turn.content)))):
            continue
        own, blocks = turn.message.get("reasoning_content"), turn.message.get("thinking_blocks")
        texts = [plain_text(part.get("thinking", part.get("text"))) for part in found]
        if text := join(dict.fromkeys([plain_text(own), *texts])):
            turn.set("reasoning_content", text)
        if (signed := list(filter(is_signed_block, found))) and is_blank(blocks):
            turn.set("thinking_blocks", signed)
        turn.remove_parts(is_thinking_part)
        history.report(turn)


@rule(
    "A turn with calls has both text and reasoning, and the model's template takes only one.",
    "text(s) beside a call were moved into the reasoning",
    [user(), {**calling(content="Reading."), "reasoning_content": "Hm."}, result()],
    everywhere=False,
    lossy=True,
)
def text_and_reasoning(history: ChatHistory, _: Settings) -> None:
    """The text moves to the end of the reasoning, which is where gpt-oss's template shows either of them."""
    for turn in history.turns:
        keys = [key for key in REASONING_TEXT if isinstance(turn.message.get(key), str) and turn.message[key]]
        only_text = isinstance(turn.content, str) or (
            isinstance(turn.content, list) and all(map(is_text, turn.content))
        )
        if turn.calls and keys and only_text and turn.content and not turn.is_signed:
            for key in keys:
                turn.set(key, join([turn.message[key], plain_text(turn.content)]) or turn.message[key])
            turn.set_content("")
            history.report(turn)
