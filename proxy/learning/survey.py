"""What could be removed from a refused request. It holds none of the request, because a search can take long."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import imagesize

from proxy.repair import codec
from proxy.repair.engine import Dialect
from proxy.repair.history import History
from proxy.repair.media import image_type, inline_data, url_of
from proxy.repair.pieces import Piece
from proxy.repair.rule import Plan

# Claude's limits, which are the tightest of the usual ones.
MANY_IMAGES, _MAX_PIXELS_IF_MANY, _MAX_PIXELS, _MAX_URL_LENGTH = 20, 2000, 8000, 5 * 1024 * 1024
_HEADER_BYTES = 256 * 1024  # a JPEG's size stands behind its thumbnail


@dataclass(frozen=True, slots=True)
class Survey:
    pieces: Sequence[Piece]
    unfit: frozenset[str]  # the names of images that look broken or too large
    sizes: Mapping[str, int]  # of media, by name
    extra_keys: Sequence[str]
    sources: Sequence[tuple[int, ...]]  # for each message that went up, the client's indexes; none if unchanged
    plan: Plan
    dialect: Dialect

    @classmethod
    def of(cls, history: History, sources: Sequence[tuple[int, ...]], plan: Plan, dialect: Dialect) -> Self:
        pieces = history.pieces()
        images = [each for each in pieces if each.kind == "image"]
        unfit = frozenset(each.name for each in images if _looks_unfit(url_of(each.value), len(images)))
        sizes = {each.name: len(codec.encode(each.value)) for each in pieces if each.kind}
        bare = [replace(each, value=None) for each in pieces]
        return cls(bare, unfit, sizes, history.extra_keys(), sources, plan, dialect)


def _looks_unfit(url: str, among: int) -> bool:
    if (inline := inline_data(url, _HEADER_BYTES)) is None:
        return bool(url) and not url.startswith(("http://", "https://"))
    if image_type(inline[1]) is None or len(url) > _MAX_URL_LENGTH:
        return True
    longest_side: int = max(imagesize.get(io.BytesIO(inline[1])))
    if longest_side <= 0:  # cut off before its size, unless that lies past what was read
        return len(url) < _HEADER_BYTES
    return longest_side > (_MAX_PIXELS_IF_MANY if among > MANY_IMAGES else _MAX_PIXELS)
