"""Keys that a provider refuses on a message, a call or a part."""

from typing import Any

from ...builders import assistant, user
from ...content import is_blank, join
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
)
def unsupported_field(history: ChatHistory, settings: Settings) -> None:
    """The key is removed or renamed. The text of a `refusal` moves into the content, and a
    prefill mark stays only on the final message. Roles, content and calls are never removed."""
    for turn in history.turns:
        if turn.role is None:
            continue
        before = turn.message
        _rename(turn, settings["rename"])
        refused = _refused(turn.message, turn.role, settings)
        if not history.is_prefill(turn):
            refused += [mark for mark in PREFILL_MARKS if turn.message.get(mark)]
        if refused:
            if "refusal" in refused and not is_blank(turn.message["refusal"]):
                turn.set_content(join([turn.content, turn.message["refusal"]]))
            turn.remove(*refused)
        if isinstance(turn.content, list):
            parts = [_without_refused(part, "part", settings) for part in turn.content]
            if any(new is not old for new, old in zip(parts, turn.content, strict=True)):
                turn.set_content(parts)
        if turn.message is not before:
            history.report(turn)
        for each in turn.calls:
            if (raw := _without_refused(each.raw, "call", settings)) is not each.raw:
                each.replace(raw)
                history.report(each)


def _rename(turn: Turn, renames: dict[str, str]) -> None:
    for old, new in renames.items():
        if old in turn.message and old not in ESSENTIAL["message"]:
            if is_blank(turn.message.get(new)) and not is_blank(turn.message[old]):
                turn.set(new, turn.message[old])
            turn.remove(old)


def _refused(holder: Json, place: str, settings: Settings) -> list[str]:
    essential = ESSENTIAL[place if place in ("call", "part") else "message"]
    remove, allowed = settings["remove"], settings["allow"].get(place)
    return [
        key
        for key, value in holder.items()
        if key not in essential
        and not (place == "tool" and key == "tool_call_id")
        and not (place == "part" and key == holder.get("type"))
        and (
            f"{place}.{key}" in remove
            or (key in remove and place not in ("call", "part"))
            or (allowed is not None and key not in allowed and not (key == "function_call" and value))
        )
    ]


def _without_refused(holder: Any, place: str, settings: Settings) -> Any:
    refused = _refused(holder, place, settings) if isinstance(holder, dict) else []
    return {key: value for key, value in holder.items() if key not in refused} if refused else holder
