"""Who speaks when."""

from bisect import bisect_left
from collections.abc import Callable, Collection
from itertools import chain, groupby, islice, pairwise, takewhile
from operator import attrgetter

from proxy.history.builders import assistant, call, calling, result, system, user
from proxy.history.content import SYSTEM_ROLES, is_blank, is_text
from proxy.history.history import History
from proxy.history.item import Item, in_messages
from proxy.history.records import Nudge, Repair

from .rule import PROBE_IDS, Cure, Guess, Options, Probe, option, rule

CONTINUE = "Continue."
TOOL_TURN = [calling(call(PROBE_IDS[0]), content=""), result(PROBE_IDS[0])]


class ConsecutiveAssistantOptions(Options):
    only_calls: bool = option(False, "Merge only where a message stands between a call and its result.")


@rule(
    "Two assistant messages follow each other.",
    "assistant message(s) were merged into the one before",
    [user(), calling(), calling(call("c2")), result(), result("c2", "world")],
    stage="structure", local=True,
    guesses=[Guess()],
    cures=[Cure("llama-server", "«Cannot have 2 or more assistant messages at the end» of the list.")],
)  # fmt: skip
def consecutive_assistant(history: History, options: ConsecutiveAssistantOptions) -> None:
    """They are merged: text and reasoning are joined, and calls united. If the first one's calls are never answered, it
    gets `missing-result` instead. Speakers with different `name`s stay apart, and so do
    answers with different `weight`s for training. In chat, one with signed reasoning is not
    merged into the turn before it, and nor are two that both carry a signature, audio or a legacy call, unless results
    follow them both. In Messages the blocks stay as they are, and since Claude joins such messages itself, this is on
    only for servers that do not."""
    held: dict[Item, set[str]] = {}  # what each run has so far, by its first item

    def continues(first: list[Item], message: list[Item]) -> bool:
        one, other, is_prefill = first[0].message_keys, message[0].message_keys, history.is_prefill(message[0])
        names = {name for each in (one, other) if isinstance(name := each.get("name"), str)}
        if (len(names) > 1 and not is_prefill) or one.get("weight", 1) != other.get("weight", 1):
            return False
        if first[0] not in held:
            held[first[0]] = _traits(first)
        so_far, new = held[first[0]], _traits(message)
        clash = "signed" in new or so_far & new & message[0].single_keys
        if "answered" not in so_far and (options.only_calls or "calls" in so_far or (clash and not is_prefill)):
            return False
        so_far |= new
        return True

    merge_neighbours(history, ("assistant",), continues)


def _traits(message: list[Item]) -> set[str]:
    traits = message[0].single_keys
    if calls := [item.call for item in message if item.call]:
        later = any(answer.sources > message[0].sources for each in calls for answer in each.results)
        traits.add("answered" if later else "calls")
    return traits


class TrailingAssistantOptions(Options):
    text: str = option(CONTINUE, "The appended user turn.")
    refuses_prefill: bool = option(False, "Also append it when the client itself put an unmarked assistant last.")
    before_signed: bool = option(False, "Do that where a signed reply follows such a message, but not at the end.")
    trim: bool = option(False, "Trim whitespace from the end of a prefill that stays.")


@rule(
    "The request ends on an assistant message that nobody asked to have continued.",
    "user turn(s) were added for the model to answer",
    [user(), assistant("I will read it now."), assistant("")],
    stage="finish", scope="options", local=True,
    guesses=[Guess({"refuses_prefill": True})],
    probes=[Probe([user(), assistant("It says")], {"refuses_prefill": True})],
    cures=[
        Cure("Claude", "This model «does not support assistant message prefill». The conversation must end with a user message.", {"refuses_prefill": True}, {"text-behind-call": True}),
        Cure("llama-server", "«Assistant response prefill is incompatible» with enable_thinking.", {"refuses_prefill": True}),
        Cure("Mistral", "«Expected last role User or Tool» (or Assistant with prefix True) for serving but got assistant", {"refuses_prefill": True}),
        Cure("Gemini", "«Requests ending with a model turn» are not supported.", {"refuses_prefill": True}),
        Cure("DeepSeek", "The last message of deepseek-reasoner «must be a user message, or an assistant message with prefix» mode on", {"refuses_prefill": True}),
        Cure("DeepSeek", "«Function call should not be used with prefix»", {"refuses_prefill": True}, {"unsupported-field": True}),
        Cure("Claude", "«final assistant content cannot end with trailing whitespace»", {"trim": True}),
    ],
)  # fmt: skip
def trailing_assistant(history: History, options: TrailingAssistantOptions) -> None:
    """If other repairs leave an assistant message last, or no message, a short user turn is appended. One that the
    client put last stays, unless the provider refuses prefill. Nothing is put after a prefill marked with `prefix`,
    `partial` or `continue_final_message`. If the reply has signed reasoning, later requests get the same turn in the
    same place. Nor is anything put after a turn that the provider itself paused."""
    if history.items and history.items[-1].role != "assistant" and not history.signed_replies():
        return
    ended: list[Item] = []
    for end, stretch in history.stretches():
        ended += stretch
        if not ended and end and history.at_start:  # no server takes an empty list
            history.need_whole()
            history.report(None)
            ended.append(history.speech("user", options.text))
        elif stretch and stretch[-1].role == "assistant" and _needs_asking(history, ended, len(stretch), end, options):
            ended.append(history.speech("user", options.text))
    history.items = ended


def _needs_asking(history: History, items: list[Item], new: int, end: int, options: TrailingAssistantOptions) -> bool:
    """For items that end on the model's, where the client sent `end` entries. The last `new` are one stretch."""
    said = [*takewhile(lambda item: item.role == "assistant", islice(reversed(items), new))][::-1]
    if any(item.call and not item.call.is_open for item in said) or history.is_paused(said):
        return False
    last, sent = said[-1], history.as_read
    others = (item.role for item in reversed(items) if item.message is not last.message)
    is_alone = not (history.turn_is_message and next(others, None) == "assistant")
    is_clients = is_alone and last.sources[-1:] == sent[bisect_left(sent, end, key=attrgetter("index")) - 1].sources[:1]
    is_refused = options.refuses_prefill or (options.before_signed and end < history.length)
    if (is_refused or not is_clients) and not history.is_prefill(last):
        history.report(last, harmless=is_clients)
        return True
    if options.trim and last.kind == "speech" and _trim(last):
        history.report(last, harmless=True)
    return False


def _trim(item: Item) -> bool:
    content = item.content
    last = content[-1] if isinstance(content, list) and content else content
    text = last if isinstance(last, str) else last["text"] if is_text(last) else ""
    if not text[-1:].isspace():
        return False
    trimmed = text.rstrip() if isinstance(last, str) else {**last, "text": text.rstrip()}
    item.set_content([*content[:-1], trimmed] if isinstance(content, list) else trimmed)
    return True


def add_nudges(history: History, nudge: Nudge) -> None:
    """This is part of trailing-assistant, but the proxy's own settings ask for it."""
    items = []
    for end, stretch in history.stretches():
        items += stretch
        if history.trailing_empties(history.request, end) >= nudge.after:
            items.append(history.speech("user", nudge.text))
            history.repairs.append(Repair(trailing_assistant.name, None if end == history.length else end))
    history.items = items


class MissingUserOptions(Options):
    text: str = option(CONTINUE, "The inserted user turn.")


@rule(
    "The conversation does not open with a user message.",
    "opening user turn(s) were added",
    [system(), calling(), result()],
    stage="structure", everywhere=False, scope="model", local=True,
    guesses=[Guess()],
    probes=[
        Probe([system(), *TOOL_TURN]),
        Probe([assistant("Hello."), user()]),
        Probe([system()]),
    ],
    cures=[
        Cure("Gemini", "Please ensure that «function call turn comes immediately after a user turn» or after a function response turn."),
        Cure("GLM", "«The messages parameter is illegal». Please check the documentation.", vague=True),
        Cure("Claude", "«messages: at least one message is required»"),
        Cure("Qwen templates", "«No user query found in messages»."),
    ],
)  # fmt: skip
def missing_user(history: History, options: MissingUserOptions) -> None:
    """A short user turn is inserted after the system block. That is also done for a system prompt with no messages."""
    place = len(system_block(history))
    first = history.items[place] if place < len(history.items) else None
    # An item of a kind that we do not know may stand for earlier turns.
    if (history.items or history.prompt) and history.at_start and (first is None or first.role not in ("user", None)):
        history.items = [*history.items[:place], history.speech("user", options.text), *history.items[place:]]
        history.report(first)


class RoleAlternationOptions(Options):
    filler: str = option(
        "OK.", "The assistant turn between a result and a user turn. Blank inserts none.", may_be_blank=True
    )


@rule(
    "User and assistant do not take turns.",
    "message(s) were {merged|set apart} so that roles take turns",
    [user(), calling(), result(), user("Go on"), user("Quickly")],
    stage="finish", everywhere=False, lossy=True, scope="model", local=True,
    guesses=[Guess({"filler": "OK."}, loses=("name",))],
    probes=[
        Probe([user(), user()], {"filler": "OK."}),
        Probe([user(), *TOOL_TURN, user()], {"filler": "OK."}),
    ],
    cures=[
        Cure("llama-server, vLLM", "After the optional system message, «conversation roles must alternate» user and assistant roles", {"filler": "OK."}, {"late-system": True, "missing-user": True}),
        Cure("DeepSeek", "deepseek-reasoner «does not support successive user or assistant» messages", {"filler": ""}),
        Cure("Mistral", "«Unexpected role 'user' after role 'tool'»", {"filler": "OK."}),
    ],
)  # fmt: skip
def role_alternation(history: History, options: RoleAlternationOptions) -> None:
    """Neighbours with the same role are merged. A result and a user turn get the shortest neutral assistant turn
    between them: the only assistant text that chatmend ever invents."""
    merge_neighbours(history, ("user", "assistant", *SYSTEM_ROLES))
    if is_blank(options.filler):
        return
    items = history.items[:1]
    for before, item in pairwise(history.items):
        if before.role == "tool" and item.role == "user":
            items.append(history.speech("assistant", options.filler))
            history.report(item, way="set apart")
        items.append(item)
    history.items = items


def drop_and_close_gaps(history: History, gone: list[Item]) -> None:
    """For the model's items. Where a turn is a message, the user's that this makes neighbours are merged."""
    dropped = set(gone)
    behind_gap = {after for before, after in pairwise(history.items if gone else ()) if before in dropped}
    history.drop(gone)
    if behind_gap and history.turn_is_message:
        merge_neighbours(history, ("user",), lambda a, b: b[0] in behind_gap and have_one_name(a[0], b[0]), False)


def merge_neighbours(
    history: History,
    roles: Collection[str],
    continues: Callable[[list[Item], list[Item]], bool] = lambda first, message: True,
    report: bool = True,
) -> None:
    """Merge each message that `continues` the run of its role before it, whose first message that is given too."""

    def role_if_it_may_merge(item: Item) -> str | None:
        may_merge = item.role in roles and (item.kind == "speech" or item.message is not item)
        return item.role if may_merge and not item.stays_apart else None

    if not [b for a, b in pairwise(history.items) if a.role == b.role in roles and a.message is not b.message]:
        return
    runs: list[list[list[Item]]] = []
    for role, group in groupby(history.items, role_if_it_may_merge):
        for place, message in enumerate(in_messages(group)):
            if not (role and place and continues(runs[-1][0], message)):
                runs.append([])
            elif report:
                history.report(message[0])
            runs[-1].append(message)
    history.items = [item for run in runs for item in (history.merge([*chain(*run)]) if run[1:] else run[0])]


def have_one_name(one: Item, other: Item) -> bool:
    return bool(one.message_keys.get("name") == other.message_keys.get("name"))


def system_block(history: History) -> list[Item]:
    return list(takewhile(lambda item: item.role in SYSTEM_ROLES, history.items))
