"""The markups in which models write calls as text. Each is one row, and all that spots a call comes from the rows."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from .arguments import (
    M3,
    NAME,
    Reader,
    WrittenCall,
    calls_of,
    elements,
    flags,
    json_lines,
    keyed_by_name,
    python_calls,
    spaced,
    tagged,
    without_cdata,
    without_framing,
)
from .values import Cursor, Unreadable


class Markup(NamedTuple):
    openers: list[str]  # Its text starts with one of these.
    head: re.Pattern[str]
    read: Reader  # It returns the arguments if `head` has the name, and otherwise the whole of one call or more.
    tail: re.Pattern[str]
    around: str  # what encloses its calls, or ends the turn. It is often half there, as servers strip special tokens.


def _row(openers: str, head: str, read: Reader, tail: str = "", around: str = "") -> Markup:
    """Return a row. `openers` are plain words with spaces between them, and the other texts are patterns."""
    return Markup(openers.split(), re.compile(head), read, spaced(tail), around)


_BAR, _BARS = r"[｜‖|]{1,2}", "<｜ <‖ <|"  # noqa: RUF001
_DSML = rf"{_BAR}DSML{_BAR} ?"
_JSON_FOLLOWS = r"(?=\s*+(?:\[\s*+)?\{)"
_KEY = r'(?P<key>[^"]{1,128})'
_HY = r"(?::\w{1,20})?"


def _deepseek(words: str) -> str:
    return f"<{_BAR}tool▁{words}{_BAR}>"


MARKUPS = {
    "Hermes, Qwen3": _row(
        "<tool_call>", f"<tool_call>{_JSON_FOLLOWS}", Cursor.json, "</tool_call>", r"</?tool_call>|<\|im_end\|>"
    ),
    "Nemotron": _row("<TOOLCALL>", f"<TOOLCALL>{_JSON_FOLLOWS}", Cursor.json, "</TOOLCALL>"),
    "Apriel, MiniMax M1": _row("<tool_calls>", f"<tool_calls>{_JSON_FOLLOWS}", json_lines, "</tool_calls>"),
    "Functionary, Llama 3.1": _row("<function=", rf"<function={NAME}>(?=\s*+\{{)", Cursor.json, "</function>"),
    "Seed-OSS": _row(
        "<seed:tool_call>",
        rf"<seed:tool_call>\s*+<function={NAME}>",
        tagged(r"<parameter=(?P<key>[^>\n]{1,128})>", "</parameter>", "</function>"),
        "</function>",
        "</?seed:tool_call>",
    ),
    "Qwen3-Coder, Qwen3.5": _row(
        "<function=",
        rf"<function={NAME}>",
        tagged(r"<parameter=(?P<key>[^>\n]{1,128})>", "</parameter>", "</function>|</tool_call>", without_framing),
        r"</function>|</tool_call>|(?<=</parameter>\n)\Z",  # Models leave the end out.
    ),
    "GLM, Hy3": _row(
        "<tool_call",
        rf"<tool_call{_HY}>\s*+{NAME}(?:<tool_sep{_HY}>)?(?=\s*+(?:<arg_key|</tool_call))",
        tagged(
            rf"<arg_key{_HY}>(?P<key>[^<]{{1,128}})</arg_key{_HY}>\s*+<arg_value{_HY}>",
            f"</arg_value{_HY}>",
            f"</tool_call{_HY}>",
        ),
        f"</tool_call{_HY}>",
        f"</?tool_calls{_HY}>",
    ),
    "DeepSeek R1, V3": _row(
        _BARS,
        rf"{_deepseek('call▁begin')}function{_deepseek('sep')}{NAME}\s*+```json",
        Cursor.json,
        rf"```\s*+{_deepseek('call▁end')}",
        _deepseek("calls▁(?:begin|end)"),
    ),
    "DeepSeek V3.1": _row(
        _BARS, f"{_deepseek('call▁begin')}{NAME}{_deepseek('sep')}", Cursor.json, _deepseek("call▁end")
    ),
    "DeepSeek, without arguments": _row(_BARS, rf'<{_DSML}invoke name="{NAME}"\s*+/>', lambda _: {}),
    "DeepSeek V3.2, V4": _row(
        _BARS,
        rf'<{_DSML}invoke name="{NAME}">',
        tagged(
            rf'<{_DSML}parameter name="{_KEY}"(?: string="(?:(?P<is_text>true)|false)")?>',
            f"</{_DSML}parameter>",
            f"</{_DSML}invoke>",
        ),
        f"</{_DSML}invoke>",
        f"</?{_DSML}(?:tool_|function_)?calls>",
    ),
    "Kimi K2": _row(
        "<|",
        rf"<\|tool_call_begin\|>\s*+(?:functions\.)?{NAME}:\d++\s*+<\|tool_call_argument_begin\|>",
        Cursor.json,
        r"<\|tool_call_end\|>",
        r"<\|tool_calls_section_(?:begin|end)\|>",
    ),
    "Kimi K3": _row(
        "<|",
        rf'<\|open\|>call tool="{NAME}"(?: index="\d++")?<\|sep\|>',
        tagged(
            rf'<\|open\|>argument key="{_KEY}" type="(?:(?P<is_text>string)|\w++)"<\|sep\|>',
            r"<\|close\|>argument<\|sep\|>",
            r"<\|close\|>call<\|sep\|>",
        ),
        r"<\|close\|>call<\|sep\|>",
        r"<\|(?:open|close)\|>(?:tools|response|message)<\|sep\|>",
    ),
    "MiniMax M2": _row(
        "<minimax:tool_call> <function_calls> <invoke",
        rf'<invoke name="{NAME}">',
        tagged(f'<parameter name="{_KEY}">', "</parameter>", "</invoke>"),
        "</invoke>",
        "</?(?:minimax:tool_call|function_calls)>",
    ),
    "MiniMax M3": _row(
        "]<]minimax[>[", rf'{M3}<invoke name="{NAME}">', elements, f"{M3}</invoke>", f"{M3}</?tool_call>"
    ),
    "MiniMax, with flags": _row(
        "[TOOL_CALL]",
        rf'\[TOOL_CALL\]\s*+\{{\s*+tool\s*+=>\s*+"{NAME}"\s*+,\s*+args\s*+=>\s*+\{{',
        flags,
        r"\[/TOOL_CALL\]",
    ),
    "MiniMax, as JSON": _row("[TOOL_CALL]", rf"\[TOOL_CALL\]{_JSON_FOLLOWS}", Cursor.json, r"\[/TOOL_CALL\]"),
    "Mistral Nemo": _row("[TOOL_CALLS]", rf"\[TOOL_CALLS\]{_JSON_FOLLOWS}", Cursor.json),
    "Mistral": _row("[TOOL_CALLS]", rf"\[TOOL_CALLS\]{NAME}(?:\[CALL_ID\]\w++)?(?:\[ARGS\]|(?=\{{))", Cursor.json),
    "Llama 3": _row("<|", rf"<\|python_tag\|>{_JSON_FOLLOWS}", Cursor.json, around=r"<\|(?:eom|eot)_id\|>"),
    "Gemma 4": _row("<|", rf"<\|tool_call>call:{NAME}(?=[{{(])", Cursor.literal, r"<tool_call\|>"),
    "gpt-oss": _row(
        "<| to=functions.",
        rf"(?:<\|channel\|>\w++)?\s*+to=functions\.{NAME}\s*+(?:<\|channel\|>\w++)?\s*+(?:<\|constrain\|>)?\s*+\w*+\s*+"
        r"<\|message\|>",
        Cursor.json,
        around=r"<\|start\|>assistant|<\|(?:call|end)\|>",
    ),
    "Pythonic": _row("<|", r"<\|(?:python|tool_call)_start\|>\s*+\[", python_calls, r"<\|(?:python|tool_call)_end\|>"),
    "Granite 3": _row("<|", rf"<\|tool_call\|>{_JSON_FOLLOWS}", Cursor.json),
    "Cohere": _row("<|", rf"<\|START_ACTION\|>{_JSON_FOLLOWS}", Cursor.json, r"<\|END_ACTION\|>"),
    "Apertus": _row("<|", r"<\|tools_prefix\|>(?=\s*+\[)", keyed_by_name, r"<\|tools_suffix\|>"),
    "Muse": _row(
        "<atem:",
        rf'<atem:invoke name="{NAME}">',
        tagged(f'<atem:parameter name="{_KEY}">', "</atem:parameter>", "</atem:invoke>"),
        "</atem:invoke>",
        r"</?atem:function_calls>|to=[\w.-]{1,128}<\|message\|>|<\|eo[mt]\|>",
    ),
    "MiniCPM5": _row(
        "<function",
        rf'<function name="{NAME}">',
        tagged(f'<param name="{_KEY}">', "</param>", "</function>", without_cdata),
        "</function>",
    ),
    "Inkling": _row(
        "<|",
        r"(?:<\|message_model\|>[\w.-]{0,128})?<\|content_invoke_tool_json\|>",
        Cursor.json,
        r"<\|end_message\|>",
    ),
    "Solar": _row(
        "<|",
        rf"<\|tool_call:begin\|>[\w-]*+<\|tool_call:name\|>{NAME}<\|tool_call:args\|>",
        Cursor.json,
        r"<\|tool_call:end\|>",
        r"<\|(?:tool_)?calls\|>",
    ),
}
# In a history, where the tools may be unknown, these count if they are the whole text.
_BARE_JSON = _row("", r'(?=\{\s*+"(?:name|type)"\s*+:)', Cursor.json)
_BARE_LIST = _row("", r"\[(?=[\w.-]{1,128}\()", python_calls)

MAX_CALLS, _MAX_MARKS_PER_CALL = 1000, 8  # A model that writes more is in a loop.
OPENERS = sorted({each for row in MARKUPS.values() for each in row.openers})
OPENER = re.compile("|".join(map(re.escape, OPENERS)))
_AROUND = re.compile("|".join(row.around for row in MARKUPS.values() if row.around))
# Any model's control tokens may start with the openers that hold no word, so those count only as part of a row's head.
_TELLING = [re.escape(each) for each in OPENERS if re.search(r"[a-zA-Z].*\W", each)]
_HEADS = [*(row.head.pattern for row in MARKUPS.values()), f"^[ \t]*+{_BARE_LIST.head.pattern}"]
_SIGN_OF_A_CALL = re.compile("|".join([*_TELLING, *_HEADS]).replace("?P<name>", "?:"), re.MULTILINE)


def shows_a_call(text: str) -> bool:
    """Return whether a call in any markup begins in the text, even one that is cut off or cannot be read."""
    return bool(_SIGN_OF_A_CALL.search(text))


@dataclass(slots=True)
class Run:
    """Calls in a row, and where the reading stopped."""

    start: int
    calls: list[WrittenCall] = field(default_factory=list)
    end: int = 0
    is_broken: bool = False  # Another had begun, and cannot be read.
    is_bare: bool = False  # They have no markup.


def read_run(text: str, start: int, may_be_bare: bool = False) -> Run:
    cursor, run, marks = Cursor(text, start), Run(start), 0
    try:
        while not cursor.is_at_end:
            if len(run.calls) > MAX_CALLS or marks > _MAX_MARKS_PER_CALL * (len(run.calls) + 1):
                raise Unreadable(cursor.position)
            rows = (*MARKUPS.values(), *((_BARE_JSON, _BARE_LIST) if may_be_bare and cursor.position == start else ()))
            if found := next(((row, head) for row in rows if (head := cursor.take(row.head))), None):
                run.calls += _read_calls(cursor, *found)
            elif cursor.take(_AROUND):
                marks += 1
            else:
                break
        run.end = cursor.position
    except Unreadable as error:
        run.end, run.is_broken = error.position, True
    return run


def _read_calls(cursor: Cursor, markup: Markup, head: re.Match[str]) -> list[WrittenCall]:
    value = markup.read(cursor)
    cursor.need(markup.tail)
    if name := head.groupdict().get("name"):
        value = {"name": name, "arguments": value}
    if (calls := calls_of(value)) is None:
        raise Unreadable(head.start())
    return calls
