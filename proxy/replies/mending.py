"""Editing a reply on its way.

Frames pass as they come, up to the first that a rule might change: a possible opening mark, a call or the end. From
there they wait. If the finished answer needs nothing, they go on with their own bytes. If not, they are rewritten.
"""

from collections.abc import Awaitable, Callable, Collection, Set
from time import monotonic
from typing import Literal

import structlog

from proxy import codec
from proxy.errors import where_raised

from .answer import Asked, Part
from .filter import Listener, ReplyFilter
from .finding import CallFinder
from .reading import Reading
from .rules import Defects, empty_answer, mend, rename_back, unparsed_answer
from .unique_ids import UniqueIds
from .wire import Frame

MAX_HELD_BYTES = 32 * 1024 * 1024
KEEP_ALIVE_SECONDS = 10

log = structlog.get_logger()


class Mender(ReplyFilter):
    """A filter that edits. `asked_in_full` reads the request's schemas and history. Without it, only ids change."""

    def __init__(
        self,
        reading: Reading,
        asked: Asked,
        rules: Collection[str],
        listener: Listener,
        taken_ids: Set[str] | None,
        ids: UniqueIds | None,
        asked_in_full: Callable[[], Awaitable[Asked]] | None,
    ) -> None:
        super().__init__(reading, asked, rules, listener, taken_ids)
        self._ids, self._asked_in_full = ids, asked_in_full
        self._held: list[Frame] = []
        self._held_bytes, self._held_since = 0, 0.0
        self._half_event = b""  # No client can read it, so it goes behind whatever is written.
        self._holds_until_the_end = self._rewrites = False
        self._finders: dict[Part, CallFinder] = {}
        self._finder: CallFinder | None = None
        self._found: Defects = {}  # in this attempt
        self._asked_again_for: Defects = {}

    def feed(self, chunk: bytes) -> bytes:
        if self._is_done:
            return chunk
        try:
            frames = self._reading.split(chunk)
        except ValueError:
            return self._give_up() + chunk
        out = []
        for frame in frames:
            self._held.append(frame)
            try:
                if self._is_done or not self._must_wait(frame):
                    out.append(self._release())
            except Exception as error:
                log.error("reading a reply raised", error=where_raised(error))
                self._is_done = True
        if self._is_done or self._held_bytes > MAX_HELD_BYTES:
            out.append(self._give_up())
        self.awaits_finish = self._reading.is_over and not self._is_done
        return b"".join(out) or self._keep_alive()

    async def finish(self, is_cut: bool) -> Literal["done", "ask again"]:
        """Apply the rules to the whole answer. A fault here lets the reply pass as it came."""
        self._is_cut, self.awaits_finish = is_cut, False
        if self._is_done:
            return "done"
        last = self._reading.rest()
        try:
            if is_cut or not (codec.object_in(last.data) or last.data == b"[DONE]"):
                self._half_event = last.raw
            else:
                self._held.append(last)
                self._must_wait(last)
            self._found = await self._mend()
        except Exception as error:
            log.error("mending a reply raised", error=where_raised(error))
            self._is_done, self._found = True, {}
        return "ask again" if self._reason_to_ask_again and not is_cut else "done"

    def begin_again(self) -> bytes:
        """Return the ends of the parts that have begun for the client. The rest of this attempt is dropped."""
        wire = self._reading.wire
        self._asked_again_for |= dict.fromkeys(self._reason_to_ask_again, True)
        begun = (frame for frame in self._held if frame.parts and not frame.is_ending)
        self._held = [frame for frame in begun if all(each.place is not None for each in frame.parts)]
        out = self._release()
        self._reading = Reading(type(wire)(wire.is_stream, wire))
        self._rewrites, self._holds_until_the_end, self._finder, self._half_event = True, False, None, b""
        return out

    def flush(self) -> bytes:
        out = b""
        if not self._is_done:
            found = {**self._found, **dict.fromkeys(self._reason_to_ask_again)}  # Asking again has not happened.
            self._rewrites |= any(found.values())
            try:
                out = self._release() + self._rest_as_events()
                self._report(self._asked_again_for | (found if self._asked_in_full else self._defects_left()))
            except Exception as error:
                log.error("mending a reply raised", error=where_raised(error))
            self._is_done = True
        return out + self._release() + self._half_event

    @property
    def _reason_to_ask_again(self) -> list[str]:
        return [each.name for each in (empty_answer, unparsed_answer) if self._found.get(each.name)][:1]

    async def _mend(self) -> Defects:
        self._report_ids()  # A rule may supply what is missing.
        if not self._asked_in_full or list(self._reading.wire.answers) != [0]:
            return {}
        answer, asked = self._reading.wire.answer, self._asked
        if answer.parts and (answer.calls or not answer.has_output or self._may_end_in_a_call()):
            asked = await self._asked_in_full()
        self._rewrites |= rename_back(answer, asked)
        return mend(answer, asked, self._rules)

    def _may_end_in_a_call(self) -> bool:
        texts = (each for each in self._reading.wire.answer.parts if each.kind == "text")
        return any(each.is_fixed or CallFinder.last_run(each.text) for each in texts)

    def _keep_alive(self) -> bytes:
        """Return a sign of life for the client, if frames have been held for a while."""
        if self._held and self._reading.wire.is_stream and not self._reading.is_over:
            self._held_since = self._held_since or monotonic()
            if monotonic() - self._held_since > KEEP_ALIVE_SECONDS:
                self._held_since = monotonic()
                return self._reading.wire.keep_alive()
        return b""

    def _must_wait(self, frame: Frame) -> bool:
        self._held_bytes += len(frame.raw)
        if not self._reading.is_over:
            may_have_a_call = self._holds_until_the_end or b'"input"' in frame.raw or b'"arguments"' in frame.raw
            self._reading.read(frame, exactly=may_have_a_call or not frame.is_event)
        if self._ids and frame.ids:
            self._ids.edit(frame)
        if not self._asked_in_full or len(self._reading.wire.answers) > 1:
            return False
        kinds = [each.kind for each in frame.parts]
        self._holds_until_the_end |= frame.is_ending or "call" in kinds
        if frame.text and not self._holds_until_the_end:
            self._finder = self._finders.get(frame.text) or self._finders.setdefault(frame.text, CallFinder())
            self._finder.feed(frame.piece)
        elif kinds and "text" not in kinds and self._finder and self._finder.is_blank:
            self._finder = None
        finder = self._finder
        return self._holds_until_the_end or bool(
            finder and (finder.is_blank or (finder.in_doubt and self._asked.tools))
        )

    def _release(self) -> bytes:
        out = list(map(self._rewritten if self._rewrites and not self._is_done else self._untouched, self._held))
        self._held, self._held_bytes, self._held_since = [], 0, 0
        return b"".join(out)

    def _untouched(self, frame: Frame) -> bytes:
        self._reading.wire.note_sent(frame)
        return frame.raw

    def _rewritten(self, frame: Frame) -> bytes:
        wire, value = self._reading.wire, codec.object_in(frame.data, exactly=True)
        out = list(map(wire.as_event, wire.rest())) if frame.is_last and frame.is_event else []
        if not value or wire.error_in(value):
            out.append(frame.raw)
        else:
            out += map(wire.as_event if frame.is_event else codec.encode, wire.write(frame, value))
        if frame.text:
            frame.text.sent = min(frame.text.length, frame.start + len(frame.piece))
        return b"".join(out)

    def _rest_as_events(self) -> bytes:
        """Return what the rules have added to a stream that lacks its last event."""
        wire = self._reading.wire
        is_needed = self._rewrites and wire.is_stream and not self._reading.is_over
        return b"".join(map(wire.as_event, wire.rest())) if is_needed else b""

    def _give_up(self) -> bytes:
        """Return all that is held. The rest of the reply passes unread."""
        self._is_done = True
        self._listener.on_answer()
        return self._release() + self._reading.rest().raw
