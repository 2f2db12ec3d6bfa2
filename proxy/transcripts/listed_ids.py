"""Some agents store a result's id as `tool_call_ids: [ID]`. The file keeps that form."""

from typing import Any

from proxy.repair.content import dig, listed


def ids_of(entry: Any) -> list[Any]:
    is_listing = dig(entry, "role") == "tool" and "tool_call_id" not in entry
    return listed(entry.get("tool_call_ids")) if is_listing else []


def as_rules_read_it(entry: Any) -> Any:
    if not (ids := ids_of(entry)):
        return entry
    return dict(("tool_call_id", ids[0]) if key == "tool_call_ids" else (key, each) for key, each in entry.items())


def as_stored(message: Any, further_ids: list[Any]) -> Any:
    if not isinstance(message, dict) or "tool_call_ids" in message:
        return message
    pairs = message.items()
    return dict(
        ("tool_call_ids", [each, *further_ids]) if key == "tool_call_id" else (key, each) for key, each in pairs
    )
