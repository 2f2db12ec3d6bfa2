"""An accepted request's reply on its way to the client: watched, or mended and perhaps asked for again."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from proxy import codec
from proxy.apis.api import Api
from proxy.errors import ProxyError
from proxy.headers import without
from proxy.inflate import is_identity
from proxy.learning.memory import CureMemory
from proxy.learning.steps import Knowledge, LateError, Lesson
from proxy.replies.answer import Asked, Part, as_said
from proxy.replies.mending import Mender
from proxy.replies.reading import MAX_REPLY_BYTES, Reading
from proxy.replies.rules import WATCHED, Defects, unparsed_answer
from proxy.replies.unique_ids import UniqueIds
from proxy.replies.watching import Watcher
from proxy.reply import Reply
from proxy.rules.calls import call_id_format

from .prepare import Prepared
from .worker import Worker


class Audience(Protocol):
    def on_late_error(self, body: str) -> None: ...

    def on_bad_id(self) -> None: ...

    def on_defects(self, defects: Defects) -> None: ...


@dataclass(slots=True)
class Mending:
    """What mending needs, and so holds on to until the reply has ended."""

    body: bytes
    send: Callable[[Prepared], Awaitable[Reply]]
    worker: Worker
    resends: int  # so far


@dataclass(slots=True)
class Handled:
    """Without `mending`, it does not hold on to the request's body."""

    reply: Reply
    sent: Prepared
    api: Api
    memory: CureMemory
    known: Knowledge
    lesson: Lesson
    length: int  # of the client's body
    mending: Mending | None
    _audience: Audience = field(init=False)

    async def for_the_client(self, audience: Audience, rules: Collection[str], renews_ids: bool) -> Reply:
        reply, sent, self._audience = self.reply, self.sent, audience
        if reply.status != 200 or sent.asked is None:
            return reply
        if self.mending and self.mending.resends:
            audience.on_defects({unparsed_answer.name: True})
        encoding = reply.header(b"content-encoding")
        reading, ids = Reading(self.api.wire(reply.is_event_stream), encoding), None
        if renews_ids and sent.call_ids is not None:
            kimi_form = getattr(sent.plan.get(call_id_format.name), "format", None) == "kimi"
            ids = UniqueIds(sent.call_ids, kimi_form, audience.on_bad_id)
        watched = WATCHED.intersection(rules)
        if not ((ids or self.mending) and is_identity(encoding)):
            watcher = Watcher(reading, sent.asked, watched, self, None if renews_ids else sent.call_ids)
            return Reply(reply.status, reply.headers, watcher.passing(reply.chunks()), reply.close)
        mender = Mender(
            reading,
            self,
            rules if self.mending else watched,
            sent.asked,
            self._asked_in_full,
            self._resend,
            ids,
            holds=bool(self.mending),
            resends=self.mending.resends if self.mending else 0,
        )
        return await self._with_its_length(Reply(200, reply.headers, mender.passing(reply.chunks()), self._close))

    async def _with_its_length(self, edited: Reply) -> Reply:
        """An edit changes the length, which goes out first."""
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

    async def _close(self) -> None:
        await self.reply.close()

    async def _asked_in_full(self) -> Asked:
        assert self.mending and self.sent.asked
        body = self.mending.body
        asked = await self.mending.worker.run(len(body), lambda: self.api.asked(codec.load(body), in_full=True))
        asked.has_prefill = self.sent.asked.has_prefill
        return asked

    async def _resend(self) -> AsyncIterator[bytes] | None:
        """None unless the new reply can take the old one's place."""
        assert self.mending
        with suppress(ProxyError):
            again = await self.mending.send(self.sent)
            is_alike = again.is_event_stream == self.reply.is_event_stream and again.status == 200
            if is_alike and is_identity(again.header(b"content-encoding")):
                earlier, self.reply = self.reply, again
                await earlier.close()
                return again.chunks()
            await again.close()
        return None

    def on_start(self, data: bytes) -> None:
        if self.sent.scope and not self.memory.is_empty:
            self.memory.check_served(self.sent.scope, self.lesson.shared, data)

    def on_error(self, body: str) -> None:
        self.keep_for_the_retry(body)
        self._audience.on_late_error(body)

    def keep_for_the_retry(self, body: str) -> None:
        """An error that came once the model had run. If it has a cure, the agent's next request gets that."""
        if self.sent.scope and self.lesson.notes:
            late = LateError(body, len(self.sent.findings.roles), self.length, 0)
            self.memory.note_late_error(self.sent.scope, late, self.known, self.lesson, self.sent)

    def on_said(self, parts: list[Part]) -> None:
        if self.sent.recall and parts:
            self.sent.recall.keep(as_said(parts))

    def on_bad_id(self) -> None:
        self._audience.on_bad_id()

    def on_defects(self, defects: Defects) -> None:
        self._audience.on_defects(defects)
