"""Recognising the request with which an agent has its conversation summarised, in order to compact it."""

import re
from typing import Any

from proxy.history.content import dig, plain_text

# The wordings are those of Codex, Claude Code, pi, opencode and Hermes Agent.
_ASKS_FOR_A_SUMMARY = re.compile(
    r"^(?:You are performing a CONTEXT CHECKPOINT COMPACTION"
    r"|Your task is to create a detailed summary of "
    r"|<conversation>$"
    r"|You are a summarization agent)",
    re.MULTILINE,
)
_MAX_PREAMBLE = 1000


def asks_for_a_summary(entries: list[Any], roles: str) -> bool:
    """Return whether the last thing that was said is such a prompt. `roles` has a letter for each entry."""
    last = len(roles.rstrip("s?")) - 1
    content = dig(entries[last], "content") if 0 <= last < len(entries) else None
    last_part = content[-1:] if isinstance(content, list) else content
    return bool(_ASKS_FOR_A_SUMMARY.search(plain_text(last_part)[:_MAX_PREAMBLE]))
