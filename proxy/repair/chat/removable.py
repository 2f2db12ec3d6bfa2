"""What the lossy rules could remove from a chat history."""

from typing import Any

from ..content import THINKING_PARTS, dig, is_blank, listed
from ..handles import Json
from ..ids import SIGNATURE_MARK
from ..media import kind_of
from ..pieces import Namer, Piece
from .turns import PREFILL_MARKS, REASONING, ChatCall, Turn, is_signed_block

SKIP_SIGNATURE = "skip_thought_signature_validator"
_USUAL_KEYS = {"role", "content", "tool_calls", "tool_call_id", "function_call", "audio", "tools", *PREFILL_MARKS}
_USUAL_CALL_KEYS = {"id", "type", "function", "custom", "extra_content"}


def media(turns: list[Turn], namer: Namer, is_end: bool) -> list[Piece]:
    """What the user has just attached is protected: if that is refused, the error is theirs to see."""
    said = (turn for turn in reversed(turns) if turn.role in ("user", "assistant", "tool") and not turn.is_empty())
    newest = next(said, None) if is_end else None
    if newest and newest is turns[-1] and newest.role == "assistant" and not newest.calls:  # a prefill
        newest = next(said, None)
    return [
        Piece(
            "unsupported-media", namer.name(part), index, position, kind, part, turn is newest and turn.role == "user"
        )
        for index, turn in enumerate(turns)
        if isinstance(turn.content, list)
        for position, part in enumerate(turn.content)
        if (kind := kind_of(part)) and not (kind == "part" and turn.calls_otherwise)
    ]


def signatures(turns: list[Turn], namer: Namer) -> list[Piece]:
    """One piece for each turn, because a provider wants a turn's blocks all or not at all."""
    found = ((index, _signed_values(turn)) for index, turn in enumerate(turns) if turn.role == "assistant")
    return [Piece("refused-signature", namer.name(values), index) for index, values in found if values]


def reasoning(turns: list[Turn], namer: Namer) -> list[Piece]:
    found = ((index, _reasoning_values(turn)) for index, turn in enumerate(turns) if turn.role == "assistant")
    return [Piece("refused-reasoning", namer.name(values), index) for index, values in found if values]


def extra_keys(turns: list[Turn]) -> list[str]:
    """As `unsupported-field` names them. Reasoning has rules of its own."""
    keys: list[str] = []
    for turn in turns:
        keys += [key for key in turn.message if key not in _USUAL_KEYS and key not in (*REASONING, "extra_content")]
        keys += [f"call.{key}" for each in turn.calls for key in each.raw if key not in _USUAL_CALL_KEYS]
        if isinstance(turn.content, list) and any(isinstance(p, dict) and "cache_control" in p for p in turn.content):
            keys.append("part.cache_control")
    return list(dict.fromkeys(keys))


def is_thinking_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in THINKING_PARTS


def google_signature(holder: Json) -> Any:
    return dig(holder, "extra_content", "google", "thought_signature")


def has_real_signature(call: ChatCall) -> bool:
    return google_signature(call.raw) not in (None, "", SKIP_SIGNATURE) or SIGNATURE_MARK in (call.id or "")


def _signed_values(turn: Turn) -> Json:
    message = turn.message
    details = message.get("reasoning_details")
    values = {
        "opaque": message.get("reasoning_opaque"),
        "blocks": message.get("thinking_blocks"),  # one without its signature is refused too
        "details": list(filter(is_signed_block, details)) if isinstance(details, list) else None,
        "parts": [part for part in listed(turn.content) if is_thinking_part(part) and is_signed_block(part)],
        "google": google_signature(message),
        "calls": [google_signature(each.raw) or each.id for each in turn.calls if has_real_signature(each)],
    }
    return {key: value for key, value in values.items() if value}


def _reasoning_values(turn: Turn) -> Json:
    values = {key: turn.message[key] for key in REASONING if key in turn.message}
    parts = list(filter(is_thinking_part, listed(turn.content)))
    return values if is_blank(parts) else {**values, "parts": parts}
