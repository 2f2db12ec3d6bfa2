"""What the special tokens of common models look like in text."""

import re

from .pieces import Piece

# Only the opening bracket is matched, also as some JSON writers escape it inside arguments.
OPENS_A_TOKEN = re.compile(
    r"(?:<|\\u003[cC])(?=(\|[^\s<>|\\]{1,64}\||\uff5c[^<>\\]{1,64}\uff5c|__\w{1,64}__)"
    r"|(image|video|audio|(?:start|end)_of_\w{1,20}|\w{1,20}_soft_token|bos|eos)(?:>|\\u003[eE]))"
    r"|\[(?=(/?(?:INST|IMG|IMG_BREAK|IMG_END|AUDIO|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS|SYSTEM_PROMPT))\])"
)
_MAX_TOKENS = 1000


def token_name(opening: re.Match[str]) -> str:
    return opening[1] or opening[2] or opening[3]


def tokens_in(text: str) -> list[Piece]:
    names: dict[str, None] = {}
    for opening in OPENS_A_TOKEN.finditer(text):
        if len(names) < _MAX_TOKENS:
            names[token_name(opening)] = None
    return [Piece("special-token", name, 0) for name in names]
