"""Which filters a reply goes through."""

from collections.abc import Callable

from proxy.inflate import is_identity
from proxy.learning.learner import Learner
from proxy.replies.filters import ReplyFilter
from proxy.replies.opening import Opening
from proxy.replies.watching import OnlyWatching
from proxy.reply import Reply

from .api import Api
from .prepare import Prepared


def filters_for(
    reply: Reply,
    attempt: Prepared,
    api: Api,
    learner: Learner,
    renews_ids: bool,
    on_bad_id: Callable[[], None],
    on_late_error: Callable[[str], None],
) -> list[ReplyFilter]:
    """Those that edit come first, so that the others see what the client sees."""

    def on_error(body: str) -> None:
        learner.note_late_error(body)
        on_late_error(body)

    filters: list[ReplyFilter] = []
    encoding = reply.header(b"content-encoding")
    if attempt.call_ids is not None and is_identity(encoding):
        kimi_form = attempt.plan.get("call-id-format", {}).get("format") == "kimi"
        editor = api.id_editor(attempt.call_ids, kimi_form, reply.is_event_stream, on_bad_id)
        filters.append(editor if renews_ids else OnlyWatching(editor))
    if attempt.recall:
        filters.append(api.reasoning_reader(attempt.recall, encoding, reply.is_event_stream))
    if is_identity(encoding):
        filters.append(Opening(reply.is_event_stream, learner.note_reply, on_error, api.dialect.name != "chat"))
    return filters
