"""The pieces of a request that a rule could remove, such as its images, signatures and optional keys."""

import io
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import imagesize

from proxy import codec
from proxy.apis.api import Api
from proxy.history.history import History
from proxy.history.media import image_type, inline_data, url_of
from proxy.history.pieces import Piece
from proxy.rules.media import unsupported_media
from proxy.rules.rule import Plan

# These are Claude's limits, which are the tightest of the usual ones.
MANY_IMAGES, _MAX_PIXELS_IF_MANY, _MAX_PIXELS, _MAX_URL_LENGTH = 20, 2000, 8000, 5 * 1024 * 1024
UNFIT = "image that looks broken or too large"
_HEADER_BYTES = 256 * 1024  # A JPEG's size stands behind its thumbnail.


@dataclass(frozen=True, slots=True)
class Survey:
    pieces: Sequence[Piece]  # An image's kind is its media type, or UNFIT.
    sizes: Mapping[str, int]  # of media, by name
    sources: Sequence[tuple[int, ...]]  # for each message that went up, the client's indexes; none if unchanged
    plan: Plan
    api: Api

    @classmethod
    def of(
        cls, history: History, rules: Collection[str], sources: Sequence[tuple[int, ...]], plan: Plan, api: Api
    ) -> Self:
        pieces = [piece for name in rules if name in api.rules for piece in api.rules[name].pieces_in(history)]
        images = sum(map(_is_image, pieces))
        sizes = {each.name: len(codec.encode(each.value)) for each in pieces if each.value}
        bare = [replace(each, kind=_kind_of(each, images), value=None) for each in pieces]
        return cls(bare, sizes, sources, plan, api)

    @property
    def images(self) -> int:
        return sum(each.name in self.sizes and each.kind.startswith("image") for each in self.pieces)

    @property
    def attached(self) -> dict[str, int]:
        """Return the name of each thing that the user has just attached, with the length of their text."""
        return {each.name: each.new_text for each in self.pieces if each.new_text is not None}


def _is_image(piece: Piece) -> bool:
    return (piece.rule, piece.kind) == (unsupported_media.name, "image")


def _kind_of(piece: Piece, images: int) -> str:
    if not _is_image(piece):
        return piece.kind
    url = url_of(piece.value)
    inline = inline_data(url, _HEADER_BYTES)
    return UNFIT if _looks_unfit(url, inline, images) else image_type(inline[1] if inline else b"") or "image"


def _looks_unfit(url: str, inline: tuple[str, bytes] | None, among: int) -> bool:
    if inline is None:
        return bool(url) and not url.startswith(("http://", "https://"))
    if image_type(inline[1]) is None or len(url) > _MAX_URL_LENGTH:
        return True
    longest_side: int = max(imagesize.get(io.BytesIO(inline[1])))
    if longest_side <= 0:  # It was cut off before its size, unless that lies past what was read.
        return len(url) < _HEADER_BYTES
    return longest_side > (_MAX_PIXELS_IF_MANY if among > MANY_IMAGES else _MAX_PIXELS)
