"""Which pieces of a refused request to remove: what the error names, what is new, one kind, or all of them."""

import re
from collections.abc import Iterable, Iterator, Mapping

from proxy.apis import RULES
from proxy.history.pieces import Piece
from proxy.rules import schemas
from proxy.rules.keys import unsupported_field
from proxy.rules.media import unsupported_media
from proxy.rules.reasoning import refused_signature
from proxy.rules.rule import Overrides
from proxy.rules.tools import unsupported_schema

from .notes import Notes
from .reading import ParsedError
from .survey import MANY_IMAGES, UNFIT, Survey

_MEDIA, _SCHEMA, _KEY = unsupported_media.name, unsupported_schema.name, unsupported_field.name
# The rules that remove pieces, with the one that loses least in front.
REMOVALS = dict(sorted(((n, each.removal) for n, each in RULES.items() if each.removal), key=lambda e: e[1].weight))

# The model or the provider makes use of these keys.
_WORTH_KEEPING = re.compile(r"(^|\.)(phase|namespace|async|name|strict|cache_control|reason\w+|thinking)$")
_PLACE = r"[.\[](\d{1,6})(?:\]?\.(?:content|output)[.\[](\d{1,6}))?"
_MOST_IMAGES = re.compile(
    r"(?:at most|more than|up to|max\w{0,4}|limit)\D{0,12}(\d{1,3}) images?\b"
    r"|(?:number of|too many) images\b.{0,60}?(?:max\w{0,4}|limit|allowed)\D{0,12}(\d{1,3})\b",
    re.IGNORECASE,
)
_ABOUT_SIZE = r"size|large|\bbig|\d ?[km]i?b\b|bytes|pixels"
_ABOUT_FORMAT = r"(image|file|media|mime|audio|video).(type|format)|image/\w|gif|animated|webp|svg"
_TAKES_NONE = (
    r"(image|vision|audio|video|multi-?modal)\w*( \w+){0,2} (is |are )?(not|un|only) ?(support|enabled)"
    r"|unknown variant|text.only|required for image"
    r"|support(s)? (image|vision|audio|video|multi-?modal)|not a (vlm|multi-?modal|vision)"
)
_MUCH_SMALLER = 8
_MAX_KINDS = 4


def is_unstated(rule: str) -> bool:
    """Return whether an error that calls for this rule leaves open which pieces. One about a key names its key."""
    return rule in REMOVALS and rule != _KEY


def seen_attachments(survey: Survey, refused: Mapping[str, int]) -> frozenset[str]:
    """Return the new attachments that the user has seen refused, and has written more after."""
    return frozenset(name for name, length in survey.attached.items() if refused.get(name, length) != length)


class Removable:
    """The pieces that one rule could remove from one refused request. Each public method gives cures that remove some.

    A new attachment is not among them unless it is in `seen`.
    """

    def __init__(self, rule: str, survey: Survey, error: ParsedError, notes: Notes, seen: frozenset[str]) -> None:
        self.rule, self._survey, self._error, self._notes = rule, survey, error, notes
        self._is_about_size = error.status == 413 or error.mentions(_ABOUT_SIZE)
        options = survey.plan.get(rule) if rule != _SCHEMA else None
        gone = set(getattr(options, "remove" if rule == _KEY else "only", ()))
        own = [each for each in survey.pieces if each.rule == rule]
        self.pieces = [each for each in own if (each.name not in gone if each.new_text is None else each.name in seen)]
        self._new = [each for each in self.pieces if self._is_new(each)]
        self._images = [each for each in self.pieces if rule == _MEDIA and each.kind.startswith("image")]

    @property
    def was_all_accepted(self) -> bool:
        return bool(self._notes.accepted and self.pieces and not self._new)

    def stated(self) -> Iterator[Overrides]:
        """Remove what the error leaves no doubt about. An image that it only points at may have met a passing fault."""
        if self.rule == _MEDIA:
            return self._removing([self._of_refused_kinds(), self._over_stated_limit()])
        named = self._named()
        if named and self._is_chained:
            named = [each for each in self.pieces if each.index <= named[-1].index]
        return self._removing([named])

    def suspected(self) -> Iterator[Overrides]:
        """Remove the media that the error points at, or else those that break a usual limit."""
        return self._removing([self._named(), self._unfit()] if self.rule == _MEDIA else [])

    def new(self) -> Iterator[Overrides]:
        """Remove what has come since the last accepted request.

        Under a limit on their number or size, the model needs the newest images most. So as many old ones go first.
        """
        new_kinds = {each.kind for each in self._new if each.new_text is None}
        old = [each for each in self._images if each.kind in new_kinds and not self._is_new(each)]
        return self._removing([old[: len(self._new)], *self._by_kind(self._new), self._new])

    def by_kind(self) -> Iterator[Overrides]:
        """Remove one kind of piece at a time, the rarest first."""
        return self._removing(self._by_kind(self.pieces))

    def oldest(self) -> Iterator[Overrides]:
        """Remove ever more of the oldest, where only their number or their order can be at fault."""
        if not (self.rule == _MEDIA or self._is_chained):
            return iter(())
        pieces = self._heavy() if self._is_about_size and self.rule == _MEDIA else self.pieces
        counts = (2**power for power in range(len(pieces).bit_length()))
        return self._removing(pieces[:count] for count in counts)

    def everything(self, spares_good_media: bool = False) -> Overrides:
        pieces = self._unfit() if spares_good_media and self.rule == _MEDIA else self.pieces
        # A key for reasoning goes with the reasoning, which has a rule of its own.
        return next(self._removing([[each for each in pieces if not each.name.startswith("reasoning")]]), {})

    @property
    def _is_chained(self) -> bool:
        return self.rule == refused_signature.name and self._survey.api.chains_signatures

    def _is_new(self, piece: Piece) -> bool:
        if self.rule == _SCHEMA:
            return bool(self._notes.accepted) and hash(piece.name) not in self._notes.tools
        return piece.new_text is not None or 0 < self._notes.accepted <= piece.index

    def _by_kind(self, pieces: list[Piece]) -> list[list[Piece]]:
        kinds: dict[object, list[Piece]] = {}
        for each in pieces:
            kinds.setdefault(_kind_of(each), []).append(each)
        return sorted(kinds.values(), key=lambda kind: (_is_worth_keeping(kind[0]), len(kind)))[:_MAX_KINDS]

    def _of_refused_kinds(self) -> list[Piece]:
        """Return all media of the kinds that the error says the model does not take."""
        error, took_some = self._error, any(not self._is_new(each) for each in self._images) and self._notes.accepted
        is_about_one = self._is_about_size or error.mentions(_ABOUT_FORMAT) or (took_some and self._new)
        if is_about_one or not error.mentions(_TAKES_NONE):
            return []
        kinds = tuple(filter(error.mentions, ("image", "audio", "video", "file"))) or "image"
        return [each for each in self.pieces if each.kind.startswith(kinds)]

    def _over_stated_limit(self) -> list[Piece]:
        stated = _MOST_IMAGES.search(self._error.words[:500])
        return self._oldest_beyond(int(stated[1] or stated[2]), self._images) if stated else []

    def _unfit(self) -> list[Piece]:
        """Return the images that look broken or too large and the oldest of very many, or else the very heavy ones."""
        unfit = [each for each in self._images if each.kind == UNFIT]
        surplus = self._oldest_beyond(MANY_IMAGES + len(unfit), [each for each in self._images if each.kind != UNFIT])
        heavy = self._heavy()
        return unfit + surplus or (heavy if len(heavy) * 3 <= len(self.pieces) else [])

    def _oldest_beyond(self, limit: int, images: list[Piece]) -> list[Piece]:
        gone = sum(1 for each in self._survey.pieces if each.kind.startswith("image") and each.new_text is None)
        gone -= sum(each.new_text is None for each in self._images)
        return images[: max(0, self._survey.images - gone - limit)]

    def _heavy(self) -> list[Piece]:
        sizes = self._survey.sizes
        largest = max((sizes[each.name] for each in self.pieces), default=0)
        return [each for each in self.pieces if sizes[each.name] * _MUCH_SMALLER > largest]

    def _named(self) -> list[Piece]:
        """Return the pieces that the error names by an id, a keyword, or a path such as messages[3].content[1]."""
        words, survey = self._error.words, self._survey
        quoted = set(re.findall(r"[\w$-]+", words[:300]))  # The rest may quote the request.
        if self.rule == _SCHEMA:
            return _named_keywords(self.pieces, quoted, words[:300])
        if self.rule == _KEY:
            return [each for each in self.pieces if each.name.rpartition(".")[2] in quoted][:1]
        if by_id := [each for each in self.pieces if quoted.intersection(each.ids)]:
            return by_id
        if not (path := re.search(survey.api.key + _PLACE, words)):
            return []
        index = int(path[1])  # It counts the messages as they went up.
        indexes = (survey.sources[index] if index < len(survey.sources) else ()) if survey.sources else (index,)
        in_message = [each for each in self.pieces if each.index in indexes]
        return [each for each in in_message if path[2] and each.position == int(path[2])] or in_message

    def _removing(self, groups: Iterable[list[Piece]]) -> Iterator[Overrides]:
        for pieces in filter(None, groups):
            names = list(dict.fromkeys(each.name for each in pieces))
            settings = {"remove" if self.rule == _KEY else "only": names}
            if not getattr(self._survey.plan.get(self.rule), "only", True):  # The profile has it remove all already.
                settings = {}
            if self.rule == _SCHEMA:
                settings["remove"] = list(dict.fromkeys(each.kind for each in pieces))
            if seen := [each.name for each in pieces if each.new_text is not None]:
                settings["seen"] = seen
            yield {self.rule: settings}


def _kind_of(piece: Piece) -> object:
    if piece.rule == _SCHEMA:
        return piece.kind in schemas.OFTEN_REFUSED
    return piece.kind if piece.rule == _MEDIA else _is_worth_keeping(piece)


def _is_worth_keeping(piece: Piece) -> bool:
    if piece.rule == _SCHEMA:
        return piece.kind not in schemas.OFTEN_REFUSED
    return piece.rule == _KEY and bool(_WORTH_KEEPING.search(piece.name))


def _named_keywords(pieces: list[Piece], quoted: set[str], words: str) -> list[Piece]:
    place = re.search(r"tools[.\[](\d{1,6})", words)
    tools = [each for each in pieces if each.name in quoted or (place and each.position == int(place[1]))]
    called = {schemas.UNANCHORED: "Pattern", schemas.REF_SIBLINGS: "$ref", schemas.TOP_CHOICE: "anyOf"}
    keywords = [each for each in tools or pieces if called.get(each.kind, each.kind) in quoted]
    return keywords or (tools if len({each.kind for each in tools}) == 1 else [])
