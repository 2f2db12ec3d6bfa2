"""A reply through the watcher or the mender, without a socket."""

from dataclasses import dataclass, field

import pytest

from proxy.apis import APIS
from proxy.apis.api import MORE_TOOLS
from proxy.replies.answer import as_said
from proxy.replies.filter import ReplyFilter
from proxy.replies.mending import Mender
from proxy.replies.reading import Reading
from proxy.replies.rules import REPLY_RULES, WATCHED
from proxy.replies.unique_ids import UniqueIds


@dataclass
class Seen:
    said: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    defects: dict = field(default_factory=dict)
    out: list = field(default_factory=list)  # what went to the client after each chunk, and then at the end

    @property
    def body(self):
        return b"".join(self.out)

    def on_said(self, parts):
        self.said.append(as_said(parts))

    def on_breakdown(self, error):
        self.errors += [error] if error else []

    def on_answer(self):
        pass

    def on_defects(self, defects):
        self.defects |= defects

    def on_start(self, data):
        pass

    def on_bad_id(self):
        pass

    async def off_the_loop(self, work):
        return work()

    def take_if_spare(self, size):
        return True


def watched(api, request, chunks, is_stream=True, encoding=b""):
    seen, reading = Seen(), Reading(APIS[api].wire(is_stream), encoding)
    asked = APIS[api].asked(request)
    asked.has_more_tools |= MORE_TOOLS in APIS[api].summarise(request).features
    own = ReplyFilter(reading, asked, WATCHED, seen, None)
    own.read_request = lambda: APIS[api].asked(request, in_full=True)
    return _through(own, seen, chunks, False)


def mended(api, request, chunks, is_stream=True, taken=None, kimi=False, is_cut=False):
    """With `taken`, only ids are edited."""

    async def in_full():
        return APIS[api].asked(request, in_full=True)

    seen, ids = Seen(), None if taken is None else UniqueIds(taken, kimi, lambda: None)
    reading, asked = Reading(APIS[api].wire(is_stream)), APIS[api].asked(request)
    return _through(
        Mender(reading, asked, REPLY_RULES, seen, None, ids, None if ids else in_full, seen), seen, chunks, is_cut
    )


def _result_of(coroutine):
    """Nothing here waits, so it needs no event loop."""
    with pytest.raises(StopIteration) as end:
        coroutine.send(None)
    return end.value.value


def _through(own, seen, chunks, is_cut):
    """It never asks again."""

    def finish():
        _result_of(own.finish(is_cut and len(seen.out) > len(chunks)))
        seen.out[-1] += _result_of(own.flush())

    chunks, is_finished = list(chunks), False
    for chunk in chunks:
        seen.out.append(own.feed(chunk))
        if own.awaits_finish:
            finish()
            is_finished = True
    seen.out.append(b"")
    if not is_finished:
        finish()
    return seen
