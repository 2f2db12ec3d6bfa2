"""A change to try after a refusal, and those that are tried when its text is unknown, least loss first."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass

from proxy.repair.plan import Switches

from .recognise import combine, without
from .steps import Basis


@dataclass(frozen=True)
class Guess:
    switches: Switches | None  # None stands for the client's own bytes
    basis: Basis = "guess"
    clue: str = ""  # a pattern; an error that matches it moves this guess forward
    risky: bool = False  # some providers refuse what it adds, so it is kept out of the first combination
    loses: tuple[str, ...] = ()  # in a request with one of these keys, it counts as lossy
    drops: Sequence[str] = ()  # learned cures to leave out
    rank: int = 0  # when attempts are short, the highest go untried

    @property
    def rules(self) -> Set[str]:
        return (self.switches or {}).keys()

    @property
    def key(self) -> int:
        return hash(repr((self.switches, self.clue, self.drops)))

    def applied_to(self, learned: Switches) -> Switches | None:
        return None if self.switches is None else combine(without(learned, self.drops), self.switches)

    def is_suggested_by(self, words: str) -> bool:
        return bool(self.clue and re.search(self.clue, words[:500], re.IGNORECASE))


_MARKERS = ("part.cache_control",)
_NOTHING_EMPTY: Switches = {
    "empty-content": {"fill": "Continue.", "whitespace": True},
    "result-content": {"fill_blank": True},
}
_ORDER = r"\brole|order|alternat|turn|consecutive|successive"

# Rare defects come first: a history that has one is likely refused for it. Nearly any history gives the last ones work.
LOSSLESS = (
    Guess({"tool-name-format": True}, clue=r"\bname\b"),
    Guess({"incomplete-schema": True}, clue=r"tools|schema|parameters|description"),
    Guess({"media-type": True}, clue=r"image|media|mime"),
    Guess({"hollow-reasoning": True}, clue=r"reasoning|encrypted"),
    Guess({"foreign-call": True}, clue=r"tool.call"),
    Guess({"standalone-output": True}, clue=r"call.id"),
    Guess({"additional-tools": True}, clue=r"tools|\bitem"),
    Guess({"custom-call": True, "additional-tools": True}, clue=r"custom|\bitem"),
    Guess({"text-document": True}, clue=r"document|block"),
    Guess({"displaced-result": {"strict": True}}, clue=r"tool.(call|output)"),
    Guess({"part-type": {"refusal": True}}, clue=r"refusal"),
    Guess({"empty-tools": True}, clue=r"tools|tool_choice"),
    Guess({"incomplete-item": {"drop_null": True}}, clue=r"\bitem|null|\binput"),
    Guess({"thinking-part": True}, clue=r"thinking|content"),
    Guess({"image-in-result": True}, clue=r"image"),
    Guess({"late-system": True}, clue=r"system|\brole"),
    Guess({"late-system": {"leading_too": True}}, clue=r"system|\brole"),
    Guess({"consecutive-assistant": True}, clue=_ORDER),
    Guess({"missing-user": True}, clue=r"\buser\b|first"),
    Guess({"developer-role": True}, clue=r"developer|\brole"),
    Guess({"trailing-assistant": {"refuses_prefill": True}}, clue=r"prefi(ll|x)|\blast\b|final|\bend"),
    Guess(_NOTHING_EMPTY, clue=r"empty|blank"),
    Guess({"reasoning-only": {"action": "keep"}}, clue=r"content"),
    Guess({"history-without-tools": True}, clue=r"tools|toolConfig"),
    Guess({"call-id-format": {"format": "word", "max_length": 40}}, clue=r"\bids?\b|_id"),
    Guess({"text-parts": True}, clue=r"string|sequence|array|content", loses=_MARKERS),
    Guess({"call-id-format": {"format": "nine"}}, clue=r"\bids?\b|_id"),
    Guess({"role-alternation": {"filler": "OK."}}, clue=_ORDER, loses=("name",)),
    Guess({"call-content": {"value": None}}, clue=r"empty|blank", risky=True),
    Guess({"call-content": {"value": ""}}, clue=r"null|\bnil\b|\bnone\b|content", risky=True),
    Guess({"missing-reasoning": {"always": True, "fill": True}}, clue=r"reasoning|thinking", risky=True),
    Guess({"standalone-output": True, "missing-reasoning": True}, risky=True),  # the call that it adds needs reasoning
    Guess({"missing-signature": True}, clue=r"signature", risky=True),
    Guess({"parallel-calls": True}, clue=r"parallel|single|multiple"),
    Guess({"text-and-reasoning": True}, clue=r"\bboth\b", loses=_MARKERS),
)

# Then those that lose a little.
SLIGHT = (
    Guess({"channel-tags": True}, clue=r"channel"),
    Guess({"reasoning-only": {"action": "drop"}, "empty-assistant": {"keep_unknown": False}}, clue=r"empty|assistant"),
    Guess({"oversized-arguments": True}, clue=r"arguments"),
    Guess({"item-id-format": True, "duplicate-item-id": True, "unbound-item": True}, clue=r"\bids?\b|\bitem"),
    Guess({"foreign-reasoning": {"refuses": "plain"}}, clue=r"reasoning|thinking|signature"),
    Guess({"thinking-mid-turn": True}, clue=r"thinking"),
)

# And last the rules that remove chosen pieces, each with its clue. removals.py chooses the pieces.
REMOVALS = {
    "special-token": r"token|marker",
    "unsupported-field": r"extra|additional|unknown (field|name)|unrecogni[sz]ed|not permitted",
    "unsupported-schema": r"tools|schema|parameters|grammar|pattern",
    "refused-signature": r"signature|encrypted|decrypt",
    "refused-item-id": r"\bids?\b",
    "unsupported-item": r"\bitem|server.tool|search",
    "refused-reasoning": r"reasoning|thinking",
    "unsupported-media": r"image|vision|modal|media|\bfile|audio|video|pdf|too large",
}
# An error that is known to call for one of these does not say which pieces. One about a key does.
UNSTATED = REMOVALS.keys() - {"unsupported-field"}
