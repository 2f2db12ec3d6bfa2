"""Finding the calls that a text ends in, while it streams and once it is whole. Quoted ones do not count."""

import re

from proxy.history.markup import OPENER, OPENERS, Run, read_run

MAX_HELD_CHARACTERS = 512 * 1024
_SLACK = 200  # a mark that is cut short reads as wrong for up to this many characters
_QUOTED_LINE = r"(?:[ *+\d.-]{0,12}>| {4}|\t)"
_QUOTES = rf"(?:`{{3,8}}|~~~)\w?|``?|\n{_QUOTED_LINE}?"
_TOKEN = re.compile(f"{_QUOTES}|{OPENER.pattern}")
_HALF_OPENERS = sorted({each[:length] for each in OPENERS for length in range(1, len(each))} - {"t", "to"})
_UNFINISHED = re.compile(
    rf"(?:(?P<opener>{'|'.join(map(re.escape, _HALF_OPENERS))})|`{{1,8}}|~{{1,3}}|\n[ *+\d.-]{{0,12}}|to?)\Z"
)
_NOTABLE = re.compile(r"[`~\n<\[\]=]|to?\Z")
_THOUGHTS = {"<think>": "</think>", "[THINK]": "[/THINK]"}
_UNDECIDED_START = re.compile(
    r'(?:\{\s{0,40}(?:"\w{0,4}(?:"\s{0,8})?)?|\[[\w.-]{0,128}|<\w{0,5}|to?|[*+\d-][ *+\d.-]{0,11})\Z'
)


def may_hold_a_call(text: str) -> bool:
    return bool(OPENER.search(text)) or text.lstrip().startswith(("{", "["))


class CallFinder:
    """The first call that begins outside quotes decides. If it does not lead to the text's end, no later one counts."""

    def __init__(self) -> None:
        self.is_blank = True
        self.in_doubt = False  # the text so far may end in a call, or in the start of one
        self._pieces: list[str] = []  # not dealt with yet
        self._length = self._wanted = 0
        self._is_at_start, self._is_done = True, False
        self._quote = ""  # what would end it

    def feed(self, piece: str) -> None:
        if self._is_done:
            return
        if not (self._pieces or self._is_at_start or _NOTABLE.search(piece)):
            return
        self._pieces.append(piece)
        self._length += len(piece)
        if self._length >= self._wanted:
            self._scan(is_whole=False)

    @classmethod
    def last_run(cls, text: str) -> tuple[int, Run] | None:
        """Return the offset of the calls at the end of the text, and those calls. The last may be broken."""
        if not may_hold_a_call(text):
            return None
        finder = cls()
        finder._pieces = [text]
        return finder._scan(is_whole=True)

    def _scan(self, is_whole: bool) -> tuple[int, Run] | None:
        text, position = "".join(self._pieces), 0
        if self._is_at_start:
            start = len(text) - len(text.lstrip())
            self.is_blank = start == len(text)
            if self.is_blank or (not is_whole and _UNDECIDED_START.match(text, start)):
                self._wait(text, start, not self.is_blank)
                return None
            self._quote = next((end for each, end in _THOUGHTS.items() if text.startswith(each, start)), "")
            self._quote = "\n" if re.match(_QUOTED_LINE, text[start : start + 16]) else self._quote
            run = read_run(text, start, may_be_bare=True)
            if run.is_bare:
                return self._decide(text, start, run, is_whole)
            self._is_at_start, position = False, start
        if self._quote in _THOUGHTS.values():
            if (position := text.find(self._quote)) < 0:
                self._wait(text, max(0, len(text) - len(self._quote)), False)
                return None
            self._quote = ""
        end = len(text) if is_whole or not (rest := _UNFINISHED.search(text, max(0, len(text) - 20))) else rest.start()
        while (token := _TOKEN.search(text, position)) and token.start() < end:
            position = token.end()
            if token[0] not in OPENERS:
                self._note(token[0])
            elif not self._quote:
                run = read_run(text, token.start())
                if run.calls or run.is_broken or (not is_whole and len(text) - run.end < _SLACK):
                    return self._decide(text, token.start(), run, is_whole)
                position = max(position, run.end)
        rest_is_opener = end < len(text) and text[end:] in _HALF_OPENERS and not self._quote
        self._wait(text, max(position, end), rest_is_opener)
        return None

    def _note(self, token: str) -> None:
        """Track what is quoted. A fence lasts until one that names no language, and other quotes end with the line."""
        if token[0] != "\n":
            self._quote = "" if self._quote == token else self._quote or token[0] * token.count(token[0])
        elif len(self._quote) < len("```"):
            self._quote = "\n" if token[1:] else ""

    def _decide(self, text: str, start: int, run: Run, is_whole: bool) -> tuple[int, Run] | None:
        if is_whole:
            return (start, run) if run.is_broken or run.end == len(text) else None
        self._is_done = len(text) - run.end >= _SLACK or len(text) - start > MAX_HELD_CHARACTERS
        self._wait(text, start, not self._is_done)
        self._wanted = self._length + max(16, self._length // 2)  # so that all the readings take linear time
        return None

    def _wait(self, text: str, start: int, in_doubt: bool) -> None:
        self._pieces = [text[start:]] if start < len(text) else []
        self._length, self._wanted, self.in_doubt = len(text) - start, 0, in_doubt
