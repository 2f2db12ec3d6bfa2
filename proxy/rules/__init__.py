"""The rules that all APIs share, in files by subject, and the one order in which every rule runs."""

from collections.abc import Iterable
from typing import get_args

from . import (
    arguments,
    calls,
    empties,
    keys,
    media,
    overflow,
    parameters,
    reasoning,
    results,
    roles,
    system,
    text,
    tools,
    unread,
)
from .rule import Rule, Stage, rules_in

SHARED = rules_in(
    arguments, calls, empties, keys, media, overflow, parameters, reasoning, results, roles, system, text, tools, unread
)

# Within each stage. An API runs those that it has, and a rule that is not listed comes last in its stage.
ORDER = (
    *("invalid-unicode", "legacy-result"),
    # In place. The first six find their pieces as the client sent them.
    "context-overflow",
    *("unsupported-media", "refused-signature", "refused-reasoning", "refused-item-id", "unsupported-item"),
    "additional-tools",  # before all that reads the tools
    *("hollow-reasoning", "foreign-reasoning", "thinking-part", "unread-refusal"),
    *("part-type", "media-type", "text-document"),
    "unread-part",  # once all that can be text is
    *("untyped-part", "file-name", "refused-hint", "duplicate-tool", "oversized-description"),
    *("refused-beta", "refused-parameter", "answer-limit"),
    *("channel-tags", "incomplete-schema", "unsupported-schema", "empty-tools", "developer-role"),
    # These make calls, which the next rules complete.
    *("legacy-call", "foreign-call", "standalone-output", "unread-server-call"),
    *("empty-tool-calls", "orphan-result"),
    "malformed-call",  # once each result has its call, and before the arguments, which it may move into place
    *("empty-arguments", "misencoded-arguments", "missing-call-id"),
    "duplicate-call-id",  # before a merge hides which turn a repeat was in
    "duplicate-result",  # before a null result becomes text that would be joined to a real one
    "result-content",
    *("duplicate-item-id", "item-id-format"),  # after repeated calls and results have gone
    "missing-tool",
    *("tool-namespace", "declared-name"),  # once each call has its name and its namespace
    "stalled-turn",
    # Structure
    *("empty-assistant", "empty-content"),
    "consecutive-assistant",  # before results move: calls split over two messages are one turn
    *("displaced-result", "missing-result"),
    "text-behind-call",
    "media-in-error",  # once the results are together
    "reasoning-only",  # after the merge, which may give the reasoning a home
    *("unbound-item", "unsupported-field", "late-system", "misplaced-system"),
    "broken-server-call",  # after all that adds user text, which closes a turn
    "missing-user",
    # Finish
    *("invalid-arguments", "oversized-arguments"),  # by now each call has exactly one result for the note
    "custom-call",  # after results have been supplied, each in its own form
    *("parallel-calls", "image-in-result", "interpreted-result", "text-beside-call", "unread-call"),
    *("trailing-assistant", "text-beside-result"),
    "unread-answer",  # once it is known whether the last one is a prefill
    "role-alternation",  # after all that adds a user turn
    *("speaker-name", "tool-name-format", "result-name"),
    "call-id-format",  # after the names, which Kimi's ids contain
    "missing-reasoning",  # after all that adds an assistant turn
    *("text-and-reasoning", "thinking-mid-turn"),
    "text-parts",  # after all that makes a list of parts
    *("call-content", "reasoning-key", "missing-signature", "incomplete-item"),
    "special-token",  # after all that adds text, such as a note that quotes arguments
    "oversized-text",
    "history-without-tools",
    "cache-markers",  # after all that moves one
    "unread-input",  # after which there is no list to repair
)


def in_rule_order(rules: Iterable[Rule]) -> list[Rule]:
    places = {name: place for place, name in enumerate(ORDER)}
    return sorted(rules, key=lambda each: (get_args(Stage).index(each.stage), places.get(each.name, len(ORDER))))


def in_stages(rules: Iterable[Rule]) -> dict[Stage, list[Rule]]:
    stages: dict[Stage, list[Rule]] = {stage: [] for stage in get_args(Stage)}
    waiting: dict[str | None, list[Rule]] = {}
    for each in in_rule_order(rules):
        waiting.setdefault(each.again_after, []).append(each)
        stages[each.stage] += [each, *waiting.get(each.name, ())]
    return stages
