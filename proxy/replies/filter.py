"""The filter that every reply passes through. This one only reads and reports: it changes and holds no byte."""

import re
from collections.abc import Collection, Set
from typing import Literal, Protocol

import structlog

from proxy.errors import where_raised

from .answer import Answer, Asked, Part
from .reading import Reading
from .rules import Defects, report_only
from .wire import Frame

_BATCH_BYTES = 16 * 1024
_MAY_END = re.compile(rb'_reason": ?"|DONE\]|"error"|_stop"|response\.(?:completed|incomplete|failed)')

log = structlog.get_logger()


class Listener(Protocol):
    def on_start(self, data: bytes) -> None:
        """Take the first frame that names a model."""

    def on_answer(self) -> None:
        """Note that the reply was not a breakdown."""

    def on_breakdown(self, error: str) -> None:
        """Take the error that came in place of an answer. It is blank if the reply just stopped."""

    def on_said(self, parts: list[Part]) -> None:
        """Take a turn, as the client gets it."""

    def on_bad_id(self) -> None: ...

    def on_defects(self, defects: Defects) -> None: ...


class ReplyFilter:
    """Call `feed` with each chunk, then `finish`, and then `flush`. None of them raises.

    If `finish` says to ask again and that works, call `begin_again` in place of `flush`, and feed the new reply.
    `taken_ids` are the call ids in the history, if the reply's are to be compared with them.
    """

    awaits_finish = False  # The answer is whole, and the client gets no more of it before `finish` is called.

    def __init__(
        self, reading: Reading, asked: Asked, rules: Collection[str], listener: Listener, taken_ids: Set[str] | None
    ) -> None:
        self._reading, self._asked, self._rules, self._listener = reading, asked, rules, listener
        self._taken_ids = taken_ids
        self._unread = bytearray()
        self._is_done = self._is_cut = self._has_started = False
        self._told: set[int] = set()  # the choices

    def feed(self, chunk: bytes) -> bytes:
        """Return what the client gets now. Chunks are read many at a time, unless one may end the answer."""
        if not self._is_done:
            unread, reading = self._unread, self._reading
            unread += chunk
            is_due = len(unread) > _BATCH_BYTES or reading.is_compressed
            if is_due or (reading.wire.is_stream and _MAY_END.search(unread, len(unread) - len(chunk) - 32)):
                self._read(is_at_end=False)
        return chunk

    async def finish(self, is_cut: bool) -> Literal["done", "ask again"]:
        self._is_cut = is_cut
        if not self._is_done:
            self._read(is_at_end=True)
        return "done"

    def begin_again(self) -> bytes:
        raise NotImplementedError

    def flush(self) -> bytes:
        """Return the last bytes for the client."""
        return b""

    def _read(self, is_at_end: bool) -> None:
        reading, data = self._reading, bytes(self._unread)
        self._unread.clear()
        try:
            for frame in reading.split(data) if data else ():
                self._see(frame)
            if is_at_end and not self._is_cut:
                self._see(reading.rest())
            if is_at_end or reading.is_over:  # The client may hang up as soon as it has this.
                self._is_done = True
                self._report_ids()
                self._report(self._defects_left())
        except Exception as error:
            self._is_done = True
            if isinstance(error, ValueError):  # The reply is too large, or badly compressed.
                self._listener.on_answer()
            else:
                log.error("reading a reply raised", error=where_raised(error))

    def _see(self, frame: Frame) -> None:
        if not self._reading.is_over:
            self._reading.read(frame)
            if frame.is_ending:  # The client may be back before the stream has closed.
                self._report_turns()

    def _report_turns(self) -> None:
        reading = self._reading
        if reading.start and not self._has_started:
            self._has_started = True
            self._listener.on_start(reading.start)
        for choice, answer in reading.wire.answers.items():
            if choice not in self._told and (answer.finish or answer.has_end):
                self._told.add(choice)
                self._listener.on_said([*reading.wire.earlier, *answer.parts])

    def _report_ids(self) -> None:
        answers = self._reading.wire.answers.values()
        if self._taken_ids is not None and any(_has_bad_id(each, self._taken_ids) for each in answers):
            self._listener.on_bad_id()

    def _defects_left(self) -> Defects:
        """Return the defects of a reply that is not mended. A cut connection is reported where it is passed on."""
        answers = self._reading.wire.answers
        if not answers or self._is_cut or self._reading.bare_error:
            return {}
        return report_only(answers[min(answers)], self._asked, self._rules)

    def _report(self, defects: Defects) -> None:
        reading, answers = self._reading, self._reading.wire.answers.values()
        has_nothing = not any(each.parts or each.finish or each.has_end for each in answers)
        if reading.bare_error or (has_nothing and (self._is_cut or reading.wire.is_stream)):
            self._listener.on_breakdown(reading.bare_error or "")
        else:
            self._listener.on_answer()
        self._report_turns()
        if defects:
            self._listener.on_defects(defects)


def _has_bad_id(answer: Answer, taken: Set[str]) -> bool:
    ids = [each.id for each in answer.calls]
    return len(set(ids) - taken - {""}) < len(ids)
