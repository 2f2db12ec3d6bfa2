"""Editing a reply on its way.

Frames pass as they come, up to the first that a rule might change: a possible opening mark, a call or the end. From
there they wait. If the finished answer needs nothing, they go on with their own bytes. If not, they are rewritten.
"""

from collections.abc import Awaitable, Callable, Collection, Set
from functools import partial
from time import monotonic
from typing import Literal, Protocol

from proxy import codec
from proxy.errors import where_raised
from proxy.history.markup import shows_a_call
from proxy.log import log

from .answer import Asked, Part
from .filter import Listener, ReplyFilter
from .reading import Reading
from .rules import REPLY_RULES, Defects, mend
from .rules.calls import rename_back
from .rules.streams import broken_stream, looping_answer, missing_events, stalled_stream
from .rules.text_calls import may_have_a_call_in_text
from .unique_ids import UniqueIds
from .wire import Frame
from .written.finding import CallFinder

MAX_HELD_BYTES = 32 * 1024 * 1024
KEEP_ALIVE_SECONDS = 10
BEGIN_EARLY_SECONDS = 60  # A call that has been begun cannot be renamed or asked for again, so this is a last resort.
_MEMORY_PER_HELD_BYTE = 6  # for its frame, its part, and the copies that are made at the end
_MANY_FRAMES = 2000  # Writing more on the event loop could keep other clients waiting.
_LEAVE_HALF_AN_ANSWER = (looping_answer.name, stalled_stream.name, broken_stream.name)


class Room(Protocol):
    """A request's share of the bytes that may be buffered."""

    def take_if_spare(self, size: int) -> bool: ...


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
        room: Room,
    ) -> None:
        super().__init__(reading, asked, rules, listener, taken_ids)
        self._ids, self._asked_in_full, self._room = ids, asked_in_full, room
        self._held: list[Frame] = []
        self._held_bytes = self._reserved = 0
        self._held_since = self._kept_alive_at = 0.0
        self._half_event = b""  # No client can read it, so it goes behind whatever is written.
        self._holds_until_the_end = self._rewrites = False
        self._finders: dict[Part, CallFinder] = {}
        self._finder: CallFinder | None = None
        self._found: Defects = {}  # in this attempt
        self._asked_again_for: Defects = {}

    @property
    def mends(self) -> bool:
        return bool(self._asked_in_full) and not self._is_done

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
        self._held_bytes += len(chunk) if self._held or not frames else 0
        if self._is_done or not self._has_room():
            out.append(self._give_up())
        self.awaits_finish = not self._is_done and (self._reading.is_over or self._is_looping())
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
        return "ask again" if self._reason_to_ask_again else "done"

    def begin_again(self) -> bytes:
        """Return the ends of the parts that have begun for the client. The rest of this attempt is dropped."""
        wire = self._reading.wire
        self._asked_again_for |= dict.fromkeys(self._reason_to_ask_again, True)
        begun = [frame for frame in self._held if frame.parts and not frame.is_ending]
        if wire.answer.holds_written_call:
            last = wire.answer.parts[-1]
            begun = [frame for frame in begun if last not in frame.parts]
            last.text, last.is_open = last.text[: last.sent], True
        self._held = [frame for frame in begun if all(each.place is not None for each in frame.parts)]
        out = self._release()
        if out and not out.endswith(b"\n\n"):  # The attempt may have ended before its last event's blank line.
            out += b"\n\n"
        out += b"".join(map(wire.as_event, wire.closings()))
        self._reading, self.awaits_finish = Reading(type(wire)(wire.is_stream, wire)), False
        self._finders.clear()
        self._rewrites, self._holds_until_the_end, self._finder, self._half_event = True, False, None, b""
        return out + (self._reading.wire.keep_alive(None) if self._found.get(stalled_stream.name) else b"")

    async def flush(self) -> bytes:
        out = b""
        if not self._is_done:
            found = {**self._found, **dict.fromkeys(self._reason_to_ask_again)}  # Asking again has not happened.
            self._rewrites |= any(found.values())
            if not found.keys().isdisjoint(_LEAVE_HALF_AN_ANSWER):
                answer = self._reading.wire.answer
                self.must_cut = answer.is_unfinished and not answer.error
            elif self._has_come_to_nothing():
                self._held, self.must_cut, self._asked_again_for = [], True, dict.fromkeys(self._asked_again_for)
            if self._reading.bare_error:  # That is reported as a breakdown.
                found.pop(broken_stream.name, None)
            try:
                is_slow = len(self._held) > _MANY_FRAMES
                out = await self._listener.off_the_loop(self._release) if is_slow else self._release()
                out += self._rest_as_events()
                self._report(self._asked_again_for | (found if self._asked_in_full else self._defects_left()))
            except Exception as error:
                log.error("mending a reply raised", error=where_raised(error))
            self._is_done = True
        return out + self._release() + self._half_event

    @property
    def _reason_to_ask_again(self) -> list[str]:
        return [name for name, result in self._found.items() if result and REPLY_RULES[name].asks_again][:1]

    def _has_come_to_nothing(self) -> bool:
        """Return whether the client has the text of an attempt that broke, and the last attempt adds nothing."""
        wire = self._reading.wire
        has_text = any(each.kind == "text" and not each.is_blank for each in wire.earlier)
        return has_text and not (wire.answer.has_output or wire.answer.error)

    async def _mend(self) -> Defects:
        self._report_ids()  # A rule may supply what is missing.
        wire = self._reading.wire
        if not self._asked_in_full or wire.answers.keys() - {0} or not (wire.answers or wire.is_stream or self._is_cut):
            return {}
        answer, asked = wire.answer, self._asked
        answer.is_cut = self._is_cut
        if answer.is_unfinished and answer.parts and (last := answer.parts[-1]).kind == "text":
            answer.holds_written_call = shows_a_call(last.text[last.sent :])
        if answer.calls or may_have_a_call_in_text(answer, asked):
            asked = await self._asked_in_full()
        self._rewrites |= rename_back(answer, asked)
        judge = partial(mend, answer, asked, self._rules)
        is_slow = self._has_much_text() or may_have_a_call_in_text(answer, asked)  # The request is searched for it.
        return await self._listener.off_the_loop(judge) if is_slow else judge()

    def _has_room(self) -> bool:
        """Reserve memory for what is held. It stays reserved until the reply ends."""
        more = _MEMORY_PER_HELD_BYTE * self._held_bytes - self._reserved
        if more > 0 and (self._held_bytes > MAX_HELD_BYTES or not self._room.take_if_spare(more)):
            return False
        self._reserved += max(more, 0)
        return True

    def _is_looping(self) -> bool:
        """A call in text that is repeated is no reason to end the reply, since it becomes one call."""
        answers = self._reading.wire.answers
        if not (self._asked_in_full and len(answers) == 1 and looping_answer.name in self._rules):
            return False
        last = next(iter(answers.values())).parts[-1:]
        return any(each.is_looping for each in last) and not (self._finder and self._finder.in_doubt)

    def _keep_alive(self) -> bytes:
        """Return a sign of life for the client, if frames have been held for a while."""
        wire, now = self._reading.wire, monotonic()
        if not (self._held and wire.is_stream) or self._reading.is_over:
            return b""
        self._held_since = self._held_since or now
        if now - max(self._held_since, self._kept_alive_at) <= KEEP_ALIVE_SECONDS:
            return b""
        self._kept_alive_at, first = now, next(iter(self._held[0].parts), None)
        stays = first and (first.kind != "call" or (first.id and (first.namespace, first.name) in self._asked.tools))
        data = wire.keep_alive(first if stays and now - self._held_since > BEGIN_EARLY_SECONDS else None)
        self._rewrites |= bool(first and first.is_begun_early)
        return data

    def _must_wait(self, frame: Frame) -> bool:
        if not self._reading.is_over:
            may_have_a_call = self._holds_until_the_end or b'"input"' in frame.raw or b'"arguments"' in frame.raw
            self._reading.read(frame, exactly=may_have_a_call or not frame.is_event)
        if self._ids and frame.ids:
            self._ids.edit(frame)
        if not self._asked_in_full or len(self._reading.wire.answers) > 1:
            return False
        kinds = [each.kind for each in frame.parts]
        self._rewrites |= missing_events.name in self._rules and any(each.lacks_start for each in frame.parts)
        self._holds_until_the_end |= frame.is_ending or "call" in kinds
        if frame.text and not self._holds_until_the_end:
            self._finder = self._finders.get(frame.text) or self._finders.setdefault(
                frame.text, CallFinder(self._asked)
            )
            self._finder.feed(frame.piece)
        elif kinds and "text" not in kinds and self._finder and self._finder.is_blank:
            self._finder = None
        return self._holds_until_the_end or bool(self._finder and (self._finder.is_blank or self._finder.in_doubt))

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
