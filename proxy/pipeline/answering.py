"""An accepted request's reply on its way to the client: watched, or mended and perhaps asked for again."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from functools import partial
from typing import NamedTuple, Protocol

from proxy import codec
from proxy.headers import without
from proxy.inflate import is_identity
from proxy.learning.attempts import Verdict
from proxy.replies.answer import Asked, Part, as_said
from proxy.replies.filter import ReplyFilter, Result
from proxy.replies.mending import Mender, Room
from proxy.replies.reading import MAX_REPLY_BYTES, Reading
from proxy.replies.rules import WATCHED, Defects
from proxy.replies.rules.streams import stalled_stream
from proxy.replies.stall import StallWatch
from proxy.replies.unique_ids import UniqueIds
from proxy.reply import Reply
from proxy.rules.calls import call_id_format

from .handler import Handled

_SHARE_BEFORE_GIVING_UP = 1 / 8  # A client that leaves after this much of `stall_timeout` has met a stall.
_PIECE_BYTES = 16 * 1024  # This is a few hundred events at most.


class ReplySettings(NamedTuple):
    rules: Collection[str]
    renews_ids: bool
    stall_timeout: float
    is_local: bool  # Its first token may take any time.


class ReplyObserver(Protocol):
    """It is told what was wrong with a reply."""

    def on_late_error(self, body: str) -> None: ...

    def on_bad_id(self) -> None: ...

    def on_answer(self) -> None:
        """Note that the model's answer is there. Its defects follow, if it has any."""

    def on_defects(self, defects: Defects, asked_again: int) -> None: ...

    def on_resume(self) -> None:
        """Note that a reply which had stalled goes on."""


class Unfinished(Exception):
    """The reply is only half an answer, so the client's connection has to be cut."""


class Answering:
    """It passes a reply through its filter, and tells memory and the observer what the filter finds.

    It does not keep the filter, because that cycle would hold the request's body until the collector's next run.
    """

    def __init__(self, handled: Handled, settings: ReplySettings, observer: ReplyObserver, room: Room) -> None:
        self._handled, self._settings, self._observer, self._room = handled, settings, observer, room
        self._reply = handled.reply  # of the latest attempt
        self._watch: StallWatch | None = None

    async def reply(self) -> Reply:
        """Return the reply as the client is to get it."""
        reply, asked, sender = self._reply, self._handled.sent.asked, self._handled.sender
        body, self._handled.body = self._handled.body, b""
        if reply.status != 200 or asked is None:
            return reply
        if sender and sender.asked_again_for:
            self.on_defects(dict.fromkeys(sender.asked_again_for, True))
        own = self._new_filter(asked, body)
        filtered = Reply(200, reply.headers, self._through(own), partial(self._close, own))
        return await _with_its_length(filtered) if isinstance(own, Mender) else filtered

    def _new_filter(self, asked: Asked, body: bytes) -> ReplyFilter:
        sent, sender, encoding = self._handled.sent, self._handled.sender, self._reply.header(b"content-encoding")
        reading, ids = Reading(self._handled.api.wire(self._reply.is_event_stream), encoding), None
        rules, renews_ids = self._settings.rules, self._settings.renews_ids
        if renews_ids and sent.call_ids is not None:
            is_kimi = getattr(sent.plan.get(call_id_format.name), "format", None) == "kimi"
            ids = UniqueIds(sent.call_ids, is_kimi, self.on_bad_id)
        taken_ids = None if renews_ids else sent.call_ids
        if sender and is_identity(encoding):
            return Mender(reading, asked, rules, self, taken_ids, ids, self._asked_in_full, self._room)
        watched = WATCHED.intersection(rules)
        own = (
            Mender(reading, asked, watched, self, taken_ids, ids, None, self._room)
            if ids and is_identity(encoding)
            else ReplyFilter(reading, asked, watched, self, taken_ids)
        )
        own.needs_turns = sent.recall is not None
        if watched and body and self._room.take_if_spare(len(body)):
            own.read_request = partial(self._read_request, body)
        return own

    async def _through(self, own: ReplyFilter) -> AsyncIterator[bytes]:
        watch = self._start_watching(own)
        while True:
            chunks, is_given_up = self._reply.chunks(), False
            if self._reply.is_event_stream:
                chunks = _taking_turns(chunks)
            failure: Exception | None = None
            try:
                async for chunk in watch.interruptible(chunks) if watch and own.mends else chunks:
                    if watch:
                        watch.is_waiting = False
                    if data := own.feed(chunk):
                        yield data
                    if own.awaits_finish:
                        break
                    if watch:
                        watch.note(chunk)
            except TimeoutError:  # It has stalled, and the filter knows.
                is_given_up = True
            except Exception as error:  # The upstream has cut the reply, and the client is to see that too.
                failure = error
            if watch:
                watch.is_waiting = False
            wants_another = await own.finish(is_cut=failure is not None) == "ask again"
            if not (wants_another and await self._ask_again()):
                break
            yield own.begin_again()
            if watch:
                watch.restart()
        if data := await own.flush():
            yield data
        if failure or own.must_cut:
            raise failure or Unfinished()
        if not (wants_another or is_given_up):
            async for chunk in chunks:
                yield chunk

    def _start_watching(self, own: ReplyFilter) -> StallWatch | None:
        if self._reply.is_event_stream and stalled_stream.name in self._settings.rules:
            on_stall = partial(self._on_stall, own)
            self._watch = StallWatch(self._settings.stall_timeout, on_stall, self._observer.on_resume)
        return self._watch

    def _on_stall(self, own: ReplyFilter) -> bool:
        """Report the stall, or end the attempt. Return whether it was reported."""
        progress, sender = own.progress(), self._handled.sender
        if progress == "nothing" and self._settings.is_local:
            return False
        # A reply that lacks only its last event is let go. The last attempt may just need longer for its first token.
        is_to_end = progress in ("begun", "finished") or (progress == "nothing" and sender and sender.may_ask_again)
        if self._watch and own.mends and is_to_end:
            own.note_stall()
            self._watch.interrupt()
        elif progress != "finished":
            self.on_defects({stalled_stream.name: None if own.mends or progress == "unseen" else False})
            return True
        return False

    async def _ask_again(self) -> bool:
        """Return whether a new reply has taken the old one's place."""
        sender, earlier = self._handled.sender, self._reply
        await earlier.close()  # A server with one slot is busy until then.
        if not (sender and (again := await sender.ask_again())):
            return False
        is_alike = again.is_event_stream == earlier.is_event_stream and again.status == 200
        if not (is_alike and is_identity(again.header(b"content-encoding"))):
            await again.close()
            return False
        self._reply = again
        return True

    async def _close(self, own: ReplyFilter) -> None:
        watch, self._watch = self._watch, None
        if watch and watch.stop() > self._settings.stall_timeout * _SHARE_BEFORE_GIVING_UP:
            self._on_stall(own)
        await self._reply.close()

    async def _asked_in_full(self) -> Asked:
        sender = self._handled.sender
        assert sender
        return await sender.worker.run(len(sender.original), self._read_request, sender.original)

    def _read_request(self, body: bytes) -> Asked:
        """Return what was asked, with the request's schemas and messages."""
        brief, asked = self._handled.sent.asked, self._handled.api.asked(codec.load(body), in_full=True)
        assert brief
        asked.has_prefill, asked.text_length = brief.has_prefill, brief.text_length
        return asked

    # The filter calls these.

    def on_start(self, data: bytes) -> None:
        handled = self._handled
        if handled.learner and handled.sent.scope and not handled.memory.is_empty:
            handled.memory.check_served(handled.sent.scope, handled.learner.lesson, data)

    def on_answer(self) -> None:
        handled = self._handled
        self._observer.on_answer()
        if handled.learner and handled.sent.scope and handled.learner.awaits_reply:
            handled.memory.save(handled.sent.scope, handled.learner.lesson)

    def on_breakdown(self, error: str) -> None:
        handled = self._handled
        if handled.learner and handled.sent.scope:
            handled.memory.save(handled.sent.scope, handled.learner.of_breakdown(Verdict(200, None, error)))
        if error:
            self._observer.on_late_error(error)

    def on_said(self, parts: list[Part]) -> None:
        if (recall := self._handled.sent.recall) and parts:
            recall.keep(as_said(parts))

    async def off_the_loop(self, work: Callable[[], Result]) -> Result:
        return await asyncio.to_thread(work)

    def on_bad_id(self) -> None:
        self._observer.on_bad_id()

    def on_defects(self, defects: Defects) -> None:
        sender = self._handled.sender
        self._observer.on_defects(defects, sender.asked_again if sender else 0)


async def _taking_turns(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield a burst of events in pieces, and let other clients be served between them."""
    async for chunk in chunks:
        for start in range(0, len(chunk), _PIECE_BYTES):
            if start:
                await asyncio.sleep(0)
            yield chunk[start : start + _PIECE_BYTES]


async def _with_its_length(edited: Reply) -> Reply:
    """Hold a reply that states its length, because an edit changes that, and it goes out first."""
    if edited.header(b"content-length"):
        headers = without(edited.headers, (b"content-length",))
        try:
            if not edited.is_event_stream and await edited.hold(MAX_REPLY_BYTES):
                headers.append((b"content-length", b"%d" % len(edited.held)))
        except BaseException:
            await edited.close()
            raise
        edited.headers = headers
    return edited
