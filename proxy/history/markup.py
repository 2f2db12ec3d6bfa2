"""The markups in which models write calls as text. Each family is a row over a few shared readers."""

import html
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from proxy.codec import Json

from .values import Cursor, Unreadable, Untyped

_NAME = r"(?P<name>[\w.-]{1,128})"
_BAR = r"[｜‖|]{1,2}"  # noqa: RUF001
_DSML = rf"{_BAR}DSML{_BAR} ?"
_M3 = r"\]<\]minimax\[>\["
_CALL_KEYS = {"name", "arguments", "parameters", "id", "type"}


class WrittenCall(NamedTuple):
    name: str
    arguments: Json  # its Untyped values still need a schema
    id: Any = None


Reader = Callable[[Cursor], Any]


def _spaced(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\s*+(?:{pattern})")


def _deepseek(words: str) -> str:
    return f"<{_BAR}tool▁{words}{_BAR}>"


def _tagged(opening: str, closing: str, end: str, in_lines: bool = False) -> Reader:
    """Nothing is escaped. So a value ends at the closing tag that another value or the call's end follows."""
    opens, ends = re.compile(opening), re.compile(rf"{closing}(?P<stray>\s*+{closing})?(?=\s*+(?:{end}|{opening}))")

    def read(cursor: Cursor) -> Json:
        found: Json = {}
        while not cursor.is_at_end and (start := cursor.take(opens)):
            if not (stop := ends.search(cursor.text, start.end())):
                raise Unreadable(len(cursor.text))
            key, text, cursor.position = (
                html.unescape(start["key"]),
                cursor.text[start.end() : stop.start()],
                stop.end(),
            )
            # These are what a lost or an extra tag looks like, and the value would be wrong.
            if key in found or opens.search(text) or (stop["stray"] and "<parameter" in text):
                raise Unreadable(start.start())
            if in_lines and text[:1] == text[-1:] == "\n":
                text = text[1:-1]
            found[key] = text if start.groupdict().get("is_text") else Untyped(text)
        return found

    return read


_M3_OPENS, _M3_TEXT = _spaced(rf"{_M3}<(?P<key>[^\s<>/]{{1,128}})>"), re.compile(rf"(?s).*?(?={_M3}|\Z)")


def _elements(cursor: Cursor, depth: int = 0) -> Any:
    found = []
    while depth < 64 and (start := cursor.take(_M3_OPENS)):
        value = _elements(cursor, depth + 1) or Untyped(cursor.need(_M3_TEXT)[0])
        if not cursor.skips(f"]<]minimax[>[</{start['key']}>"):
            raise Unreadable(cursor.position)
        found.append((start["key"], value))
    if depth and {key for key, _ in found} == {"item"}:
        return [value for _, value in found]
    if len(dict(found)) < len(found):
        raise Unreadable(cursor.position)
    return dict(found)


_PYTHON_CALL = _spaced(rf"{_NAME}(?=\()")


def _python_calls(cursor: Cursor) -> list[Json]:
    found: list[Json] = []
    while not found or cursor.skips(","):
        found.append({"name": cursor.need(_PYTHON_CALL)["name"], "arguments": cursor.literal()})
    return found


class Markup(NamedTuple):
    head: re.Pattern[str]
    read: Reader  # gives the arguments if `head` has the name, and otherwise the whole of one call or more
    tail: re.Pattern[str]


def _row(head: str, read: Reader, tail: str = "") -> Markup:
    return Markup(re.compile(head), read, _spaced(tail))


_XML = partial(_tagged, r"<parameter=(?P<key>[^>\n]{1,128})>", "</parameter>", "</function>")
_HARMONY_HEAD = (
    r"(?:<\|channel\|>\w++)?\s*+to=functions\.{}\s*+(?:<\|channel\|>\w++)?\s*+(?:<\|constrain\|>)?\s*+\w*+\s*+"
)
MARKUPS = {
    "Hermes, Qwen3": _row(r"<tool_call>(?=\s*+\{)", Cursor.json, "</tool_call>"),
    "Seed-OSS": _row(rf"<seed:tool_call>\s*+<function={_NAME}>", _XML(), "</function>"),
    "Qwen3-Coder, Qwen3.5": _row(rf"<function={_NAME}>", _XML(in_lines=True), "</function>"),
    "GLM": _row(
        rf"<tool_call>\s*+{_NAME}(?=\s*+(?:<arg_key>|</tool_call>))",
        _tagged(r"<arg_key>(?P<key>[^<]{1,128})</arg_key>\s*+<arg_value>", "</arg_value>", "</tool_call>"),
        "</tool_call>",
    ),
    "DeepSeek R1, V3": _row(
        rf"{_deepseek('call▁begin')}function{_deepseek('sep')}{_NAME}\s*+```json",
        Cursor.json,
        rf"```\s*+{_deepseek('call▁end')}",
    ),
    "DeepSeek V3.1": _row(f"{_deepseek('call▁begin')}{_NAME}{_deepseek('sep')}", Cursor.json, _deepseek("call▁end")),
    "DeepSeek, without arguments": _row(rf'<{_DSML}invoke name="{_NAME}"\s*+/>', lambda _: {}),
    "DeepSeek V3.2, V4": _row(
        rf'<{_DSML}invoke name="{_NAME}">',
        _tagged(
            rf'<{_DSML}parameter name="(?P<key>[^"]{{1,128}})"(?: string="(?:(?P<is_text>true)|false)")?>',
            f"</{_DSML}parameter>",
            f"</{_DSML}invoke>",
        ),
        f"</{_DSML}invoke>",
    ),
    "Kimi K2": _row(
        rf"<\|tool_call_begin\|>\s*+(?:functions\.)?{_NAME}:\d++\s*+<\|tool_call_argument_begin\|>",
        Cursor.json,
        r"<\|tool_call_end\|>",
    ),
    "Kimi K3": _row(
        rf'<\|open\|>call tool="{_NAME}"(?: index="\d++")?<\|sep\|>',
        _tagged(
            r'<\|open\|>argument key="(?P<key>[^"]{1,128})" type="(?:(?P<is_text>string)|\w++)"<\|sep\|>',
            r"<\|close\|>argument<\|sep\|>",
            r"<\|close\|>call<\|sep\|>",
        ),
        r"<\|close\|>call<\|sep\|>",
    ),
    "MiniMax M2": _row(
        rf'<invoke name="{_NAME}">',
        _tagged(r'<parameter name="(?P<key>[^"]{1,128})">', "</parameter>", "</invoke>"),
        "</invoke>",
    ),
    "MiniMax M3": _row(rf'{_M3}<invoke name="{_NAME}">', _elements, f"{_M3}</invoke>"),
    "MiniMax, as JSON": _row(r"\[TOOL_CALL\](?=\s*+\{)", Cursor.json, r"\[/TOOL_CALL\]"),
    "Mistral Nemo": _row(r"\[TOOL_CALLS\](?=\s*+\[\s*+\{)", Cursor.json),
    "Mistral": _row(rf"\[TOOL_CALLS\]{_NAME}(?:\[CALL_ID\]\w++)?\[ARGS\]", Cursor.json),
    "Llama 3": _row(r"<\|python_tag\|>(?=\s*+\{)", Cursor.json),
    "Gemma 4": _row(rf"<\|tool_call>call:{_NAME}(?=[{{(])", Cursor.literal, r"<tool_call\|>"),
    "gpt-oss": _row(_HARMONY_HEAD.format(_NAME) + r"<\|message\|>", Cursor.json),
    "Pythonic": _row(r"<\|(?:python|tool_call)_start\|>\s*+\[", _python_calls, r"\]\s*+<\|(?:python|tool_call)_end\|>"),
}
# These have no mark, so they count only where they are the whole text.
_BARE = [_row(r'(?=\{\s*+"(?:name|type)"\s*+:)', Cursor.json), _row(r"\[(?=[\w.-]{1,128}\()", _python_calls, r"\]")]
# What encloses calls, or ends the turn behind them. It is often half there, since servers strip special tokens.
_AROUND = re.compile(
    rf"(?:{_M3})?</?(?:seed:|minimax:)?tool_call>|</?(?:{_DSML})?(?:tool_|function_)?calls>"
    rf"|{_deepseek('calls▁(?:begin|end)')}|<\|tool_calls_section_(?:begin|end)\|>"
    r"|<\|(?:open|close)\|>(?:tools|response|message)<\|sep\|>|<\|start\|>assistant|<\|(?:call|end|eom_id|eot_id|im_end)\|>"
)
# Each markup starts with one of these, once what is around it is included.
OPENERS = (
    *("<tool_call>", "<seed:tool_call>", "<minimax:tool_call>", "<function=", "<function_calls>", "<invoke name="),
    *("<｜", "<‖", "<|", "]<]minimax[>[", "[TOOL_CALL", "to=functions."),  # noqa: RUF001
)
OPENER = re.compile("|".join(map(re.escape, OPENERS)))


# Any model's control tokens may start with the openers that hold no word, so those count only as part of a row's head.
_TELLING = [re.escape(each) for each in OPENERS if re.search(r"[a-zA-Z]", each)]
_HEADS = [*(row.head.pattern for row in MARKUPS.values()), *(f"^[ \t]*+{row.head.pattern}" for row in _BARE[1:])]
_SIGN_OF_A_CALL = re.compile("|".join([*_TELLING, *_HEADS]).replace("?P<name>", "?:"), re.MULTILINE)


def shows_a_call(text: str) -> bool:
    """Return whether a call in any markup begins in the text, even one that is cut off or cannot be read."""
    return bool(_SIGN_OF_A_CALL.search(text))


@dataclass(slots=True)
class Run:
    """Calls in a row, and where the reading stopped."""

    calls: list[WrittenCall] = field(default_factory=list)
    end: int = 0
    is_broken: bool = False  # another had begun, and cannot be read
    is_bare: bool = False


def read_run(text: str, start: int, may_be_bare: bool = False) -> Run:
    cursor, run = Cursor(text, start), Run()
    try:
        while not cursor.is_at_end:
            rows = (*MARKUPS.values(), *(_BARE if may_be_bare and cursor.position == start else ()))
            if found := next(((row, head) for row in rows if (head := cursor.take(row.head))), None):
                run.is_bare |= found[0] in _BARE
                run.calls += _read_calls(cursor, *found)
            elif not cursor.take(_AROUND):
                break
        run.end = cursor.position
    except Unreadable as error:
        run.end, run.is_broken = error.position, True
    return run


def _read_calls(cursor: Cursor, markup: Markup, head: re.Match[str]) -> list[WrittenCall]:
    value = markup.read(cursor)
    if name := head.groupdict().get("name"):
        value = {"name": name, "arguments": value}
    cursor.need(markup.tail)
    calls = []
    for each in value if isinstance(value, list) else [value]:
        is_call = isinstance(each, dict) and each.keys() <= _CALL_KEYS and isinstance(each.get("name"), str)
        given = [each[key] for key in ("arguments", "parameters") if key in each] if is_call else []
        if len(given) != 1 or not isinstance(given[0], dict):
            raise Unreadable(head.start())
        calls.append(WrittenCall(each["name"], given[0], each.get("id")))
    return calls
