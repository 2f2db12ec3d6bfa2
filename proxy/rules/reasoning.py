"""Reasoning that is missing, alone, refused, or from another kind of provider."""

from functools import partial
from itertools import takewhile
from typing import Any

from proxy.codec import Json
from proxy.history.builders import assistant, call, calling, result, user
from proxy.history.content import dig, is_blank, join
from proxy.history.history import History
from proxy.history.item import Item

from .roles import drop_and_close_gaps
from .rule import PROBE_IDS, Chosen, Cure, Guess, Options, Probe, Removal, option, rule, to_remove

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

_PLAIN = {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]}

_SIGNED = {**call(), "extra_content": {"google": {"thought_signature": "Zm9yZWlnbg=="}}}


class MissingReasoningOptions(Options):
    always: bool = option(False, "Apply whatever the request says about thinking or tools. A refusal sets this.")
    fill: bool = option(True, 'Supply `" "` where no real reasoning is known.')


def needs_reasoning(request: Json, has_calls_or_tools: bool, options: MissingReasoningOptions) -> bool:
    """Providers ask for it back when thinking is on and the request has tools or calls."""
    is_off = any(dig(request, *path) == off for path, off in _THINKING_OFF if path[0] in request)
    return options.always or (has_calls_or_tools and not is_off)


def _is_needed(history: History, options: MissingReasoningOptions) -> bool:
    return needs_reasoning(history.request, history.has_calls or bool(history.tools()), options)


@rule(
    "An assistant turn lacks the `reasoning_content` that the provider wants back.",
    "turn(s) were given the reasoning field that the provider wants",
    [user(), calling(), result()],
    stage="finish", everywhere=False, scope="options", local=_is_needed,
    guesses=[Guess({"always": True, "fill": True}, risky=True)],
    cures=[
        Cure("DeepSeek", "The «`reasoning_content` in the thinking mode must be passed back» to the API.", {"always": True, "fill": True}, {"unsupported-field": False}),
        Cure("DeepSeek", "«Missing `reasoning_content` field» in the assistant message at message index N.", {"always": True, "fill": True}, {"unsupported-field": False}),
        Cure("Kimi", "thinking is enabled but «reasoning_content is missing» in assistant tool call message at index N", {"always": True, "fill": True}, {"unsupported-field": False}),
        Cure("Kimi", "preserved thinking (thinking.keep=all) «requires reasoning_content on every assistant» message", {"always": True, "fill": True}, {"unsupported-field": False}),
    ],
)  # fmt: skip
def missing_reasoning(history: History, options: MissingReasoningOptions) -> None:
    """On every assistant turn of a request that has tools or calls, unless it switches thinking off, the text is taken
    from `reasoning` or the like, or from the reply that the proxy saw. Otherwise it is `" "`. It is never prose, which
    is reported to make DeepSeek answer with nothing. In Responses and Messages a reasoning item or a thinking block
    opens the turn, and only a turn with calls gets `" "`, unless `always` is set."""
    if not _is_needed(history, options):
        return
    turns, recalled = history.turns(), history.hints.recalled
    fills_any = options.always or history.turn_is_message
    for turn in turns:
        if not (turn.said and history.lacks_reasoning(turn.said)):
            continue
        first = turn.said[0]
        text = first.thought if first.kind == "reasoning" and not is_blank(first.thought) else None
        if recalled and not text:
            text = join(map(recalled.get, dict.fromkeys(index for item in turn.said for index in item.sources)))
        if not text and options.fill and (fills_any or any(item.call for item in turn.said)):
            text = " "
        if text and history.add_reasoning(turn.said, text):
            history.report(first)
    history.set_turns(turns)


class ReasoningOnlyOptions(Options):
    action: str = option(
        "keep",
        '`keep` gives it `content: ""`. `drop-last` does too, but drops it at the end of the request.',
        choices=("keep", "drop", "drop-last"),
    )


@rule(
    "An assistant message has reasoning and nothing else.",
    "turn(s) with only reasoning were {given empty text|dropped}",
    [user(), {"role": "assistant", "reasoning_content": "Hm."}, user("Go on")],
    stage="structure", everywhere=False, lossy=True, scope="options", local=True,
    guesses=[
        Guess({"action": "keep"}),
        Guess({"action": "drop"}, {"empty-assistant": {"keep_unknown": False}}, loses=True),
    ],
    probes=[Probe([user(), assistant("", reasoning_content="Hm."), user()], {"action": "drop"})],
    cures=[
        Cure("DeepSeek", "Invalid assistant message: «content or tool_calls must be set»", {"action": "keep"}, {"empty-assistant": {"keep_unknown": False}}),
        Cure("llama-server", "«Assistant message must contain either 'content' or 'tool_calls'»!", {"action": "drop-last"}, {"empty-assistant": {"keep_unknown": False}}),
    ],
)  # fmt: skip
def reasoning_only(history: History, options: ReasoningOnlyOptions) -> None:
    """It is dropped, or kept, as the provider needs. In chat, one that is kept gets `content: ""`. In the other APIs
    this is about the reasoning that a turn ends in. In Responses, such reasoning is dropped whatever `action`
    says, if it has an id and no readable text."""
    if history.open_start or not history.of_kind("reasoning"):
        return
    found: list[Item] = []
    for turn in history.turns():
        if not (turn.rest and not turn.results and turn.rest[0].role is None):  # which may be the item that it needs
            found += [item for item in _last_reasoning(turn.said) if not (turn.results and item.calls_otherwise)]
    gone = [item for item in found if item.needs_next or options.action == "drop"]
    if options.action == "drop-last":
        gone += [item for _, stretch in history.stretches() for item in _last_reasoning(stretch)]
    is_gone = {item for item in gone if not history.is_prefill(item)}
    for item in found:
        if item not in is_gone and history.fill_content(item):
            history.report(item)
    drop_and_close_gaps(history, [item for item in gone if item in is_gone])


def _last_reasoning(items: list[Item]) -> list[Item]:
    return list(takewhile(lambda item: item.kind == "reasoning", reversed(items)))


@rule(
    "A turn with calls has both text and reasoning, and the model's template takes only one.",
    "text(s) beside a call were moved into the reasoning",
    [user(), {**calling(content="Reading."), "reasoning_content": "Hm."}, result()],
    stage="finish", everywhere=False, lossy=True, scope="model", local=True,
    guesses=[Guess(loses=("part.",))],
    probes=[Probe([user(), {**calling(call(PROBE_IDS[0]), content="Reading."), "reasoning_content": "Hm."}, result(PROBE_IDS[0])])],
    cures=[Cure("gpt-oss templates", "«Cannot pass both content and thinking» in an assistant message with tool calls!")],
)  # fmt: skip
def text_and_reasoning(history: History, _: Options) -> None:
    """The text moves to the end of the reasoning, which is where gpt-oss's template shows either of them."""
    moved: list[Item] = []
    for turn in history.turns():
        thoughts = [item for item in turn.said if item.kind == "reasoning" and item.thought]
        texts = [item for item in turn.said if item.only_text]
        if texts and thoughts and not thoughts[-1].signature and any(item.call for item in turn.said):
            words = [item.only_text or "" for item in texts]
            if thoughts[-1].edit_thought(partial(_followed_by, words)) or is_blank(words):
                history.report(texts[0])
                moved += texts
    if moved:
        history.remove(moved)


def _followed_by(words: list[str], thought: str) -> str:
    return str(join([thought, *words]) or thought)


class ForeignReasoningOptions(Options):
    refuses: str = option(
        "plain",
        "`plain`: a thinking block without a signature, or a reasoning item with `content`. `opaque`: reasoning "
        "without readable text. `encrypted`: any that is signed or encrypted.",
        choices=("plain", "opaque", "encrypted"),
    )


@rule(
    "Reasoning comes from another kind of provider, in a form that this one never takes.",
    "piece(s) of another provider's reasoning were dropped",
    {"input": [user(), _PLAIN, assistant("Done."), user("Thanks")]},
    stage="in place", everywhere=False, lossy=True, scope="model", local=True,
    guesses=[Guess({"refuses": "plain"}, loses=True)],
)  # fmt: skip
def foreign_reasoning(history: History, options: ForeignReasoningOptions) -> None:
    """It is dropped, since this provider could not have read it. Switching provider in a conversation is the cause."""

    def is_refused(item: Item) -> bool:
        if options.refuses == "plain":
            return item.is_plain
        return not item.thought if options.refuses == "opaque" else bool(item.signature)

    history.drop(item for item in history.of_kind("reasoning") if is_refused(item))


@rule(
    "An entry of encrypted reasoning has lost its data.",
    "turn(s) were rid of empty encrypted reasoning",
    [user(), {**calling(), "reasoning_details": [{"type": "reasoning.encrypted", "id": "c1"}]}, result()],
    stage="in place", everywhere=False, scope="model", on_the_wire=True,
    guesses=[Guess()],
    cures=[Cure("Vercel", "Invalid input: expected string, received undefined; messages.N.«reasoning_details.N.data»")],
)  # fmt: skip
def hollow_reasoning(history: History, _: Options) -> None:
    """It is removed, since it holds nothing."""


@rule(
    "Signed or encrypted reasoning is refused, because it is damaged or comes from another provider or account.",
    "signature(s) were removed, with the reasoning that was signed",
    [user(), calling(_SIGNED), result()],
    stage="in place", everywhere=False, damage=True, lossy=True, local=True,
    removal=Removal(r"signature|encrypted|decrypt", weight=3, is_content=True),
    cures=[
        Cure("Gemini", "«Corrupted thought signature»."),
        Cure("Claude", "«Invalid `signature` in `thinking` block»"),
        Cure("Claude", "«Invalid `data` in `redacted_thinking` block»"),
    ],
)  # fmt: skip
def refused_signature(history: History, options: Chosen) -> None:
    """A turn's signed blocks are removed, in Responses together with the item ids of that turn. A Gemini call gets the
    skip value in place of its signature. They stay out of later requests, and newer reasoning passes. In chat, the
    oldest turns go first, and reasoning in plain text stays."""
    history.remove_reasoning([item for _, items in to_remove(history, options) for item in items], signed_only=True)


@rule(
    "The provider refuses the reasoning in the history, under any of its names.",
    "turn(s) were sent without reasoning",
    [user(), assistant("Done.", reasoning_content="Hm."), user("Thanks")],
    stage="in place", everywhere=False, damage=True, lossy=True, local=True,
    removal=Removal(r"reasoning|thinking", weight=6),
)  # fmt: skip
def refused_reasoning(history: History, options: Chosen) -> None:
    """It is removed. After a refusal, turns that come later keep theirs."""
    history.remove_reasoning([item for _, items in to_remove(history, options) for item in items], signed_only=False)
