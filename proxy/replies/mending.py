"""Editing a reply on its way.

Frames pass as they come, up to the first that a rule might change: a possible opening mark, a call or the end. From
there they wait. If the finished answer needs nothing, they go on with their own bytes. If not, they are rewritten.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from dataclasses import dataclass, field
from time import monotonic

import structlog

from proxy import codec
from proxy.errors import where_raised

from .answer import Asked, Part
from .finding import CallFinder
from .reading import Listener, Reading
from .rules import Defects, empty_answer, mend, rename_back, report_only, unparsed_answer
from .unique_ids import UniqueIds
from .wire import Frame

MAX_RESENDS = 2
MAX_HELD_BYTES = 32 * 1024 * 1024
KEEP_ALIVE_SECONDS = 10

log = structlog.get_logger()


@dataclass
class Mender:
    reading: Reading
    listener: Listener
    rules: Collection[str]
    asked: Asked  # without the schemas and the history, which `asked_in_full` reads if they are needed
    asked_in_full: Callable[[], Awaitable[Asked]]
    resend: Callable[[], Awaitable[AsyncIterator[bytes] | None]]
    ids: UniqueIds | None = None
    holds: bool = True  # false: only ids are edited, and rules only report
    resends: int = 0
    _held: list[Frame] = field(default_factory=list)
    _held_bytes: int = 0
    _held_since: float = 0
    _until_the_end: bool = False
    _finders: dict[Part, CallFinder] = field(default_factory=dict)
    _finder: CallFinder | None = None
    _rewrites: bool = False
    _passes: bool = False  # all that follows, unread
    _defects: Defects = field(default_factory=dict)

    async def passing(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        attempt: AsyncIterator[bytes] | None = chunks
        while attempt:
            chunks, attempt, failure = attempt, None, None
            try:
                async for chunk in chunks:
                    if data := self._feed(chunk):
                        yield data
                    if self.reading.is_over and not self._passes:
                        break
            except Exception as error:  # the upstream cut it, and the client is to see that too
                failure = error
            data, attempt = await self._conclude(is_cut=failure is not None)
            yield data
            if failure:
                raise failure
        async for chunk in chunks:
            yield chunk

    def _feed(self, chunk: bytes) -> bytes:
        if self._passes:
            return chunk
        try:
            frames = self.reading.split(chunk)
        except ValueError:
            return self._give_up() + chunk
        out = []
        for frame in frames:
            self._held.append(frame)
            try:
                if self._passes or not self._must_wait(frame):
                    out.append(self._release())
            except Exception as error:
                log.error("reading a reply raised", error=where_raised(error))
                self._passes = True
        if self._passes or self._held_bytes > MAX_HELD_BYTES:
            out.append(self._give_up())
        elif self._held and self.reading.wire.is_stream and not out and not self.reading.is_over:
            self._held_since = self._held_since or monotonic()
            if monotonic() - self._held_since > KEEP_ALIVE_SECONDS:
                self._held_since = monotonic()
                return self.reading.wire.keep_alive()
        return b"".join(out)

    def _must_wait(self, frame: Frame) -> bool:
        self._held_bytes += len(frame.raw)
        if not self.reading.is_over:
            may_have_a_call = self._until_the_end or b'"input"' in frame.raw or b'"arguments"' in frame.raw
            self.reading.read(frame, exactly=may_have_a_call or not frame.is_event)
        if self.ids and frame.ids:
            self.ids.edit(frame)
        if not self.holds or len(self.reading.wire.answers) > 1:
            return False
        kinds = [each.kind for each in frame.parts]
        self._until_the_end |= frame.is_ending or "call" in kinds
        if frame.text and not self._until_the_end:
            self._finder = self._finders.get(frame.text) or self._finders.setdefault(frame.text, CallFinder())
            self._finder.feed(frame.piece)
        elif kinds and "text" not in kinds and self._finder and self._finder.is_blank:
            self._finder = None
        finder = self._finder
        return self._until_the_end or bool(finder and (finder.is_blank or (finder.in_doubt and self.asked.tools)))

    def _release(self) -> bytes:
        out = list(map(self._rewritten if self._rewrites and not self._passes else self._untouched, self._held))
        self._held, self._held_bytes, self._held_since = [], 0, 0
        return b"".join(out)

    def _untouched(self, frame: Frame) -> bytes:
        self.reading.wire.note_sent(frame)
        return frame.raw

    def _rewritten(self, frame: Frame) -> bytes:
        wire, value = self.reading.wire, codec.object_in(frame.data, exactly=True)
        out = list(map(wire.as_event, wire.rest())) if frame.is_last and frame.is_event else []
        if not value or wire.error_in(value):
            out.append(frame.raw)
        else:
            out += map(wire.as_event if frame.is_event else codec.encode, wire.write(frame, value))
        if frame.text:
            frame.text.sent = min(frame.text.length, frame.start + len(frame.piece))
        return b"".join(out)

    def _give_up(self) -> bytes:
        self._passes = True
        return self._release() + self.reading.rest().raw

    async def _conclude(self, is_cut: bool) -> tuple[bytes, AsyncIterator[bytes] | None]:
        """What goes out now, and the next attempt if there is one. A fault here lets the reply pass as it came."""
        if self._passes:
            return b"", None
        last, out, again = self.reading.rest(), b"", None
        try:
            self._held.append(last)
            # Half an event can be read by no client, so it goes behind whatever is written.
            if not is_cut and (codec.object_in(last.data) or last.data == b"[DONE]"):
                self._must_wait(last)
                last = Frame(b"", True)
            else:
                self._held.pop()
            again = await self._judge(is_cut)
            out = self._begin_again() if again else self._finish(is_cut)
        except Exception as error:
            log.error("mending a reply raised", error=where_raised(error))
            self._passes = True
            out += self._release()
        self._passes |= not again
        return out + (b"" if again else last.raw), again

    async def _judge(self, is_cut: bool) -> AsyncIterator[bytes] | None:
        if not self.holds or list(self.reading.wire.answers) != [0]:
            return None
        answer, asked = self.reading.wire.answer, self.asked
        if answer.parts and (answer.calls or not answer.has_output or self._may_end_in_a_call()):
            asked = await self.asked_in_full()
        self._rewrites |= rename_back(answer, asked)
        found = mend(answer, asked, self.rules)
        if cause := next((each.name for each in (empty_answer, unparsed_answer) if found.get(each.name)), None):
            may_resend = self.resends < MAX_RESENDS and not is_cut
            if may_resend and (again := await self.resend()):
                self._defects[cause], self.resends = True, self.resends + 1
                return again
            found[cause] = None
        self._rewrites |= any(found.values())
        self._defects |= found
        return None

    def _may_end_in_a_call(self) -> bool:
        texts = (each for each in self.reading.wire.answer.parts if each.kind == "text")
        return any(each.is_fixed or CallFinder.last_run(each.text) for each in texts)

    def _begin_again(self) -> bytes:
        """The parts that have begun for the client are closed, and the rest of this attempt is dropped."""
        wire = self.reading.wire
        self._held = [
            frame
            for frame in self._held
            if frame.parts and not frame.is_ending and all(each.place is not None for each in frame.parts)
        ]
        out = self._release()
        self.reading = Reading(type(wire)(wire.is_stream, wire))
        self._rewrites, self._until_the_end, self._finder = True, False, None
        return out

    def _finish(self, is_cut: bool) -> bytes:
        reading, wire = self.reading, self.reading.wire
        out = self._release()
        if self._rewrites and wire.is_stream and not reading.is_over:
            out += b"".join(map(wire.as_event, wire.rest()))
        self._passes = True
        try:
            self._report(is_cut)
        except Exception as error:
            log.error("reporting raised", error=where_raised(error))
        return out

    def _report(self, is_cut: bool) -> None:
        reading, listener = self.reading, self.listener
        answers = list(reading.wire.answers.values())
        if reading.start:
            listener.on_start(reading.start)
        for answer in answers:
            if answer.finish or answer.has_end:
                listener.on_said([*reading.wire.earlier, *answer.parts])
        if error := reading.bare_error:
            listener.on_error(error)
        elif answers and not (self.holds or is_cut):
            self._defects |= report_only(answers[0], self.asked, self.rules)
        if self._defects:
            listener.on_defects(self._defects)
