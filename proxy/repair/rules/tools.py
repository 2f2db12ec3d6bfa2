"""The tools that a request declares, and their names in the history."""

import re
from collections.abc import Callable
from typing import Any

from .. import schemas
from ..builders import call, calling, result, user
from ..codec import recursing
from ..handles import Json
from ..history import History
from ..rule import Setting, Settings, rule

_GOOD_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_BAD_NAME_CHARACTER = re.compile(r"[^a-zA-Z0-9_-]")


def _declared(schema: Json) -> Json:
    return {"type": "function", "function": {"name": "find", "parameters": schema}}


@rule(
    "`tools` is empty, or options for tools come without any.",
    "setting(s) for absent tools were removed",
    {"messages": [user()], "tools": [], "tool_choice": "auto"},
    damage=False,
)
def empty_tools(history: History, _: Settings) -> None:
    """`tools: []` is removed, and so are `tool_choice` and `parallel_tool_calls` when there are no tools,
    at the top or inside a message."""
    request = history.request
    if request.get("tools") not in (None, []):
        return
    needless = [key for key in ("tools", "tool_choice", "parallel_tool_calls") if request.get(key) is not None]
    if needless and not (history.tools() or history.open_start):
        history.request = {key: value for key, value in request.items() if key not in needless}
        history.report(None)


@rule(
    "The history has calls, but the request declares no tools.",
    "placeholder tool(s) were declared",
    [user(), calling(), result(), user("Summarise")],
    settings={
        "name": Setting("unused", "The placeholder's name."),
        "description": Setting("Do not call this tool. It does nothing.", "The placeholder's description."),
    },
    everywhere=False,
)
def history_without_tools(history: History, settings: Settings) -> None:
    """A placeholder tool is declared, which the model is told not to call. Requests for a summary are
    the usual case."""
    if history.has_calls and not (history.tools() or history.open_start):
        history.declare_tool(settings["name"], settings["description"])
        history.report(None)


@rule(
    "A tool's name in the history has characters, or a length, that the provider refuses.",
    "tool name(s) were rewritten",
    [user(), calling(call(name="files.read")), result()],
    everywhere=False,
)
def tool_name_format(history: History, _: Settings) -> None:
    """Anything but letters, digits, `_` and `-` becomes `_`, and the name is cut to 64 characters, on calls
    and results. A name that `tools` declares stays, because the model has to go on using it."""
    history.rely_on(declared := history.tool_names())

    def mended(name: object) -> str | None:
        if not isinstance(name, str) or name in declared or _GOOD_NAME.fullmatch(name):
            return None
        return _BAD_NAME_CHARACTER.sub("_", name)[:64] or "_"

    for each in history.calls:
        renamed = [(answer, name) for answer in each.results if (name := mended(answer.tool_name))]
        new_name = mended(each.name) if each.has_checked_name else None
        if new_name or renamed:
            history.report(each)
        if new_name:
            each.set_name(new_name)
        for answer, name in renamed:
            answer.set_tool_name(name)


@rule(
    "A tool's schema lacks a keyword that the provider demands, or has a null `description`.",
    "tool schema(s) were completed",
    {"messages": [user()], "tools": [_declared({})]},
    everywhere=False,
)
def incomplete_schema(history: History, _: Settings) -> None:
    """The root gets `type: "object"` and `properties: {}`, an array gets `items: {}`, and a null `description` is
    removed. The same arguments are valid as before."""
    history.edit_tools(lambda tool, key: _with_schema(schemas.without_null_description(tool), key, schemas.completed))


@rule(
    "A tool's schema has a keyword that the server cannot take.",
    "tool schema(s) were simplified",
    {"messages": [user()], "tools": [_declared({"properties": {"word": {"type": "string", "pattern": "[a-z]+"}}})]},
    settings={
        "remove": Setting(
            (schemas.UNANCHORED, schemas.REF_SIBLINGS, schemas.UNKNOWN),
            "Keywords such as `pattern` or `format`, or the three kinds that are the default. "
            "Unknown keywords include a `$ref` that leads nowhere.",
        ),
        "only": Setting((), "The names of the tools to simplify. Empty means all."),
    },
    everywhere=False,
    damage=True,
    lossy=True,
)
def unsupported_schema(history: History, settings: Settings) -> None:
    """The keyword is removed, and a simple constraint is told in the description instead. A `$ref` with siblings is
    written out if it is short, and otherwise loses them. Names, types and `required` stay, and so arguments that were
    valid stay valid."""

    def simplified(tool: Json, key: str) -> Json:
        if settings["only"] and tool.get("name") not in settings["only"]:
            return tool
        return _with_schema(tool, key, lambda old: schemas.loosened(old, settings["remove"]))

    history.edit_tools(simplified)


def _with_schema(tool: Json, key: str, edit: Callable[[Any], Any]) -> Json:
    return {**tool, key: new} if key in tool and (new := recursing(edit, tool[key])) is not tool[key] else tool
