"""What a content part that is not text holds, in any API's spelling."""

import base64
import binascii
import re
from typing import Any

from proxy.codec import to_text

from .content import MEDIA_KINDS, TEXT_PARTS, THINKING_PARTS, dig, is_image, text_part, type_of

_NOT_MEDIA = (*TEXT_PARTS, "refusal", *THINKING_PARTS)
_FIRST_BYTES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
}
_DATA_URL = re.compile(r"data:([^;,]{0,100})(?:;[^;,]{0,100}){0,4}?;base64,")
_MAX_DETAIL = 200
_MAX_QUOTED = 4000


def kind_of(part: Any) -> str | None:
    """image, file, audio, video, or "part" for a type that we do not know. None for text and reasoning."""
    kind = part.get("type") if isinstance(part, dict) else None
    return MEDIA_KINDS.get(kind, "part") if isinstance(kind, str) and kind not in _NOT_MEDIA else None


def url_of(part: dict[str, Any]) -> str:
    held: Any = part.get("image_url", part.get("source", part.get(part["type"])))
    if type_of(held) == "base64" and isinstance(held.get("data"), str):
        declared = held.get("media_type")
        return f"data:{declared if isinstance(declared, str) else ''};base64,{held['data']}"
    url = held.get("url") if isinstance(held, dict) else held
    return url if isinstance(url, str) else ""


def inline_data(url: str, size: int) -> tuple[str, bytes] | None:
    """A data URL's declared type and about `size` bytes from its start, which are none if it is not base64."""
    if not (match := _DATA_URL.match(url)):
        return None
    encoded = "".join(url[match.end() : match.end() + size * 4 // 3].split()).rstrip("=")
    try:
        return match[1], base64.b64decode(encoded[: len(encoded) - (len(encoded) % 4 == 1)] + "==")
    except (binascii.Error, ValueError):
        return match[1], b""


def image_type(start: bytes) -> str | None:
    """One of the four types that providers take."""
    return next((name for name, magic in _FIRST_BYTES.items() if magic.match(start)), None)


def with_real_type(part: Any) -> Any:
    """The very same object, unless it is an image that declares another type than its first bytes show."""
    if not is_image(part):
        return part
    url, held = url_of(part), part.get("image_url")
    declared, start = inline_data(url, 12) or ("", b"")
    if (real := image_type(start)) in (None, declared):
        return part
    if not held:
        return {**part, "source": {**part["source"], "media_type": real}} if dig(part, "source", "data") else part
    url = f"data:{real}{url.removeprefix(f'data:{declared}')}"
    return {**part, "image_url": {**held, "url": url} if isinstance(held, dict) else url}


def note_for(part: dict[str, Any], words: str) -> dict[str, Any]:
    """A text part to stand in its place, with its cache marker."""
    marker = {"cache_control": part["cache_control"]} if "cache_control" in part else {}
    return {**text_part(words.replace("{what}", _describe(part))), **marker}


def _describe(part: dict[str, Any]) -> str:
    """A short part of an unknown type is quoted whole, since it may be all text."""
    kind, url, held = kind_of(part), url_of(part), part.get(part["type"])
    if kind == "part":
        text = to_text(part)
        return f"part {text}" if len(text) <= _MAX_QUOTED else f"part of type {part['type'][:_MAX_DETAIL]}"
    holders = (held if isinstance(held, dict) else {}, part)
    names = (holder.get(key) for holder in holders for key in ("filename", "title", "format"))
    inline = _DATA_URL.match(url)
    detail = next((name for name in names if isinstance(name, str)), inline[1] if inline else url)
    return f"{kind} ({detail[:_MAX_DETAIL]})" if detail else str(kind)
