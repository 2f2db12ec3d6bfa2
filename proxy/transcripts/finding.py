"""Finding the conversations in one JSON value, under whatever key its writer chose."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from proxy.apis import APIS, CHAT
from proxy.apis.api import Api
from proxy.errors import listing
from proxy.history.content import listed, text_of, type_of
from proxy.repair.plan import check_overrides
from proxy.repair.profiles import PROFILES

from . import CAPTURE_KEY, CAPTURE_VERSION
from .conversation import Conversation, Path
from .forms import Unreadable, api_of, is_message, refuse_other_formats

_MAX_DEPTH = 8
_Found = tuple[Path, Any, Any]  # a path, the list of messages there, and what holds that


@dataclass(frozen=True)
class Wanted:
    """What the user has said of a file. Its content decides the rest."""

    api: str | None = None
    keys: Collection[str] = ()  # such as request.body.messages; a list on the way needs no step
    examples: bool | None = None

    @property
    def chosen_api(self) -> Api | None:
        return APIS[self.api] if self.api else None

    @property
    def plain_keys(self) -> list[str]:
        """`check` prints places such as runs[2].history."""
        return [re.sub(r"\[\d*\]", "", key).lstrip(".") for key in self.keys]


def searched(value: Any, wanted: Wanted) -> list[Conversation]:
    """Wherever they are. Raises Unreadable if several keys could be meant."""
    found = filter(_is_whole, _lists_of_messages(value, (), None))
    if not wanted.keys and len(keys := keys_in(value)) > 1:
        raise Unreadable(f"there are messages under {listing(keys)}; choose with --key")
    return [_at(*each, wanted.chosen_api) for each in found if not wanted.keys or key_of(each[0]) in wanted.plain_keys]


def keys_in(value: Any, whole: bool = True) -> list[str]:
    """Those that hold a whole conversation, or else those that hold other lists of messages."""
    found = _lists_of_messages(value, (), None)
    return list(dict.fromkeys(key_of(each[0]) for each in found if _is_whole(each) == whole))


def of_entries(entries: list[Any], api: Api | None) -> Conversation | None:
    chosen = api or api_of({}, entries)
    holds_messages = not entries or any(is_message(entry, chosen) for entry in entries)
    return Conversation({chosen.key: entries}, api=chosen) if holds_messages else None


def key_of(path: Path) -> str:
    return ".".join(step for step in path if isinstance(step, str))


def in_usual_place(value: Any, api: Api | None) -> Conversation | None:
    if isinstance(value, dict) and CAPTURE_KEY in value:
        return _captured(value, ())
    if isinstance(value, list):
        refuse_other_formats(value)
        return of_entries(value, api)
    usual = api or CHAT
    if usual.key == CHAT.key and CHAT.history.is_request(value):
        refuse_other_formats(entries := value[CHAT.key])
        if entries and not any(map(is_message, entries)):
            return None
        if (chosen := api or api_of(value, entries)).key != CHAT.key:
            title = chosen.title
            raise Unreadable(f"these are {title} items under `messages`; a {title} request has them in `{chosen.key}`")
        return Conversation(value, (chosen.key,), api=chosen)
    others = (each for each in APIS.values() if each.key != CHAT.key and api in (None, each))
    return next((Conversation(value, (each.key,), api=each) for each in others if _is_request(value, each)), None)


def _is_request(value: Any, api: Api) -> bool:
    """For an API whose key is also a usual one for other data."""
    given = value.get(api.key) if isinstance(value, dict) and "role" not in value and "type" not in value else None
    if isinstance(given, list):
        return not _has_chat_calls(given) and ("model" in value or any(is_message(each, api) for each in given))
    return isinstance(given, str) and "model" in value


def _lists_of_messages(value: Any, path: Path, holder: Any) -> Iterator[_Found]:
    """A capture counts as one."""
    if CAPTURE_KEY in value if isinstance(value, dict) else any(map(is_message, listed(value))):
        yield path, value, holder
    elif isinstance(value, dict | list) and len(path) < _MAX_DEPTH:
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(inner, dict | list):
                yield from _lists_of_messages(inner, (*path, step), value)


def _is_whole(found: _Found) -> bool:
    """Not alternative answers, one step of a run, or a list of accounts with roles. A repair would ruin those."""
    if not (messages := list(filter(is_message, listed(found[1])))):
        return True  # a capture
    opening = {messages[0]["role"], *map(type_of, listed(messages[0].get("content")))}
    has_question = any(each["role"] == "user" and "content" in each for each in messages)
    return has_question and opening.isdisjoint(("tool", "function", "tool_result"))


def _has_chat_calls(entries: list[Any]) -> bool:
    return any(isinstance(each, dict) and CHAT.is_shown_by(each) for each in entries)


def _at(path: Path, entries: Any, holder: Any, api: Api | None) -> Conversation:
    if isinstance(entries, dict):
        return _captured(entries, path)
    refuse_other_formats(entries)
    around = {key: each for key, each in holder.items() if key != path[-1]} if isinstance(holder, dict) else {}
    by_key = (
        each for each in APIS.values() if path[-1:] == (each.key,) != (CHAT.key,) and not _has_chat_calls(entries)
    )
    api = api or next(by_key, None) or api_of(around, entries)
    return Conversation({**around, api.key: entries}, path, api=api)


def _captured(capture: dict[str, Any], path: Path) -> Conversation:
    if capture[CAPTURE_KEY] not in (1, CAPTURE_VERSION):
        raise Unreadable(f"this capture is not in format 1 or {CAPTURE_VERSION}; it needs a newer chatmend")
    api = APIS.get(text_of(capture.get("api"))) if capture[CAPTURE_KEY] == CAPTURE_VERSION else CHAT
    profile, learned = capture.get("profile"), capture.get("learned") or {}
    try:
        is_readable = api and api.history.is_request(capture.get("request"))
        if not (api and is_readable and isinstance(learned, dict) and profile in list(PROFILES)):
            raise ValueError("it lacks its request, a known API or a known profile")
        check_overrides(learned)
    except ValueError as error:
        raise Unreadable(f"this capture is damaged: {error}") from None
    path = (*path, "request", api.key)
    return Conversation(capture["request"], path, captured=(str(profile), learned), api=api)
