"""The rules for a Responses request, in the order that they run."""

from typing import Any

from ..engine import Dialect
from ..history import Hints
from ..items.rules import empties, parts, placement, reasoning, removals, roles
from ..rules import arguments, call_ids, results, tools, unicode
from .history import ResponsesHistory
from .rules import calls, declared, item_ids, shapes

BEFORE_PAIRING = (unicode.invalid_unicode,)

IN_PLACE = (
    # These find their pieces as the client sent them.
    removals.unsupported_media,
    removals.refused_signature,
    removals.refused_reasoning,
    item_ids.refused_item_id,
    calls.unsupported_item,
    declared.additional_tools,  # before all that reads the tools
    item_ids.hollow_reasoning,
    reasoning.foreign_reasoning,
    shapes.part_type,
    parts.media_type,
    parts.channel_tags,
    tools.incomplete_schema,
    tools.unsupported_schema,
    tools.empty_tools,
    shapes.developer_role,
    calls.standalone_output,
    arguments.empty_arguments,
    arguments.misencoded_arguments,
    results.orphan_result,
    calls.malformed_call,  # after each output has its call
    call_ids.missing_call_id,
    call_ids.duplicate_call_id,
    results.duplicate_result,  # before a null output becomes text that would be joined to a real one
    results.result_content,
    item_ids.duplicate_item_id,  # after repeated calls and outputs have gone
    item_ids.item_id_format,
)

STRUCTURE = (
    empties.empty_assistant,
    empties.empty_content,
    calls.displaced_result,
    results.missing_result,
    reasoning.reasoning_only,
    item_ids.unbound_item,
    shapes.unsupported_field,
    shapes.late_system,
    roles.missing_user,
)

FINISH = (
    arguments.invalid_arguments,  # by now each call has exactly one output for the note
    arguments.oversized_arguments,
    calls.custom_call,  # after outputs have been supplied, each in its own form
    placement.parallel_calls,
    placement.image_in_result,
    roles.trailing_assistant,
    roles.role_alternation,  # after all that adds a user turn
    tools.tool_name_format,
    call_ids.call_id_format,
    reasoning.missing_reasoning,  # after all that adds an assistant turn
    reasoning.text_and_reasoning,
    parts.text_parts,
    shapes.incomplete_item,
    parts.special_token,
    tools.history_without_tools,
)


def is_responses_request(value: Any) -> bool:
    """`input` can be left out, as with a stored prompt."""
    return isinstance(value, dict) and isinstance(value.get("input"), list | str | None)


def _read(request: Any, hints: Hints) -> ResponsesHistory | None:
    return ResponsesHistory(request, hints) if is_responses_request(request) else None


RESPONSES = Dialect("responses", "input", _read, BEFORE_PAIRING, IN_PLACE, STRUCTURE, FINISH)
