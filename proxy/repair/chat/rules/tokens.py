"""Text that a server reads as its own control tokens."""

from functools import partial

from ...builders import assistant, calling, result, user
from ...rule import Setting, Settings, rule
from ...tokens import broken_up, edit_text, final_channel
from ..history import ChatHistory
from ..turns import REASONING_TEXT


@rule(
    "An assistant message holds gpt-oss's raw channel tags.",
    "message(s) were rid of channel tags",
    [user(), assistant("<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>Done."), user("Thanks")],
    everywhere=False,
    damage=True,
    lossy=True,
)
def channel_tags(history: ChatHistory, _: Settings) -> None:
    """Only the final channel's text stays. If there is none, the text of all channels does. Tags that are merely
    quoted in a sentence are left to `special-token`."""
    for turn in history.with_role("assistant"):
        if edit_text(turn, final_channel):
            history.report(turn)


@rule(
    "Text quotes a special token, which the server reads as its own.",
    "message(s) with a special token were made plain text",
    [user(), calling(), result(content="The marker is <__media__>")],
    settings={"only": Setting((), "The tokens to break up, each without its brackets. Empty means all.")},
    everywhere=False,
    damage=True,
    lossy=True,
)
def special_token(history: ChatHistory, settings: Settings) -> None:
    """A space goes behind the token's opening bracket, in content, arguments and unsigned reasoning. It is a visible
    one, so that a model which copies the text into a file plants nothing that cannot be seen. After a refusal, only the
    tokens that the refused request held are broken up."""
    edit = partial(broken_up, only=set(settings["only"]))
    for turn in history.turns:
        before = turn.message
        edit_text(turn, edit)
        for key in REASONING_TEXT:
            if isinstance(text := turn.message.get(key), str) and edit(text) != text and not turn.is_signed:
                turn.set(key, edit(text))
        if turn.message is not before:
            history.report(turn)
    for each in history.calls:
        if isinstance(each.arguments, str) and (arguments := edit(each.arguments)) != each.arguments:
            each.set_arguments(arguments)
            history.report(each)
