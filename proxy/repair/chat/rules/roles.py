"""Who speaks when."""

from itertools import pairwise, takewhile

from ...builders import assistant, call, calling, result, system, user
from ...content import is_blank, join
from ...handles import SYSTEM_ROLES
from ...rule import Setting, Settings, rule
from ..history import ChatHistory
from ..runs import merge_runs
from ..turns import Turn

CONTINUE = "Continue."


@rule(
    "Two assistant messages follow each other.",
    "assistant message(s) were merged into the one before",
    [user(), calling(), calling(call("c2")), result(), result("c2", "world")],
)
def consecutive_assistant(history: ChatHistory, _: Settings) -> None:
    """They are merged: text and reasoning are joined, and calls united. If the first one's calls are never
    answered, it gets `missing-result` instead. One with signed reasoning is not merged into the turn before
    it, and nor are two that both carry a signature, audio or a legacy call, unless results follow them both.
    Speakers with different `name`s stay apart."""
    held: dict[Turn, set[str]] = {}  # what each run has so far, by its first turn

    def continues(run: list[Turn], turn: Turn) -> bool:
        names = {each.message.get("name") for each in (run[0], turn) if isinstance(each.message.get("name"), str)}
        if turn.role != "assistant" or (len(names) > 1 and not history.is_prefill(turn)):
            return False
        if run[0] not in held:
            held[run[0]] = _traits(run[0])
        so_far, new = held[run[0]], _traits(turn)
        if "answered" not in so_far:
            clash = "signed" in new or so_far & new & {"extra_content", "audio", "function_call"}
            if "calls" in so_far or (clash and not history.is_prefill(turn)):
                return False
        so_far |= new
        return True

    merge_runs(history, continues)


def _traits(turn: Turn) -> set[str]:
    traits = {key for key in ("audio", "function_call", "extra_content") if turn.message.get(key)}
    if turn.is_signed:
        traits.add("signed")
    if turn.calls:
        later = any(answer.sources > turn.sources for each in turn.calls for answer in each.results)
        traits.add("answered" if later else "calls")
    return traits


@rule(
    "The request ends on an assistant message that nobody asked to have continued.",
    "user turn(s) were added for the model to answer",
    [user(), assistant("I will read it now."), assistant("")],
    settings={
        "text": Setting(CONTINUE, "The appended user turn."),
        "refuses_prefill": Setting(False, "Also append it when the client itself put an unmarked assistant last."),
        "before_signed": Setting(False, "Do that where a signed reply follows such a message, but not at the end."),
        "trim": Setting(False, "Trim whitespace from the end of a prefill that stays."),
    },
)
def trailing_assistant(history: ChatHistory, settings: Settings) -> None:
    """If other repairs leave an assistant message last, or no message, a short user turn is appended. One that
    the client put last stays, unless the provider refuses prefill. Nothing is put after a prefill marked with
    `prefix`, `partial` or `continue_final_message`. If the reply has signed reasoning, later requests get the same
    turn in the same place."""
    turns = history.turns
    # Most histories have no place where a reply could have followed anything but a user turn or a result.
    if turns and turns[-1].role != "assistant" and not _has_unprompted_reply(turns):
        return
    ended: list[Turn] = []
    for end, stretch in history.stretches():
        ended += stretch
        ended += _ending(history, ended, end, settings)
    history.turns = ended


def _has_unprompted_reply(turns: list[Turn]) -> bool:
    roles = ["assistant", *(turn.role for turn in turns)]
    return ("assistant", "assistant") in pairwise(roles)


def _ending(history: ChatHistory, turns: list[Turn], end: int, settings: Settings) -> list[Turn]:
    """What a request needs behind these turns if the client sent `end` messages."""
    if not turns and end:  # no server takes an empty list
        history.report_opening()
        return [Turn(user(settings["text"]))]
    if not turns or turns[-1].role != "assistant":
        return []
    last = turns[-1]
    alone = len(turns) == 1 or turns[-2].role != "assistant"
    clients_own = alone and last.sources == (end - 1,)
    refused = settings["refuses_prefill"] or (settings["before_signed"] and end < history.length)
    if not history.is_prefill(last) and (refused or not clients_own):
        history.report(last, harmless=clients_own)
        return [Turn(user(settings["text"]))]
    if settings["trim"] and isinstance(last.content, str) and last.content[-1:].isspace():
        last.set_content(last.content.rstrip())
        history.report(last, harmless=True)
    return []


@rule(
    "A message has the role `developer`, which the provider does not know.",
    "developer message(s) were given the role system",
    [{"role": "developer", "content": "Be brief."}, user()],
    everywhere=False,
)
def developer_role(history: ChatHistory, _: Settings) -> None:
    """The role becomes `system`."""
    for turn in history.with_role("developer"):
        turn.set_role("system")
        history.report(turn)


@rule(
    "A system message is not the first message.",
    "later system message(s) were merged or sent as user text",
    [system(), user(), assistant("Done."), system("Now answer in French.")],
    settings={
        "label": Setting("[System message]", "Opens the user turn that a later system message becomes."),
        "leading_too": Setting(False, "In Responses and Messages, make user text of leading system messages too."),
    },
    everywhere=False,
)
def late_system(history: ChatHistory, settings: Settings) -> None:
    """Leading system messages are merged. A later one, or one with another `name`, becomes a labelled user turn in
    place, which keeps the provider's cached prefix."""
    block = _system_block(history)
    leading = list(takewhile(lambda turn: turn.message.get("name") == block[0].message.get("name"), block))
    for turn in history.turns[len(leading) :]:
        if turn.role in SYSTEM_ROLES:
            turn.set_role("user")
            turn.set_content(join([settings["label"], turn.content]))
            history.report(turn)
    if len(leading) > 1:
        role = leading[0].message["role"]
        renamed = [turn for turn in leading if turn.message["role"] != role]
        for turn in leading:
            turn.set_role(role)
        merge_runs(history, lambda _, turn: turn.role in SYSTEM_ROLES)
        for turn in _system_block(history):
            if turn in renamed and len(turn.sources) == 1:  # it could not be merged
                history.report(turn)


@rule(
    "The conversation does not open with a user message.",
    "opening user turn(s) were added",
    [system(), calling(), result()],
    settings={"text": Setting(CONTINUE, "The inserted user turn.")},
    everywhere=False,
)
def missing_user(history: ChatHistory, settings: Settings) -> None:
    """A short user turn is inserted after the system block."""
    place = len(_system_block(history))
    first = history.turns[place] if place < len(history.turns) else None
    if history.turns and not history.is_resumed and (first is None or first.role != "user"):
        history.turns.insert(place, Turn(user(settings["text"])))
        history.report(first)


@rule(
    "User and assistant do not take turns.",
    "message(s) were merged or set apart so that roles take turns",
    [user(), calling(), result(), user("Go on"), user("Quickly")],
    settings={
        "filler": Setting(
            "OK.",
            "The assistant turn between a result and a user turn. Blank inserts none.",
            may_be_blank=True,
        )
    },
    everywhere=False,
    lossy=True,
)
def role_alternation(history: ChatHistory, settings: Settings) -> None:
    """Neighbours with the same role are merged. A result and a user turn get the shortest neutral assistant
    turn between them: the only assistant text that chatmend ever invents."""
    merge_runs(history, lambda _, turn: turn.role in ("user", "assistant", *SYSTEM_ROLES))
    if is_blank(settings["filler"]):
        return
    turns = history.turns[:1]
    for before, turn in pairwise(history.turns):
        if before.role == "tool" and turn.role == "user":
            turns.append(Turn(assistant(settings["filler"])))
            history.report(turn)
        turns.append(turn)
    history.turns = turns


def _system_block(history: ChatHistory) -> list[Turn]:
    return list(takewhile(lambda turn: turn.role in SYSTEM_ROLES, history.turns))
