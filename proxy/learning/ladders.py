"""The steps by which a lossy rule removes more and more, until the upstream accepts.

A request that was accepted is never sent again, so there is no going back to try less. The steps only climb.
"""

import re
from dataclasses import dataclass
from itertools import pairwise

from proxy.repair import schemas
from proxy.repair.pieces import Piece
from proxy.repair.plan import Switches

from .reading import Reading
from .survey import MANY_IMAGES, Survey

_PLACE = r"[.\[](\d{1,6})(?:\]?\.(?:content|output)[.\[](\d{1,6}))?"
_WORTH_KEEPING = ("item.phase", "item.namespace", "item.async")  # the model answers worse without them
_MOST_IMAGES = re.compile(
    r"(?:at most|more than|up to|max\w{0,4}|limit)\D{0,12}(\d{1,3}) images?\b"
    r"|(?:number of|too many) images\b.{0,60}?(?:max\w{0,4}|limit|allowed)\D{0,12}(\d{1,3})\b",
    re.IGNORECASE,
)
_ABOUT_SIZE = re.compile(r"size|large|\bbig|\d ?[km]i?b\b|bytes|pixels", re.IGNORECASE)
_MUCH_SMALLER = 8
_ABOUT_FORMAT = re.compile(r"(image|file|media|mime).(type|format)|image/\w", re.IGNORECASE)
_TAKES_NONE = re.compile(
    r"(image|vision|audio|video|multi-?modal)\w*( \w+){0,2} (is |are )?(not|un|only) ?support|unknown variant"
    r"|text.only|required for image"
    r"|support(s)? (image|vision|audio|video|multi-?modal)|not a (vlm|multi-?modal|vision)",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Step:
    switches: Switches
    rank: int = 0  # when attempts are short, the highest go first; the step that removes all has 0


def steps(rule: str, survey: Survey, reading: Reading) -> list[Step]:
    """In the order to try them."""
    if rule == "unsupported-schema":
        return _schema_steps(reading.words)
    if rule == "unsupported-field":
        keys = [*survey.plan.get(rule, {}).get("remove", ()), *survey.extra_keys]
        lists = [([key for key in keys if key not in _WORTH_KEEPING], 1), (keys, 0)]
        return [Step({rule: {"remove": some}}, rank) for some, rank in lists if survey.extra_keys]
    gone = list(survey.plan.get(rule, {}).get("only", ()))
    already = set(gone)
    there = [each for each in survey.pieces if each.rule == rule and each.name not in already]
    pieces, named = [each for each in there if not each.protected], _named(there, survey, reading.words)
    if rule == "unsupported-media":
        choices = _media_choices(there, survey, named, reading)
    elif rule == "refused-signature" and survey.dialect.name == "chat":  # never from the middle, or later ones break
        up_to_named = [each for each in pieces if named and each.index <= named[-1].index]
        choices = [(up_to_named, 1), *_growing(pieces, len(up_to_named))]
    elif rule == "refused-item-id":
        quoted = set(re.findall(r"[\w-]+", reading.words[:1000]))
        choices = [([each for each in pieces if quoted.intersection(each.ids)], 1), (pieces, 0)]
    elif rule == "special-token":  # <video> may be a token, but it is likelier to be HTML
        choices = [([each for each in pieces if not each.name.isalpha()], 1), (pieces, 0)]
    else:
        choices = [(pieces, 0)]
    return [Step({rule: {"only": gone + [each.name for each in some]}}, rank) for some, rank in choices if some]


def _schema_steps(words: str) -> list[Step]:
    odd = [schemas.UNANCHORED, schemas.REF_SIBLINGS, schemas.UNKNOWN]
    opening = words[:300]  # the rest may quote the schema
    clues = {schemas.UNANCHORED: "pattern", schemas.REF_SIBLINGS: r"\$ref"}
    clues |= {key: rf"['\"`.]{key}\b" if len(key) < 6 else rf"\b{key}\b" for key in schemas.CONSTRAINTS}
    named = [key for key, clue in clues.items() if re.search(clue, opening, re.IGNORECASE)]
    lists = [(named[:1], 1), (named, 3), (odd, 1), ([*odd, "pattern", "format"], 2), ([*odd, *schemas.CONSTRAINTS], 0)]
    return [Step({"unsupported-schema": {"remove": keys}}, rank) for keys, rank in lists if keys]


def _media_choices(
    there: list[Piece], survey: Survey, named: list[Piece], reading: Reading
) -> list[tuple[list[Piece], int]]:
    opening, pieces = reading.words[:500], [each for each in there if not each.protected]
    images = [each for each in pieces if each.kind == "image"]
    count = sum(each.kind == "image" for each in there)
    if _TAKES_NONE.search(opening) and not (_ABOUT_FORMAT.search(opening) or _ABOUT_SIZE.search(opening)):
        kinds = [kind for kind in ("audio", "video", "file") if kind in opening.lower()] or ["image"]
        return [([each for each in pieces if each.kind in kinds], 1), (pieces, 0)]
    suspects = [each for each in images if each.name in survey.unfit]
    others = [each for each in pieces if each.kind != "image"]
    stated = _MOST_IMAGES.search(opening)
    too_many = images[: max(0, count - (int(stated[1] or stated[2]) if stated else MANY_IMAGES))]
    likely = [too_many if stated else [], [each for each in named if not each.protected], suspects]
    about_size = reading.status == 413 or bool(_ABOUT_SIZE.search(opening))
    if not about_size:
        likely += [[each for each in others if each.kind == kind] for kind in ("part", "file", "audio", "video")]
        likely.append([*suspects, *others])
    # Removing a small part would not help with a size, however old it is.
    largest = max((survey.sizes[each.name] for each in pieces), default=0)
    heavy = [each for each in pieces if survey.sizes[each.name] * _MUCH_SMALLER > largest]
    if len(heavy) * 3 <= len(pieces) and not about_size:
        likely.append(heavy)
    in_turn = list({each.name: each for each in (*suspects, *(heavy if about_size else ()), *pieces)}.values())
    growing = [*_growing(in_turn, len(suspects)), (too_many, 1)]
    return [(some, 1) for some in likely] + sorted(growing, key=lambda choice: len(choice[0]))


def _growing(pieces: list[Piece], tried: int) -> list[tuple[list[Piece], int]]:
    """Ever longer starts of the list. Each further rank halves the widest gap between those before it."""
    if len(pieces) <= tried:
        return [(pieces, 0)]
    ranks = {tried + 1: 1, len(pieces): 0}
    for rank in range(2, 12):
        gaps = [(low, high) for low, high in pairwise(sorted(ranks)) if high - low > 1]
        if gaps:
            low, high = max(gaps, key=lambda gap: gap[1] / gap[0])
            ranks[min(high - 1, max(low + 1, round((low * high) ** 0.5)))] = rank
    return [(pieces[:count], ranks[count]) for count in sorted(ranks)]


def _named(pieces: list[Piece], survey: Survey, words: str) -> list[Piece]:
    """Those at a path such as messages[3].content[1], which counts the messages as they went up."""
    if not (path := re.search(survey.dialect.key + _PLACE, words)):
        return []
    place = int(path[1])
    indexes = (survey.sources[place] if place < len(survey.sources) else ()) if survey.sources else (place,)
    in_message = [each for each in pieces if each.index in indexes]
    return [each for each in in_message if path[2] and each.position == int(path[2])] or in_message
