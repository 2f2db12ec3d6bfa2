"""The rules that concern the wire form of Messages: its blocks, and where they stand."""

from itertools import groupby, pairwise, takewhile

from proxy.history.builders import assistant, tool_result, tool_use, user
from proxy.history.content import (
    dig,
    is_blank,
    joined_text,
    text_part,
    type_of,
    without_blank_parts,
    without_keys,
)
from proxy.history.item import Item, in_messages
from proxy.history.records import Repair
from proxy.rules import empties, roles, system, text
from proxy.rules.results import move_out_of_results
from proxy.rules.rule import Cure, Guess, Options, option, rule, same_as

from .items import Block, Message
from .request import MessagesHistory

_IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
_FAILED = {**tool_result(content=[text_part("The page did not load."), _IMAGE]), "is_error": True}
_TOOL_TURN = [user(), assistant([tool_use()]), user([tool_result()])]
_ATTACHED = "[Attachment]"


class MediaInErrorOptions(Options):
    label: str = option("[From the failed tool calls above]", "Opens the user message that holds what was moved.")
    text: str = option("(details follow)", "Stands for a result that held nothing else.")


@rule(
    "A result that is marked as an error holds an image or a document.",
    "error result(s) were split, to send the attachment as the user's",
    {"messages": [*_TOOL_TURN[:2], user([_FAILED])]},
    stage="structure", everywhere=False, damage=True, scope="model", local=True,
    guesses=[Guess()],
    cures=[Cure("Claude", "«all content must be type `text` if» `is_error` is true")],
)  # fmt: skip
def media_in_error(history: MessagesHistory, options: MediaInErrorOptions) -> None:
    """Claude takes only text there, so the rest moves to a labelled user message behind the results."""
    if any(item.kind == "result" and item.needs_text for item in history.items):
        movable = ("image", "document", "search_result")
        move_out_of_results(
            history, lambda answer, block: answer.needs_text and type_of(block) in movable, options.label, options.text
        )


@rule(
    "Thinking is switched on, and the tool turn that the request continues does not begin with any.",
    "request(s) were sent with thinking off",
    {"messages": _TOOL_TURN, "thinking": {"type": "enabled", "budget_tokens": 1024}},
    stage="finish", everywhere=False, lossy=True,
    guesses=[Guess(loses=True)],
    cures=[Cure("Claude", "When `thinking` is enabled, «a final `assistant` message must start with a thinking block»")],
)  # fmt: skip
def thinking_mid_turn(history: MessagesHistory, _: Options) -> None:
    """`thinking` is removed from this request, with the context edits that need it. The next turn thinks again.
    Removing a refused signature is a common cause."""
    if dig(history.request, "thinking", "type") != "enabled":
        return
    first = None
    for turn in reversed(history.turns()):
        if not turn.said or (turn.rest and not turn.results and any(item.role == "user" for item in turn.rest)):
            break
        first = turn.said[0]
    if first is None or first.kind == "reasoning":
        return
    history.request = without_keys(history.request, ("thinking",))
    history.report(None)
    if isinstance(edits := dig(history.request, "context_management", "edits"), list):
        kept = [edit for edit in edits if not type_of(edit).startswith("clear_thinking")]
        history.set("context_management", {**history.request["context_management"], "edits": kept})


@rule(
    "A user message has text behind its results, which the server would show before them.",
    "text(s) beside a result were sent separately",
    {"messages": [user(), assistant([tool_use()]), user([tool_result(), text_part("Be quick.")])]},
    stage="finish", everywhere=False, scope="model", local=True,
)  # fmt: skip
def text_beside_result(history: MessagesHistory, _: Options) -> None:
    """The text becomes a message of its own."""
    moved: dict[Message, Message] = {}
    for before, item in pairwise(history.items):
        if item.kind == "result":
            moved.clear()
        elif before.kind == "result" and item.role == "user" and item.home is before.home and not item.is_blank_speech:
            moved[item.home] = Message(item.home.raw, item.home.index)
            history.report(item)
        item.home = moved.get(item.home, item.home)


class MisplacedSystemOptions(Options):
    text: str = option(roles.CONTINUE, "The user message that is put before it if no user speaks next.")
    leading_too: bool = option(False, "Also move one that opens the conversation, which most servers take.")


@rule(
    "A system message does not stand between a user message and an assistant's.",
    "system message(s) were moved",
    {"messages": [user(), assistant("Done."), {"role": "system", "content": "Now answer in French."}, user("Thanks")]},
    stage="structure", again_after="text-beside-result", everywhere=False, damage=True, scope="model", local=True,
    guesses=[Guess({"leading_too": True})],
    cures=[Cure("Claude", "«role 'system' must» follow a 'user' message", {"leading_too": True})],
)  # fmt: skip
def misplaced_system(history: MessagesHistory, options: MisplacedSystemOptions) -> None:
    """It moves behind the user's next messages. It is never moved into `system`, which would break the cached prefix
    and signed thinking."""
    if not any(item.role == "system" for item in history.items):
        return
    turns = history.turns()
    for turn in turns:
        is_opening = not (turn.said or turn.results or (options.leading_too and not history.open_start))
        leading = list(takewhile(lambda item: item.role == "system", turn.rest)) if is_opening else []
        asked = turn.rest[len(leading) :]
        notices, others = [i for i in asked if i.role == "system"], [i for i in asked if i.role != "system"]
        if not notices or any(item.role is None for item in others):
            continue
        if others:
            _report_each(history, [item for item in asked[: asked.index(others[-1])] if item.role == "system"])
        elif not (turn.results or (turn.said and turn.said[-1].kind == "record")):  # it may follow a server tool
            _report_each(history, notices)
            others = [history.speech("user", options.text)]
        turn.rest = [*leading, *others, *notices]
    history.set_turns(turns)


def _report_each(history: MessagesHistory, items: list[Item]) -> None:
    for message in in_messages(items):
        history.report(message[0])


@same_as(system.late_system, local=system.relied_on)
def late_system(history: MessagesHistory, options: system.LateSystemOptions) -> None:
    # llama-server drops a message without content itself. The others that need this rule refuse the role.
    if options.leading_too:
        history.repairs += [
            Repair(history.rule, each.index, corruption=False, way="dropped") for each in history.settings
        ]
        history.settings = []
    system.late_system.apply(history, options)


@same_as(roles.role_alternation, local=True)
def role_alternation(history: MessagesHistory, options: roles.RoleAlternationOptions) -> None:
    """llama-server leaves out a message that has nothing it can read. So with a `filler`, a user message of only files
    gets a label, and an assistant message of only sealed thinking or server tools is dropped."""
    if not is_blank(options.filler):
        unread: list[Item] = []
        for (role, _), group in groupby(history.items, lambda item: (item.role, item.home)):
            blocks = list(group)
            if role in ("user", "assistant") and not any(map(_is_readable, blocks)):
                if role == "assistant":
                    unread += blocks
                else:
                    blocks[0].set_content([text_part(_ATTACHED), *blocks[0].written()])
                    history.report(blocks[0], way="given a label")
        history.drop(unread)
    roles.role_alternation.apply(history, options)


def _is_readable(item: Block) -> bool:
    if item.kind == "speech":
        return not item.written() or any(type_of(each) in ("text", "image") for each in item.written())
    return item.kind == "call" or (item.kind == "reasoning" and bool(item.thought))


@same_as(empties.empty_content, local=True)
def empty_content(history: MessagesHistory, options: empties.EmptyContentOptions) -> None:
    prompt = history.request.get("system")
    if isinstance(prompt, list) and len(kept := without_blank_parts(prompt, options.whitespace)[0]) < len(prompt):
        history.set("system", kept)
        history.report(None, harmless=True)
    empties.empty_content.apply(history, options)


@same_as(text.text_parts, local=True)
def text_parts(history: MessagesHistory, options: Options) -> None:
    items: list[Block] = []
    for message in in_messages(history.items):
        first, is_speech = message[0], all(item.kind == "speech" for item in message)
        is_list = message[1:] or isinstance(first.content, list)
        if is_speech and is_list and (joined := joined_text([b for item in message for b in item.written()])):
            history.report(first)
            first.home, first.raw = Message({**first.home.raw, "content": ""}, first.home.index), joined
            first.sources = tuple(index for item in message for index in item.sources)
            message = [first]
        items += message
    history.items = items
    text.text_parts.apply(history, options)
