"""What a model's template would leave out of the prompt without an error. Probes find out which of these it needs."""

from itertools import pairwise

from proxy.codec import to_text
from proxy.history.builders import assistant, call, calling, result, user
from proxy.history.content import join
from proxy.history.history import History
from proxy.history.item import Item

from .roles import merge_neighbours
from .rule import PROBE_IDS, Options, Probe, option, rule

_A = PROBE_IDS[0]
_WITH_THIS_CALL = "[With this call you wrote: {text}]"


class TextBesideCallOptions(Options):
    note: str = option(_WITH_THIS_CALL, "Put in front of the result of the turn's first call.")
    once_answered: bool = option(False, "Do it only once a turn without calls has followed, as gpt-oss needs.")


_BESIDE = [user(), calling(call(_A, '{"path":"probe-one"}'), content="probe-two"), result(_A)]


@rule(
    "A turn has text and calls, and the model's template shows only one of them.",
    "text(s) beside a call were moved into the result",
    [user(), calling(content="Reading."), result()],
    stage="finish", everywhere=False, lossy=True, scope="model", local=True,
    probes=[
        Probe(_BESIDE, marks=("probe-one", "probe-two")),
        Probe([*_BESIDE, assistant("Done."), user()], {"once_answered": True}, ("probe-two",)),
    ],
)  # fmt: skip
def text_beside_call(history: History, options: TextBesideCallOptions) -> None:
    """The text is quoted in a note in front of the result. As a turn of its own, it would teach the model to stop
    without calling."""
    moved: list[Item] = []
    turns = history.turns()
    if options.once_answered:
        history.need_whole()
        while turns and (not turns[-1].said or any(item.call for item in turns[-1].said)):
            turns.pop()
    for turn in turns:
        texts = [item for item in turn.said if item.only_text and not item.is_blank_speech]
        made = (item.call for item in turn.said if item.call and item.call.is_paired_by_guess)
        answers = (answer for each in made for answer in each.results)
        if texts and (answer := next(answers, None)):
            answer.add_note(options.note.replace("{text}", join(item.only_text for item in texts)))
            history.report(texts[0])
            moved += texts
    if moved:
        history.remove(moved)


class UnreadCallOptions(Options):
    results: bool = option(False, "Also send each result as a labelled user message.")
    label: str = option("[Tool result]", "Opens that message.")


_UNREAD = [user(), calling(call(_A, '{"path":"probe-one"}'), content=""), result(_A, "probe-two")]


@rule(
    "The model's template leaves calls, or their results, out of the prompt.",
    "call(s) were written out as text",
    [user(), calling(), result()],
    stage="finish", everywhere=False, lossy=True, scope="model", local=True,
    probes=[Probe(_UNREAD, marks=("probe-one",)), Probe(_UNREAD, {"results": True}, ("probe-two",))],
)  # fmt: skip
def unread_call(history: History, options: UnreadCallOptions) -> None:
    """Each call becomes a `<tool_call>` tag in the assistant's text. Such a template was not made for tools, so expect
    little of the model. This undoes `foreign-call`."""
    written = {each.item: each for each in history.calls if each.sound and each.arguments is not None}
    items: list[Item] = []
    tags: set[Item] = set()
    for item in history.items:
        if each := written.get(item):
            history.report(each)
            tag = f'<tool_call>{{"name":{to_text(each.name)},"arguments":{each.arguments_text}}}</tool_call>'
            items.append(history.speech("assistant", tag))
            tags.add(items[-1])
        elif options.results and (item.owner.item in written if item.owner else item in history.unpaired.asked_by):
            if not item.owner:
                history.report(item)
            items.append(history.speech("user", join([options.label, item.sendable_content()])))
        else:
            items.append(item)
    history.items = items
    if written:
        history.list_calls()
        joining = tags | {after for before, after in pairwise(items) if before in tags}
        merge_neighbours(history, ("assistant",), lambda _, message: message[0] in joining, report=False)


class UnreadAnswerOptions(Options):
    label: str = option("[Here you answered]", "Opens the user message that quotes the answer.")


@rule(
    "The model's template leaves its own earlier answers out of the prompt.",
    "answer(s) were quoted in a user message",
    [user(), assistant("It says hello."), user("Thanks")],
    stage="finish", everywhere=False, lossy=True, scope="model", local=True,
    probes=[Probe([user(), assistant("probe-one"), user()], marks=("probe-one",))],
)  # fmt: skip
def unread_answer(history: History, options: UnreadAnswerOptions) -> None:
    """A labelled user message takes the answer's place. The reasoning that led to it goes. A turn with calls stays, and
    so does a prefill. Text that a result answers stays too, and is quoted in front of that result."""
    turns = history.turns()
    for turn in turns:
        texts = [item.only_text for item in turn.said if item.kind != "reasoning"]
        if None in texts or not (text := join(texts)):
            continue
        if turn.results:
            if turn.results[0].add_note_once(_WITH_THIS_CALL.replace("{text}", text)):
                history.report(turn.said[0])
        elif turn.rest or turn is not turns[-1]:
            history.report(turn.said[0])
            turn.said = [history.in_place_of(turn.said, "user", join([options.label, text]))]
    history.set_turns(turns)
