"""Keys that a provider refuses on a message, a call or a part."""

from typing import Any

from ...builders import assistant, user
from ...content import is_blank, join, with_parts_edited, without_keys
from ...handles import Json
from ...rule import Setting, Settings, rule
from ..history import ChatHistory
from ..turns import PREFILL_MARKS, Turn

# Removing one of these would lose the conversation itself, whatever an error text says.
ESSENTIAL = {
    "message": {"role", "content", "tool_calls"},
    "call": {"id", "type", "function", "custom"},
    "part": {"type", "text"},
}


@rule(
    "A message has a key that the provider refuses.",
    "message(s) were rid of keys that the provider refuses",
    [user(), assistant("Done.", reasoning_content="Hm.", metadata={"step": 1}), user("Thanks")],
    settings={
        "remove": Setting(
            (), "Keys to remove: `KEY` on any message, or `ROLE.KEY`, `call.KEY` or `part.KEY` in that place."
        ),
        "rename": Setting({}, "Message keys to rename, unless the new key already holds something."),
        "allow": Setting({}, "For a role or `call`, the optional keys that may stay. All others are removed."),
    },
    example_settings={"remove": ["metadata"], "rename": {"reasoning_content": "reasoning"}},
    everywhere=False,
    lossy=True,
)
def unsupported_field(history: ChatHistory, settings: Settings) -> None:
    """The key is removed or renamed. The text of a `refusal` moves into the content, and a
    prefill mark stays only on the final message. Roles, content and calls are never removed."""
    refused_in = _Refusals(settings)
    for turn in history.turns:
        if turn.role is None:
            continue
        before = turn.message
        if settings["rename"]:
            _rename(turn, settings["rename"])
        refused = refused_in(turn.message, turn.role)
        if not (turn.message.keys().isdisjoint(PREFILL_MARKS) or history.is_prefill(turn)):
            refused = [*refused, *(mark for mark in PREFILL_MARKS if turn.message.get(mark))]
        if refused:
            if "refusal" in refused and not is_blank(turn.message["refusal"]):
                turn.set_content(join([turn.content, turn.message["refusal"]]))
            turn.remove(*refused)
        if isinstance(content := turn.message.get("content"), list):
            parts = with_parts_edited(content, refused_in.without_on_a_part)
            if parts is not content:
                turn.set_content(parts)
        if turn.message is not before:
            history.report(turn)
        for each in turn.calls:
            if keys := refused_in(each.raw, "call"):
                each.replace(without_keys(each.raw, keys))
                history.report(each)


def _rename(turn: Turn, renames: dict[str, str]) -> None:
    for old, new in renames.items():
        if old in turn.message and old not in ESSENTIAL["message"]:
            if is_blank(turn.message.get(new)) and not is_blank(turn.message[old]):
                turn.set(new, turn.message[old])
            turn.remove(old)


class _Refusals:
    """Most messages have the same keys, so each set of them is judged once."""

    def __init__(self, settings: Settings) -> None:
        self._remove, self._allow = settings["remove"], settings["allow"]
        self._judged: dict[tuple[str, ...], list[str]] = {}

    def __call__(self, holder: Json, place: str) -> list[str]:
        if (keys := self._judged.get(shape := (place, *holder))) is None:
            self._judged[shape] = keys = [key for key in holder if self._is_refused(key, place)]
        return keys and [key for key in keys if not self._is_needed(holder, key, place)]

    def without_on_a_part(self, part: Any) -> Any:
        return without_keys(part, self(part, "part")) if isinstance(part, dict) else part

    def _is_refused(self, key: str, place: str) -> bool:
        essential = ESSENTIAL[place if place in ("call", "part") else "message"]
        if key in essential or (place, key) == ("tool", "tool_call_id"):
            return False
        return self._is_named(key, place) or key not in self._allow.get(place, (key,))

    def _is_named(self, key: str, place: str) -> bool:
        return f"{place}.{key}" in self._remove or (key in self._remove and place not in ("call", "part"))

    def _is_needed(self, holder: Json, key: str, place: str) -> bool:
        if key == "function_call" and holder[key] and not self._is_named(key, place):
            return True
        return place == "part" and key == holder.get("type")
