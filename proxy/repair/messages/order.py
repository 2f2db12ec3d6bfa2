"""The rules for a Messages request, in the order that they run."""

from typing import Any

from ..chat import is_chat_request
from ..engine import Dialect
from ..history import Hints
from ..items.rules import empties, parts, reasoning, removals, roles
from ..items.rules import placement as item_placement
from ..rules import arguments, call_ids, results, tools, unicode
from .history import MessagesHistory
from .rules import blocks, keys, placement, server_tools

BEFORE_PAIRING = (unicode.invalid_unicode,)

IN_PLACE = (
    # These find their pieces as the client sent them.
    removals.unsupported_media,
    removals.refused_signature,
    removals.refused_reasoning,
    server_tools.unsupported_item,
    reasoning.foreign_reasoning,
    parts.media_type,
    blocks.text_document,
    parts.channel_tags,
    tools.incomplete_schema,
    tools.unsupported_schema,
    tools.empty_tools,
    arguments.empty_arguments,
    arguments.misencoded_arguments,
    results.orphan_result,
    parts.malformed_call,
    call_ids.missing_call_id,
    call_ids.duplicate_call_id,
    results.duplicate_result,  # before a null result becomes text that would be joined to a real one
    results.result_content,
    server_tools.missing_tool,
)

STRUCTURE = (
    empties.empty_assistant,
    placement.empty_content,
    placement.displaced_result,
    results.missing_result,
    blocks.media_in_error,  # once the results are together
    placement.late_system,
    placement.misplaced_system,
    server_tools.broken_server_call,  # after all that adds user text, which closes a turn
    reasoning.reasoning_only,
    roles.missing_user,
)

FINISH = (
    arguments.invalid_arguments,  # by now each call has exactly one result for the note
    arguments.oversized_arguments,
    item_placement.parallel_calls,
    item_placement.image_in_result,
    roles.trailing_assistant,
    server_tools.broken_server_call,  # again, because those two add user text
    placement.misplaced_system,  # again, because a system message may have stood behind such a call
    placement.consecutive_assistant,  # after the last rule that asks where a signed reply began
    placement.text_beside_result,
    placement.role_alternation,  # after all that adds a user turn
    tools.tool_name_format,
    call_ids.call_id_format,
    reasoning.missing_reasoning,  # after all that adds an assistant turn
    reasoning.text_and_reasoning,
    blocks.thinking_mid_turn,
    parts.text_parts,
    parts.special_token,
    tools.history_without_tools,
    keys.unsupported_field,
    keys.cache_markers,  # after all that moves one
)


def _read(request: Any, hints: Hints) -> MessagesHistory | None:
    return MessagesHistory(request, hints) if is_chat_request(request) else None


MESSAGES = Dialect("messages", "messages", _read, BEFORE_PAIRING, IN_PLACE, STRUCTURE, FINISH)
