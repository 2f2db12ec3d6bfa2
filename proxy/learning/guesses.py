"""The repairs that are tried after a refusal whose text is unknown, least loss first. This file is data."""

import re
from dataclasses import dataclass

from proxy.repair.engine import Dialect
from proxy.repair.plan import Switches


@dataclass(frozen=True)
class Guess:
    switches: Switches
    clue: str = ""  # a pattern; an error that matches it moves this guess forward
    risky: bool = False  # some providers refuse what it adds, so it is kept out of the first combination
    gentler: tuple[str, ...] = ()  # rules that may cure the same refusal without loss, and so always go before it

    def suits(self, dialect: Dialect) -> bool:
        return self.switches.keys() <= dialect.rule_names

    def is_suggested_by(self, words: str) -> bool:
        return bool(self.clue and re.search(self.clue, words, re.IGNORECASE))


_NOTHING_EMPTY: Switches = {
    "empty-content": {"fill": "Continue.", "whitespace": True},
    "result-content": {"fill_blank": True},
}
_ORDER = r"\brole|order|alternat|turn|consecutive|successive"

# Rare defects come first: a history that has one is likely refused for it. Nearly any history gives the last ones work.
LOSSLESS = (
    Guess({"tool-name-format": True}, r"\bname\b"),
    Guess({"incomplete-schema": True}, r"tools|schema|parameters|description"),
    Guess({"media-type": True}, r"image|media|mime"),
    Guess({"hollow-reasoning": True}, r"reasoning|encrypted"),
    Guess({"foreign-call": True}, r"tool.call"),
    Guess({"standalone-output": True}, r"call.id"),
    Guess({"custom-call": True}, r"custom|\bitem"),
    Guess({"text-document": True}, r"document|block"),
    Guess({"displaced-result": {"strict": True}}, r"tool.(call|output)"),
    Guess({"part-type": {"refusal": True}}, r"refusal"),
    Guess({"empty-tools": True}, r"tools|tool_choice"),
    Guess({"incomplete-item": {"drop_null": True}}, r"\bitem|null|\binput"),
    Guess({"thinking-part": True}, r"thinking|content"),
    Guess({"image-in-result": True}, r"image"),
    Guess({"late-system": True}, r"system|\brole"),
    Guess({"late-system": {"leading_too": True}}, r"system|\brole"),
    Guess({"consecutive-assistant": True}, _ORDER),
    Guess({"missing-user": True}, r"\buser\b|first"),
    Guess({"developer-role": True}, r"developer|\brole"),
    Guess({"trailing-assistant": {"refuses_prefill": True}}, r"prefi(ll|x)|\blast\b|final|\bend"),
    Guess(_NOTHING_EMPTY, r"empty|blank"),
    Guess({"reasoning-only": {"action": "keep"}}, r"content"),
    Guess({"history-without-tools": True}, r"tools|toolConfig"),
    Guess({"call-id-format": {"format": "word", "max_length": 40}}, r"\bids?\b|_id"),
    Guess({"text-parts": True}, r"string|sequence|array|content"),
    Guess({"call-id-format": {"format": "nine"}}, r"\bids?\b|_id"),
    Guess({"role-alternation": {"filler": "OK."}}, _ORDER),
    Guess({"call-content": {"value": None}}, r"empty|blank", risky=True),
    Guess({"call-content": {"value": ""}}, r"null|\bnil\b|\bnone\b|content", risky=True),
    Guess({"missing-reasoning": {"always": True, "fill": True}}, r"reasoning|thinking", risky=True),
    Guess({"standalone-output": True, "missing-reasoning": True}, risky=True),  # the call that it adds needs reasoning
    Guess({"missing-signature": True}, r"signature", risky=True),
    Guess({"parallel-calls": True}, r"parallel|single|multiple"),
    Guess({"text-and-reasoning": True}, r"\bboth\b"),
)

# Then those that lose a little.
SLIGHT = (
    Guess({"channel-tags": True}, r"channel"),
    Guess({"reasoning-only": {"action": "drop"}, "empty-assistant": {"keep_unknown": False}}, r"empty|assistant"),
    Guess({"oversized-arguments": True}, r"arguments"),
    Guess({"item-id-format": True, "duplicate-item-id": True, "unbound-item": True}, r"\bids?\b|\bitem"),
    Guess({"foreign-reasoning": {"refuses": "plain"}}, r"reasoning|thinking|signature"),
    Guess({"thinking-mid-turn": True}, r"thinking"),
)

# And last those that can lose more or less. ladders.py gives each its steps.
LADDERS = (
    Guess({"special-token": True}, r"token|marker"),
    Guess({"unsupported-field": True}, r"extra|additional|unknown (field|name)|unrecogni[sz]ed|not permitted"),
    Guess({"unsupported-schema": True}, r"tools|schema|parameters|grammar|pattern", gentler=("incomplete-schema",)),
    Guess({"refused-signature": True}, r"signature|encrypted|decrypt", gentler=("hollow-reasoning", "thinking-part")),
    Guess({"refused-item-id": True}, r"\bids?\b"),
    Guess({"unsupported-item": True}, r"\bitem|server.tool|search", gentler=("custom-call", "incomplete-item")),
    Guess(
        {"refused-reasoning": True},
        r"reasoning|thinking",
        gentler=("hollow-reasoning", "thinking-part", "text-and-reasoning"),
    ),
    Guess(
        {"unsupported-media": True},
        r"image|vision|modal|media|\bfile|audio|video|pdf|too large",
        gentler=("media-type", "image-in-result"),
    ),
)

# Where a known error names one of these, its steps are climbed all the same.
STEPPED_RULES = (
    *("special-token", "unsupported-schema", "refused-signature", "refused-item-id", "unsupported-item"),
    *("refused-reasoning", "unsupported-media"),
)


def is_risky(switches: Switches) -> bool:
    return any(each.risky and each.switches.keys() <= switches.keys() for each in LOSSLESS)
