"""Text that a server reads as its own control tokens."""

import re
from collections.abc import Callable
from typing import Any

from ...builders import assistant, calling, result, user
from ...content import join
from ...rule import Setting, Settings, rule
from ...tokens import OPENS_A_TOKEN, token_name
from ..history import ChatHistory
from ..turns import REASONING_TEXT, Turn

_CHANNEL = "<|channel|>"
_ENDS_A_MESSAGE = re.compile(r"<\|(?:end|return|call|start)\|>")


@rule(
    "An assistant message holds gpt-oss's raw channel tags.",
    [user(), assistant("<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>Done."), user("Thanks")],
    everywhere=False,
    lossy=True,
)
def channel_tags(history: ChatHistory, _: Settings) -> None:
    """Only the final channel's text stays. If there is none, the text of all channels does. Tags that are merely
    quoted in a sentence are left to `special-token`."""
    for turn in history.with_role("assistant"):
        if _edit_content(turn, _final_text):
            history.report(turn)


def _final_text(text: str) -> str:
    if not text.lstrip().startswith((_CHANNEL, "<|start|>")) or "<|message|>" not in text:
        return text
    messages = [piece.partition("<|message|>") for piece in text.split(_CHANNEL)[1:]]
    said = [(header.strip(), _ENDS_A_MESSAGE.split(body, 1)[0]) for header, _, body in messages]
    final = [body for header, body in said if header.startswith("final")]
    return str(join(final) or join(body for _, body in said) or "") if said else text


@rule(
    "Text quotes a special token, which the server reads as its own.",
    [user(), calling(), result(content="The marker is <__media__>")],
    settings={"only": Setting((), "The tokens to break up, each without its brackets. Empty means all.")},
    everywhere=False,
    lossy=True,
)
def special_token(history: ChatHistory, settings: Settings) -> None:
    """A space goes behind the token's opening bracket, in content, arguments and unsigned reasoning. It is a visible
    one, so that a model which copies the text into a file plants nothing that cannot be seen. After a refusal, only the
    tokens that the refused request held are broken up."""
    only = set(settings["only"])

    def broken_up(text: str) -> str:
        return OPENS_A_TOKEN.sub(lambda at: at[0] + " " * (not only or token_name(at) in only), text)

    for turn in history.turns:
        before = turn.message
        _edit_content(turn, broken_up)
        for key in REASONING_TEXT:
            if isinstance(text := turn.message.get(key), str) and broken_up(text) != text and not turn.is_signed:
                turn.set(key, broken_up(text))
        if turn.message is not before:
            history.report(turn)
    for each in history.calls:
        if isinstance(each.arguments, str) and (arguments := broken_up(each.arguments)) != each.arguments:
            each.set_arguments(arguments)
            history.report(each)


def _edit_content(turn: Turn, edit: Callable[[str], str]) -> bool:
    def edited(part: Any) -> Any:
        is_text = isinstance(part, dict) and isinstance(part.get("text"), str) and not part.get("signature")
        return {**part, "text": new} if is_text and (new := edit(part["text"])) != part["text"] else part

    old = turn.content
    new = edit(old) if isinstance(old, str) else [edited(part) for part in old] if isinstance(old, list) else old
    if changed := new is not old and new != old:
        turn.set_content(new)
    return changed
