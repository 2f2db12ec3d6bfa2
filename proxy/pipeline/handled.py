"""A reply that is about to be relayed, and what still looks at it on its way."""

from collections.abc import Callable
from dataclasses import dataclass

from proxy.inflate import is_identity
from proxy.learning.knowledge import Knowledge, LateError, Lesson
from proxy.learning.memory import CureMemory
from proxy.replies.filters import ReplyFilter
from proxy.replies.opening import Opening
from proxy.replies.watching import OnlyWatching
from proxy.reply import Reply

from .api import Api
from .prepare import Prepared


@dataclass(frozen=True, slots=True)
class Handled:
    """It does not hold on to the request's body."""

    reply: Reply
    sent: Prepared
    api: Api
    memory: CureMemory
    known: Knowledge
    lesson: Lesson
    length: int  # of the client's body

    def filters(
        self, renews_ids: bool, on_bad_id: Callable[[], None], on_late_error: Callable[[str], None]
    ) -> list[ReplyFilter]:
        """Those that edit come first, so that the others see what the client sees."""
        reply, sent, api = self.reply, self.sent, self.api

        def on_start(start: bytes) -> None:
            if sent.scope and not self.memory.is_empty:
                self.memory.check_served(sent.scope, self.lesson.shared, start)

        def on_error(body: str) -> None:
            if sent.scope and self.lesson.notes:
                late = LateError(body, len(sent.findings.roles), self.length, 0)
                self.memory.note_late_error(sent.scope, late, self.known, self.lesson, sent)
            on_late_error(body)

        filters: list[ReplyFilter] = []
        encoding = reply.header(b"content-encoding")
        if sent.call_ids is not None and is_identity(encoding):
            kimi_form = sent.plan.get("call-id-format", {}).get("format") == "kimi"
            editor = api.id_editor(sent.call_ids, kimi_form, reply.is_event_stream, on_bad_id)
            filters.append(editor if renews_ids else OnlyWatching(editor))
        if sent.recall:
            filters.append(api.reasoning_reader(sent.recall, encoding, reply.is_event_stream))
        if is_identity(encoding):
            filters.append(Opening(reply.is_event_stream, on_start, on_error, api.dialect.name != "chat"))
        return filters
