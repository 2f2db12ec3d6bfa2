"""Removing what a provider has refused. These run first, while each turn and part is still in its place."""

from ...builders import assistant, call, calling, result, user
from ...content import text_part
from ...ids import SIGNATURE_MARK
from ...media import note_for
from ...pieces import ONLY, Namer, chosen
from ...rule import Setting, Settings, rule
from .. import removable
from ..history import ChatHistory
from ..turns import REASONING, Turn, is_signed_block

_IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
_SIGNED = {**call(), "extra_content": {"google": {"thought_signature": "Zm9yZWlnbg=="}}}


@rule(
    "The history holds an image, a file, audio or another part that the model cannot take.",
    "attachment(s) were replaced by a note",
    [user([text_part("What is this?"), _IMAGE]), assistant("A chart."), user("Thanks")],
    settings={
        "note": Setting(
            "[Removed, because the model could not take it: {what}]",
            "Stands in the part's place. `{what}` is its kind, and its name or type.",
        ),
        "only": ONLY,
        "seen": Setting((), "The names of new attachments whose refusal the user has seen. They are removed too."),
    },
    everywhere=False,
    damage=True,
    lossy=True,
)
def unsupported_media(history: ChatHistory, settings: Settings) -> None:
    """The part becomes a note that tells the model what was there. What the user has attached since the model's last
    turn stays, until they have seen it refused and have written more."""
    found = removable.media(history.as_sent(), history.carried("media", Namer), not history.hints.open_end)
    contents: dict[Turn, list[object]] = {}
    for piece in chosen(found, settings):
        turn = history.turns[piece.index]
        if turn not in contents:
            contents[turn] = list(turn.content)
        contents[turn][piece.position] = note_for(turn.content[piece.position], settings["note"])
        history.report(turn)
    for turn, content in contents.items():
        turn.set_content(content)


@rule(
    "Signed or encrypted reasoning is refused, because it is damaged or comes from another provider or account.",
    "signature(s) were removed, with the reasoning that was signed",
    [user(), calling(_SIGNED), result()],
    settings={"only": ONLY},
    everywhere=False,
    damage=True,
    lossy=True,
)
def refused_signature(history: ChatHistory, settings: Settings) -> None:
    """A turn's signed blocks are removed, and a Gemini call gets the skip value in place of its signature. After a
    refusal, the oldest turns go first, and newer ones keep theirs. Reasoning in plain text stays."""
    for piece in chosen(removable.signatures(history.as_sent(), history.carried("signatures", Namer)), settings):
        turn = history.turns[piece.index]
        turn.remove_parts(lambda part: removable.is_thinking_part(part) and is_signed_block(part))
        if isinstance(details := turn.message.get("reasoning_details"), list):
            unsigned = [block for block in details if not is_signed_block(block)]
            turn.set("reasoning_details", unsigned) if unsigned else turn.remove("reasoning_details")
        turn.remove("reasoning_opaque", "thinking_blocks")
        if removable.google_signature(turn.message):
            turn.remove("extra_content")
        for each in filter(removable.has_real_signature, turn.calls):
            if removable.google_signature(each.raw):
                each.set("extra_content", {"google": {"thought_signature": removable.SKIP_SIGNATURE}})
            if each.id and SIGNATURE_MARK in each.id:
                each.set_id(each.id.partition(SIGNATURE_MARK)[0] or "call")
        history.report(turn)


@rule(
    "The provider refuses the reasoning in the history, under any of its names.",
    "turn(s) were sent without reasoning",
    [user(), assistant("Done.", reasoning_content="Hm."), user("Thanks")],
    settings={"only": ONLY},
    everywhere=False,
    damage=True,
    lossy=True,
)
def refused_reasoning(history: ChatHistory, settings: Settings) -> None:
    """It is removed. After a refusal, turns that come later keep theirs."""
    for piece in chosen(removable.reasoning(history.as_sent(), history.carried("reasoning", Namer)), settings):
        turn = history.turns[piece.index]
        turn.remove_parts(removable.is_thinking_part)
        turn.remove(*REASONING)
        history.report(turn)
