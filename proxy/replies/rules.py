"""The rules for replies. Each is one function of the finished answer, for all APIs, streamed or not."""

import inspect
import re
import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass

from proxy import codec
from proxy.history.content import dig
from proxy.history.ids import Ids
from proxy.history.markup import OPENER, WrittenCall, read_run
from proxy.history.values import Cursor, Unreadable, typed
from proxy.rules.recovery import recover
from proxy.rules.tools import name_for_the_wire

from .answer import Answer, Asked, Part, whole
from .finding import CallFinder, may_hold_a_call

CUT_CALL = "call_was_cut_off"
Defects = dict[str, bool | None]  # by rule: True if it was mended, False if it could have been, and None if it cannot
_Body = Callable[[Answer, Asked], bool | None]  # True if it mended, None if it found what it cannot mend
_ANY_OPENER = re.compile(OPENER.pattern + r'|\{\s*+"(?:name|type)"|\[[\w.-]{1,128}\(')
_MAX_ECHO_WORK = 4_000_000  # characters
_PROMPT_TOKENS = ("prompt_tokens", "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_MOST_CHARACTERS_PER_TOKEN = 8  # Prose and code have three to five.
_LEAST_CUT_TEXT, _LEAST_CONTEXT = 8000, 200  # A server that reports fewer tokens than that does not count them.
_SPELLING = re.compile(r"""\\+[nrt]?|[\s"']+""")


@dataclass(frozen=True)
class ReplyRule:
    name: str
    defect: str
    remedy: str
    apply: _Body
    stalls: bool  # it can stop or mislead an agent, so it is reported by default


REPLY_RULES: dict[str, ReplyRule] = {}


def _rule(defect: str, stalls: bool = True) -> Callable[[_Body], ReplyRule]:
    """Return a decorator that registers a rule. Rules run in the order in which they are defined."""

    def define(apply: _Body) -> ReplyRule:
        name, remedy = apply.__name__.replace("_", "-"), " ".join((inspect.getdoc(apply) or "").split())
        return REPLY_RULES.setdefault(name, ReplyRule(name, defect, remedy, apply, stalls))

    return define


def mend(answer: Answer, asked: Asked, names: Collection[str]) -> Defects:
    found = ((name, each.apply(answer, asked)) for name, each in REPLY_RULES.items() if name in names)
    return {name: result for name, result in found if result is not False}


def report_only(answer: Answer, asked: Asked, names: Collection[str]) -> Defects:
    """Return what mending would have done, had nothing gone out yet."""
    if _is_plain_text(answer) and not _was_cut_silently(answer, asked):
        return {}
    for part in answer.parts:
        part.place, part.sent = None, 0
    return {name: result and False for name, result in mend(answer, asked, names).items()}


def _is_plain_text(answer: Answer) -> bool:
    """Return whether no rule could find anything in the answer. Trying them all takes time."""
    if answer.finish != "stop" or len(answer.parts) != 1 or answer.parts[0].kind != "text":
        return False
    text = answer.parts[0].text
    return bool(text.strip()) and not may_hold_a_call(text)


def rename_back(answer: Answer, asked: Asked) -> bool:
    """Give tools that went up under another name their own back. That is no defect, and cannot be switched off."""
    unknown = [each for each in answer.calls if (each.namespace, each.name) not in asked.tools]
    originals = {name_for_the_wire(*each): each for each in asked.tools} if unknown else {}
    renamed = [each for each in unknown if not each.namespace and each.name in originals]
    for call in renamed:
        call.namespace, call.name = originals[call.name]
    return bool(renamed)


@_rule("The model wrote a call as text.")
def call_in_text(answer: Answer, asked: Asked) -> bool | None:
    """It becomes a real call, and its values get the types of the tool's schema. It has to be whole, of a declared
    tool, outside quotes, at the very end, and within `tool_choice`. It stays text beside a real call, and if a user's
    message or a tool's result holds the same call."""
    said = [each for each in answer.parts if not each.is_blank]
    return bool(said) and said[-1].kind == "text" and _promote(said[-1], answer, asked)


@_rule("The model wrote a call inside its reasoning, and nothing else.")
def call_in_reasoning(answer: Answer, asked: Asked) -> bool | None:
    """It becomes a real call, under the guards of `call-in-text`. The reasoning stays as it is."""
    thoughts = [each for each in answer.parts if not each.is_blank]
    return bool(thoughts) and not answer.has_output and bool(_promote(thoughts[-1], answer, asked))


def _promote(part: Part, answer: Answer, asked: Asked) -> bool | None:
    if answer.calls or not (answer.ended_normally and asked.tools):
        return False
    before = "".join(each.text for each in answer.parts if each.kind == part.kind and each is not part)
    if not (found := CallFinder.last_run(before + (text := part.text))):
        return False
    start, run = found[0] - len(before), found[1]
    tools = [_tool_named(each.name, asked) for each in run.calls]
    if run.is_bare and (run.is_broken or asked.wants_json or not all(tools) or any(map(_is_definition, run.calls))):
        return False
    if run.is_broken:  # which prose about a markup can look like
        is_last = run.end >= len(before + text.rstrip()) - 20 or text.rstrip().endswith(">")
        return None if is_last and any(name in text[start:] for _, name in asked.tools) else False
    if not all(tools):
        return None
    if _is_echo(run.calls, text[start:], asked):
        return False
    is_allowed = all(each and asked.tools[each] is not False and _may_call(each[1], asked) for each in tools)
    is_out = asked.has_prefill or (part.kind == "text" and (part.is_fixed or part.sent > start))
    if not is_allowed or is_out or asked.is_stored or answer.is_stored or (asked.one_call and tools[1:]):
        return None
    for (namespace, name), each in zip(filter(None, tools), run.calls, strict=True):
        call = answer.new("call", {})
        call.id, call.namespace, call.name = _fresh_id(), namespace, name
        call.text = codec.to_text(typed(each.arguments, asked.tools[namespace, name]))
    if part.kind == "text":
        part.text = text[:start] if text[:start].strip() else text[: part.sent]
        if part.place is None and not part.length:
            answer.parts.remove(part)
    answer.finish = "calls"
    return True


def _is_definition(call: WrittenCall) -> bool:
    """Return whether this is a tool's definition, which has a name and `parameters` just as a call does."""
    return call.arguments.get("type") == "object" and "properties" in call.arguments


def _may_call(name: str, asked: Asked) -> bool:
    return asked.allowed is None or name in asked.allowed


def _is_echo(calls: list[WrittenCall], written: str, asked: Asked) -> bool:
    """Return whether the request holds the same call, however it is escaped and in any markup."""
    plain, own = _SPELLING.sub("", written), set(map(_gist, calls))
    reach, work = 2 * len(written) + 200, 0
    for text in asked.heard():
        if not any(each.name in text for each in calls):
            continue
        if plain in _SPELLING.sub("", text):
            return True
        for opener in _ANY_OPENER.finditer(text):
            piece = text[opener.start() : opener.start() + reach]
            if (work := work + reach) > _MAX_ECHO_WORK:  # in doubt, it stays text
                return True
            is_near = any(each.name in piece for each in calls)
            if is_near and not own.isdisjoint(map(_gist, read_run(piece, 0, may_be_bare=True).calls)):
                return True
    return False


def _gist(call: WrittenCall) -> str:
    return _SPELLING.sub("", codec.to_text([call.name, sorted(typed(call.arguments, None).items())]))


def _fresh_id() -> str:
    return Ids().derive(secrets.token_hex(8))


@_rule("The answer is empty, or is only reasoning.")
def empty_answer(answer: Answer, asked: Asked) -> bool | None:
    """The same request is sent again, at most twice, and the client gets one reply. That is not done at the token limit
    or a filter's verdict, with a stop sequence or a prefill, once signed reasoning has gone out, or in a conversation
    that the provider stores."""
    if answer.has_output or not answer.ended_normally or asked.has_stop_sequence or asked.has_prefill:
        return False
    is_signed = any(each.is_signed and each.place is not None for each in answer.parts)
    return None if asked.is_stored or answer.is_stored or is_signed else True


@_rule("A call was cut off before its arguments were complete.")
def cut_call(answer: Answer, asked: Asked) -> bool | None:
    """Some agents would run what there is. So it becomes a call of `call_was_cut_off`, a tool that no agent has, and
    the model gets the agent's error for that. The finish reason stays."""
    cut = [each for each in answer.calls if _is_cut(each, answer)]
    for call in cut:
        call.namespace, call.name, call.text, call.is_cut = "", CUT_CALL, "{}", True
    return bool(cut)


def _is_cut(call: Part, answer: Answer) -> bool:
    text = call.text
    may_be_cut = not answer.ended_normally and call is next(e for e in reversed(answer.parts) if not e.is_blank)
    if call.is_cut or call.is_fixed:
        return call.is_cut or (may_be_cut and call.raw.get("status") != "completed")
    if codec.is_json_object(text) or may_be_cut:
        return not codec.is_json_object(text)
    if "{" not in text or recover(text):
        return False
    for read in (Cursor.json, Cursor.literal):
        try:
            read(Cursor(text))
        except Unreadable as error:
            if error.position == len(text):
                return True
    return not text.rstrip().endswith("}")


@_rule("A call's arguments are not a JSON object.")
def malformed_arguments(answer: Answer, _: Asked) -> bool | None:
    """They are rewritten if they have only one reading, as with a trailing comma, Python's quotes or double
    encoding."""
    broken = [
        e for e in _checked(answer) if e.text.strip() not in ("", "null") and not codec.is_json_object(whole(e.text))
    ]
    mended = [(call, text) for call in broken if (text := recover(whole(call.text)))]
    for call, text in mended:
        call.text = text
    return bool(mended) or (None if broken else False)


def _checked(answer: Answer) -> list[Part]:
    return [each for each in answer.calls if not (each.is_cut or each.is_fixed)]


@_rule("The model called a tool that was not declared.")
def undeclared_tool(answer: Answer, asked: Asked) -> bool | None:
    """The name is corrected if it fits exactly one tool, apart from case, separators and a prefix such as
    `functions.`."""
    if asked.has_more_tools or not asked.tools:
        return False
    wrong = [each for each in answer.calls if not (each.is_cut or _is_declared(each, asked))]
    mended = [(call, tool) for call in wrong if (tool := _tool_named(f"{call.namespace}.{call.name}", asked))]
    mended = [(call, tool) for call, tool in mended if _may_call(tool[1], asked)]
    for call, tool in mended:
        call.namespace, call.name = tool
    return bool(mended) or (None if wrong else False)


def _is_declared(call: Part, asked: Asked) -> bool:
    """Return whether the call's tool exists. OpenAI puts a tool that was loaded late in a namespace of its name."""
    return (call.namespace, call.name) in asked.tools or (
        call.namespace == call.name and ("", call.name) in asked.tools
    )


def _tool_named(given: str, asked: Asked) -> tuple[str, str] | None:
    if ("", given) in asked.tools:
        return "", given
    name = _folded(re.sub(r"^\.?(functions|default_api|tools)[.:/]|<\|channel\|>.*", "", given))
    fitting = [
        each
        for each in asked.tools
        if name in (_folded(each[1]), _folded("".join(each)), _folded(name_for_the_wire(*each)))
    ]
    return fitting[0] if name and len(fitting) == 1 else None


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


@_rule("A number, a list or an object in a call's arguments came as a string.", stalls=False)
def argument_type(answer: Answer, asked: Asked) -> bool:
    """It is converted if the tool's schema forbids a string there, and the whole of it reads as what is allowed."""
    changed = False
    for call in _checked(answer):
        if (schema := asked.tools.get((call.namespace, call.name))) and codec.is_json_object(text := whole(call.text)):
            given = codec.load(text.encode())
            if (right := typed(given, schema)) != given:
                call.text, changed = codec.to_text(right), True
    return changed


@_rule("A call lacks its id, its index or its type, or has the id of another call in the reply.", stalls=False)
def incomplete_call(answer: Answer, asked: Asked) -> bool:
    """They are supplied. Ids stay as they are in a conversation that the provider stores."""
    changed, taken = any(each.is_incomplete for each in answer.calls), {""}
    for call in () if asked.is_stored else answer.calls:
        if call.id in taken:
            call.id, changed = _fresh_id(), True
        taken.add(call.id)
    return changed


@_rule("The finish reason is missing, or does not fit the content.", stalls=False)
def finish_reason(answer: Answer, asked: Asked) -> bool:
    """It is made to say whether there are calls. A missing one is supplied only for whole calls. The token limit and a
    filter's verdict always stay."""
    calls, is_fine = answer.calls, asked.is_forced and answer.finish == "stop"  # as OpenAI ends a forced call
    if (
        not answer.ended_normally
        or (calls and is_fine)
        or any(each.is_cut for each in calls)
        or not (calls or answer.finish)
    ):
        return False
    given, answer.finish = answer.finish, "calls" if calls else "stop"
    return given != answer.finish


@_rule("The stream ended in an error, or without its end, after the answer had begun.")
def broken_stream(answer: Answer, _: Asked) -> bool | None:
    """This is only reported. The client gets the stream as it ended."""
    is_told_otherwise = answer.error and (not answer.parts or _is_unparsed(answer))
    return False if answer.finish or answer.has_end or is_told_otherwise else None


@_rule("llama-server could not parse what its model wrote.")
def unparsed_answer(answer: Answer, asked: Asked) -> bool | None:
    """The request is sent again, within the limits of `empty-answer`. That also holds if the error comes as a 500."""
    return _is_unparsed(answer) and (None if asked.is_stored else True)


def _is_unparsed(answer: Answer) -> bool:
    return bool(answer.error) and not answer.has_output and is_parse_failure(answer.error)


@_rule("The server read far less than it was sent, so it has dropped part of the conversation without an error.")
def silent_cut(answer: Answer, asked: Asked) -> bool | None:
    """This is only reported. It shows in the reply's usage, which a chat stream has only if the agent asks for it."""
    return None if _was_cut_silently(answer, asked) else False


def _was_cut_silently(answer: Answer, asked: Asked) -> bool:
    if asked.text_length < _LEAST_CUT_TEXT or asked.may_be_cut or not isinstance(usage := answer.usage, dict):
        return False
    cached = (dig(usage, f"{each}_tokens_details", "cached_tokens") for each in ("prompt", "input"))
    read = sum(each for each in map(usage.get, _PROMPT_TOKENS) if type(each) is int)
    read += sum(each for each in cached if type(each) is int and each > read)  # Some gateways count these apart.
    return _LEAST_CONTEXT <= read < asked.text_length / _MOST_CHARACTERS_PER_TOKEN


def is_parse_failure(error: str) -> bool:
    return bool(re.search(r"Failed to parse input at pos|does not match the expected peg", error[:2000]))


WATCHED = frozenset(name for name, each in REPLY_RULES.items() if each.stalls)
