"""Calls: their form, their ids and their number in a turn."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from proxy.codec import to_text
from proxy.history.builders import assistant, call, calling, result, user
from proxy.history.content import is_blank, read_id
from proxy.history.history import History
from proxy.history.ids import FORMATS, Ids
from proxy.history.item import Call, Item
from proxy.history.text_calls import TextCall

from .rule import PROBE_IDS, Cure, Guess, Options, Probe, option, rule

_A, _B = PROBE_IDS
_FUNCTION_CALL = {"type": "function_call", "call_id": "c1", "name": "read", "arguments": "{}"}
_OUTPUT = {"type": "function_call_output", "output": "hello"}


@rule(
    "A result answers a call that is written as text, or in another API's form.",
    "call(s) in another form were rewritten",
    [user(), assistant('<tool_call>{"name": "read", "arguments": {"path": "a.txt"}}</tool_call>'), result()],
    stage="in place", everywhere=False, scope="model", local=True,
    guesses=[Guess()],
    probes=[Probe([user(), assistant("Action: read"), result(_A, "probe-one")], marks=("probe-one",))],
)  # fmt: skip
def foreign_call(history: History, _: Options) -> None:
    """A legacy `function_call`, a part in another API's form or a `<tool_call>` tag becomes a real call. A call in text
    that cannot be read stays there, and gets a real one without arguments. Where this rule is off, the call and its
    result pass as they are, because many templates take them."""
    answers: dict[object, list[Item]] = {}
    for answer, asker in history.unpaired.asked_by.items():
        answers.setdefault(asker.message, []).append(answer)
    if not answers:
        return
    turns, emptied = history.turns(), []
    for turn in turns:
        askers = [item for item in turn.said if item.message in answers]
        if own := [answer for item in askers for answer in answers.pop(item.message, ())]:
            known = {item.call.id for item in turn.said if item.call and item.call.id}
            texts = [item for item in turn.said if item.kind == "speech" and item.calls_otherwise]
            found = [each for item in texts for each in item.take_other_calls() if read_id(each.id) not in known]
            found += [TextCall("", "", "{}")] * (len(own) - len(found))
            history.add_calls(turn.said, made := [history.new_call(each, askers[-1]) for each in found])
            _answer([item.call for item in made if item.call], own)
            emptied += [item for item in texts if item.is_blank_speech]
            history.report(askers[0])
    history.set_turns(turns)
    history.remove(emptied)


def _answer(calls: list[Call], results: list[Item]) -> None:
    """By id, and the rest in order. There are calls for all."""
    by_id = {each.id: each for each in calls if each.id}
    for answer in results:
        if owner := by_id.pop(read_id(answer.call_id) or "", None):
            owner.link(answer)
    unanswered = [each for each in calls if not each.results]
    for each, answer in zip(unanswered, [each for each in results if each.owner is None], strict=False):
        each.link(answer)


class MalformedCallOptions(Options):
    name: str = option("unknown_tool", "For a nameless call whose result has no name either.")
    null_keys: Sequence[str] = option(
        ("name", "tool_call_id", "reasoning_content"), "In chat, message keys to remove when null."
    )


@rule(
    "A call lacks its `type` or name, an entry of `tool_calls` is no call, or an optional key is null.",
    "malformed call(s) or null key(s) were put right",
    [user(), calling({"id": "c1", "function": {"arguments": "{}"}}), {**result(), "name": "read"}],
    stage="in place", local=True,
    cures=[
        Cure("OpenAI", "Missing required parameter: 'messages[N].«tool_calls[N].type'»"),
        Cure("OpenAI", "Invalid 'messages[N].tool_calls[0].«function.name': empty string». Expected a string with minimum length 1"),
        Cure("llama-server", "«Failed to parse messages»: Missing tool call type", vague=True),
    ],
)  # fmt: skip
def malformed_call(history: History, options: MalformedCallOptions) -> None:
    """A nameless call takes its result's `name`, or a stand-in. A call with no id, name, arguments or result is
    removed."""
    if hollow := [each.item for each in history.calls if not each.results and each.is_hollow]:
        history.drop(hollow)
    for each in history.calls:
        if each.name is None and each.has_checked_name:
            each.set_name(name_for(each, options))
            history.report(each)


def name_for(nameless: Call, options: MalformedCallOptions) -> str:
    names = [*(answer.tool_name for answer in nameless.results), options.name]
    return next(name for name in names if isinstance(name, str) and not is_blank(name))


@rule(
    "A call or its result has no id, or their ids differ slightly.",
    "missing or altered call id(s) were filled in",
    [user(), calling(), {"role": "tool", "content": "hello"}],
    stage="in place", local=True,
    cures=[
        Cure("DeepSeek", "messages[N]: «missing field `tool_call_id`»"),
        Cure("DeepSeek", "messages[N]: «missing field `id`»"),
        Cure("Mistral", "«Tool call id has to be defined» in serving mode."),
    ],
)  # fmt: skip
def missing_call_id(history: History, _: Options) -> None:
    """It takes its partner's id. If neither has one, both get one derived from the call. A result whose id is clearly
    the call's, but cut, joined to another or spelt differently, takes the call's."""
    ids = history.state("derived ids", Ids)
    first, ids.count = ids.count, ids.count + len(history.calls)
    for number, each in enumerate(history.calls, first):
        if each.id is None or each.item.raw.get(each.id_key) != each.id:
            theirs = (read_id(answer.call_id) for answer in each.results)
            each.set_id(each.id or next(filter(None, theirs), None) or ids.derive(f"{number} {each.name}"))
            history.report(each)
        for answer in each.results:
            if answer.call_id != each.id:
                answer.set_call_id(each.id)
                history.report(answer)


@rule(
    "Two calls have the same id.",
    "reused call id(s) were made unique",
    [user(), calling(), result(), calling(call(arguments='{"path":"b.txt"}')), result(content="world")],
    stage="in place", local=True,
    cures=[
        Cure("DeepSeek", "«Duplicate value for 'tool_call_id'»"),
        Cure("Claude", "«`tool_use` ids must be unique»"),
        Cure("Mistral", "«Duplicate tool call id» X in assistant message"),
    ],
)  # fmt: skip
def duplicate_call_id(history: History, _: Options) -> None:
    """The later call is renamed together with its result, so no result is lost. Kimi's form and a signature inside the
    id are kept. A call repeated exactly within one turn, with one result, is kept once."""
    ids, own = history.state("call ids", Ids), {each.id for each in history.calls}
    if len(own) == len(history.calls) and ids.taken.isdisjoint(own):
        ids.taken.update(filter(None, own))
        ids.count += len(own)
        return
    repeats = [each for turn in history.steps() if len(turn.calls) > 1 for each in _exact_repeats(turn)]
    for each in repeats:
        history.report(each)
    history.remove(each.item for each in repeats)
    first, ids.count = ids.count, ids.count + len(history.calls)
    for number, each in enumerate(history.calls, first):
        if each.id in ids.taken:
            history.report(each)
            each.set_id(ids.successor(each.id, each.name, seed=f"{number} {each.id}"))
        elif each.id:
            ids.taken.add(each.id)


def _exact_repeats(turn: Item) -> Iterator[Call]:
    seen: set[str] = set()
    for each in turn.calls:
        spelling = to_text({key: each.raw[key] for key in sorted(each.raw) if key != "index"})
        if spelling in seen and not each.results:
            yield each
        seen.add(spelling)


class CallIdFormatOptions(Options):
    format: str = option(
        "word",
        "`word`: letters, digits, `_` and `-`. `nine`: 9 letters and digits. `kimi`: `functions.NAME:N`. "
        "`max-length`: any characters.",
        choices=tuple(FORMATS),
    )
    max_length: int = option(1000, "The longest id allowed, in `word` and `max-length`.", minimum=9)


@rule(
    "A call's id is not in the format that the provider demands.",
    "call id(s) were rewritten in the provider's format",
    [user(), calling(call("functions.read:0")), result("functions.read:0")],
    stage="finish", everywhere=False, scope="model", local=True,
    guesses=[Guess({"format": "nine"})],
    probes=[Probe([user(), calling(call("call_1"), content=""), result("call_1")], {"format": "nine"})],
    cures=[
        Cure("OpenAI, Copilot", "Invalid 'messages[N].tool_calls[0].«id': string too long. Expected a string with maximum length N», but got a string with length 46 instead.", {"max_length": "N"}),
        Cure("Claude", "messages.N.content.0.tool_use.«id: String should match pattern» '^[a-zA-Z0-9_-]+$'", {"format": "word"}),
        Cure("Mistral", "Tool call id was X but «must be a-z, A-Z, 0-9, with a length of 9».", {"format": "nine"}),
        Cure("llama-server", "«Tool call IDs should be alphanumeric strings with length 9»!", {"format": "nine"}),
    ],
)  # fmt: skip
def call_id_format(history: History, options: CallIdFormatOptions) -> None:
    """Only ids that do not fit are rewritten, on call and result alike. The new id is derived from the old one, so it
    is the same in every request, and it collides with no other."""
    kimi = options.format == "kimi"
    fits = FORMATS[options.format].fullmatch
    ids, given = history.state("formatted ids", Ids), history.state("ids given", dict[str, str])

    def formatted(old: str, name: str | None) -> str:
        if old not in given:
            if fits(old) and (kimi or len(old) <= options.max_length) and old not in ids.taken:
                ids.taken.add(old)
                given[old] = old
            else:
                given[old] = ids.numbered(name) if kimi else ids.derive(old)
        return given[old]

    for each in history.calls:
        if each.id is not None and (new := formatted(each.id, each.name)) != each.id:
            history.report(each)
            each.set_id(new)
    # Templates check the id of a result whose call is only text too. One that a call spells out has to stay.
    asked = history.unpaired.asked_by
    spelt = {read_id(each) for asker in {*asked.values()} for each in asker.other_call_ids}
    for answer in asked:
        old = None if answer.owner or kimi else read_id(answer.call_id)
        if old and old not in spelt and (new := formatted(old, None)) != old:
            history.report(answer)
            answer.set_call_id(new)


@rule(
    "A turn has several calls, and the model's template takes only one.",
    "turn(s) with several calls were split",
    [user(), calling(call(), call("c2")), result(), result("c2", "world")],
    stage="finish", everywhere=False, scope="model", local=True,
    guesses=[Guess()],
    probes=[Probe([user(), calling(call(_A), call(_B, '{"path":"probe-one"}'), content=""), result(_A), result(_B)], marks=("probe-one",))],
    cures=[Cure("llama-server", "This model «only supports single tool-calls at once»!")],
)  # fmt: skip
def parallel_calls(history: History, _: Options) -> None:
    """The turn is split into pairs of one call and its result. The text stays with the first."""
    items: list[Item] = []
    moved: set[Item] = set()
    for turn in history.turns():
        made = [item.call for item in turn.said if item.call]
        if len(made) < 2 or not all(each.results for each in made):
            items += [item for item in turn if item not in moved]
            continue
        history.report(made[0])
        for item in turn.said:
            if items and items[-1].kind == "result" and item is not turn.said[0]:
                history.set_apart(item)
            items.append(item)
            if item.call and item.call is not made[-1]:
                items += item.call.results
        items += made[-1].results
        moved.update(answer for each in made for answer in each.results)
        items += [item for item in (*turn.results, *turn.rest) if item not in moved]
    history.items = list(dict.fromkeys(items))


@rule(
    "A turn has text behind one of its calls.",
    "text(s) were moved in front of a call",
    {"input": [user(), _FUNCTION_CALL, assistant("Reading."), {**_OUTPUT, "call_id": "c1"}]},
    stage="structure", everywhere=False, scope="model", local=True,
    guesses=[Guess()],
)  # fmt: skip
def text_behind_call(history: History, _: Options) -> None:
    """It moves in front of the turn's first call. It stays if encrypted reasoning needs it as its next item."""
    turns = history.turns()
    for turn in turns:
        first = next((place for place, item in enumerate(turn.said) if item.call), len(turn.said))
        late = {b: None for a, b in pairwise(turn.said[first:]) if b.kind == "speech" and not a.needs_next}
        for item in late:
            history.report(item)
        turn.said[first:] = [*late, *(item for item in turn.said[first:] if item not in late)]
    history.set_turns(turns)


@rule(
    "A call is of a kind that the server does not know, such as a custom tool's or a shell's.",
    "item(s) of a custom tool were rewritten for a plain function",
    [user(), calling({"id": "c1", "type": "custom", "custom": {"name": "patch", "input": "-a\n+b"}}), result()],
    stage="finish", everywhere=False, scope="model", local=True, on_the_wire=True,
    guesses=[Guess(also={"additional-tools": True})],
)  # fmt: skip
def custom_call(history: History, _: Options) -> None:
    """It becomes a function call, with all that it held as arguments."""
