"""What the lossy rules could remove from a chat history."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from ..content import THINKING_PARTS, dig, is_blank, listed, plain_text
from ..handles import Json
from ..ids import SIGNATURE_MARK
from ..markers import marker_of
from ..media import kind_of
from ..pieces import Namer, Piece
from .turns import PREFILL_MARKS, REASONING, REASONING_TEXT, ChatCall, Turn, is_signed_block

SKIP_SIGNATURE = "skip_thought_signature_validator"
_USUAL_KEYS = {"role", "content", "tool_calls", "tool_call_id", "function_call", "audio", "tools", *PREFILL_MARKS}
_SIGNED_KEYS = {*REASONING, "extra_content"} - {*REASONING_TEXT}
_USUAL_CALL_KEYS = {"id", "type", "function", "custom", "extra_content"}


def media(turns: list[Turn], namer: Namer, is_end: bool) -> list[Piece]:
    """Whatever the user has sent since the model's last turn is new."""
    ends_on_prefill = turns and turns[-1].role == "assistant" and not turns[-1].calls
    since = reversed((turns[:-1] if ends_on_prefill else turns) if is_end else [])
    new = {each for each in takewhile(lambda t: t.role != "assistant" or t.is_empty(), since) if each.role == "user"}
    written = sum(len(plain_text(each.content)) for each in new)
    return [
        Piece("unsupported-media", namer.name(part), index, position, kind, part, written if turn in new else None)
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


def extra_keys(turns: list[Turn]) -> Iterator[tuple[int, str]]:
    """As `unsupported-field` names them. Signed reasoning has a rule of its own."""
    for index, turn in enumerate(turns):
        keys = [key for key in turn.message if key not in _USUAL_KEYS and key not in _SIGNED_KEYS]
        keys += [f"call.{key}" for each in turn.calls for key in each.raw if key not in _USUAL_CALL_KEYS]
        if any(map(marker_of, listed(turn.content))):
            keys.append("part.cache_control")
        yield from ((index, key) for key in keys)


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
