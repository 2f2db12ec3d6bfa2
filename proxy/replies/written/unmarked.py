"""One reader for calls without a known markup: a declared tool's name, then its arguments, amid mere scaffolding.

It takes bare, fenced and wrapped JSON, Python's syntax, a tool's name as a tag, and imitations of a transcript.
"""

import re
from collections.abc import Iterator

from proxy import codec
from proxy.codec import Json
from proxy.history.arguments import WrittenCall, calls_of, spaced, tagged, without_cdata, without_framing
from proxy.history.markup import MAX_CALLS, OPENER, Run, read_run
from proxy.history.values import Cursor, Unreadable, Untyped
from proxy.replies.tools import Tools

_TOKEN = re.compile(
    r"""(?P<word>[A-Za-z\d_](?:[A-Za-z\d_.-]{0,126}[A-Za-z\d_])?)|[][{}()<>"'`/|:;,.=*-]|(?P<foreign>.)""", re.DOTALL
)
_SCAFFOLDING = re.compile(
    r"(?:tool|function|call(?:ing)?|use|invoke|request|response|action|assistant|name|type|index|id"
    r"|argument|arg|parameter|param|input|with|json|xml|code|s|[\d_.-])++",
    re.IGNORECASE,
)
_MAX_SCAFFOLDING = 60  # tokens in a row
_MAX_WORK = 1_000_000  # characters
_PARAMETERS = tagged(r"<parameter=(?P<key>[^>\n]{1,128})>", "</parameter>", r"</[\w.-]++>", without_framing)
_ELEMENT = spaced(r"<(?P<key>[\w.-]{1,128})>")
_ARGUMENTS_FIRST = re.compile(r'\{\s*+"(?:arguments|parameters)"\s*+:')
_STARTS_ARGUMENTS = re.compile(r"""\{|\(\s*+(?:\)|\Z|\w++\s*+(?:=|:\s*+["'\d\[{]|:?\s*+\Z))""")


class TooMuchText(Exception):
    """Looking further would keep other requests waiting."""


def read_unmarked(text: str, start: int, tools: Tools) -> Run:
    """Read calls for as long as the text holds nothing else. Each of their names is a declared tool's."""
    cursor, run = Cursor(text, start), Run(start, is_bare=True)
    try:
        while len(run.calls) < MAX_CALLS and (call := _next_call(cursor, tools)):
            run.calls.append(call)
        run.end = cursor.position
    except Unreadable as error:
        run.end, run.is_broken = error.position, True
    return run


def calls_anywhere(text: str, tools: Tools, names: set[str]) -> Iterator[Run]:
    """Yield whatever reads as a call, marked or of one of these names. It may raise TooMuchText."""
    work = 0
    starts = re.compile("|".join([OPENER.pattern, *(rf"(?<![\w-]){re.escape(name)}(?![\w-])" for name in names)]))
    for start in starts.finditer(text):
        is_marked = start[0] not in names
        run = read_run(text, start.start()) if is_marked else read_unmarked(text, start.start(), tools)
        if (work := work + 200 + run.end - start.start()) > _MAX_WORK:
            raise TooMuchText
        if run.calls or (is_marked and run.is_broken):
            yield run


def _next_call(cursor: Cursor, tools: Tools) -> WrittenCall | None:
    """Return the next call. If there is none, the cursor stays at the text's end or at what is no scaffolding."""
    name, last_word = "", ""
    for _ in range(_MAX_SCAFFOLDING):
        if cursor.is_at_end:
            if name:
                raise Unreadable(cursor.position)
            return None
        if name and (arguments := _arguments(cursor)) is not None:
            return WrittenCall(name, arguments)
        if not name and (call := _whole_call(cursor, tools)):
            return call
        token = cursor.need(_TOKEN)
        word, is_id = token["word"], last_word.lower().endswith("id")
        if word and not (name or is_id or _is_closing_tag(token)) and tools.find(word):
            name = word
        elif token["foreign"] or (word and not (is_id or _is_closing_tag(token) or _is_scaffolding(word, last_word))):
            cursor.position = token.start()
            return None
        last_word = word or last_word
    return None


def _is_scaffolding(word: str, last_word: str) -> bool:
    """The word "use" gives advice, except in "tool use"."""
    return last_word.lower() == "tool" if word.lower() == "use" else bool(_SCAFFOLDING.fullmatch(word))


def _is_closing_tag(word: re.Match[str]) -> bool:
    return word.string.endswith("</", 0, word.start())


def _whole_call(cursor: Cursor, tools: Tools) -> WrittenCall | None:
    """Read an object whose arguments come before its name."""
    if not _ARGUMENTS_FIRST.match(cursor.text, cursor.position):
        return None
    start, calls = cursor.position, calls_of(cursor.json())
    if not (calls and tools.find(calls[0].name)):
        raise Unreadable(start)
    return calls[0]


def _arguments(cursor: Cursor) -> Json | None:
    text, start = cursor.text, cursor.position
    if text.startswith("<parameter=", start):
        return dict(_PARAMETERS(cursor))
    if _ELEMENT.match(text, start) and text[max(0, start - 80) : start].rstrip().endswith(">"):
        return _elements(cursor)
    if text.startswith('"{', start):  # OpenAI's own form has them in a string.
        if not codec.is_json_object(inner := cursor.json()):
            raise Unreadable(start)
        return dict(Cursor(inner).json())
    if not _STARTS_ARGUMENTS.match(text, start):
        return None
    try:
        return dict(cursor.json())
    except Unreadable as error:
        if error.position == len(text):
            raise
    return dict(cursor.literal())


def _elements(cursor: Cursor) -> Json | None:
    """Read `<path>a</path>` and the like. A tag such as `<arguments>` is scaffolding, and the arguments are inside."""
    first = _ELEMENT.match(cursor.text, cursor.position)
    if first and re.fullmatch(r"arguments|args|parameters|params", first["key"]):
        return None
    found: Json = {}
    while tag := cursor.take(_ELEMENT):
        closing = f"</{tag['key']}>"
        if (end := cursor.text.find(closing, tag.end())) < 0 or tag["key"] in found:
            raise Unreadable(len(cursor.text) if end < 0 else tag.start())
        found[tag["key"]] = Untyped(without_cdata(without_framing(cursor.text[tag.end() : end])))
        cursor.position = end + len(closing)
    if cursor.is_at_end or not cursor.text.startswith("</", cursor.position):  # More of them may have been cut off.
        raise Unreadable(cursor.position)
    return found
