"""Keeping the cache markers of what is removed from a chat history."""

from ..content import is_blank, text_part
from ..markers import marked, marker_of, without_blank_parts
from .turns import Turn


def remove_blank_parts(turn: Turn) -> None:
    kept, homeless = without_blank_parts(turn.content)
    turn.set_content(kept or (None if turn.calls else ""))
    turn.replace(marked(turn.message, homeless))


def pass_marker_back(dropped: Turn, before: Turn) -> None:
    """It keeps its form where it can, because a server may read only the one on a part or the one on a message."""
    parts = dropped.content if isinstance(dropped.content, list) else []
    on_part, content = next(filter(None, map(marker_of, reversed(parts))), None), before.content
    if on_part and isinstance(content, str | list) and not is_blank(content):
        *earlier, last = content if isinstance(content, list) else [text_part(content)]
        before.set_content([*earlier, marked(last, on_part)])
    elif before.role and (marker := on_part or marker_of(dropped.message)):
        before.replace(marked(before.message, marker))
