"""Reasoning and its signatures."""

from itertools import takewhile
from typing import Any

from ...builders import calling, result, user
from ...content import dig, is_blank, join
from ...handles import Json
from ...ids import SIGNATURE_MARK
from ...rule import Setting, Settings, rule
from ..history import ChatHistory
from ..removable import SKIP_SIGNATURE, google_signature
from ..runs import drop_and_close_gaps
from ..turns import REASONING, REASONING_BLOCKS, REASONING_TEXT, Turn

# Where each kind of server lets a request switch thinking off.
_THINKING_OFF: tuple[tuple[tuple[str, ...], Any], ...] = (
    (("thinking", "type"), "disabled"),
    (("enable_thinking",), False),
    (("reasoning_effort",), "none"),
    (("reasoning", "effort"), "none"),
    (("reasoning", "enabled"), False),
    (("chat_template_kwargs", "thinking"), False),
    (("chat_template_kwargs", "enable_thinking"), False),
)


def needs_reasoning(request: Json, has_calls_or_tools: bool, settings: Settings) -> bool:
    """Providers ask for it back when thinking is on and the request has tools or calls."""
    return bool(settings["always"]) or (has_calls_or_tools and is_thinking(request))


def is_thinking(request: Json) -> bool:
    return not any(dig(request, *path) == off for path, off in _THINKING_OFF if path[0] in request)


def own_reasoning(message: Json) -> str | None:
    """The reasoning text that the client sent, under any of its names."""
    if message.keys().isdisjoint(REASONING):
        return None
    for key in REASONING_TEXT:
        if isinstance(text := message.get(key), str) and not is_blank(text):
            return text
    for key, field in REASONING_BLOCKS:
        if isinstance(blocks := message.get(key), list):
            texts = [dig(block, field) for block in blocks]
            if joined := join(text for text in texts if isinstance(text, str)):
                return str(joined)
    return None


@rule(
    "An assistant turn lacks the `reasoning_content` that the provider wants back.",
    "turn(s) were given the reasoning field that the provider wants",
    [user(), calling(), result()],
    settings={
        "always": Setting(False, "Apply whatever the request says about thinking or tools. A refusal sets this."),
        "fill": Setting(True, 'Supply `" "` where no real reasoning is known.'),
    },
    everywhere=False,
)
def missing_reasoning(history: ChatHistory, settings: Settings) -> None:
    """On every assistant turn of a request that has tools or calls, unless it switches thinking off, the
    text is taken from `reasoning` or the like, or from the reply that the proxy saw. Otherwise it is `" "`.
    It is never prose, which is reported to make DeepSeek answer with nothing."""
    history.rely_on(is_needed := needs_reasoning(history.request, history.has_calls or bool(history.tools()), settings))
    if not is_needed:
        return
    recalled = history.hints.recalled
    for turn in history.with_role("assistant"):
        present = turn.message.get("reasoning_content")
        if isinstance(present, str) and not is_blank(present):
            continue
        text = own_reasoning(turn.message) or (join(map(recalled.get, turn.sources)) if recalled else None)
        if text or (settings["fill"] and not (isinstance(present, str) and present)):
            turn.set("reasoning_content", text or " ")
            history.report(turn)


@rule(
    "Reasoning is only in `reasoning_content`, and the server reads only `reasoning`.",
    "turn(s) with reasoning were given the key that the server reads",
    [user(), {**calling(), "reasoning_content": "Hm."}, result()],
    everywhere=False,
)
def reasoning_key(history: ChatHistory, _: Settings) -> None:
    """It is copied to `reasoning`. Ollama and some versions of vLLM would otherwise drop it without a word."""
    for turn in history.with_role("assistant"):
        text = turn.message.get("reasoning_content")
        if isinstance(text, str) and not is_blank(text) and is_blank(turn.message.get("reasoning")):
            turn.set("reasoning", text)
            history.report(turn)


@rule(
    "An entry of encrypted reasoning has lost its data.",
    "turn(s) were rid of empty encrypted reasoning",
    [user(), {**calling(), "reasoning_details": [{"type": "reasoning.encrypted", "id": "c1"}]}, result()],
    everywhere=False,
)
def hollow_reasoning(history: ChatHistory, _: Settings) -> None:
    """The entry is removed from `reasoning_details`. It held nothing."""
    for turn in history.with_role("assistant"):
        if isinstance(details := turn.message.get("reasoning_details"), list):
            kept = [each for each in details if dig(each, "type") != "reasoning.encrypted" or each.get("data")]
            if len(kept) < len(details):
                turn.set("reasoning_details", kept) if kept else turn.remove("reasoning_details")
                history.report(turn)


@rule(
    "An assistant message has reasoning and nothing else.",
    "turn(s) with only reasoning were given empty text or dropped",
    [user(), {"role": "assistant", "reasoning_content": "Hm."}, user("Go on")],
    settings={
        "action": Setting(
            "keep",
            '`keep` gives it `content: ""`. `drop-last` does too, but drops it at the end of the request.',
            choices=("keep", "drop", "drop-last"),
        )
    },
    everywhere=False,
    lossy=True,
)
def reasoning_only(history: ChatHistory, settings: Settings) -> None:
    """It is kept with `content: ""`, or dropped, as the provider needs."""
    found = [turn for turn in history.with_role("assistant") if _has_only_reasoning(turn)]
    gone = set(found) if settings["action"] != "keep" else set()
    if gone and settings["action"] == "drop-last":
        ends = (takewhile(gone.__contains__, reversed(stretch)) for _, stretch in history.stretches())
        gone = {turn for end in ends for turn in end}
    if history.marked:
        gone.discard(history.turns[-1])
    for turn in found:
        if turn not in gone and not isinstance(turn.content, str):
            turn.set_content("")
            history.report(turn)
    drop_and_close_gaps(history, [turn for turn in found if turn in gone])


def _has_only_reasoning(turn: Turn) -> bool:
    if turn.calls or not is_blank(turn.content):
        return False
    payload = turn.payload(unknown_keys=False)
    return bool(payload) and all(key in REASONING for key in payload)


@rule(
    "A turn's first call lacks Gemini's thought signature.",
    "call(s) were given a stand-in signature",
    [user(), calling(), result()],
    settings={"value": Setting(SKIP_SIGNATURE, "The value that Gemini documents for this.")},
    everywhere=False,
)
def missing_signature(history: ChatHistory, settings: Settings) -> None:
    """The skip value is added to each turn's first call. Old turns get it too, so that the cached prefix
    holds. Real signatures are kept."""
    for turn in history.turns:
        if not turn.calls:
            continue
        first = turn.calls[0]
        if google_signature(first.raw) or SIGNATURE_MARK in (first.id or ""):
            continue
        extra = _as_object(first.raw.get("extra_content"))
        google = {**_as_object(extra.get("google")), "thought_signature": settings["value"]}
        first.set("extra_content", {**extra, "google": google})
        history.report(first)


def _as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
