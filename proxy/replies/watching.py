"""Reading a reply as it passes, without changing or holding a byte."""

import re
from collections.abc import AsyncIterator, Collection, Set
from dataclasses import dataclass

import structlog

from proxy.errors import where_raised

from .answer import Answer, Asked
from .reading import Listener, Reading
from .rules import report_only
from .wire import Frame

_BATCH_BYTES = 16 * 1024
_MAY_END = re.compile(rb'_reason": ?"|DONE\]|"error"|_stop"|response\.(?:completed|incomplete|failed)')

log = structlog.get_logger()


@dataclass(slots=True)
class Watcher:
    reading: Reading
    asked: Asked
    rules: Collection[str]
    listener: Listener
    taken_ids: Set[str] | None  # those in the history, if the reply's are to be compared with them
    _is_done: bool = False
    _has_started: bool = False
    _told: frozenset[int] = frozenset()

    async def passing(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Chunks are read many at a time, which costs far less, but one that may end the answer is read at once."""
        unread, is_compressed, is_stream = bytearray(), self.reading.is_compressed, self.reading.wire.is_stream
        async for chunk in chunks:
            unread += chunk
            is_due = len(unread) > _BATCH_BYTES or is_compressed
            if is_due or (is_stream and _MAY_END.search(unread, len(unread) - len(chunk) - 32)):
                self.feed(bytes(unread))
                unread.clear()
            yield chunk
        if unread:
            self.feed(bytes(unread))
        self.feed(None)

    def feed(self, chunk: bytes | None) -> None:
        """None is the end. It never raises."""
        if self._is_done:
            return
        try:
            for frame in [self.reading.rest()] if chunk is None else self.reading.split(chunk):
                self._see(frame)
            if chunk is None or self.reading.is_over:  # the client may hang up as soon as it has this
                self._is_done = True
                self._judge()
        except Exception as error:
            self._is_done = True
            if not isinstance(error, ValueError):  # which is for a reply that is too large, or badly compressed
                log.error("reading a reply raised", error=where_raised(error))

    def _see(self, frame: Frame) -> None:
        reading = self.reading
        if reading.is_over:
            return
        reading.read(frame)
        if reading.start and not self._has_started:
            self._has_started = True
            self.listener.on_start(reading.start)
        if frame.is_ending:  # at once, because the client may be back before the stream has closed
            for choice, answer in reading.wire.answers.items():
                if choice not in self._told and (answer.finish or answer.has_end):
                    self._told |= {choice}
                    self.listener.on_said(answer.parts)

    def _judge(self) -> None:
        answers = self.reading.wire.answers
        if self.taken_ids is not None and any(_has_bad_id(each, self.taken_ids) for each in answers.values()):
            self.listener.on_bad_id()
        if error := self.reading.bare_error:
            self.listener.on_error(error)
        elif answers and (found := report_only(answers[min(answers)], self.asked, self.rules)):
            self.listener.on_defects(found)


def _has_bad_id(answer: Answer, taken: Set[str]) -> bool:
    ids = [each.id for each in answer.calls]
    return len(set(ids) - taken - {""}) < len(ids)
