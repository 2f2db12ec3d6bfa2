"""Messages and parts with nothing in them."""

from itertools import pairwise

from proxy.history.builders import assistant, calling, result, user
from proxy.history.content import (
    SYSTEM_ROLES,
    followed_by,
    is_blank,
    is_blank_part,
    listed,
    marked,
    plain_text,
    text_part,
    without_blank_parts,
)
from proxy.history.history import History
from proxy.history.item import Item, in_messages

from .roles import CONTINUE, drop_and_close_gaps
from .rule import Cure, Guess, Options, option, rule

_ASKING_ROLES = ("user", *SYSTEM_ROLES)

_FILL = {"fill": "Continue.", "whitespace": True}


class EmptyAssistantOptions(Options):
    keep_unknown: bool = option(True, "Keep one that has text or data under a key that chatmend does not know.")


@rule(
    "An assistant message is empty.",
    "empty turn(s) were dropped",
    [user(), calling(), result(), assistant("", tool_calls=[]), assistant("", tool_calls=[])],
    stage="structure", local=True,
    cures=[
        Cure("Kimi", "Invalid request: the message at position N with «role 'assistant' must not be empty»", {"keep_unknown": False}, {"reasoning-only": {"action": "drop"}}),
        Cure("Mistral", "«Assistant message must have either content or tool_calls», but not none.", {"keep_unknown": False}, {"reasoning-only": {"action": "drop"}}),
        Cure("Claude", "«all messages must have non-empty content» except for the optional final assistant message", {"keep_unknown": False}, {"reasoning-only": {"action": "drop"}, "empty-content": _FILL}),
        Cure("xAI", "An empty message was provided. «Every message needs at least one non-empty content» element.", {"keep_unknown": False}, {"reasoning-only": {"action": "drop"}, "empty-content": _FILL}),
        Cure("xAI", "Invalid request content: «Each message must have at least one content element».", also={"reasoning-only": {"action": "drop"}}),
    ],
)  # fmt: skip
def empty_assistant(history: History, options: EmptyAssistantOptions) -> None:
    """One with no text, calls, reasoning, refusal, audio or other payload is dropped, wherever it stands. In chat, user
    turns that this makes neighbours are merged. It is never padded, because models copy the padding. Servers that
    accept such turns show them to the model, which then stops calling tools. It stays if encrypted reasoning needs it
    as its next item."""
    blank = (each for each in _with_blank_speech(history) if each[0].role == "assistant")
    if empty := [each for each in blank if _is_empty(history, each, options.keep_unknown)]:
        needed = {item for before, item in pairwise(history.items) if before.needs_next}
        empty = [message for message in empty if message[0] not in needed]
        drop_and_close_gaps(history, _one_of_each(history, empty))


class StalledTurnOptions(Options):
    text: str = option(CONTINUE, "The user turn. Keep it the same as that of `trailing-assistant`.")


@rule(
    "The model went on after an empty turn, because chatmend had asked it to.",
    "user turn(s) that an earlier request got were put back",
    [user(), assistant("I will read it now."), assistant(""), calling(), result()],
    stage="in place", everywhere=False, lossy=True, local=True, needs="trailing-assistant",
)  # fmt: skip
def stalled_turn(history: History, options: StalledTurnOptions) -> None:
    """The user turn that `trailing-assistant` added is put in the same place again. Many templates write a whole tool
    loop differently once a user has spoken behind it, so without that turn a local server would read it all anew. Such
    templates go on leaving out that loop's reasoning, as they do behind any user turn."""
    if not (blank := _with_blank_speech(history)):
        return
    empties = {each[0] for each in blank if each[0].role == "assistant" and _is_empty(history, each, keep_unknown=True)}
    items, nudge, signed = list[Item](), history.hints.nudge, history.signed_replies()
    count, follows_text, is_calling = 0, False, False  # of the model's messages just before this one
    for message in in_messages(history.items):
        first, is_models = message[0], message[0].role == "assistant"
        if first in empties:
            count += 1
        else:
            is_nudged = bool(nudge and count >= nudge.after)
            was_asked = count and is_models and (is_nudged or follows_text) and not is_calling
            if was_asked and not (history.is_prefill(first) or first.index in signed):
                items.append(history.speech("user", nudge.text if nudge and is_nudged else options.text))
                history.report(first)
            count, follows_text = 0, is_models and bool(message[-1].only_text)
            is_calling = is_models and (is_calling or any(item.call for item in message))
        items += message
    history.items = items


class EmptyContentOptions(Options):
    fill: str = option("", "Text for an empty user message that has to stay. Blank leaves it empty.", may_be_blank=True)
    whitespace: bool = option(False, "Also remove text that is only whitespace. Between two texts, it joins the first.")


@rule(
    "A text part, a user message or a system message is empty.",
    "empty message(s) or text part(s) were dropped",
    [user([text_part(""), text_part("Read a.txt")]), user("")],
    stage="structure", local=True,
    guesses=[Guess(_FILL, {"result-content": {"fill_blank": True}})],
    cures=[
        Cure("Kimi, GLM", "«text content is empty»", _FILL, {"call-content": {"value": None}}),
        Cure("Claude", "messages: «text content blocks must be non-empty»", _FILL, {"call-content": {"value": None}, "result-content": {"fill_blank": True}}),
        Cure("Claude", "messages: «text content blocks must contain non-whitespace text»", _FILL, {"result-content": {"fill_blank": True}}),
        Cure("Kimi", "the message at position N with «role 'user' must not be empty»", _FILL),
        Cure("llama-server", "«All non-assistant messages must contain 'content'»"),
    ],
)  # fmt: skip
def empty_content(history: History, options: EmptyContentOptions) -> None:
    """Empty text parts are removed, and so are empty user and system messages, unless that leaves the request without a
    turn to answer. A cache marker moves to what came before."""
    empty, stray = [], []
    for message in _with_blank_speech(history):
        if not _is_empty(history, message, keep_unknown=True):
            stray += _stray_blanks(message, options.whitespace)
        elif message[0].role in _ASKING_ROLES:
            empty.append(message)
    for item in stray:
        history.report(item, harmless=True)
    if stray:
        history.remove(stray)
    for item in history.items:
        if type(content := item.content) is list and _has_blank_parts(history, item):
            kept, homeless = without_blank_parts(content, options.whitespace)
            if kept and len(kept) == len(content):
                continue
            item.set_content(kept or "")
            item.raw = marked(item.raw, homeless)
            history.report(item, harmless=True)
    if empty:
        _drop_or_fill(history, empty, options.fill)


def _stray_blanks(message: list[Item], spaces_too: bool) -> list[Item]:
    """In a message that stays. If it has nothing else, its first item stands for its payload."""
    stray, last = [], None
    has_calls, has_others = any(item.call for item in message), not all(item.is_blank_speech for item in message)
    for item in message if has_others else message[1:]:
        spaces, is_list = plain_text(item.content), isinstance(item.content, list)
        if not item.is_blank_speech:
            last = item
        elif (spaces_too and (is_list or has_calls)) if spaces else is_list:
            stray.append(item)
            if spaces and last and item is not message[-1] and last.kind == "speech" and type(last.content) is list:
                last.set_content([*last.content[:-1], followed_by(last.content[-1], spaces)])
    return stray


def _has_blank_parts(history: History, item: Item) -> bool:
    """An empty message is dealt with as a whole."""
    if item.role not in (*_ASKING_ROLES, "assistant", "tool"):
        return False
    if item.is_blank_speech:
        return not _is_empty(history, [item], keep_unknown=True)
    return any(map(is_blank_part, item.content))


def _drop_or_fill(history: History, empty: list[list[Item]], fill: str) -> None:
    is_empty = {item for message in empty for item in message}
    needed = {_needed(stretch, is_empty) for _, stretch in history.stretches()}
    for message in empty:
        if (last := message[-1]) in needed and (fill or not isinstance(last.content, str)):
            homeless = without_blank_parts(listed(last.content))[1]
            last.set_content(fill)
            last.raw = marked(last.raw, homeless)
            history.report(last)
    history.drop(_one_of_each(history, [message for message in empty if message[-1] not in needed]))


def _needed(items: list[Item], is_empty: set[Item]) -> Item | None:
    """The end of the empty message without which there would be nothing to answer."""
    last_user = None
    for item in reversed(items):
        if item in is_empty:
            last_user = last_user or (item if item.role == "user" else None)
        elif item.role not in SYSTEM_ROLES:
            return last_user if item.role == "assistant" and not item.call else None
    return last_user or (items[-1] if items and is_empty.issuperset(items) else None)


def _with_blank_speech(history: History) -> list[list[Item]]:
    holders = {item.message for item in history.items if item.kind == "speech" and is_blank(item.content)}
    return [each for each in in_messages(history.items) if each[0].message in holders] if holders else []


def _is_empty(history: History, message: list[Item], keep_unknown: bool) -> bool:
    first = message[0]
    return all(item.is_blank_speech for item in message) and not (
        first.has_payload(keep_unknown) or history.is_prefill(first) or history.must_leave(first)
    )


def _one_of_each(history: History, messages: list[list[Item]]) -> list[Item]:
    """The others are removed, so that a message counts once however many blank blocks it has."""
    if others := [item for message in messages for item in message[1:]]:
        history.remove(others)
    return [message[0] for message in messages]
