"""Passing a reply to the client, each chunk as it arrives."""

from collections.abc import Callable
from dataclasses import dataclass

import httpx
from starlette.types import Send

from proxy.replies.completion import MAX_REPLY_BYTES
from proxy.replies.reasoning_reader import ReasoningReader
from proxy.replies.unique_ids import IdEditor
from proxy.upstream.headers import without
from proxy.upstream.reply import Reply


@dataclass(slots=True)
class Extras:
    """Work on a reply beyond relaying it. Usually there is none."""

    editor: IdEditor | None = None
    reader: ReasoningReader | None = None
    on_first_chunk: Callable[[bytes], None] | None = None


def is_event_stream(reply: Reply) -> bool:
    return reply.header(b"content-type").lower().startswith(b"text/event-stream")


async def relay(reply: Reply, send: Send, extras: Extras) -> bool:
    """False if the upstream cut the reply. It is then left unended, for the caller to cut in turn."""
    editor, reader, on_first_chunk = extras.editor, extras.reader, extras.on_first_chunk
    if editor and reply.header(b"content-length"):
        editor = await _settle_length(reply, editor)
    if reply.status in (204, 304):  # uvicorn would wait for a body of that length
        reply.headers = without(reply.headers, (b"content-length",))
    await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})

    async def pass_on(chunk: bytes) -> None:
        nonlocal on_first_chunk
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
        if reader:
            reader.feed(chunk)
        if on_first_chunk and chunk.strip():
            on_first_chunk(chunk)
            on_first_chunk = None

    whole = True
    if reply.held:
        await pass_on(reply.held)
        reply.held = b""
    try:
        async for chunk in reply.stream:
            await pass_on(editor.feed(chunk) if editor else chunk)
    except httpx.TransportError:
        whole = False
    if editor:
        await pass_on(editor.finish(whole))
    if whole:
        if reader:
            reader.finish()
        await send({"type": "http.response.body", "body": b""})
    return whole


async def _settle_length(reply: Reply, editor: IdEditor) -> IdEditor | None:
    """An edit changes the length, which goes out first. Returns the editor if it still has work to do."""
    if is_event_stream(reply):
        reply.headers = without(reply.headers, (b"content-length",))
        return editor
    if await reply.hold(MAX_REPLY_BYTES):
        reply.held = editor.feed(reply.held) + editor.finish(True)
        length = b"%d" % len(reply.held)
        reply.headers = [(name, length if name == b"content-length" else value) for name, value in reply.headers]
    return None
