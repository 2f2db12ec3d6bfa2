"""An accepted request's reply on its way to the client: watched, or mended and perhaps asked for again."""

from collections.abc import AsyncIterator, Collection
from typing import Protocol

from proxy import codec
from proxy.headers import without
from proxy.inflate import is_identity
from proxy.learning.attempts import Verdict
from proxy.replies.answer import Asked, Part, as_said
from proxy.replies.filter import ReplyFilter
from proxy.replies.mending import Mender
from proxy.replies.reading import MAX_REPLY_BYTES, Reading
from proxy.replies.rules import WATCHED, Defects, unparsed_answer
from proxy.replies.unique_ids import UniqueIds
from proxy.reply import Reply
from proxy.rules.calls import call_id_format

from .handler import Handled


class ReplyObserver(Protocol):
    """It is told what was wrong with a reply."""

    def on_late_error(self, body: str) -> None: ...

    def on_bad_id(self) -> None: ...

    def on_defects(self, defects: Defects) -> None: ...


class Answering:
    """It passes a reply through its filter, and tells memory and the observer what the filter finds."""

    def __init__(self, handled: Handled, observer: ReplyObserver) -> None:
        self._handled, self._observer = handled, observer
        self._reply = handled.reply  # of the latest attempt

    async def reply(self, rules: Collection[str], renews_ids: bool) -> Reply:
        """Return the reply as the client is to get it."""
        reply, asked, sender = self._reply, self._handled.sent.asked, self._handled.sender
        if reply.status != 200 or asked is None:
            return reply
        if sender and sender.asked_again:
            self.on_defects({unparsed_answer.name: True})
        own = self._filter(asked, rules, renews_ids)
        filtered = Reply(200, reply.headers, self._through(own), self._close)
        return await _with_its_length(filtered) if isinstance(own, Mender) else filtered

    def _filter(self, asked: Asked, rules: Collection[str], renews_ids: bool) -> ReplyFilter:
        sent, sender, encoding = self._handled.sent, self._handled.sender, self._reply.header(b"content-encoding")
        reading, ids = Reading(self._handled.api.wire(self._reply.is_event_stream), encoding), None
        if renews_ids and sent.call_ids is not None:
            ids = UniqueIds(
                sent.call_ids, getattr(sent.plan.get(call_id_format.name), "format", None) == "kimi", self.on_bad_id
            )
        taken_ids = None if renews_ids else sent.call_ids
        if not ((ids or sender) and is_identity(encoding)):
            return ReplyFilter(reading, asked, WATCHED.intersection(rules), self, taken_ids)
        own_rules = rules if sender else WATCHED.intersection(rules)
        return Mender(reading, asked, own_rules, self, taken_ids, ids, self._asked_in_full if sender else None)

    async def _through(self, own: ReplyFilter) -> AsyncIterator[bytes]:
        while True:
            chunks, failure = self._reply.chunks(), None
            try:
                async for chunk in chunks:
                    if data := own.feed(chunk):
                        yield data
                    if own.awaits_finish:
                        break
            except Exception as error:  # The upstream has cut the reply, and the client is to see that too.
                failure = error
            if await own.finish(is_cut=failure is not None) == "done" or not await self._ask_again():
                break
            yield own.begin_again()
        if data := own.flush():
            yield data
        if failure:
            raise failure
        async for chunk in chunks:
            yield chunk

    async def _ask_again(self) -> bool:
        """Return whether a new reply has taken the old one's place."""
        sender = self._handled.sender
        if not (sender and (again := await sender.ask_again())):
            return False
        is_alike = again.is_event_stream == self._reply.is_event_stream and again.status == 200
        if not (is_alike and is_identity(again.header(b"content-encoding"))):
            await again.close()
            return False
        earlier, self._reply = self._reply, again
        await earlier.close()
        return True

    async def _close(self) -> None:
        await self._reply.close()

    async def _asked_in_full(self) -> Asked:
        api, sender, brief = self._handled.api, self._handled.sender, self._handled.sent.asked
        assert sender and brief
        body = sender.original
        asked = await sender.worker.run(len(body), lambda: api.asked(codec.load(body), in_full=True))
        asked.has_prefill = brief.has_prefill
        return asked

    # The filter calls these.

    def on_start(self, data: bytes) -> None:
        handled = self._handled
        if handled.learner and handled.sent.scope and not handled.memory.is_empty:
            handled.memory.check_served(handled.sent.scope, handled.learner.lesson, data)

    def on_answer(self) -> None:
        handled = self._handled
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

    def on_bad_id(self) -> None:
        self._observer.on_bad_id()

    def on_defects(self, defects: Defects) -> None:
        self._observer.on_defects(defects)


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
