"""Finding the calls that a text ends in, while it streams and once it is whole. Quoted ones do not count."""

import re

from proxy.history.markup import OPENER, OPENERS, Run, read_run
from proxy.replies.answer import Asked

from .unmarked import read_unmarked

MAX_HELD_CHARACTERS = 512 * 1024
_SLACK = 200  # A mark that is cut short reads as wrong for up to this many characters.
_QUOTED_LINE = re.compile(r"(?:[ *+\d.-]{0,12}>| {4}|\t)")
_TOKEN = re.compile(rf"(?P<quote>(?:`{{3,8}}|~~~)\w?|``?|\n{_QUOTED_LINE.pattern}?)|{OPENER.pattern}")
_HALF_OPENERS = {each[:length] for each in OPENERS for length in range(1, len(each))}
_UNFINISHED = re.compile(
    rf"(?:{'|'.join(map(re.escape, sorted(_HALF_OPENERS)))}|`{{1,8}}|~{{1,3}}|\n[ *+\d.-]{{0,12}})\Z"
)
_LONGEST_UNFINISHED = max(13, *map(len, OPENERS))
_NOTABLE = re.compile(rf"[`~\n]|{OPENER.pattern}|{_UNFINISHED.pattern}")
_THOUGHTS = {"<think>": "</think>", "[THINK]": "[/THINK]"}
_UNFINISHED_WORD = re.compile(r"[\w.-]{0,128}\Z", re.ASCII)


def after_thought(text: str) -> int:
    """Return where the text goes on behind a thought that it starts with. That is 0 if no such thought ends."""
    start = text.lstrip()
    closer = next((end for opener, end in _THOUGHTS.items() if start.startswith(opener)), None)
    return text.find(closer) + len(closer) if closer and closer in text else 0


def starts_with_thought(text: str) -> bool:
    return text.lstrip().startswith(tuple(_THOUGHTS))


def last_run(text: str, asked: Asked) -> tuple[int, Run] | None:
    """Return the offset of the calls at the end of a whole text, and those calls. The last may be broken."""
    offset = after_thought(text)
    run = _Scanner(asked).scan(text[offset:], is_whole=True)
    return (offset + run.start, run) if run else None


class CallFinder:
    """It follows a text as it streams, and says when the rest has to wait. It starts afresh behind a thought."""

    def __init__(self, asked: Asked) -> None:
        self._asked, self._scanner = asked, _Scanner(asked)
        self._start: str | None = ""  # the text so far, until it is known whether that opens a thought
        self._closer = self._recent = ""
        self.is_blank = True

    @property
    def in_doubt(self) -> bool:
        """Return whether the text so far may end in a call, or in the start of one."""
        return self._scanner.in_doubt

    def feed(self, piece: str) -> None:
        self.is_blank = self.is_blank and not piece.strip()
        if self._start is not None:
            self._start = start = (self._start + piece).lstrip()
            self._closer = next((end for opener, end in _THOUGHTS.items() if start.startswith(opener)), "")
            self._start = start if not self._closer and any(each.startswith(start) for each in _THOUGHTS) else None
        if self._closer:
            _, has_closed, rest = (recent := self._recent + piece).partition(self._closer)
            self._recent = recent[-len(self._closer) :]
            if has_closed:
                self._scanner, self._closer, piece = _Scanner(self._asked), "", rest
        self._scanner.feed(piece)


class _Scanner:
    """The first call that begins outside quotes decides. If it does not lead to the text's end, no later one counts."""

    def __init__(self, asked: Asked) -> None:
        self.in_doubt = False
        self._asked = asked
        self._pieces: list[str] = []  # not dealt with yet
        self._length = self._wanted = 0
        self._is_at_start, self._is_done = True, not asked.tools
        self._quote = ""  # what would end it

    def feed(self, piece: str) -> None:
        if self._is_done or not (self._pieces or self._is_at_start or _NOTABLE.search(piece)):
            return
        self._pieces.append(piece)
        self._length += len(piece)
        if self._length >= self._wanted:
            self.scan("".join(self._pieces), is_whole=False)

    def scan(self, text: str, is_whole: bool) -> Run | None:
        if self._is_at_start:
            start = len(text) - len(text.lstrip())
            self._quote = "\n" if _QUOTED_LINE.match(text, start) else ""
            if self._asked.wants_json and text.startswith("{", start):
                self._is_done, self.in_doubt = True, False
                return None
            # A marked call is read by its own row, which is the stricter.
            if not (self._quote or self._asked.wants_json or self._is_marked(text, start)):
                run = read_unmarked(text, start, self._asked.tools)
                if is_whole and run.calls and run.end == len(text):
                    return run
                if not is_whole and self._may_go_on(run, text):
                    self._hold(text, 0)
                    return None
            self._is_at_start = start == len(text)
        return self._scan_for_marks(text, is_whole)

    def _is_marked(self, text: str, start: int) -> bool:
        return bool(OPENER.match(text, start) and ((run := read_run(text, start)).calls or run.is_broken))

    def _may_go_on(self, run: Run, text: str) -> bool:
        """Return whether more text could make all of it unmarked calls."""
        is_near_the_end = len(text) - run.end < _SLACK if run.is_broken else _UNFINISHED_WORD.match(text, run.end)
        return bool(is_near_the_end) and len(text) < MAX_HELD_CHARACTERS

    def _scan_for_marks(self, text: str, is_whole: bool) -> Run | None:
        rest = None if is_whole else _UNFINISHED.search(text, max(0, len(text) - _LONGEST_UNFINISHED))
        position, end = 0, rest.start() if rest else len(text)
        while (token := _TOKEN.search(text, position)) and token.start() < end:
            position = token.end()
            if token["quote"]:
                self._note(token[0])
            elif not self._quote:
                run = read_run(text, token.start())
                if is_whole and (run.calls or run.is_broken):
                    return run if run.is_broken or run.end == len(text) else None
                is_near_the_end = len(text) - run.end < _SLACK
                if not is_whole and (is_near_the_end or run.calls or run.is_broken):
                    self._is_done = not is_near_the_end or len(text) - run.start > MAX_HELD_CHARACTERS
                    self._hold(text, run.start)
                    return None
                position = max(position, run.end)
        self._keep(text[max(position, end) :])
        # An opener that starts with a letter is not waited for at once, or each "to" would hold the text up.
        self.in_doubt = text[end:] in _HALF_OPENERS and not (self._quote or text[end:].isalpha())
        return None

    def _note(self, token: str) -> None:
        """Track what is quoted. A fence lasts until one that names no language, and other quotes end with the line."""
        if token[0] != "\n":
            self._quote = "" if self._quote == token else self._quote or token[0] * token.count(token[0])
        elif len(self._quote) < len("```"):
            self._quote = "\n" if token[1:] else ""

    def _hold(self, text: str, start: int) -> None:
        self._keep(text[start:])
        self.in_doubt = not self._is_done
        self._wanted = self._length + self._length // 2  # With this, all the readings together take linear time.

    def _keep(self, text: str) -> None:
        self._pieces, self._length, self._wanted = [text] if text else [], len(text), 0
