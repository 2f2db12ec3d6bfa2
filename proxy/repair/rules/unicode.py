"""Text that is not Unicode."""

from typing import Any

import orjson

from ..builders import user
from ..codec import SURROGATE, recursing
from ..handles import is_json_object
from ..history import History
from ..recovery import without_lone_surrogates
from ..rule import Settings, rule


@rule(
    "Text holds half a character: a lone surrogate or invalid UTF-8.",
    "message(s) with a broken character were mended",
    [user("Done \ud83d")],
)
def invalid_unicode(history: History, _: Settings) -> None:
    """Each broken character becomes U+FFFD, inside arguments too. Cutting text to a length is the
    usual cause."""
    if not history.hints.valid_unicode and not _is_plainly_valid(history.request):
        history.mend_all_text(as_unicode)
    for call in history.calls:
        if not call.sound and (text := mended_escapes(call.arguments)):
            call.set_arguments(text)
            history.report(call)


def as_unicode(value: Any) -> Any:
    return recursing(_mend, value)


def mended_escapes(arguments: Any) -> str | None:
    """The arguments, if lone surrogates written as escapes were all that was wrong with them."""
    text = without_lone_surrogates(arguments) if isinstance(arguments, str) else None
    return text if is_json_object(text) else None


def _is_plainly_valid(value: Any) -> bool:
    try:
        orjson.dumps(value)
    except orjson.JSONEncodeError:
        return False
    return True


def _mend(value: Any) -> Any:
    """Returns the very same object where there is nothing to mend."""
    if isinstance(value, str):
        return value if value.isascii() or not SURROGATE.search(value) else SURROGATE.sub("\ufffd", value)
    if isinstance(value, list):
        items = [_mend(item) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if isinstance(value, dict):
        keys, values = list(value), list(value.values())
        new_keys, new_values = _mend(keys), _mend(values)
        if new_keys is not keys or new_values is not values:
            return dict(zip(new_keys, new_values, strict=True))
    return value
