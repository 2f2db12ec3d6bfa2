"""Tools that are declared inside `input`."""

from typing import Any

from ...builders import user
from ...content import listed, text_of, type_of, without_keys
from ...rule import Settings, rule
from ..history import DECLARE_TOOLS, DEFAULT_NAMESPACE, ResponsesHistory

_SHELL = {"type": "function", "name": "shell"}


@rule(
    "Tools are declared in an item of `input`, which the server refuses or does not read.",
    "declaration(s) of tools were moved to `tools`",
    {"input": [{"type": "additional_tools", "role": "developer", "tools": [_SHELL]}, user()]},
    everywhere=False,
)
def additional_tools(history: ResponsesHistory, _: Settings) -> None:
    """They move to `tools`, where a later one replaces an earlier one of its name. Those in the default namespace are
    listed on their own. What a tool search found stays in its output too."""
    moved: list[Any] = history.carried("moved tools", list)
    for item in history.items:
        if item.type in DECLARE_TOOLS and isinstance(tools := item.raw.get("tools"), list):
            moved += tools
            if item.type == "configuration_update":
                item.raw = without_keys(item.raw, ("tools",))
                history.report(item)
    history.drop(item for item in history.items if item.type == "additional_tools")
    declared = listed(history.request.get("tools"))
    if moved and (tools := _united([*declared, *moved])) != declared:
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
