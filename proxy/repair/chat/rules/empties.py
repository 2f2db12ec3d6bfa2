"""Messages and parts with nothing in them."""

from ...builders import assistant, calling, result, user
from ...content import is_blank, is_blank_part, text_part
from ...handles import SYSTEM_ROLES
from ...rule import Setting, Settings, rule
from ..history import ChatHistory
from ..markers import remove_blank_parts
from ..runs import drop_and_close_gaps
from ..turns import Turn

_ASKING_ROLES = ("user", *SYSTEM_ROLES)


@rule(
    "An assistant message is empty.",
    "empty turn(s) were dropped",
    [user(), calling(), result(), assistant("", tool_calls=[]), assistant("", tool_calls=[])],
    settings={"keep_unknown": Setting(True, "Keep one that has text or data under a key that chatmend does not know.")},
)
def empty_assistant(history: ChatHistory, settings: Settings) -> None:
    """One with no text, calls, reasoning, refusal, audio or other payload is dropped, wherever it stands,
    and user turns that this makes neighbours are merged. It is never padded, because models copy the
    padding. Servers that accept such turns show them to the model, which then stops calling tools."""
    keep_unknown = settings["keep_unknown"]
    silent = [turn for turn in history.turns if turn.role == "assistant" and not turn.calls]
    drop_and_close_gaps(history, [t for t in silent if t.is_empty(keep_unknown) and not history.is_prefill(t)])


@rule(
    "A text part, a user message or a system message is empty.",
    "empty message(s) or text part(s) were dropped",
    [user([text_part(""), text_part("Read a.txt")]), user("")],
    settings={
        "fill": Setting(
            "", "Text for an empty user message that has to stay. Blank leaves it empty.", may_be_blank=True
        ),
        "whitespace": Setting(False, "Also remove text that is only whitespace beside calls."),
    },
)
def empty_content(history: ChatHistory, settings: Settings) -> None:
    """Empty text parts are removed, and so are empty user and system messages, unless that leaves the
    request without a turn to answer. A cache marker moves to what came before."""
    empty: list[Turn] = []
    for turn in history.turns:
        content = turn.message.get("content")
        if (isinstance(content, str) and content and not content.isspace()) or (content is None and turn.calls):
            continue
        if turn.role in _ASKING_ROLES and turn.is_empty():
            empty.append(turn)
        elif isinstance(content, list) and turn.role in (*_ASKING_ROLES, "assistant", "tool"):
            if not content or any(map(is_blank_part, content)):
                remove_blank_parts(turn)
                history.report(turn, harmless=True)
        elif settings["whitespace"] and turn.calls and content and is_blank(content):
            turn.set_content(None)
            history.report(turn, harmless=True)
    if not empty:
        return
    is_empty = set(empty)
    needed = {_needed(stretch, is_empty) for _, stretch in history.stretches()}
    for turn in empty:
        if turn in needed and (settings["fill"] or not isinstance(turn.content, str)):
            if isinstance(turn.content, list):
                remove_blank_parts(turn)
            turn.set_content(settings["fill"])
            history.report(turn)
    history.drop([turn for turn in empty if turn not in needed])


def _needed(turns: list[Turn], is_empty: set[Turn]) -> Turn | None:
    """The empty message without which there would be nothing to answer."""
    last_user = None
    for turn in reversed(turns):
        if turn in is_empty:
            last_user = last_user or (turn if turn.role == "user" else None)
        elif turn.role not in SYSTEM_ROLES:
            return last_user if turn.role == "assistant" and not turn.calls else None
    return last_user or (turns[-1] if turns and is_empty.issuperset(turns) else None)
