"""Where results and system messages stand."""

from itertools import pairwise

from ...builders import assistant, system, tool_result, tool_use, user
from ...chat.rules import empties, placement, roles
from ...content import is_blank_part, text_part
from ...history import Repair
from ...items.item import Item
from ...items.rules import empties as item_empties
from ...items.rules import roles as item_roles
from ...items.rules.placement import move_results
from ...items.turns import in_messages
from ...markers import without_blank_parts
from ...rule import Setting, Settings, rule, same_as
from ..handles import Message
from ..history import MessagesHistory


@same_as(placement.displaced_result)
def displaced_result(history: MessagesHistory, _: Settings) -> None:
    """The result moves to the start of the user message behind its call."""
    move_results(history, may_come_late=False)


@same_as(roles.consecutive_assistant)
def consecutive_assistant(history: MessagesHistory, _: Settings) -> None:
    """Claude joins them itself, so this is on only for servers that do not. The blocks stay as they are, in order."""
    item_roles.merge_neighbours(history, ("assistant",))


@rule(
    "A user message has text behind its results, which the server would show before them.",
    {"messages": [user(), assistant([tool_use()]), user([tool_result(), text_part("Be quick.")])]},
    everywhere=False,
)
def text_beside_result(history: MessagesHistory, _: Settings) -> None:
    """The text becomes a message of its own."""
    moved: dict[Message, Message] = {}
    for before, item in pairwise(history.items):
        if item.kind == "result":
            moved.clear()
        elif before.kind == "result" and item.role == "user" and item.home is before.home:
            moved[item.home] = Message(item.home.raw, item.home.index)
            history.report(item)
        item.home = moved.get(item.home, item.home)


@rule(
    "A system message does not stand between a user message and an assistant's.",
    {"messages": [user(), assistant("Done."), system("Now answer in French."), user("Thanks")]},
    settings={"label": Setting("[System message]", "Opens the user message that it becomes if no user speaks next.")},
)
def misplaced_system(history: MessagesHistory, settings: Settings) -> None:
    """It moves behind the user's next messages. It is never moved into `system`, which would break the cached prefix
    and signed thinking. One that opens the conversation stays, because most servers take it there."""
    if not any(item.role == "system" for item in history.items):
        return
    turns = history.turns()
    for turn in turns:
        if any(item.role is None for item in turn.rest):
            continue
        start = (
            0 if turn.said or turn.results else next((n for n, i in enumerate(turn.rest) if i.role != "system"), None)
        )
        if start is None:
            continue
        asked = turn.rest[start:]
        notices, others = [i for i in asked if i.role == "system"], [i for i in asked if i.role != "system"]
        if others or turn.results:
            end = asked.index(others[-1]) if others else 0
            _report_each(history, [item for item in asked[:end] if item.role == "system"])
            turn.rest[start:] = [*others, *notices]
        else:
            _report_each(history, notices)
            for message in list(in_messages(notices)):
                history.make_user_text(message, settings["label"])
    history.set_turns(turns)


def _report_each(history: MessagesHistory, items: list[Item]) -> None:
    for message in in_messages(items):
        history.report(message[0])


@same_as(item_roles.late_system)
def late_system(history: MessagesHistory, settings: Settings) -> None:
    # llama-server drops a message without content itself. The others that need this rule refuse the role.
    if settings["leading_too"]:
        history.repairs += [Repair(history.rule, each.index, corruption=False) for each in history.settings]
        history.settings = []
    item_roles.late_system.apply(history, settings)


@same_as(empties.empty_content)
def empty_content(history: MessagesHistory, settings: Settings) -> None:
    prompt = history.request.get("system")
    if isinstance(prompt, list) and any(map(is_blank_part, prompt)):
        history.set("system", without_blank_parts(prompt)[0])
        history.report(None, harmless=True)
    item_empties.empty_content.apply(history, settings)
