"""The rules that concern the wire form of Responses, which has many kinds of item."""

from functools import partial
from itertools import takewhile
from typing import Any, cast

from proxy.codec import to_text
from proxy.history.before import names_only
from proxy.history.builders import assistant, user
from proxy.history.content import (
    SYSTEM_ROLES,
    TEXT_PARTS,
    dig,
    is_blank,
    join,
    listed,
    read_id,
    text_of,
    type_of,
    with_parts_edited,
    without_keys,
)
from proxy.history.ids import Ids
from proxy.history.item import Item
from proxy.history.media import note_for
from proxy.rules import calls, keys, media, system
from proxy.rules.rule import Cure, Guess, Options, option, rule, same_as, to_remove
from proxy.rules.tools import name_for_the_wire

from .items import NAMED_CALLS, OUTPUT_OF, InputItem, ResponsesCall
from .request import DECLARE_TOOLS, DEFAULT_NAMESPACE, ResponsesHistory, declared, essential_keys, has_optional_keys

_NOT_INPUT = ("type", "id", "call_id", "name", "namespace", "status")

_ONLY_ON_OUTPUT = ("annotations", "logprobs")

_SHELL = {"type": "function", "name": "shell"}


@same_as(calls.malformed_call, local=lambda history, _: set(declared(listed(history.request.get("tools")))))
def malformed_call(history: ResponsesHistory, options: calls.MalformedCallOptions) -> None:
    """A call also gets back its `namespace` if just one declares that tool, and an output gets the type that goes with
    its call."""
    calls.malformed_call.apply(history, options)
    homes: dict[str | None, set[str | None]] = {}

    def note(tools: object) -> None:
        for namespace, name in declared(tools if isinstance(tools, list) else ()):
            homes.setdefault(name, set()).add(namespace)

    note(history.request.get("tools"))
    in_entries: list[object] = history.state("tools as declared", list)  # later rules may rewrite those entries
    note(in_entries)
    for item in history.items:
        if item.call and item.type in NAMED_CALLS:
            only, *others = homes.get(item.call.name) or (None,)
            if only not in (None, DEFAULT_NAMESPACE) and not (others or item.raw.get("namespace")):
                item.set("namespace", only)
                history.report(item.call)
        elif item.owner and item.holds_text and (kind := type_of(item.owner.raw)) in NAMED_CALLS:
            if item.type != OUTPUT_OF[kind]:
                item.set_type(OUTPUT_OF[kind])
                history.report(item)
        elif item.type in DECLARE_TOOLS and isinstance(tools := item.raw.get("tools"), list):
            note(tools)
            in_entries += map(names_only, tools)


@rule(
    "An output has a name and no `call_id`, which OpenAI allows and the provider does not.",
    "output(s) were given a call",
    {"input": [user(), {"type": "function_call_output", "name": "automation", "output": "Check the build."}]},
    stage="in place", everywhere=False, scope="model", local=True,
    guesses=[
        Guess(),
        Guess(also={"missing-reasoning": True}, risky=True),
    ],
    cures=[
        Cure("DeepSeek", "input: «missing field `call_id`»"),
        Cure("Azure", "Missing required parameter: 'input[N«].call_id'»."),
        Cure("Kimi", "«tool_call_id  is not found»"),
    ],
)  # fmt: skip
def standalone_output(history: ResponsesHistory, _: Options) -> None:
    """A call of that name, without arguments, is put before it. The output is never dropped, because it may be the only
    copy of the task. A further output for a call that has one, as Codex's scripts send, gets a call in the same way."""
    further = {update: call for call in history.calls if not call.is_open for update in call.updates}
    for call in further.values():
        call.updates = ()
    items: list[InputItem] = []
    ids = history.state("standalone ids", Ids)
    for item in history.items:
        is_named = item.loose and not read_id(item.call_id) and isinstance(item.tool_name, str) and item.holds_text
        if is_named or item in further:
            source = further[item].raw if item in further else item.raw
            names = {"name": "tool", **{key: source[key] for key in ("name", "namespace") if key in source}}
            call_id = ids.derive(f"standalone {len(ids.taken)} {names['name']}")
            items.append(asker := InputItem({"type": "function_call", "call_id": call_id, **names, "arguments": "{}"}))
            assert asker.call
            item.loose = False
            asker.call.link(item)
            item.set("output", item.content)
            item.set_type("function_call_output")
            item.set_call_id(call_id)
            history.report(item)
        items.append(item)
    history.items = items
    history.list_calls()


@same_as(calls.custom_call, local=True)
def custom_call(history: ResponsesHistory, _: Options) -> None:
    """Its output becomes a function's."""
    for item in history.items:
        if item.call and item.type != "function_call":
            call = cast(ResponsesCall, item.call)
            name, arguments = call.name or item.type.removesuffix("_call"), without_keys(item.raw, _NOT_INPUT)
            item.remove_keys(("id", *arguments))
            item.set_type("function_call")
            call.set_name(name)
            call.set_arguments(to_text(arguments))
            history.report(call)
        elif item.kind == "result" and item.type != "function_call_output":
            image = item.raw.get("output") if item.type == "computer_call_output" else None
            output = [{**image, "type": "input_image"}] if isinstance(image, dict) else item.content
            item.raw = {"call_id": item.call_id, "output": output}
            item.set_type("function_call_output")
            history.report(item)


@same_as(media.unsupported_item, local=True)
def unsupported_item(history: ResponsesHistory, options: media.UnsupportedItemOptions) -> None:
    """An item of an unknown kind becomes a note, and so does a record that no answer follows. A `compaction` item or
    an `item_reference` is never removed, because it stands for earlier turns, and nor is one that declares tools."""
    chosen = {item for _, items in to_remove(history, options) for item in items}

    def in_its_place(item: Item) -> InputItem:
        history.report(item)
        return cast(InputItem, history.in_place_of([item], "user", note_for(item.raw, options.note)["text"]))

    noted: set[Item] = {item for item in chosen if item.kind == "other"}
    for turn in history.turns() if chosen else ():
        last = takewhile(lambda item: item.kind in ("record", "reasoning"), reversed(turn.said))
        noted.update(item for item in last if item in chosen)
    history.items = [in_its_place(item) if item in noted else item for item in history.items]
    history.drop(item for item in history.items if item in chosen)


@rule(
    "Tools are declared in an item of `input`, which the server refuses or does not read.",
    "declaration(s) of tools were moved to `tools`",
    {"input": [{"type": "additional_tools", "role": "developer", "tools": [_SHELL]}, user()]},
    stage="in place", everywhere=False, scope="model", local=True,
    guesses=[Guess()],
)  # fmt: skip
def additional_tools(history: ResponsesHistory, _: Options) -> None:
    """They move to `tools`, where a later one replaces an earlier one of its name. Those in the default namespace are
    listed on their own. What a tool search found stays in its output too."""
    moved: list[Any] = history.state("moved tools", list)
    for item in history.items:
        if item.type in DECLARE_TOOLS and isinstance(tools := item.raw.get("tools"), list):
            moved += tools
            if item.type == "configuration_update":
                item.raw = without_keys(item.raw, ("tools",))
                history.report(item)
    history.drop(item for item in history.items if item.type == "additional_tools")
    own = listed(history.request.get("tools"))
    if moved and (tools := _united([*own, *moved])) != own:
        history.set("tools", tools)
        history.report(None)


def _united(tools: list[Any], depth: int = 2) -> list[Any]:
    by_name: dict[object, Any] = {}
    for tool in tools:
        is_namespace = type_of(tool) == "namespace" and depth > 1
        for each in listed(tool.get("tools")) if is_namespace and tool.get("name") == DEFAULT_NAMESPACE else [tool]:
            name = text_of(each.get("name")) if isinstance(each, dict) else ""
            key = (type_of(each) == "namespace", name) if name else repr(each)
            if is_namespace and each is tool and key in by_name:
                each = {**tool, "tools": _united([*listed(by_name[key].get("tools")), *listed(tool.get("tools"))], 1)}
            by_name[key] = each
    return list(by_name.values())


@rule(
    "Tools are grouped in a namespace, which the server leaves out or refuses.",
    "namespace(s), or calls into one, were flattened",
    {"input": [user()], "tools": [{"type": "namespace", "name": "files", "tools": [_SHELL]}]},
    stage="in place", everywhere=False, scope="model", local=True, needs_mending=True,
    guesses=[Guess()],
    cures=[Cure("LM Studio", "Invalid (param: «tools.N.type»)", vague=True)],
)  # fmt: skip
def tool_namespace(history: ResponsesHistory, _: Options) -> None:
    """Each is declared on its own, as `NAMESPACE__NAME`, with the namespace's description in front of its own. The
    reply gets the two names back."""

    def flat(holder: Any, namespace: Any = None) -> Any:
        namespace = text_of(namespace or dig(holder, "namespace"))
        if not (namespace and text_of(dig(holder, "name"))):
            return holder
        name = holder["name"] if namespace == DEFAULT_NAMESPACE else name_for_the_wire(namespace, holder["name"])
        return {**without_keys(holder, ("namespace", "defer_loading")), "name": name}

    tools, given = [], listed(history.request.get("tools"))
    for tool in given:
        if type_of(tool) != "namespace":
            tools.append(tool)
            continue
        history.report(None)
        for each in listed(tool.get("tools")):
            about = join([text_of(tool.get("description")), text_of(dig(each, "description"))])
            tools.append(flat({**each, "description": about} if about and type_of(each) else each, tool.get("name")))
    if tools != given:
        history.set("tools", tools)
    history.edit_chosen_tools(flat)
    for item in history.items:
        if item.kind in ("call", "result") and (raw := flat(item.raw)) is not item.raw:
            item.raw = raw
            if item.call:
                item.call.set_name(raw["name"])
            history.report(item.call or item)


class PartTypeOptions(Options):
    refusal: bool = option(False, "Also turn a `refusal` part into text.")


@rule(
    "A text part has the type that belongs to another role or API.",
    "message(s) were given the right type of text part",
    {"input": [user(), assistant([{"type": "input_text", "text": "Done."}]), user("Thanks")]},
    stage="in place", damage=False, local=True,
    guesses=[Guess({"refusal": True})],
    cures=[
        Cure("OpenAI", "Invalid value: 'input_text'. «Supported values are: 'output_text' and 'refusal'»."),
        Cure("Ollama", "«unknown content type:» text", {"refusal": True}, vague=True),
        Cure("llama-server", "«unsupported content[].type»", {"refusal": True}, vague=True),
    ],
)  # fmt: skip
def part_type(history: ResponsesHistory, options: PartTypeOptions) -> None:
    """An assistant's text becomes `output_text`, and any other becomes `input_text`."""

    def retyped(part: Any, wanted: str) -> Any:
        kind = type_of(part)
        if isinstance(part, str):
            return {"type": wanted, "text": part}
        if kind == "refusal" and options.refusal and isinstance(part.get("refusal"), str):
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


class IncompleteItemOptions(Options):
    drop_null: bool = option(False, "Also remove the keys of an item that are null.")


@rule(
    "An item lacks a key that OpenAI can do without and the server cannot, or has a null one.",
    "item(s) were given a missing key",
    {"input": [user(), assistant("Done."), user("Thanks")]},
    stage="finish", everywhere=False, scope="model", local=True,
    guesses=[Guess({"drop_null": True})],
    cures=[
        Cure("xAI", "422 data did not match any variant of «untagged enum ModelInput»", {"drop_null": True}, vague=True),
        Cure("OpenRouter", "«Invalid Responses API request»", {"drop_null": True}, vague=True),
    ],
)  # fmt: skip
def incomplete_item(history: ResponsesHistory, options: IncompleteItemOptions) -> None:
    """An assistant message gets `type: "message"`, and reasoning gets `summary: []`."""
    for item in filter(has_optional_keys, history.items):
        before = item.raw
        if item.kind == "speech" and item.role == "assistant" and not item.type:
            item.set_type("message")
        elif item.kind == "reasoning" and item.raw.get("summary") is None:
            item.set("summary", [])
        if options.drop_null:
            item.remove_keys([key for key, value in item.raw.items() if value is None])
        if item.raw is not before:
            history.report(item)


@same_as(keys.unsupported_field, local=True)
def unsupported_field(history: ResponsesHistory, options: keys.UnsupportedFieldOptions) -> None:
    """`remove` takes `KEY` or `item.KEY` for a key on messages, reasoning, calls and outputs, and `part.KEY`. `rename`
    and `allow` are for chat alone."""
    on_items = {key.removeprefix("item.") for key in options.remove}
    on_parts = {key.removeprefix("part.") for key in options.remove if key.startswith("part.")} - {"type", "text"}
    for item in filter(has_optional_keys, history.items):
        before = item.raw
        item.remove_keys(on_items - essential_keys(item))
        item.edit_parts(lambda part: without_keys(part, on_parts) if type_of(part) else part)
        if item.raw is not before:
            history.report(item)


@same_as(system.late_system, local=system.relied_on)
def late_system(history: ResponsesHistory, options: system.LateSystemOptions) -> None:
    # llama-server makes a system message even of blank instructions.
    is_blank_key = "instructions" in history.request and is_blank(history.request["instructions"])
    first_roles = history.state("first roles", set[str])
    first_roles.update(item.role or "" for item in history.items[:1] if history.at_start)
    if is_blank_key and not first_roles.isdisjoint(SYSTEM_ROLES):
        history.request = without_keys(history.request, ("instructions",))
        history.report(None, way="put in the place of blank instructions")
    system.late_system.apply(history, options)
