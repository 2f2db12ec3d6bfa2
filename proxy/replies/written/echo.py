"""Whether a call stands in the request too, so that the model may only be repeating it."""

import re

from proxy import codec
from proxy.history.arguments import WrittenCall
from proxy.history.values import typed
from proxy.replies.answer import Asked

from .unmarked import TooMuchText, calls_anywhere

_SPELLING = re.compile(r"""\\+[nrt]?|[\s"']+""")
_LINE_END = re.compile(r"\n|\\+n")
_WORD = re.compile(r"(?<!\\)\b[A-Za-z]{2,40}")


def is_echo(calls: list[WrittenCall], written: str, asked: Asked) -> bool:
    """Return whether the request holds one of these calls, in any markup, escaped or behind marks on each line."""
    names, gists = {each.name for each in calls}, set(map(gist, calls))
    lines = _plain_lines(written)
    clues = {(each.name, _longest_word(each)) for each in calls}
    for text in asked.heard():
        if not any(name in text and word in text for name, word in clues):
            continue
        try:
            found = (each for run in calls_anywhere(text, asked.tools, names) for each in run.calls)
            if _stands_in(lines, _plain_lines(text)) or not gists.isdisjoint(map(gist, found)):
                return True
        except TooMuchText:  # In doubt, it stays text.
            return True
    return False


def gist(call: WrittenCall) -> str:
    return _SPELLING.sub("", codec.to_text([call.name, sorted(typed(call.arguments, None).items())]))


def _longest_word(call: WrittenCall) -> str:
    """Return a word that any copy of the call has too."""
    texts = (each for each in call.arguments.values() if isinstance(each, str) and each.isascii())
    words = (word for each in texts for word in _WORD.findall(each[:1000]))
    return max((each for each in words if each.lower() not in ("true", "false", "none", "null")), key=len, default="")


def _plain_lines(text: str) -> list[str]:
    return [_SPELLING.sub("", each) for each in _LINE_END.split(text.strip())]


def _stands_in(lines: list[str], heard: list[str]) -> bool:
    """Return whether the lines follow each other there. Each may have anything before it, such as its number."""
    *first, last = lines
    return "".join(lines) in "".join(heard) or any(
        last in heard[start + len(first)] and all(heard[start + n].endswith(line) for n, line in enumerate(first))
        for start in range(len(heard) - len(first))
    )
