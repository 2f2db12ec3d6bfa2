"""Reading a `tool_calls` that a database, a framework or a broken stream has put out of shape."""

import re
from typing import Any

import orjson

from proxy import codec
from proxy.codec import Json, has_more_values
from proxy.history.content import as_list, is_blank

# Where frameworks put what belongs in a call's `function`.
STRAY_KEYS = {"name": ("name", "tool_name", "tool"), "arguments": ("arguments", "args", "input", "parameters")}

_SHOW_A_CALL = ("id", "function", "custom", *STRAY_KEYS["name"], *STRAY_KEYS["arguments"])
_NOTHING_AS_TEXT = re.compile(r"\W*+(?:none|null|nil|nan|n/?a|undefined|false|object object)?\W*+", re.IGNORECASE)
_NAME = re.compile(r"[\w-]{1,64}")


def are_calls(entries: list[Any]) -> bool:
    """Whether they can be read as they are."""
    for each in entries:  # noqa: SIM110 - a generator would slow every assistant message
        if not (isinstance(each, dict) and (each.get("id") or _is_call(each))):
            return False
    return True


def are_text(given: Any) -> bool:
    """As they are when they come straight from a database, all in one text or each in its own."""
    return type(given[0] if type(given) is list and given else given) is str


def calls_as_listed(given: Any) -> list[Any]:
    return [_decoded(each) for each in as_list(_decoded(given))]


def calls_and_filler(given: Any) -> tuple[list[Json], list[Any]]:
    """An entry with anything in it counts as a call, so that neither its text nor its result is lost."""
    entries = [each for entry in calls_as_listed(given) for each in (as_list(entry) or [entry])]
    is_kept = [_is_call(each) or not is_filler(each) for each in entries]
    calls = [_as_call(each) for each, stays in zip(entries, is_kept, strict=True) if stays]
    return calls, [each for each, stays in zip(entries, is_kept, strict=True) if not stays]


def is_filler(entry: Any) -> bool:
    """What a broken stream leaves of a call, or a null that became text."""
    if isinstance(entry, dict):
        return all(is_blank(value) for key, value in entry.items() if key not in ("id", "type", "index"))
    if isinstance(entry, str):
        return bool(_NOTHING_AS_TEXT.fullmatch(entry))
    return not isinstance(entry, list) or is_blank(entry)


def _is_call(entry: Any) -> bool:
    return isinstance(entry, dict) and any(map(entry.get, _SHOW_A_CALL))


def _as_call(entry: Any) -> Json:
    if isinstance(entry, dict) and _is_call(entry):
        return entry
    text = entry if isinstance(entry, str) else codec.to_text(entry)
    return {"function": {"name": text, "arguments": "{}"} if _NAME.fullmatch(text) else {"arguments": text}}


def _decoded(value: Any) -> Any:
    if not isinstance(value, str) or has_more_values(value):
        return value
    try:
        orjson.loads(data := value.encode())
        return codec.load(data)
    except ValueError:
        return value
