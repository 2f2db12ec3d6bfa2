"""Reading a `tool_calls` that a database, a framework or a broken stream has put out of shape."""

import re
from typing import Any

import orjson

from proxy import codec
from proxy.codec import Json, has_more_values
from proxy.history.content import as_list, is_blank, listed

# Where frameworks put what belongs in a call's `function`.
STRAY_KEYS = {"name": ("name", "tool_name", "tool"), "arguments": ("arguments", "args", "input", "parameters")}

_SHOW_A_CALL = ("function", "custom", *STRAY_KEYS["name"])
_NOTHING_AS_TEXT = re.compile(
    r"\W*+(?:(?:none|null|nil|nan|n/?a|undefined|false|object object)\b\W*+)*+", re.IGNORECASE
)
_NAME = re.compile(r"[\w-]{1,64}")


def are_calls(entries: list[Any]) -> bool:
    """Whether they can be read as they are."""
    return all(map(_is_call, entries))


def are_text(given: Any) -> bool:
    """As they are when they come straight from a database, all in one text or each in its own."""
    return type(given[0] if type(given) is list and given else given) is str


def calls_as_listed(given: Any) -> list[Any]:
    return [_decoded(each) for each in as_list(_decoded(given))]


def calls_and_filler(given: Any) -> tuple[list[Json], list[Any]]:
    """An entry with anything in it counts as a call, so that neither its text nor its result is lost."""
    calls, filler = [], []
    for entry in calls_as_listed(given):
        if entry and are_calls(inner := as_list(entry)):
            calls += inner
        elif is_filler(entry):
            filler.append(entry)
        else:
            calls.append(_as_call(entry))
    return calls, filler


def count_calls(given: Any) -> int:
    """Without parsing. Ten values in a text count as a call too, because the limit on JSON values does not see them."""
    if not isinstance(given, list):
        return _count_in(given)
    return len(given) + sum([max(_count_in(each) - 1, 0) for each in given if type(each) is not dict])


def is_filler(entry: Any) -> bool:
    """What a broken stream leaves of a call, or a null that became text."""
    if isinstance(entry, dict):
        return not _filled_keys(entry)
    if isinstance(entry, str):
        return bool(_NOTHING_AS_TEXT.fullmatch(entry))
    return not isinstance(entry, list) or is_blank(entry)


def _filled_keys(entry: Json) -> list[str]:
    return [key for key, value in entry.items() if key not in ("id", "type", "index") and not is_blank(value)]


def _is_call(entry: Any) -> bool:
    return isinstance(entry, dict) and bool(entry.get("id") or any(map(entry.get, _SHOW_A_CALL)))


def _as_call(entry: Any) -> Json:
    if isinstance(entry, dict):
        only, *others = _filled_keys(entry)
        if only in STRAY_KEYS["arguments"] and not others:
            return {"function": {"arguments": entry[only]}}
    text = entry if isinstance(entry, str) else codec.to_text(entry)
    return {"function": {"name": text, "arguments": "{}"} if _NAME.fullmatch(text) else {"arguments": text}}


def _count_in(entry: Any) -> int:
    if isinstance(entry, str):
        return max(1, entry.count("{") + (entry.count(",") + entry.count("[")) // 10)
    return len(entry) if isinstance(entry, list) else 1


def _decoded(value: Any) -> Any:
    """A list with many more entries than braces stays text, since `count_calls` goes by those."""
    if not isinstance(value, str) or has_more_values(value):
        return value
    try:
        orjson.loads(data := value.encode())
        decoded = codec.load(data)
    except ValueError:
        return value
    return value if len(listed(decoded)) > 2 * value.count("{") + 1 else decoded
