"""What a message's `content` can be, how two of them join, and where their cache markers go."""

import operator
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from proxy.codec import to_text

SYSTEM_ROLES = ("system", "developer")
MARKER = "cache_control"
TEXT_PARTS = ("text", "input_text", "output_text")
IMAGE_PARTS = ("image_url", "image", "input_image")
THINKING_PARTS = ("thinking", "redacted_thinking", "reasoning")
MEDIA_KINDS = {
    **dict.fromkeys(IMAGE_PARTS, "image"),
    **dict.fromkeys(("file", "input_file", "document"), "file"),
    **dict.fromkeys(("audio", "input_audio", "audio_url"), "audio"),
    **dict.fromkeys(("video", "video_url"), "video"),
}
# Most parts keep an object under a key named like their type. These keep their payload in one of these keys.
_PAYLOAD_KEYS = {
    "image_url": ("image_url",),
    "video_url": ("video_url",),
    "audio_url": ("audio_url",),
    "image": ("source", "data", "image"),
    "input_image": ("image_url", "file_id"),
    "input_text": ("text",),
    "output_text": ("text",),
    "document": ("source",),
    "search_result": ("content",),
    "refusal": ("refusal",),
    "thinking": ("thinking",),
    "redacted_thinking": ("data",),
    "input_file": ("file_data", "file_id", "file_url"),
    "tool_reference": ("tool_name",),
}


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    if isinstance(value, list):
        return all(map(is_blank_part, value))
    return value is None or value is False or value == {}


def is_blank_part(part: Any) -> bool:
    if isinstance(part, dict) and part.get("type") in TEXT_PARTS:
        misplaced = (value for key, value in part.items() if key != "type" and isinstance(value, str))
        return is_blank(part.get("text")) and all(map(is_blank, misplaced))
    return part is None or (isinstance(part, str) and is_blank(part))


def is_part(value: Any) -> bool:
    """Tell a content part from data that happens to have a `type`."""
    kind = value.get("type") if isinstance(value, dict) else None
    if kind == "text":
        return isinstance(value.get("text"), str) or value.keys() <= {"type", "text"}
    return isinstance(kind, str) and (
        isinstance(value.get(kind), dict) or any(key in value for key in _PAYLOAD_KEYS.get(kind, ()))
    )


def type_of(value: Any) -> str:
    """Blank for anything but an object with a `type`."""
    kind = value.get("type") if isinstance(value, dict) else None
    return kind if isinstance(kind, str) else ""


def is_text(part: Any) -> bool:
    return isinstance(part, str) or (type_of(part) in TEXT_PARTS and isinstance(part.get("text"), str))


def is_image(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in IMAGE_PARTS


def text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def as_content(value: Any) -> str | list[Any]:
    """Text or parts as they are, and any other data as its JSON text."""
    if isinstance(value, str):
        return value
    if not isinstance(value, list) or not any(map(is_part, value)):
        return to_text(value)
    if all(map(is_part, value)):
        return value
    return [item if is_part(item) else _as_text_part(item) for item in value]


def join(contents: Iterable[Any]) -> Any:
    """Join what is not blank, or return None. One content alone comes back as it is."""
    filled = [content for content in contents if not is_blank(content)]
    if len(filled) <= 1:
        return filled[0] if filled else None
    pieces = [_as_spoken(content) for content in filled]
    texts = [piece for piece in pieces if isinstance(piece, str)]
    if len(texts) == len(pieces):
        return "\n\n".join(texts)
    return [part for piece in pieces for part in ([text_part(piece)] if isinstance(piece, str) else piece)]


def _as_spoken(content: Any) -> str | list[Any]:
    """In a message, unlike in a tool's output, whatever has a `type` is a part, known to us or not."""
    items = content if isinstance(content, list) else [content]
    typed = [isinstance(item, dict) and isinstance(item.get("type"), str) for item in items]
    if not any(typed):
        return as_content(content)
    return [item if is_typed else _as_text_part(item) for item, is_typed in zip(items, typed, strict=True)]


def _as_text_part(item: Any) -> dict[str, Any]:
    return text_part(item if isinstance(item, str) else to_text(item))


def plain_text(content: Any) -> str:
    """The text of a string or of its text parts."""
    if isinstance(content, list):
        texts = (part.get("text") for part in content if isinstance(part, dict))
        return "".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""


def joined_text(content: Any) -> str | None:
    """One string for a list that holds nothing but text."""
    if not (isinstance(content, list) and content and all(map(is_text, content))):
        return None
    return str(join(part if isinstance(part, str) else part["text"] for part in content) or "")


def with_parts_edited(content: Any, edit: Callable[[Any], Any]) -> Any:
    """The very same object if `edit` gives each part back as it is."""
    if not isinstance(content, list):
        return content
    parts = [edit(part) for part in content]
    return content if all(map(operator.is_, parts, content)) else parts


def without_keys(holder: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """The very same object if it has none of them."""
    return holder if holder.keys().isdisjoint(keys) else {key: item for key, item in holder.items() if key not in keys}


def united(objects: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Key by key, and the earliest wins a tie. The very same object as the first, if no other adds a key."""
    first, *others = objects
    added = {key: value for each in reversed(others) for key, value in each.items() if key not in first}
    return {**first, **added} if added else first


def dig(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else ""


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def read_id(value: Any) -> str | None:
    if isinstance(value, str):
        return value if value and not value.isspace() else None
    return str(value) if type(value) is int else None


def without_blank_parts(parts: list[Any], spaces_too: bool = True) -> tuple[list[Any], Any]:
    """Returns the other parts, and a cache marker that found no place among them.

    A marker says "cache up to here", so when its place is removed it moves to what came before.
    """
    kept: list[Any] = []
    homeless = None  # from before the first part that stays
    for place, part in enumerate(parts):
        if not is_blank_part(part) or (plain_text([part]) and not spaces_too):
            kept.append(marked(part, homeless))
            homeless = None
        elif kept:
            is_gap = place + 1 < len(parts)
            kept[-1] = marked(followed_by(kept[-1], plain_text([part]) * is_gap), marker_of(part))
        else:
            homeless = homeless or marker_of(part)
    return kept, homeless


def followed_by(part: Any, spaces: str) -> Any:
    """So that two texts do not run together when the blank between them goes."""
    return {**part, "text": part["text"] + spaces} if spaces and isinstance(part, dict) and is_text(part) else part


def marker_of(holder: Any) -> Any:
    return holder.get(MARKER) if isinstance(holder, dict) else None


def marked(holder: Any, marker: Any) -> Any:
    return {**holder, MARKER: marker} if marker and isinstance(holder, dict) and not holder.get(MARKER) else holder


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def shortened(text: str, limit: int, note: str) -> str:
    """With `note` in place of its middle. `{count}` in that stands for the characters that went."""
    if len(text) <= limit:
        return text
    each_side = max(0, limit - len(note) - 16) // 2
    told = note.replace("{count}", str(len(text) - 2 * each_side))
    return f"{text[:each_side]}\n{told}\n{text[len(text) - each_side :]}"[:limit]


def strings_in(value: Any) -> Iterator[str]:
    waiting = [value]
    for each in waiting:
        if isinstance(each, str):
            yield each
        elif isinstance(each, dict | list):
            waiting += each.values() if isinstance(each, dict) else each
