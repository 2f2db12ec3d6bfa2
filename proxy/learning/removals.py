"""Guesses that remove pieces of a request: what the error names, what is new, and then the fewest pieces first.

A request that was accepted is never sent again, so there is no going back to try less.
"""

import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import imagesize

from proxy import codec
from proxy.apis import RULES
from proxy.apis.api import Api
from proxy.history.content import dig
from proxy.history.history import History
from proxy.history.media import image_type, inline_data, url_of
from proxy.history.pieces import Piece
from proxy.rules import schemas
from proxy.rules.keys import unsupported_field
from proxy.rules.media import unsupported_media
from proxy.rules.reasoning import refused_signature
from proxy.rules.rule import Overrides, Plan
from proxy.rules.text import special_token
from proxy.rules.tools import unsupported_schema

from .reading import ParsedError
from .recognise import combine
from .steps import Guess, Notes

# Claude's limits, which are the tightest of the usual ones.
MANY_IMAGES, _MAX_PIXELS_IF_MANY, _MAX_PIXELS, _MAX_URL_LENGTH = 20, 2000, 8000, 5 * 1024 * 1024
UNFIT = "image that looks broken or too large"
_HEADER_BYTES = 256 * 1024  # a JPEG's size stands behind its thumbnail

_MEDIA, _SCHEMA, _KEY, _TOKEN = (
    each.name for each in (unsupported_media, unsupported_schema, unsupported_field, special_token)
)
_REMOVALS = dict(
    sorted(((name, each.removal) for name, each in RULES.items() if each.removal), key=lambda e: e[1].weight)
)
_PLACE = r"[.\[](\d{1,6})(?:\]?\.(?:content|output)[.\[](\d{1,6}))?"
# The model or the provider makes use of these keys.
_WORTH_KEEPING = re.compile(r"(^|\.)(phase|namespace|async|name|strict|cache_control|reason\w+|thinking)$")
_MOST_IMAGES = re.compile(
    r"(?:at most|more than|up to|max\w{0,4}|limit)\D{0,12}(\d{1,3}) images?\b"
    r"|(?:number of|too many) images\b.{0,60}?(?:max\w{0,4}|limit|allowed)\D{0,12}(\d{1,3})\b",
    re.IGNORECASE,
)
_ABOUT_SIZE = re.compile(r"size|large|\bbig|\d ?[km]i?b\b|bytes|pixels", re.IGNORECASE)
_ABOUT_FORMAT = re.compile(
    r"(image|file|media|mime|audio|video).(type|format)|image/\w|gif|animated|webp|svg", re.IGNORECASE
)
_TAKES_NONE = re.compile(
    r"(image|vision|audio|video|multi-?modal)\w*( \w+){0,2} (is |are )?(not|un|only) ?(support|enabled)"
    r"|unknown variant|text.only|required for image"
    r"|support(s)? (image|vision|audio|video|multi-?modal)|not a (vlm|multi-?modal|vision)",
    re.IGNORECASE,
)
_MUCH_SMALLER = 8
_FEW = 4
_NAMED, _NEW, _OLD = range(3)

_Group = tuple[int, int, list[Piece]]  # one of those three, a rank, and the pieces


@dataclass(frozen=True, slots=True)
class Survey:
    pieces: Sequence[Piece]  # an image's kind is its media type
    sizes: Mapping[str, int]  # of media, by name
    sources: Sequence[tuple[int, ...]]  # for each message that went up, the client's indexes; none if unchanged
    plan: Plan
    api: Api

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
        return cls(bare, sizes, sources, plan, api)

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


def is_unstated(rule: str) -> bool:
    """An error that is known to call for such a rule does not say which pieces. One about a key does."""
    return rule in _REMOVALS and rule != _KEY


def removals(survey: Survey, error: ParsedError, notes: Notes, rules: Collection[str] = _REMOVALS) -> list[Guess]:
    found = []
    for order, (rule, removal) in enumerate(_REMOVALS.items()):
        pieces = _removable(rule, survey, notes) if rule in rules else []
        is_suggested = error.mentions(removal.pattern)
        for tier, rank, group in _groups(rule, pieces, survey, error, notes) if pieces else ():
            # The first guess without a refused attachment has to work, even if the request has another fault.
            last = notes.guess if rank < 0 else {}
            guess = Guess(combine(last, _overrides(rule, group, survey)), rank=rank - (is_suggested and rank > 0))
            found += [((not is_suggested, tier, order, len(group)), guess)] if group else []
    return [guess for _, guess in sorted(found, key=lambda pair: pair[0])]


def everything(survey: Survey, notes: Notes) -> list[Guess]:
    """One for each rule. A reasoning key goes with the reasoning."""
    found = ((rule, _removable(rule, survey, notes)) for rule in _REMOVALS)
    lists = ((rule, [each for each in pieces if not each.name.startswith("reasoning")]) for rule, pieces in found)
    return [Guess(_overrides(rule, pieces, survey)) for rule, pieces in lists if pieces]


def _removable(rule: str, survey: Survey, notes: Notes) -> list[Piece]:
    """A new attachment stays until the user has seen it refused, and has written more."""
    plan = survey.plan.get(rule) if rule != _SCHEMA else None
    gone = set(getattr(plan, "remove" if rule == _KEY else "only", ()))
    return [
        each
        for each in survey.pieces
        if each.rule == rule
        if (
            each.name not in gone
            if each.new_text is None
            else notes.refused.get(each.name, each.new_text) != each.new_text
        )
    ]


def _overrides(rule: str, pieces: list[Piece], survey: Survey) -> Overrides:
    names = list(dict.fromkeys(each.name for each in pieces))
    if rule == _KEY:
        return {rule: {"remove": names}}
    settings = {"remove": list(dict.fromkeys(each.kind for each in pieces))} if rule == _SCHEMA else {}
    if seen := [each.name for each in pieces if each.new_text is not None]:
        settings["seen"] = seen
    takes_all = not getattr(survey.plan.get(rule), "only", True)
    return {rule: settings if takes_all else {**settings, "only": names}}


def _groups(rule: str, pieces: list[Piece], survey: Survey, error: ParsedError, notes: Notes) -> Iterator[_Group]:
    def is_new(piece: Piece) -> bool:
        if rule == _SCHEMA:
            return bool(notes.accepted) and hash(piece.name) not in notes.tools
        return piece.new_text is not None or 0 < notes.accepted <= piece.index

    named, new = _named(rule, pieces, survey, error.words), list(filter(is_new, pieces))
    if rule == refused_signature.name and survey.api.chains_signatures:
        named = [each for each in pieces if named and each.index <= named[-1].index]
        yield from _oldest(pieces)
    if rule == _MEDIA:
        yield from _media_groups(pieces, new, survey, error, notes)
    yield _NAMED, 0, named
    for tier, some in ((_NEW, new), (_OLD, pieces)):
        rank = int(tier == _OLD)
        kinds = _by_kind(some)
        yield from ((tier, rank + 2 * (place >= _FEW), group) for place, group in enumerate(kinds))
        if rule in (_MEDIA, _SCHEMA):
            names = list(dict.fromkeys(each.name for each in some))
            alone = [[each for each in group if each.name == name] for group in [*kinds, some] for name in names[:12]]
            yield from ((tier, 2 * rank + 3 * (len(names) > _FEW), group) for group in alone)
        if len(kinds) > _FEW // 2 and rule in (_KEY, _TOKEN):
            yield tier, rank, [each for each in some if not _is_worth_keeping(each)]
        # The user has seen it refused, so the next attempt has to work. Earlier ones may never have been accepted.
        is_seen = any(each.new_text is not None for each in some) and (tier == _NEW or not notes.accepted)
        yield tier, tier - 4 if is_seen else rank + 1, some


def _by_kind(pieces: list[Piece]) -> list[list[Piece]]:
    kinds: dict[str, list[Piece]] = {}
    for each in sorted(pieces, key=lambda each: (each.kind != UNFIT, _is_worth_keeping(each))):
        is_plain_limit = each.rule == _SCHEMA and each.kind not in schemas.OFTEN_REFUSED
        kinds.setdefault("" if is_plain_limit else each.kind, []).append(each)
    return list(kinds.values())


def _is_worth_keeping(piece: Piece) -> bool:
    """<video> is likelier to be HTML than a token."""
    return piece.name.isalpha() if piece.rule == _TOKEN else bool(_WORTH_KEEPING.search(piece.name))


def _media_groups(
    pieces: list[Piece], new: list[Piece], survey: Survey, error: ParsedError, notes: Notes
) -> Iterator[_Group]:
    opening, images = error.words[:500], [each for each in pieces if each.kind.startswith("image")]
    about_size = error.status == 413 or bool(_ABOUT_SIZE.search(opening))
    took_some = any(each.index < notes.accepted and each.new_text is None for each in images)
    if _TAKES_NONE.search(opening) and not (about_size or (took_some and new) or _ABOUT_FORMAT.search(opening)):
        kinds = tuple(kind for kind in ("image", "audio", "video", "file") if kind in opening.lower()) or "image"
        yield _NAMED, 0, [each for each in pieces if each.kind.startswith(kinds)]
    stated = _MOST_IMAGES.search(opening)
    too_many = images[: max(0, survey.images - (int(stated[1] or stated[2]) if stated else MANY_IMAGES))]
    yield _NAMED if stated else _OLD, 0 if stated else 1, too_many
    # Removing a small part would not help with a size, however old it is.
    largest = max(survey.sizes[each.name] for each in pieces)
    heavy = [each for each in pieces if survey.sizes[each.name] * _MUCH_SMALLER > largest]
    yield _OLD, 1, heavy if about_size or len(heavy) * 3 <= len(pieces) else []
    # Under a limit on their number or size, the newest are the ones that the model needs.
    are_new = {each.name for each in new}
    old = [each for each in (heavy if about_size else images) if each.name not in are_new]
    last = set(dig(notes.guess, _MEDIA, "only") or ())
    kept = [each for each in old if each.name not in last]
    if {each.kind for each in new} & {each.kind for each in kept}:
        yield _NAMED, int(not last), [*(each for each in old if each.name in last), *kept[: len(new)]]
    yield from _oldest(heavy if about_size else pieces)


def _oldest(pieces: list[Piece]) -> Iterator[_Group]:
    """Ever longer starts of the list. The rank falls as they come closer together."""
    for count in range(1, len(pieces)):
        if count <= _FEW or count % (1 << count.bit_length() - 2) == 0:
            yield _OLD, 2 if count.bit_count() == 1 else 3, pieces[:count]


def _named(rule: str, pieces: list[Piece], survey: Survey, words: str) -> list[Piece]:
    """By an id, a keyword, or a path such as messages[3].content[1], which counts the messages as they went up."""
    quoted = set(re.findall(r"[\w$-]+", words[:300]))  # the rest may quote the request
    if rule == _SCHEMA:
        place = re.search(r"tools[.\[](\d{1,6})", words[:300])
        tools = [each for each in pieces if each.name in quoted or (place and each.position == int(place[1]))]
        clues = {schemas.UNANCHORED: "Pattern", schemas.REF_SIBLINGS: "$ref", schemas.TOP_CHOICE: "anyOf"}
        keywords = [each for each in tools or pieces if clues.get(each.kind, each.kind) in quoted]
        return keywords or (tools if len({each.kind for each in tools}) == 1 else [])
    if rule == _KEY:
        return [each for each in pieces if each.name.rpartition(".")[2] in quoted][:1]
    if by_id := [each for each in pieces if quoted.intersection(each.ids)]:
        return by_id
    if not (path := re.search(survey.api.key + _PLACE, words)):
        return []
    index = int(path[1])
    indexes = (survey.sources[index] if index < len(survey.sources) else ()) if survey.sources else (index,)
    in_message = [each for each in pieces if each.index in indexes]
    return [each for each in in_message if path[2] and each.position == int(path[2])] or in_message
