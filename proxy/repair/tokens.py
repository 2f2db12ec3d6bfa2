"""What the special tokens of common models look like in text."""

import re
from collections.abc import Callable, Collection
from typing import Any

from .codec import encode
from .content import join, with_parts_edited
from .handles import Result
from .pieces import Piece, first_of_each

# Only the opening bracket is matched, also as some JSON writers escape it inside arguments.
OPENS_A_TOKEN = re.compile(
    r"(?:<|\\u003[cC])(?=(\|[^\s<>|\\]{1,64}\||\uff5c[^<>\\]{1,64}\uff5c|__\w{1,64}__)"
    r"|(image|video|audio|(?:start|end)_of_\w{1,20}|\w{1,20}_soft_token|bos|eos)(?:>|\\u003[eE]))"
    r"|\[(?=(/?(?:INST|IMG|IMG_BREAK|IMG_END|AUDIO|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS|SYSTEM_PROMPT))\])"
)
_CHANNEL = "<|channel|>"
_ENDS_A_MESSAGE = re.compile(r"<\|(?:end|return|call|start)\|>")


def token_name(opening: re.Match[str]) -> str:
    return opening[1] or opening[2] or opening[3]


def tokens_in(entries: list[Any]) -> list[Piece]:
    texts = enumerate(encode(entry).decode("utf-8", "replace") for entry in entries)
    found = ((index, token_name(each)) for index, text in texts for each in OPENS_A_TOKEN.finditer(text))
    return first_of_each("special-token", found)


def broken_up(text: str, only: Collection[str]) -> str:
    return OPENS_A_TOKEN.sub(lambda at: at[0] + " " * (not only or token_name(at) in only), text)


def final_channel(text: str) -> str:
    if not text.lstrip().startswith((_CHANNEL, "<|start|>")) or "<|message|>" not in text:
        return text
    messages = [piece.partition("<|message|>") for piece in text.split(_CHANNEL)[1:]]
    said = [(header.strip(), _ENDS_A_MESSAGE.split(body, 1)[0]) for header, _, body in messages]
    final = [body for header, body in said if header.startswith("final")]
    return str(join(final) or join(body for _, body in said) or "") if said else text


def edit_text(holder: Result, edit: Callable[[str], str]) -> bool:
    """Pass the unsigned text in its content through `edit`. True if that changed any."""

    def edited(part: Any) -> Any:
        is_text = isinstance(part, dict) and isinstance(part.get("text"), str) and not part.get("signature")
        return {**part, "text": new} if is_text and (new := edit(part["text"])) != part["text"] else part

    old = holder.content
    new = edit(old) if isinstance(old, str) else with_parts_edited(old, edited)
    if changed := new is not old and new != old:
        holder.set_content(new)
    return changed
