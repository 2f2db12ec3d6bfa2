"""What a Python caller hands over, as the JSON that its SDK would send."""

from collections.abc import Mapping
from typing import Any

from proxy.apis import APIS, CHAT
from proxy.apis.api import Api
from proxy.codec import Json, Number
from proxy.errors import unknown
from proxy.history.content import listed

_MAX_DEPTH = 12  # What lies deeper is a value inside a call or a result, and no rule reads it.


def as_request(given: Any, api_name: str | None) -> tuple[Json, Api]:
    """Return the request with a plain history, and its API. Raise TypeError or ValueError if it is not understood."""
    if api_name is not None and api_name not in APIS:
        raise ValueError(unknown("api", api_name, APIS))
    if not isinstance(given, dict):
        raise TypeError(f'the request must be a dict such as {{"messages": [...]}}, not {type(given).__name__}')
    keys = [key for key in dict.fromkeys(each.key for each in APIS.values()) if key in given]
    histories = {key: _plain(given[key], key, 0) for key in keys}
    request = given if all(histories[key] is given[key] for key in keys) else {**given, **histories}
    api = APIS[api_name] if api_name else _api_of(request)
    if not api.history.is_request(request) or (keys and api.key not in keys):
        raise ValueError(f"this is no {api.title} request, which has its history as a list in `{api.key}`")
    return request, api


def _api_of(request: Json) -> Api:
    """Return the API that the request shows. Plain text is the same in chat and Messages, and counts as chat."""
    fitting = [each for each in APIS.values() if each.key in request] or [CHAT]
    for api in sorted(fitting, key=lambda each: each is not CHAT):
        if any(isinstance(entry, dict) and api.is_shown_by(entry) for entry in listed(request.get(api.key))):
            return api
    return CHAT if CHAT in fitting else fitting[0]


def _plain(value: Any, place: str, depth: int) -> Any:
    """Return the same object if it is plain already."""
    if value is None or isinstance(value, str | int | float | Number) or depth > _MAX_DEPTH:
        return value
    if hasattr(value, "model_dump"):
        left_out = getattr(value, "__api_exclude__", None)  # The SDKs add fields that they do not send.
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=left_out, warnings=False)
    if isinstance(value, Mapping):
        members = {key: _plain(each, place, depth + 1) for key, each in value.items()}
        return value if isinstance(value, dict) and all(members[key] is value[key] for key in value) else members
    if isinstance(value, list | tuple):
        entries = [_plain(each, place, depth + 1) for each in value]
        is_same = isinstance(value, list) and all(new is old for new, old in zip(entries, value, strict=True))
        return value if is_same else entries
    if depth > 3:  # This is inside a part or a call, where an SDK takes such values as a file's path.
        return value
    raise TypeError(f"`{place}` holds a {type(value).__name__}; give lists, dicts or the SDK's own objects")
