"""Giving a call a fresh id when its own is missing or already in the conversation. No other byte changes."""

import secrets
from collections.abc import Callable, Set

from proxy import spans
from proxy.history.ids import Ids
from proxy.splice import set_member, with_edits

from .answer import Part
from .sse import data_in_place
from .wire import Frame, IdPlace


class UniqueIds:
    def __init__(self, taken: Set[str], kimi_form: bool, on_replace: Callable[[], None]) -> None:
        self._taken, self._kimi_form, self._on_replace = taken, kimi_form, on_replace
        self._ids: dict[int, Ids] = {}  # choices are alternatives, so they may share one
        self._first: dict[Part, str] = {}  # the id that each call came with

    def edit(self, frame: Frame) -> None:
        changes = [(place, new) for place in frame.ids for new in self._new_id(place)]
        if not changes:
            return
        text, lists, edits = data_in_place(frame.raw) if frame.is_event else frame.raw, {}, []
        for place, new in changes:
            *path, last = place.path or (None,)
            if not isinstance(last, int):
                edits.append(set_member(text, spans.at(text, *place.path), place.key, new))
                continue
            if (key := tuple(path)) not in lists:  # once, as a list can be long
                lists[key] = spans.elements(text, spans.at(text, *place.path[:-1]))
            edits.append(set_member(text, lists[key][last], place.key, new))
        frame.raw = with_edits(frame.raw, edits)

    def _new_id(self, place: IdPlace) -> list[str | None]:
        """Return a list of what the id must become here, which is empty if the id stays."""
        call = place.call
        if call not in self._first:
            self._first[call] = place.given
            call.id = self._unique(place.given, call.name, place.choice)
        elif call.id == self._first[call] or (place.key == "id" and not place.given):
            return []
        elif place.key == "id" and not self._first[call]:
            return [None]  # clients would append it to the one that was supplied
        return [call.id] if call.id != place.given else []

    def _unique(self, own: str, name: str, choice: int) -> str:
        ids = self._ids.get(choice) or self._ids.setdefault(choice, Ids(set(self._taken)))
        if own and own not in ids.taken:
            ids.taken.add(own)
            return own
        self._on_replace()
        # Random, because the client may hold older calls that this request no longer shows.
        return ids.numbered(name) if self._kimi_form else ids.successor(own, name, secrets.token_hex(8))
