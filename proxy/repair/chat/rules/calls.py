"""The list of calls, and each call's shape."""

from ... import codec
from ...builders import assistant, call, calling, result, user
from ...content import is_blank
from ...crowding import has_more_values
from ...handles import Json, Result, Step, is_json_object, read_id
from ...rule import Setting, Settings, rule
from ..history import ChatHistory
from ..other_calls import take_other_calls
from ..turns import ChatCall, Turn


@rule(
    "A `tool` message answers a call that is not in `tool_calls`.",
    "call(s) in another form were rewritten",
    [user(), assistant('<tool_call>{"name": "read", "arguments": {"path": "a.txt"}}</tool_call>'), result()],
    everywhere=False,
)
def foreign_call(history: ChatHistory, _: Settings) -> None:
    """A legacy `function_call`, a `tool_use` part or a `<tool_call>` tag becomes an entry of `tool_calls`. A call in
    text that cannot be read stays there, and gets an entry without arguments. Where this rule is off, the call and
    its result pass as they are, because many templates take them."""
    answers: dict[Step, list[Result]] = {}
    for answer, asker in history.doubts.asked_by.items():
        answers.setdefault(asker, []).append(answer)
    for turn in history.turns if answers else ():
        if turn in answers:
            message, entries = take_other_calls(turn.message)
            turn.set_content(message.get("content"))
            if "function_call" not in message:
                turn.remove("function_call")
            known = {each.id for each in turn.calls if each.id}
            calls = [each for entry in entries if (each := ChatCall(entry, turn)).id not in known]
            calls += [ChatCall(call("", "{}", ""), turn) for _ in answers[turn][len(calls) :]]
            _answer(calls, answers[turn])
            turn.set("tool_calls", turn.message.get("tool_calls") or [calls[0].raw])
            turn.set_calls(turn.calls + calls)
            history.report(turn)
    if answers:
        history.list_calls()


def _answer(calls: list[ChatCall], results: list[Result]) -> None:
    """By id, and the rest in order. There are calls for all."""
    by_id = {each.id: each for each in calls if each.id}
    for answer in results:
        if owner := by_id.pop(read_id(answer.call_id) or "", None):
            owner.link(answer)
    unanswered = [each for each in calls if not each.results]
    for each, answer in zip(unanswered, [each for each in results if each.owner is None], strict=False):
        each.link(answer)


@rule(
    "`tool_calls` is empty, or is one call instead of a list.",
    "misshapen list(s) of calls were put right",
    [user(), assistant("Done.", tool_calls=[]), user("Thanks")],
)
def empty_tool_calls(history: ChatHistory, _: Settings) -> None:
    """A `tool_calls` of `[]`, `null`, `false` or `""` is removed. A single call becomes a list of one."""
    for turn in history.turns:
        if "tool_calls" not in turn.message:
            continue
        listed = turn.message["tool_calls"]
        if not listed or (turn.role == "assistant" and not turn.calls and not turn.junk):
            turn.remove("tool_calls")
            history.report(turn, harmless=listed is None)  # SDKs write null on every plain reply
        elif isinstance(listed, dict) and turn.calls:
            turn.set_calls(turn.calls)
            history.report(turn)


@rule(
    "A call lacks its `type` or name, an entry of `tool_calls` is no call, or an optional key is null.",
    "malformed call(s) or null key(s) were put right",
    [user(), calling({"id": "c1", "function": {"arguments": "{}"}}), {**result(), "name": "read"}],
    settings={
        "name": Setting("unknown_tool", "For a nameless call whose result has no name either."),
        "null_keys": Setting(("name", "tool_call_id", "reasoning_content"), "Message keys to remove when null."),
    },
)
def malformed_call(history: ChatHistory, settings: Settings) -> None:
    """The `type` is supplied, a nameless call takes its result's `name`, and entries that are no call are
    removed, as are null keys that llama-server refuses. `custom` calls stay as they are."""
    hollow = {each for each in history.calls if not each.results and each.is_hollow}
    holders = {each.turn for each in hollow}
    if hollow:
        history.calls = [each for each in history.calls if each not in hollow]
    for turn in history.turns:
        if turn.junk or turn in holders or (turn.calls and isinstance(turn.message["tool_calls"], str)):
            turn.junk = ()
            turn.set_calls([each for each in turn.calls if each not in hollow])
            history.report(turn)
    for key in settings["null_keys"]:
        for turn in history.turns:
            # A result's null id is for missing-call-id or orphan-result to count.
            if turn.message.get(key, "") is None and (turn.role, key) != ("tool", "tool_call_id"):
                turn.remove(key)
                history.report(turn, harmless=True)
    for each in history.calls:
        if not (each.raw.get("type") == "function" and each.function and each.name) or "arguments" in each.raw:
            before = each.raw
            _complete(each, settings["name"])
            if each.raw is not before:
                history.report(each)


def _complete(each: ChatCall, fallback_name: str) -> None:
    kind = each.raw.get("type")
    if not isinstance(kind, str) or is_blank(kind):
        kind = "custom" if each.function is None and each.raw.get("custom") else "function"
        each.set("type", kind)
    if each.function is None:
        if kind != "function":
            return
        each.set("function", _function_from(each.raw.get("function")))
    # The name and arguments may stand on the call itself.
    function = each.function or {}
    if strays := {key: each.raw[key] for key in ("name", "arguments") if key in each.raw and not function.get(key)}:
        each.replace({key: value for key, value in each.raw.items() if key not in strays})
        each.update_function(**strays)
    if not (each.function and each.name):
        names = [*(answer.message.get("name") for answer in each.results), fallback_name]
        each.update_function(name=next(name for name in names if isinstance(name, str) and not is_blank(name)))


def _function_from(value: object) -> Json:
    """The function may have been stored as its JSON text, or as its name alone."""
    if not isinstance(value, str):
        return {}
    if is_json_object(value) and not has_more_values(value):
        return dict(codec.load(value.encode()))
    return {"arguments": value} if value.lstrip().startswith("{") else {"name": value}


@rule(
    "Content beside calls is blank in a way that the provider refuses.",
    "blank content(s) beside a call were rewritten",
    [user(), calling(content=""), result()],
    settings={"value": Setting(None, 'What blank content becomes: `null` or `""`.', choices=(None, ""))},
    everywhere=False,
)
def call_content(history: ChatHistory, settings: Settings) -> None:
    """Blank content beside calls becomes `null` or `""`, as set. Some providers refuse one and some the
    other, so no profile switches this on."""
    for turn in history.turns:
        if turn.calls and is_blank(turn.content) and turn.content != settings["value"]:
            turn.set_content(settings["value"])
            history.report(turn)


@rule(
    "A turn has several calls, and the model's template takes only one.",
    "turn(s) with several calls were split",
    [user(), calling(call(), call("c2")), result(), result("c2", "world")],
    everywhere=False,
)
def parallel_calls(history: ChatHistory, _: Settings) -> None:
    """The turn is split into pairs of one call and its result. The text stays with the first."""
    moved: set[Turn] = set()
    turns: list[Turn] = []
    for turn in history.turns:
        if turn in moved:
            continue
        calls = turn.calls
        if len(calls) < 2 or not all(each.results for each in calls):
            turns.append(turn)
            continue
        history.report(turn)
        for each in calls:
            single = turn if each is calls[0] else Turn(assistant("" if turn.content is not None else None))
            single.index = each.index
            single.set_calls([each])
            turns += [single, *each.results]
            moved.update(each.results)
    history.turns = turns
