"""A reply through the watcher or the mender, without a socket."""

from dataclasses import dataclass, field

from proxy.apis import APIS
from proxy.apis.api import MORE_TOOLS
from proxy.replies.answer import as_said
from proxy.replies.mending import Mender
from proxy.replies.reading import Reading
from proxy.replies.rules import REPLY_RULES, WATCHED
from proxy.replies.unique_ids import UniqueIds
from proxy.replies.watching import Watcher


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

    def on_error(self, body):
        self.errors.append(body)

    def on_defects(self, defects):
        self.defects |= defects

    def on_start(self, data):
        pass

    def on_bad_id(self):
        pass


def watched(api, request, chunks, is_stream=True, encoding=b""):
    seen, reading = Seen(), Reading(APIS[api].wire(is_stream), encoding)
    asked = APIS[api].asked(request)
    asked.has_more_tools |= MORE_TOOLS in APIS[api].summarise(request).features
    watcher = Watcher(reading, asked, WATCHED, seen, None)
    for chunk in (*chunks, None):
        watcher.feed(chunk)
    return seen


def mended(api, request, chunks, is_stream=True, taken=None, kimi=False, is_cut=False):
    """With `taken`, only ids are edited. Nothing here waits, so it needs no event loop."""
    seen = Seen()

    async def source():
        for chunk in chunks:
            seen.out.append(b"")
            yield chunk
        seen.out.append(b"")
        if is_cut:
            raise ConnectionError

    async def in_full():
        return APIS[api].asked(request, in_full=True)

    async def never():
        return None

    async def collect():
        ids = None if taken is None else UniqueIds(taken, kimi, lambda: None)
        reading, asked = Reading(APIS[api].wire(is_stream)), APIS[api].asked(request)
        async for data in Mender(reading, seen, REPLY_RULES, asked, in_full, never, ids, not ids).passing(source()):
            seen.out[-1] += data

    try:
        collect().send(None)
    except (StopIteration, ConnectionError):
        return seen
    raise AssertionError("it waited")
