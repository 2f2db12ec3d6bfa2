"""Where results and system messages stand."""

from itertools import groupby, pairwise, takewhile

from ...builders import assistant, system, tool_result, tool_use, user
from ...chat.rules import empties, placement, roles
from ...content import is_blank, is_blank_part, text_part, type_of
from ...history import Repair
from ...items.item import Item
from ...items.rules import empties as item_empties
from ...items.rules import roles as item_roles
from ...items.rules.placement import move_results
from ...items.turns import in_messages
from ...markers import without_blank_parts
from ...rule import Setting, Settings, rule, same_as
from ..handles import Block, Message
from ..history import MessagesHistory

_ATTACHED = "[Attachment]"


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
    "text(s) beside a result were sent separately",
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
    "system message(s) were moved",
    {"messages": [user(), assistant("Done."), system("Now answer in French."), user("Thanks")]},
    settings={
        "text": Setting(roles.CONTINUE, "The user message that is put before it if no user speaks next."),
        "leading_too": Setting(False, "Also move one that opens the conversation, which most servers take."),
    },
)
def misplaced_system(history: MessagesHistory, settings: Settings) -> None:
    """It moves behind the user's next messages. It is never moved into `system`, which would break the cached prefix
    and signed thinking."""
    if not any(item.role == "system" for item in history.items):
        return
    turns = history.turns()
    for turn in turns:
        is_opening = not (turn.said or turn.results or (settings["leading_too"] and not history.open_start))
        leading = list(takewhile(lambda item: item.role == "system", turn.rest)) if is_opening else []
        asked = turn.rest[len(leading) :]
        notices, others = [i for i in asked if i.role == "system"], [i for i in asked if i.role != "system"]
        if not notices or any(item.role is None for item in others):
            continue
        if others:
            _report_each(history, [item for item in asked[: asked.index(others[-1])] if item.role == "system"])
        elif not (turn.results or (turn.said and turn.said[-1].kind == "record")):  # it may follow a server tool
            _report_each(history, notices)
            others = [history.speech("user", settings["text"])]
        turn.rest = [*leading, *others, *notices]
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


@same_as(item_roles.role_alternation)
def role_alternation(history: MessagesHistory, settings: Settings) -> None:
    """llama-server leaves out a message that has nothing it can read. So with a `filler`, a user message of only files
    gets a label, and an assistant message of only sealed thinking or server tools is dropped."""
    if not is_blank(settings["filler"]):
        unread: list[Item] = []
        for (role, _), group in groupby(history.items, lambda item: (item.role, item.home)):
            blocks = list(group)
            if role in ("user", "assistant") and not any(map(_is_readable, blocks)):
                if role == "assistant":
                    unread += blocks
                else:
                    blocks[0].set_content([text_part(_ATTACHED), *blocks[0].written()])
                    history.report(blocks[0])
        history.drop(unread)
    item_roles.role_alternation.apply(history, settings)


def _is_readable(item: Block) -> bool:
    if item.kind == "speech":
        return not item.written() or any(type_of(each) in ("text", "image") for each in item.written())
    return item.kind == "call" or (item.kind == "reasoning" and bool(item.thought))


@same_as(empties.empty_content)
def empty_content(history: MessagesHistory, settings: Settings) -> None:
    prompt = history.request.get("system")
    if isinstance(prompt, list) and any(map(is_blank_part, prompt)):
        history.set("system", without_blank_parts(prompt)[0])
        history.report(None, harmless=True)
    item_empties.empty_content.apply(history, settings)
