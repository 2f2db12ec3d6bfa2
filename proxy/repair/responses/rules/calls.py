"""Calls and outputs of the many kinds that Responses has."""

from typing import cast

from ...before import names_only
from ...builders import user
from ...chat.rules import placement
from ...codec import to_text
from ...content import text_part, type_of, without_keys
from ...handles import read_id
from ...ids import Ids
from ...items.item import Item
from ...items.rules import parts
from ...items.rules.placement import move_results
from ...items.rules.removals import to_remove
from ...media import note_for
from ...pieces import ONLY
from ...rule import Setting, Settings, rule, same_as
from ..handles import NAMED_CALLS, OUTPUT_OF, Entry, ResponsesCall
from ..history import DECLARE_TOOLS, DEFAULT_NAMESPACE, ResponsesHistory, declared

_NOT_INPUT = ("type", "id", "call_id", "name", "namespace", "status")
_PATCH = {"type": "custom_tool_call", "call_id": "c1", "name": "patch", "input": "*** Begin Patch"}
_SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search", "query": "q"}}


@same_as(parts.malformed_call)
def malformed_call(history: ResponsesHistory, settings: Settings) -> None:
    """A nameless call gets a name, and a call with no id, name, arguments or output is removed. A call gets back its
    `namespace` if just one declares that tool, and an output gets the type that goes with its call."""
    parts.malformed_call.apply(history, settings)
    homes: dict[str | None, set[str | None]] = {}

    def note(tools: object) -> None:
        for namespace, name in declared(tools if isinstance(tools, list) else ()):
            homes.setdefault(name, set()).add(namespace)

    note(history.request.get("tools"))
    history.rely_on({name: namespaces.copy() for name, namespaces in homes.items()})
    in_entries: list[object] = history.carried("tools as declared", list)  # later rules may rewrite those entries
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


@same_as(placement.displaced_result)
def displaced_result(history: ResponsesHistory, settings: Settings) -> None:
    """OpenAI pairs by id, so only an output that comes before its call moves, unless `strict` is set."""
    move_results(history, may_come_late=not settings["strict"])


@rule(
    "An output has a name and no `call_id`, which OpenAI allows and the provider does not.",
    "output(s) were given a call",
    {"input": [user(), {"type": "function_call_output", "name": "automation", "output": "Check the build."}]},
    everywhere=False,
)
def standalone_output(history: ResponsesHistory, _: Settings) -> None:
    """A call of that name, without arguments, is put before it. The output is never dropped, because it may be the only
    copy of the task. A further output for a call that has one, as Codex's scripts send, gets a call in the same way."""
    further = {update: call for call in history.calls if not call.is_open for update in call.updates}
    for call in further.values():
        call.updates = ()
    items: list[Entry] = []
    ids = history.carried("standalone ids", Ids)
    for item in history.items:
        is_named = item.loose and not read_id(item.call_id) and isinstance(item.tool_name, str) and item.holds_text
        if is_named or item in further:
            source = further[item].raw if item in further else item.raw
            names = {"name": "tool", **{key: source[key] for key in ("name", "namespace") if key in source}}
            call_id = ids.derive(f"standalone {len(ids.taken)} {names['name']}")
            items.append(asker := Entry({"type": "function_call", "call_id": call_id, **names, "arguments": "{}"}))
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


@rule(
    "A call is of a kind that the server does not know, such as a custom tool's or a shell's.",
    "item(s) of a custom tool were rewritten for a plain function",
    {"input": [user(), _PATCH, {"type": "custom_tool_call_output", "call_id": "c1", "output": "Done."}]},
    everywhere=False,
)
def custom_call(history: ResponsesHistory, _: Settings) -> None:
    """It becomes a function call, with all that it held as arguments, and its output becomes a function's."""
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


@rule(
    "The history holds the record of a tool that a provider ran itself, or another item that the server cannot take.",
    "item(s) that the server cannot take were removed",
    {"input": [user(), _SEARCH, user("Thanks")]},
    settings={
        "note": Setting(
            "[Removed, because the server could not take it: {what}]",
            "In Responses, the user message that stands for an item of an unknown kind. `{what}` quotes it.",
        ),
        "only": ONLY,
    },
    everywhere=False,
    damage=True,
    lossy=True,
)
def unsupported_item(history: ResponsesHistory, settings: Settings) -> None:
    """The record is dropped, and the answer that the model drew from it stays. An item of an unknown kind becomes a
    note. A `compaction` item or an `item_reference` is never removed, because it stands for earlier turns, and nor
    is one that declares tools."""
    chosen = {item for _, items in to_remove(history, settings) for item in items}

    def in_its_place(item: Item) -> Entry:
        note = history.speech("user", [text_part(note_for(item.raw, settings["note"])["text"])])
        note.index, note.sources = item.index, item.sources
        history.report(item)
        return note

    history.items = [in_its_place(item) if item in chosen and item.kind == "other" else item for item in history.items]
    history.drop(item for item in history.items if item in chosen)
