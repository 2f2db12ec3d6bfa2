"""Cache markers. One says "cache up to here", so when its place is removed it moves to what came before."""

from typing import Any

from ..content import is_blank, is_blank_part, text_part
from .turns import Turn

_KEY = "cache_control"


def remove_blank_parts(turn: Turn) -> None:
    kept: list[Any] = []
    homeless = None  # from before the first part that stays
    for part in turn.content:
        if not is_blank_part(part):
            kept.append(_marked(part, homeless))
            homeless = None
        elif kept:
            kept[-1] = _marked(kept[-1], _marker_of(part))
        else:
            homeless = homeless or _marker_of(part)
    turn.set_content(kept or (None if turn.calls else ""))
    turn.replace(_marked(turn.message, homeless))


def pass_marker_back(dropped: Turn, before: Turn) -> None:
    """It keeps its form where it can, because a server may read only the one on a part or the one on a message."""
    parts = dropped.content if isinstance(dropped.content, list) else []
    on_part, content = next(filter(None, map(_marker_of, reversed(parts))), None), before.content
    if on_part and isinstance(content, str | list) and not is_blank(content):
        *earlier, last = content if isinstance(content, list) else [text_part(content)]
        before.set_content([*earlier, _marked(last, on_part)])
    elif before.role and (marker := on_part or _marker_of(dropped.message)):
        before.replace(_marked(before.message, marker))


def _marker_of(holder: Any) -> Any:
    return holder.get(_KEY) if isinstance(holder, dict) else None


def _marked(holder: Any, marker: Any) -> Any:
    return {**holder, _KEY: marker} if marker and isinstance(holder, dict) and not holder.get(_KEY) else holder
