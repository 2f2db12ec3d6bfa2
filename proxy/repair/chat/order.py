"""The rules for a chat request, in the order that they run."""

from typing import Any

from ..engine import Dialect
from ..history import Hints
from ..rules import arguments, call_ids, results, tools, unicode
from .history import ChatHistory
from .rules import calls, empties, fields, parts, placement, reasoning, removals, roles, tokens
from .turns import is_chat_request

# Ids have to be readable before results are paired with calls.
BEFORE_PAIRING = (unicode.invalid_unicode,)

# Mend each call and result where it stands.
IN_PLACE = (
    # These find their pieces by the places that the client gave them.
    removals.unsupported_media,
    removals.refused_signature,
    removals.refused_reasoning,
    reasoning.hollow_reasoning,
    parts.thinking_part,
    parts.media_type,
    tokens.channel_tags,
    tools.incomplete_schema,
    tools.unsupported_schema,
    tools.empty_tools,
    roles.developer_role,
    calls.foreign_call,  # before the rules that complete the calls that it makes
    calls.empty_tool_calls,
    calls.malformed_call,  # before the arguments, which it may move into place
    arguments.empty_arguments,
    arguments.misencoded_arguments,
    results.orphan_result,
    call_ids.missing_call_id,
    call_ids.duplicate_call_id,  # before a merge hides which turn a repeat was in
    results.duplicate_result,  # before a null result becomes text that would be joined to a real one
    results.result_content,
)

# Drop, merge and move.
STRUCTURE = (
    empties.empty_assistant,
    empties.empty_content,
    roles.consecutive_assistant,  # before results move: calls split over two turns are one turn
    placement.displaced_result,
    results.missing_result,
    reasoning.reasoning_only,  # after the merge, which may give the reasoning a home
    fields.unsupported_field,
    roles.late_system,
    roles.missing_user,
)

# Add what is still lacking. Nothing here undoes the stages above.
FINISH = (
    arguments.invalid_arguments,  # by now each call has exactly one result for the note
    arguments.oversized_arguments,
    calls.parallel_calls,
    placement.image_in_result,
    roles.trailing_assistant,
    roles.role_alternation,  # after all that adds a user turn
    tools.tool_name_format,
    call_ids.call_id_format,  # after the names, which Kimi's ids contain
    reasoning.missing_reasoning,  # after all that adds an assistant turn
    parts.text_and_reasoning,
    parts.text_parts,  # after all that makes a list of parts
    calls.call_content,
    reasoning.reasoning_key,
    reasoning.missing_signature,
    tokens.special_token,  # after all that adds text, such as a note that quotes arguments
    tools.history_without_tools,
)


def _read(request: Any, hints: Hints) -> ChatHistory | None:
    return ChatHistory(request, hints) if is_chat_request(request) else None


CHAT = Dialect("chat", "messages", _read, BEFORE_PAIRING, IN_PLACE, STRUCTURE, FINISH)
