"""Every rule, in the order that it runs."""

from .rules import arguments, call_ids, calls, empties, fields, reasoning, results, roles, unicode

# Ids have to be readable before results are paired with calls.
BEFORE_PAIRING = (unicode.invalid_unicode,)

# Mend each call and result where it stands.
IN_PLACE = (
    fields.empty_tools,
    roles.developer_role,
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

# Drop, merge and move. Each can expose work for another, so they repeat until nothing changes.
STRUCTURE = (
    empties.empty_assistant,
    empties.empty_content,
    roles.consecutive_assistant,  # before results move: calls split over two turns are one turn
    results.displaced_result,
    results.missing_result,
    reasoning.reasoning_only,  # after the merge, which may give the reasoning a home
    fields.unsupported_field,
    roles.late_system,
    roles.missing_user,
)

# Add what is still lacking. Nothing here undoes the stages above.
FINISH = (
    arguments.invalid_arguments,  # by now each call has exactly one result for the note
    calls.parallel_calls,
    results.image_in_result,
    roles.trailing_assistant,
    roles.role_alternation,  # after all that adds a user turn
    calls.tool_name_format,
    call_ids.call_id_format,  # after the names, which Kimi's ids contain
    calls.call_content,
    reasoning.missing_reasoning,  # after all that adds an assistant turn
    reasoning.missing_signature,
    fields.history_without_tools,
)

RULES = {rule.name: rule for rule in (*BEFORE_PAIRING, *IN_PLACE, *STRUCTURE, *FINISH)}
