"""The tools that a request declares, and their names in the history."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from proxy.codec import Json, recursing
from proxy.history.builders import call, calling, result, tool, user
from proxy.history.content import dig, listed, marked, marker_of, shortened, text_of, type_of
from proxy.history.history import History
from proxy.history.ids import Ids
from proxy.history.pieces import Piece

from . import schemas
from .rule import PROBE_IDS, Cure, Guess, Options, Probe, Removal, option, rule

_GOOD_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_BAD_NAME_CHARACTER = re.compile(r"[^a-zA-Z0-9_-]")
_VERSION = re.compile(r"_\d{8}$")  # of a server tool's type


def _declared(schema: Json) -> Json:
    return {"type": "function", "function": {"name": "find", "parameters": schema}}


@rule(
    "`tools` is empty, or options for tools come without any.",
    "setting(s) for absent tools were removed",
    {"messages": [user()], "tools": [], "tool_choice": "auto"},
    stage="in place", damage=False, local=True,
    guesses=[Guess()],
    cures=[
        Cure("DeepSeek", "«Invalid 'tools': empty array». Expected an array with minimum length 1"),
        Cure("vLLM", "«`tools` must not be an empty array». Either provide at least one tool or omit the field entirely."),
        Cure("Copilot", "«tools are required when tool choice is specified»"),
    ],
)  # fmt: skip
def empty_tools(history: History, _: Options) -> None:
    """`tools: []` is removed, and so are `tool_choice` and `parallel_tool_calls` when there are no tools, at the top or
    inside a message."""
    request = history.request
    if request.get("tools") not in (None, []):
        return
    needless = [key for key in ("tools", "tool_choice", "parallel_tool_calls") if request.get(key) is not None]
    if needless and not (history.tools() or history.open_start):
        history.request = {key: value for key, value in request.items() if key not in needless}
        history.report(None)


class HistoryWithoutToolsOptions(Options):
    name: str = option("unused", "The placeholder's name.")
    description: str = option("Do not call this tool. It does nothing.", "The placeholder's description.")


@rule(
    "The history has calls, but the request declares no tools.",
    "placeholder tool(s) were declared",
    [user(), calling(), result(), user("Summarise")],
    stage="finish", everywhere=False, scope="model", local=True,
    guesses=[Guess()],
    cures=[Cure("Bedrock", "The «toolConfig field must be defined» when using toolUse and toolResult content blocks.")],
)  # fmt: skip
def history_without_tools(history: History, options: HistoryWithoutToolsOptions) -> None:
    """A placeholder tool is declared, which the model is told not to call. Requests for a summary are the usual
    case."""
    if history.has_calls and not (history.tools() or history.open_start):
        history.declare_tool(options.name, options.description)
        history.report(None)


@rule(
    "A tool's name in the history has characters, or a length, that the provider refuses.",
    "tool name(s) were rewritten",
    [user(), calling(call(name="files.read")), result()],
    stage="finish", everywhere=False, scope="model", local=lambda history, _: history.tool_names(),
    guesses=[Guess()],
    probes=[Probe([user(), calling(call(PROBE_IDS[0], name="a.b"), content=""), result(PROBE_IDS[0])])],
    cures=[
        Cure("Bedrock", "«Member must satisfy regular expression pattern: [a-zA-Z0-9_-]+»", also={"call-id-format": True}),
        Cure("OpenAI", "Invalid 'messages[1].«tool_calls[N].function.name': string does not match pattern»."),
        Cure("OpenAI", "Invalid 'messages[1].«tool_calls[N].function.name': string too long»."),
        Cure("Mistral", "Function name was X but «must be a-z, A-Z, 0-9, or contain underscores and dashes», with a maximum length of 64."),
    ],
)  # fmt: skip
def tool_name_format(history: History, _: Options) -> None:
    """Anything but letters, digits, `_` and `-` becomes `_`, and the name is cut to 64 characters, on calls and
    results. A name that `tools` declares stays, because the model has to go on using it."""
    declared = history.tool_names()

    def mended(name: object) -> str | None:
        if not isinstance(name, str) or name in declared or _GOOD_NAME.fullmatch(name):
            return None
        return plain_name(name)

    for each in history.calls:
        renamed = [(answer, name) for answer in each.results if (name := mended(answer.tool_name))]
        new_name = mended(each.name) if each.has_checked_name else None
        if new_name or renamed:
            history.report(each)
        if new_name:
            each.set_name(new_name)
        for answer, name in renamed:
            answer.set("name", name)


@rule(
    "A tool's schema lacks a keyword that the provider demands, or has a null `description`.",
    "tool schema(s) were completed",
    {"messages": [user()], "tools": [_declared({})]},
    stage="in place", everywhere=False, scope="model", local=True,
    guesses=[Guess()],
    cures=[
        Cure("OpenAI, Copilot", "Invalid schema for function 'X': In context=(), «object schema missing properties»."),
        Cure("OpenAI, Copilot", "Invalid schema for function 'X': In context=('properties', 'X'), «array schema missing items»."),
        Cure("DeepSeek", "Invalid schema for function 'X': «schema must be a JSON Schema of 'type»: \"object\"', got 'type: null'."),
        Cure("llama-server", "«Failed to parse tools»: [json.exception.type_error.302] type must be string, but is null", vague=True),
        Cure("Ollama", "json: «cannot unmarshal bool into Go struct field ToolFunction»Parameters.tools.function.parameters.properties"),
        Cure("Claude", "tools.N.custom.«input_schema.type: Field required»"),
        Cure("Claude", "tools.N.custom.«input_schema: Input does not match the expected shape»."),
        Cure("Claude", "tools.N.custom: For 'object' type, «property 'properties' is not supported»", vague=True),
    ],
)  # fmt: skip
def incomplete_schema(history: History, _: Options) -> None:
    """The root gets `type: "object"` and `properties: {}`, an array gets `items: {}`, and a null `description` is
    removed. A schema that is `true` or `false` is written as an object. The same arguments are valid as before."""
    history.edit_tools(lambda tool, key: _with_schema(schemas.without_null_description(tool), key, schemas.completed))


def _in_schemas(history: History) -> list[Piece]:
    """One for each tool and each keyword that it could do without."""
    tools: list[tuple[str, list[str]]] = []

    def look(tool: Json, key: str) -> Json:
        tools.append((text_of(tool.get("name")), recursing(schemas.removable, tool.get(key))))
        return tool

    history.edit_tools(look)
    return [Piece(unsupported_schema.name, name, 0, n, kind) for n, (name, kinds) in enumerate(tools) for kind in kinds]


class UnsupportedSchemaOptions(Options):
    remove: Sequence[str] = option(
        (schemas.UNANCHORED, schemas.REF_SIBLINGS, schemas.UNKNOWN),
        "Keywords such as `pattern` or `format`, or the three kinds that are the default. "
        "Unknown keywords include a `$ref` that leads nowhere.",
    )
    only: Sequence[str] = option((), "The names of the tools to simplify. Empty means all.")


@rule(
    "A tool's schema has a keyword that the server cannot take.",
    "tool schema(s) were simplified",
    {"messages": [user()], "tools": [_declared({"properties": {"word": {"type": "string", "pattern": "[a-z]+"}}})]},
    stage="in place", everywhere=False, damage=True, lossy=True, local=True,
    removal=Removal(r"tools|schema|parameters|grammar|pattern", weight=2, find=_in_schemas),
    cures=[
        Cure("llama-server", "«JSON schema conversion failed»: Pattern must start with '^' and end with '$'"),
        Cure("Kimi", "tools.function.parameters is «not a valid moonshot flavored json schema», details: <At path 'X': conflicting keywords found after $ref expansion: description>", also={"incomplete-schema": True}),
        Cure("Claude", "tools.N.custom.input_schema: input_schema «does not support oneOf, allOf, or anyOf at the top» level"),
    ],
)  # fmt: skip
def unsupported_schema(history: History, options: UnsupportedSchemaOptions) -> None:
    """The keyword is removed, and a simple constraint is told in the description instead. A `$ref` with siblings is
    written out if it is short, and otherwise loses them. A `choice at the top`, which is `anyOf`, `oneOf` or `allOf`
    there, becomes one object with the properties of all its branches. It requires what every branch does, and its
    description tells the rest. Names and types stay, and arguments that were valid stay valid."""

    def simplified(tool: Json, key: str) -> Json:
        if options.only and tool.get("name") not in options.only:
            return tool
        return _with_schema(tool, key, lambda old: schemas.loosened(old, options.remove))

    history.edit_tools(simplified)


def _with_schema(tool: Json, key: str, edit: Callable[[Any], Any]) -> Json:
    return {**tool, key: new} if key in tool and (new := recursing(edit, tool[key])) is not tool[key] else tool


def plain_name(name: str) -> str:
    return _BAD_NAME_CHARACTER.sub("_", name)[:64] or "_"


@rule(
    "A tool is declared twice.",
    "repeated tool(s) were declared once",
    {"messages": [user()], "tools": [_declared({}), _declared({})]},
    stage="in place", everywhere=False, damage=True, lossy=True, local=True,
    guesses=[Guess(loses=True)],
    cures=[
        Cure("DeepSeek, Claude", "«Tool names must be unique»."),
    ],
)  # fmt: skip
def duplicate_tool(history: History, _: Options) -> None:
    """The later declaration takes the place of the earlier. A call names only the tool, so it could not tell them
    apart. Tools of different types are different tools, so both stay, and the error comes with advice."""
    given, by_name = listed(history.request.get("tools")), dict[object, Any]()
    for place, each in enumerate(given):
        name = text_of(dig(each, "function", "name") or dig(each, "name"))
        kind = "function" if dig(each, "input_schema") is not None else _VERSION.sub("", type_of(each) or "function")
        key = (kind, name) if name else place
        if key in by_name:
            history.report(None)
        by_name[key] = marked(each, marker_of(by_name.get(key)))
    if len(by_name) < len(given):
        history.set("tools", list(by_name.values()))


class OversizedDescriptionOptions(Options):
    max_length: int = option(1024, "The most characters in a tool's description.", minimum=9)


@rule(
    "A tool's description is longer than the provider allows.",
    "tool description(s) were shortened",
    {"messages": [user()], "tools": [tool(description="Read a file. " * 9)]},
    example_settings={"max_length": 90},
    stage="in place", everywhere=False, damage=True, lossy=True, local=True,
    guesses=[Guess(loses=True)],
    cures=[Cure("OpenAI", "Invalid 'tools[0].function.«description': string too long. Expected a string with maximum length N»", {"max_length": "N"})],
)  # fmt: skip
def oversized_description(history: History, options: OversizedDescriptionOptions) -> None:
    """Its start and its end stay, and a note stands for the middle."""

    def edited(each: Json, _: str) -> Json:
        old = text_of(each.get("description"))
        new = shortened(old, options.max_length, "[... {count} characters left out ...]")
        return each if new is old else {**each, "description": new}

    history.edit_tools(edited)


def name_for_the_wire(namespace: str, name: str) -> str:
    """It depends on no other tool, so it stays the same while tools come and go."""
    joined = f"{namespace.removesuffix('__')}__{name}" if namespace else name
    return joined if _GOOD_NAME.fullmatch(joined) else f"{plain_name(joined)[:54]}_{Ids().derive(joined)}"


@rule(
    "A declared tool's name has characters, or a length, that the provider refuses.",
    "tool name(s) were changed for the upstream",
    {"messages": [user()], "tools": [tool("files.read")]},
    stage="in place", everywhere=False, scope="model", needs_mending=True,
    local=lambda history, _: history.request.get("n"),
    guesses=[Guess()],
    cures=[
        Cure("OpenAI", "Invalid 'tools[0].«function.name': string does not match pattern»."),
        Cure("OpenAI", "Invalid 'tools[0].«function.name': string too long»."),
        Cure("OpenAI", "Invalid '«tools[N].name': string» does not match pattern."),
        Cure("Claude", "tools.N.«custom.name: String should» match pattern '^[a-zA-Z0-9_-]{1,128}$'"),
    ],
)  # fmt: skip
def declared_name(history: History, _: Options) -> None:
    """The tool gets a plain name in the tools, the calls and `tool_choice`. Its own name is put back in the reply, so
    a request for several choices is left as it is."""
    if history.request.get("n") not in (None, 1):
        return

    def renamed(holder: Any, _: str = "") -> Any:
        name = text_of(dig(holder, "name"))
        return holder if not name or (new := name_for_the_wire("", name)) == name else {**holder, "name": new}

    history.edit_tools(renamed)
    history.edit_chosen_tools(renamed)
    for each in history.calls:
        if each.has_checked_name and each.name and (name := name_for_the_wire("", each.name)) != each.name:
            each.set_name(name)
            history.report(each)
            for answer in each.results:
                if answer.tool_name:
                    answer.set("name", name)
