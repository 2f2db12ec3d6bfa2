"""Some agents store a result's id as `tool_call_ids: [ID]`. The file keeps that form."""

from typing import Any

from proxy.repair.content import dig


def as_rules_read_it(entry: Any) -> Any:
    ids = dig(entry, "tool_call_ids")
    if not (isinstance(ids, list) and len(ids) == 1 and entry.get("role") == "tool") or "tool_call_id" in entry:
        return entry
    return dict(("tool_call_id", ids[0]) if key == "tool_call_ids" else (key, each) for key, each in entry.items())


def as_stored(message: Any) -> Any:
    if not isinstance(message, dict) or "tool_call_ids" in message:
        return message
    return dict(("tool_call_ids", [each]) if key == "tool_call_id" else (key, each) for key, each in message.items())
