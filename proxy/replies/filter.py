"""The filter that every reply passes through. This one only reads and reports: it changes and holds no byte."""

import re
from collections.abc import Callable, Collection, Set
from typing import Literal, Protocol, TypeVar

from proxy.errors import where_raised
from proxy.log import log

from .answer import Answer, Asked, Part
from .reading import Reading
from .rules import Defects, report_only
from .rules.streams import looping_answer
from .rules.text_calls import may_have_a_call_in_text
from .wire import Frame

_BATCH_BYTES = 16 * 1024
_MAY_END = re.compile(rb'_reason": ?"|DONE\]|"error"|_stop"|response\.(?:completed|incomplete|failed)')

_MUCH_TEXT = 32 * 1024  # characters; judging more on the event loop could keep other clients waiting

# How far the model has come in an attempt. "unseen" is work that sends nothing, such as hidden reasoning.
Progress = Literal["nothing", "unseen", "begun", "finished"]
Result = TypeVar("Result")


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

    async def off_the_loop(self, work: Callable[[], Result]) -> Result:
        """Call this slow function, while other clients are served."""

    def on_defects(self, defects: Defects) -> None: ...


class ReplyFilter:
    """Call `feed` with each chunk, then `finish`, and then `flush`. None of them raises.

    If `finish` says to ask again and that works, call `begin_again` in place of `flush`, and feed the new reply.
    `taken_ids` are the call ids in the history, if the reply's are to be compared with them.
    """

    awaits_finish = False  # The answer is whole, and the client gets no more of it before `finish` is called.
    must_cut = False  # After `flush`, the client has half an answer.
    needs_turns = True  # The listener has a use for `on_said`.
    read_request: Callable[[], Asked] | None = None  # It gives the request's schemas and messages, if that was kept.

    def __init__(
        self, reading: Reading, asked: Asked, rules: Collection[str], listener: Listener, taken_ids: Set[str] | None
    ) -> None:
        self._reading, self._asked, self._rules, self._listener = reading, asked, rules, listener
        self._taken_ids = taken_ids
        self._unread = bytearray()
        self._is_done = self._is_cut = self._has_started = False
        self._has_told_of_loop = self._is_to_judge = False
        self._told: set[int] = set()  # the choices

    @property
    def mends(self) -> bool:
        return False

    def feed(self, chunk: bytes) -> bytes:
        """Return what the client gets now. Chunks are read many at a time, unless one may end the answer."""
        if not self._is_done:
            unread, reading = self._unread, self._reading
            unread += chunk
            is_due = len(unread) > _BATCH_BYTES or reading.is_compressed or not self._needs_the_rest
            if is_due or (reading.wire.is_stream and _MAY_END.search(unread, len(unread) - len(chunk) - 32)):
                self._read(is_at_end=False)
        return chunk

    async def finish(self, is_cut: bool) -> Literal["done", "ask again"]:
        self._is_cut = is_cut
        if not self._is_done:
            self._read(is_at_end=True)
        if self._is_to_judge:
            try:
                self._report(await self._listener.off_the_loop(self._defects_left))
            except Exception as error:
                log.error("reading a reply raised", error=where_raised(error))
        return "done"

    def progress(self) -> Progress:
        if self._unread and not self._is_done:
            self._read(is_at_end=False)
        answers = self._reading.wire.answers.values()
        if self._reading.is_over or (answers and not any(each.is_unfinished for each in answers)):
            return "finished"
        last = next((each.parts[-1] for each in answers if each.parts), None)
        return (
            "nothing"
            if last is None
            else "unseen"
            if last.kind != "call" and last.is_open and not last.length
            else "begun"
        )

    def note_stall(self) -> None:
        self._reading.wire.answer.has_stalled = True

    def begin_again(self) -> bytes:
        raise NotImplementedError

    async def flush(self) -> bytes:
        """Return the last bytes for the client."""
        return b""

    @property
    def _needs_the_rest(self) -> bool:
        """Return whether anyone wants to know more than that an answer has begun."""
        return bool(self._rules) or self.needs_turns or self._taken_ids is not None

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
                if self._has_much_text():
                    self.awaits_finish = self._is_to_judge = True
                else:
                    self._report(self._defects_left())
            elif not self._needs_the_rest and self.progress() == "begun":
                self._is_done = True
                self._report({})
        except Exception as error:
            self._is_done = True
            if isinstance(error, ValueError):  # The reply is too large, or badly compressed.
                self._listener.on_answer()
            else:
                log.error("reading a reply raised", error=where_raised(error))

    def _has_much_text(self) -> bool:
        return sum(part.length for each in self._reading.wire.answers.values() for part in each.parts) > _MUCH_TEXT

    def _see(self, frame: Frame) -> None:
        if not self._reading.is_over:
            self._reading.read(frame)
            if frame.is_ending:  # The client may be back before the stream has closed.
                self._report_turns()
            elif frame.parts and frame.parts[0].is_looping:
                self._report_loop()

    def _report_loop(self) -> None:
        """A loop may never end, so it is reported at once."""
        if looping_answer.name in self._rules and not self._has_told_of_loop:
            self._has_told_of_loop, answer = True, self._reading.wire.answer
            self._listener.on_defects({looping_answer.name: None if answer.has_output else False})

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
        wire = self._reading.wire
        if self._is_cut or self._reading.bare_error or not (self._rules and (wire.answers or wire.is_stream)):
            return {}
        answer, asked = wire.answers[min(wire.answers, default=0)], self._asked
        if self.read_request and may_have_a_call_in_text(answer, asked):
            asked = self.read_request()
        found = report_only(answer, asked, self._rules)
        return {
            name: result for name, result in found.items() if name != looping_answer.name or not self._has_told_of_loop
        }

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
