"""Refusals that no repair can cure without harm, and what the user can do about each. This file is data."""

import re
from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class DeadEnd:
    feature: str  # what the request must have; blank for any request
    error: str  # a pattern
    advice: str  # for the log, so it quotes nothing
    is_certain: bool = True  # false: the same words can be about something that a rule cures


_UNKNOWN_ITEM = r"Cannot determine type of .?item|(unknown|unsupported) input item type"
_COMPACTION = (
    "the history holds a compaction item that only the provider and account which made it can read, and it is the only "
    "copy of the early turns. Go back to that provider, or start a new conversation from a summary in plain text"
)
_REFERENCE = (
    "the history refers to stored items (item_reference) that this server does not have. Set store: false in the agent "
    "so that it sends whole items, or have it use chat completions, as openai.chat(MODEL) does in the Vercel AI SDK"
)

DEAD_ENDS = (
    DeadEnd(
        "previous_response_id",
        r"previous.response",
        "the server does not have the response that previous_response_id names. Have the agent send its whole history: "
        "turn its use of previous_response_id off, or set store: false",
    ),
    DeadEnd("compaction", _UNKNOWN_ITEM, _COMPACTION),
    DeadEnd("compaction", r"encrypted.content|compaction|could not be verified", _COMPACTION, is_certain=False),
    DeadEnd("item_reference", _UNKNOWN_ITEM, _REFERENCE),
    DeadEnd("item_reference", r"item with id|item.reference", _REFERENCE, is_certain=False),
    DeadEnd(
        "binding_errors",
        r"bound to a different conversation",
        "the history was edited before a thinking block, and the request asks to be told of that. Set "
        "thinking.block_binding.prefix_mismatch_behavior to drop_block in the agent, or leave it out",
    ),
    DeadEnd("", r"not supported in the count_tokens endpoint", "the history is sound, but this path cannot count it"),
)


def dead_end(words: str, features: Collection[str]) -> DeadEnd | None:
    fitting = (each for each in DEAD_ENDS if not each.feature or each.feature in features)
    return next((each for each in fitting if re.search(each.error, words[:1000], re.IGNORECASE)), None)
