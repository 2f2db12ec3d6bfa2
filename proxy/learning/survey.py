"""What could be removed from a refused request. It holds none of the request, because a search can take long."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import imagesize

from proxy import codec
from proxy.apis.api import Api
from proxy.codec import Json
from proxy.history.history import History
from proxy.history.media import image_type, inline_data, url_of
from proxy.history.pieces import Piece
from proxy.rules.keys import unsupported_field
from proxy.rules.media import unsupported_media
from proxy.rules.rule import Plan

# Claude's limits, which are the tightest of the usual ones.
MANY_IMAGES, _MAX_PIXELS_IF_MANY, _MAX_PIXELS, _MAX_URL_LENGTH = 20, 2000, 8000, 5 * 1024 * 1024
UNFIT = "image that looks broken or too large"
_HEADER_BYTES = 256 * 1024  # a JPEG's size stands behind its thumbnail
_TEMPLATE_OPTIONS = ("model", "chat_template_kwargs", "reasoning_effort")


@dataclass(frozen=True, slots=True)
class Survey:
    pieces: Sequence[Piece]  # an image's kind is its media type
    sizes: Mapping[str, int]  # of media, by name
    sources: Sequence[tuple[int, ...]]  # for each message that went up, the client's indexes; none if unchanged
    plan: Plan
    api: Api
    template_options: Json

    @classmethod
    def of(cls, history: History, sources: Sequence[tuple[int, ...]], plan: Plan, api: Api) -> Self:
        pieces = [piece for rule in api.rules.values() for piece in rule.pieces_in(history)]
        is_image = [(each.rule, each.kind) == (unsupported_media.name, "image") for each in pieces]
        images = sum(is_image)
        sizes = {each.name: len(codec.encode(each.value)) for each in pieces if each.value}
        kinds = (
            _image_kind(url_of(each.value), images) if it else each.kind
            for each, it in zip(pieces, is_image, strict=True)
        )
        bare = [replace(each, kind=kind, value=None) for each, kind in zip(pieces, kinds, strict=True)]
        options = {key: history.request[key] for key in _TEMPLATE_OPTIONS if key in history.request}
        return cls(bare, sizes, sources, plan, api, options)

    @property
    def images(self) -> int:
        return sum(each.name in self.sizes and each.kind.startswith("image") for each in self.pieces)

    @property
    def keys(self) -> set[str]:
        return {each.name for each in self.pieces if each.rule == unsupported_field.name}

    @property
    def attached(self) -> dict[str, int]:
        """What the user has just attached, with the length of their text."""
        return {each.name: each.new_text for each in self.pieces if each.new_text is not None}


def _image_kind(url: str, among: int) -> str:
    inline = inline_data(url, _HEADER_BYTES)
    return UNFIT if _looks_unfit(url, inline, among) else image_type(inline[1] if inline else b"") or "image"


def _looks_unfit(url: str, inline: tuple[str, bytes] | None, among: int) -> bool:
    if inline is None:
        return bool(url) and not url.startswith(("http://", "https://"))
    if image_type(inline[1]) is None or len(url) > _MAX_URL_LENGTH:
        return True
    longest_side: int = max(imagesize.get(io.BytesIO(inline[1])))
    if longest_side <= 0:  # cut off before its size, unless that lies past what was read
        return len(url) < _HEADER_BYTES
    return longest_side > (_MAX_PIXELS_IF_MANY if among > MANY_IMAGES else _MAX_PIXELS)
