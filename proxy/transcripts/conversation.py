"""Repairing one stored conversation, whose entries need not all be messages."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from proxy.apis import CHAT
from proxy.apis.api import Api
from proxy.codec import Json
from proxy.history.content import dig, listed
from proxy.history.records import Hints, Repair
from proxy.repair.engine import run
from proxy.repair.plan import make_plan
from proxy.repair.profiles import profile_layers
from proxy.rules.arguments import KEPT
from proxy.rules.results import missing_result, orphan_result
from proxy.rules.rule import Overrides
from proxy.splice import Sourced

from .dialects import OwnForms, only_what_is_sure, unknown_form
from .forms import BrokenLine, is_turn

Path = tuple[str | int, ...]


@dataclass
class Conversation:
    request: Json  # its list holds the stored entries, metadata included
    path: Path = ()  # to that list in the file's JSON value
    line: int | None = None  # where the whole conversation is one line
    lines: list[int] = field(default_factory=list)  # where each entry is a line
    captured: tuple[str, Overrides] | None = None  # the profile and the cures of a captured request
    api: Api = CHAT
    is_example: bool = False  # for training, so it may end on the call that the model is to learn
    not_checked: str | None = None  # why
    repairs: tuple[Repair, ...] = ()
    unmended: list[int] = field(default_factory=list)  # the entries whose arguments a repair would have erased
    entries: list[Sourced] = field(default_factory=list)
    repaired: Json = field(default_factory=dict)

    @property
    def key(self) -> str:
        return self.api.key

    @property
    def stored(self) -> list[Any]:
        """Empty where a Responses request has a text in place of its list."""
        entries = self.request.get(self.key)
        return entries if isinstance(entries, list) else []

    @property
    def may_be_misjudged(self) -> bool:
        """It ends on a call, and whether it names a model, as a request does, speaks against `is_example`."""
        is_doubtful = self.is_example == ("model" in self.request) and not (self.captured or self.not_checked)
        return is_doubtful and any([each.calls for each in self.api.turns_said(self.stored[-1:])])  # noqa: C419

    @property
    def place(self) -> str:
        """Its list, as in `runs[2].history`."""
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        is_whole_file = not self.path or (self.captured and self.path[0] == "request")
        return self.key if is_whole_file else "".join(steps).removeprefix(".")

    def repair(self, profile: str | None, rules: list[Overrides], only_damage: bool = False) -> None:
        stored, self.repaired = self.stored, self.request
        if not (self.captured or self.not_checked):
            self.not_checked = unknown_form(stored, self.api)
        if self.not_checked:
            return
        places = [place for place, entry in enumerate(stored) if self.captured or is_turn(entry, self.api)]
        base, learned = (self.captured if not profile else None) or (profile or "generic", {})
        layers = [*profile_layers(base, self.request.get("model"), api=self.api.name), learned]
        read = stored if self.captured else list(map(_as_rules_read_it, stored))
        is_cautious, own_forms = not (self.captured or profile), OwnForms()
        if is_cautious:
            if places and dig(first := stored[places[0]], "role") == "system" and first.get("content") == "":
                del places[0]  # it keeps a template from adding a prompt of its own
            turns = [read[place] for place in places]
            sure, own_forms = only_what_is_sure(turns, self.api, only_damage, self.is_example)
            layers.append(sure)
        if any(isinstance(entry, BrokenLine) for entry in stored):  # which may hold a call
            layers.append({orphan_result.name: False})
        if BrokenLine.RESULT in stored:
            layers.append({missing_result.name: False})
        plan = dict(make_plan(*layers, *rules))
        if not self.captured:  # only a request has to end on something to answer
            plan.pop("trailing-assistant", None)
        request = {**self.request, self.key: [read[place] for place in places]} if stored else self.request
        further = () if self.captured else (str(each) for entry in stored for each in _ids_of(entry)[1:])
        hints = Hints(
            may_end_on_call=self.is_example,
            answered=frozenset(further),
            is_stored=not self.captured,
            own_forms=own_forms,
        )
        result = run(request, plan, self.api, hints)
        if only_damage and (kept := [each for each in result.repairs if each.way == KEPT]):
            self.unmended = [places[each.index or 0] for each in kept]
            result = replace(result, repairs=tuple(each for each in result.repairs if each.way != KEPT))
        if only_damage and is_cautious and not (any(rules) or any(each.corruption for each in result.repairs)):
            return
        if not (result.repairs and stored):
            self.repairs, self.repaired = result.repairs, result.request
            return
        self.repairs = tuple(r if r.index is None else replace(r, index=places[r.index]) for r in result.repairs)
        messages = [
            Sourced(message, tuple(places[index] for index in sources))
            for message, sources in zip(self.api.history.entries(result.request), result.sources, strict=True)
        ]
        if any(ours is not theirs for ours, theirs in zip(read, stored, strict=True)):
            messages = [_with_listed_id(entry, read, stored) for entry in messages]
        others = sorted(set(range(len(stored))).difference(places))
        self.entries = list(_interleave(messages, [Sourced(stored[place], (place,)) for place in others]))
        self.repaired = {**result.request, self.key: [entry.value for entry in self.entries]}

    def line_of(self, index: int | None) -> int | None:
        return self.lines[index] if self.lines and index is not None else self.line


def _with_listed_id(entry: Sourced, read: list[Any], stored: list[Any]) -> Sourced:
    if not entry.sources:
        return Sourced(_as_stored(entry.value, []), ())
    as_read, original = read[entry.sources[0]], stored[entry.sources[0]]
    if as_read is original:
        return entry
    return Sourced(
        original if entry.value is as_read else _as_stored(entry.value, _ids_of(original)[1:]), entry.sources
    )


def _interleave(messages: list[Sourced], others: list[Sourced]) -> Iterator[Sourced]:
    """Metadata comes as soon as all the messages that stood before it have come, with what was supplied."""
    earliest_left = [0.0] * len(messages)
    earliest = float("inf")
    for position in reversed(range(len(messages))):
        if sources := messages[position].sources:
            earliest_left[position] = earliest = min(earliest, sources[0])
    waiting = others[::-1]
    for message, earliest in zip(messages, earliest_left, strict=True):
        while waiting and waiting[-1].sources[0] < earliest:
            yield waiting.pop()
        yield message
    yield from reversed(waiting)


def _ids_of(entry: Any) -> list[Any]:
    """Some agents store a result's id as `tool_call_ids: [ID]`. The file keeps that form."""
    is_listing = dig(entry, "role") == "tool" and "tool_call_id" not in entry
    return listed(entry.get("tool_call_ids")) if is_listing else []


def _as_rules_read_it(entry: Any) -> Any:
    if not (ids := _ids_of(entry)):
        return entry
    return dict(("tool_call_id", ids[0]) if key == "tool_call_ids" else (key, each) for key, each in entry.items())


def _as_stored(message: Any, further_ids: list[Any]) -> Any:
    if not isinstance(message, dict) or "tool_call_ids" in message:
        return message
    pairs = message.items()
    return dict(
        ("tool_call_ids", [each, *further_ids]) if key == "tool_call_id" else (key, each) for key, each in pairs
    )
