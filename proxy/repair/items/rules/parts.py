"""What is inside a message, a result or a call's arguments."""

from functools import partial

from ...chat.rules import calls, parts, tokens
from ...codec import to_text
from ...content import is_blank, joined_text, with_parts_edited
from ...media import with_real_type
from ...rule import Settings, same_as
from ...tokens import broken_up, edit_text, final_channel
from ..history import ItemHistory


@same_as(parts.media_type)
def media_type(history: ItemHistory, _: Settings) -> None:
    for item in history.of_kind("speech", "result"):
        if (content := with_parts_edited(item.content, with_real_type)) is not item.content:
            item.set_content(content)
            history.report(item)


@same_as(parts.text_parts)
def text_parts(history: ItemHistory, _: Settings) -> None:
    """In Messages this applies to results alone."""
    for item in history.of_kind("speech", "result"):
        if (item.kind == "result" or item.message is item) and (text := joined_text(item.content)) is not None:
            item.set_content(text)
            history.report(item)


@same_as(tokens.channel_tags)
def channel_tags(history: ItemHistory, _: Settings) -> None:
    for item in history.of_kind("speech"):
        if item.role == "assistant" and edit_text(item, final_channel):
            history.report(item)


@same_as(tokens.special_token)
def special_token(history: ItemHistory, settings: Settings) -> None:
    edit = partial(broken_up, only=set(settings["only"]))
    for item in history.items:
        if item.kind in ("speech", "result") and edit_text(item, edit):
            history.report(item)
        elif item.kind == "reasoning" and not item.signature and (thought := edit(item.thought)) != item.thought:
            item.set_thought(thought)
            history.report(item)
    for each in history.calls:
        text = each.arguments if isinstance(each.arguments, str | None) else to_text(each.arguments)
        if text and each.sound and (arguments := edit(text)) != text:
            each.set_arguments(arguments)
            history.report(each)


@same_as(calls.malformed_call)
def malformed_call(history: ItemHistory, settings: Settings) -> None:
    """A nameless call gets a name, and a call with no id, name, arguments or result is removed."""
    hollow = [each for each in history.calls if not each.results and each.is_hollow]
    history.drop(each.item for each in hollow)
    for each in history.calls:
        if each.name is None and each.has_checked_name:
            names = [*(answer.tool_name for answer in each.results), settings["name"]]
            each.set_name(next(name for name in names if isinstance(name, str) and not is_blank(name)))
            history.report(each)
