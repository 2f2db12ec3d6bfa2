"""Items and parts that are not spelt as the provider wants."""

from functools import partial
from typing import Any

from ...builders import assistant, user
from ...chat.rules import fields, roles
from ...content import TEXT_PARTS, is_blank, type_of, with_parts_edited, without_keys
from ...handles import SYSTEM_ROLES
from ...items.rules import roles as item_roles
from ...rule import Setting, Settings, rule, same_as
from ..history import ResponsesHistory, essential_keys, has_optional_keys

_ONLY_ON_OUTPUT = ("annotations", "logprobs")


@rule(
    "A text part has the type that belongs to another role or API.",
    "message(s) were given the right type of text part",
    {"input": [user(), assistant([{"type": "input_text", "text": "Done."}]), user("Thanks")]},
    settings={"refusal": Setting(False, "Also turn a `refusal` part into text.")},
    damage=False,
)
def part_type(history: ResponsesHistory, settings: Settings) -> None:
    """An assistant's text becomes `output_text`, and any other becomes `input_text`."""

    def retyped(part: Any, wanted: str) -> Any:
        kind = type_of(part)
        if isinstance(part, str):
            return {"type": wanted, "text": part}
        if kind == "refusal" and settings["refusal"] and isinstance(part.get("refusal"), str):
            return {"type": wanted, "text": part["refusal"]}
        if kind == wanted or kind not in TEXT_PARTS:
            return part
        return {**without_keys(part, _ONLY_ON_OUTPUT if wanted == "input_text" else ()), "type": wanted}

    for item in history.items:
        content = item.content if item.kind == "speech" or item.holds_text else None
        if isinstance(content, list) and (item.kind == "speech" or item.sendable_content() is content):
            parts = with_parts_edited(content, partial(retyped, wanted=item.text_type))
            if parts is not content:
                item.set_content(parts)
                history.report(item)


@rule(
    "An item lacks a key that OpenAI can do without and the server cannot, or has a null one.",
    "item(s) were given a missing key",
    {"input": [user(), assistant("Done."), user("Thanks")]},
    settings={"drop_null": Setting(False, "Also remove the keys of an item that are null.")},
    everywhere=False,
)
def incomplete_item(history: ResponsesHistory, settings: Settings) -> None:
    """An assistant message gets `type: "message"`, and reasoning gets `summary: []`."""
    for item in filter(has_optional_keys, history.items):
        before = item.raw
        if item.kind == "speech" and item.role == "assistant" and not item.type:
            item.set_type("message")
        elif item.kind == "reasoning" and item.raw.get("summary") is None:
            item.set("summary", [])
        if settings["drop_null"]:
            item.remove_keys([key for key, value in item.raw.items() if value is None])
        if item.raw is not before:
            history.report(item)


@same_as(fields.unsupported_field)
def unsupported_field(history: ResponsesHistory, settings: Settings) -> None:
    """`remove` takes `KEY` or `item.KEY` for a key on messages, reasoning, calls and outputs, and `part.KEY`. `rename`
    and `allow` are for chat alone."""
    on_items = {key.removeprefix("item.") for key in settings["remove"]}
    on_parts = {key.removeprefix("part.") for key in settings["remove"] if key.startswith("part.")} - {"type", "text"}
    for item in filter(has_optional_keys, history.items):
        before = item.raw
        item.remove_keys(on_items - essential_keys(item))
        parts = with_parts_edited(item.content, lambda part: without_keys(part, on_parts) if type_of(part) else part)
        if parts is not item.content:
            item.set_content(parts)
        if item.raw is not before:
            history.report(item)


@same_as(roles.developer_role)
def developer_role(history: ResponsesHistory, _: Settings) -> None:
    for item in history.items:
        if item.role == "developer":
            item.set_role("system")
            history.report(item)


@same_as(item_roles.late_system)
def late_system(history: ResponsesHistory, settings: Settings) -> None:
    # llama-server makes a system message even of blank instructions.
    is_blank_key = "instructions" in history.request and is_blank(history.request["instructions"])
    first_roles = history.carried("first roles", set[str])
    first_roles.update(() if history.is_resumed else (item.role or "" for item in history.items[:1]))
    if is_blank_key and not first_roles.isdisjoint(SYSTEM_ROLES):
        history.request = without_keys(history.request, ("instructions",))
        history.report(None)
    item_roles.late_system.apply(history, settings)
