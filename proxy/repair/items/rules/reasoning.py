"""Reasoning that is missing, alone, or from another kind of provider."""

from collections.abc import Sequence
from itertools import takewhile

from ...builders import assistant, user
from ...chat.rules import parts, reasoning
from ...content import is_blank, is_text, join, plain_text
from ...rule import Setting, Settings, rule, same_as
from ..history import ItemHistory
from ..item import Item

_PLAIN = {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]}


def _thinks_before_calling(said: Sequence[Item]) -> bool:
    return any(item.kind == "reasoning" and item.thought for item in takewhile(lambda item: not item.call, said))


@same_as(reasoning.missing_reasoning)
def missing_reasoning(history: ItemHistory, settings: Settings) -> None:
    """A reasoning item or a thinking block is put at the start of the turn. Only a turn with calls gets `" "`, unless
    `always` is set."""
    is_needed = reasoning.needs_reasoning(history.request, history.has_calls or bool(history.tools()), settings)
    history.rely_on(is_needed)
    if not is_needed:
        return
    turns = history.turns()
    for turn in turns:
        if not turn.said or _thinks_before_calling(turn.said):
            continue
        text = join(map(history.hints.recalled.get, dict.fromkeys(i for item in turn.said for i in item.sources)))
        if text or (settings["fill"] and (settings["always"] or any(item.call for item in turn.said))):
            history.report(turn.said[0])
            turn.said.insert(0, history.reasoning(text or " ", turn.said[0]))
    history.set_turns(turns)


@same_as(reasoning.reasoning_only)
def reasoning_only(history: ItemHistory, settings: Settings) -> None:
    """This is about the reasoning that a turn ends in. In Responses it is on in every profile, and drops such reasoning
    if it is encrypted or only an id, whatever `action` says."""
    if history.open_start or not history.of_kind("reasoning"):
        return
    gone: list[Item] = []
    for turn in history.turns():
        if not (turn.rest and not turn.results and turn.rest[0].role is None):  # which may be the item that it needs
            gone += [item for item in _last_reasoning(turn.said) if item.is_bound or settings["action"] == "drop"]
    if settings["action"] == "drop-last":
        gone += [item for _, stretch in history.stretches() for item in _last_reasoning(stretch)]
    history.drop(gone)


def _last_reasoning(items: list[Item]) -> list[Item]:
    return list(takewhile(lambda item: item.kind == "reasoning", reversed(items)))


@rule(
    "Reasoning comes from another kind of provider, in a form that this one never takes.",
    "piece(s) of another provider's reasoning were dropped",
    {"input": [user(), _PLAIN, assistant("Done."), user("Thanks")]},
    settings={
        "refuses": Setting(
            "plain",
            "`plain`: a thinking block without a signature, or a reasoning item with `content`. `opaque`: reasoning "
            "without readable text. `encrypted`: any that is signed or encrypted.",
            choices=("plain", "opaque", "encrypted"),
        )
    },
    everywhere=False,
    lossy=True,
)
def foreign_reasoning(history: ItemHistory, settings: Settings) -> None:
    """It is dropped, since this provider could not have read it. Switching provider in a conversation is the cause."""

    def is_refused(item: Item) -> bool:
        if settings["refuses"] == "plain":
            return item.is_plain
        return not item.thought if settings["refuses"] == "opaque" else bool(item.signature)

    history.drop(item for item in history.of_kind("reasoning") if is_refused(item))


@same_as(parts.text_and_reasoning)
def text_and_reasoning(history: ItemHistory, _: Settings) -> None:
    moved: list[Item] = []
    for turn in history.turns():
        thoughts = [item for item in turn.said if item.kind == "reasoning" and item.thought]
        texts = [item for item in turn.said if item.kind == "speech" and _is_only_text(item)]
        if texts and thoughts and not thoughts[-1].signature and any(item.call for item in turn.said):
            thoughts[-1].set_thought(join([thoughts[-1].thought, *(plain_text(item.content) for item in texts)]))
            history.report(texts[0])
            moved += texts
    if moved:
        history.remove(moved)


def _is_only_text(item: Item) -> bool:
    content = item.content
    return not is_blank(content) and all(map(is_text, content if isinstance(content, list) else [content]))
