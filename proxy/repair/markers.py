"""Cache markers. One says "cache up to here", so when its place is removed it moves to what came before."""

from typing import Any

from .content import is_blank_part

MARKER = "cache_control"


def without_blank_parts(parts: list[Any]) -> tuple[list[Any], Any]:
    """The others, and a marker that found no place among them."""
    kept: list[Any] = []
    homeless = None  # from before the first part that stays
    for part in parts:
        if not is_blank_part(part):
            kept.append(marked(part, homeless))
            homeless = None
        elif kept:
            kept[-1] = marked(kept[-1], marker_of(part))
        else:
            homeless = homeless or marker_of(part)
    return kept, homeless


def marker_of(holder: Any) -> Any:
    return holder.get(MARKER) if isinstance(holder, dict) else None


def marked(holder: Any, marker: Any) -> Any:
    return {**holder, MARKER: marker} if marker and isinstance(holder, dict) and not holder.get(MARKER) else holder
