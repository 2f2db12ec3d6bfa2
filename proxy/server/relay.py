"""Passing a reply to the client, each chunk as it arrives."""

import httpx
from starlette.types import Send

from proxy.headers import without
from proxy.replies.completion import MAX_REPLY_BYTES
from proxy.replies.filters import ReplyFilter, feed_all, finish_all
from proxy.reply import Reply


async def relay(reply: Reply, send: Send, filters: list[ReplyFilter]) -> bool:
    """False if the upstream cut the reply. It is then left unended, for the caller to cut in turn."""
    if any(each.edits for each in filters) and reply.header(b"content-length"):
        filters = await _settle_length(reply, filters)
    if reply.status in (204, 304):  # uvicorn would wait for a body of that length
        reply.headers = without(reply.headers, (b"content-length",))
    await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
    whole = True
    try:
        async for chunk in reply.chunks():
            body = feed_all(filters, chunk) if filters else chunk
            await send({"type": "http.response.body", "body": body, "more_body": True})
    except httpx.TransportError:
        whole = False
    await send({"type": "http.response.body", "body": finish_all(filters, whole), "more_body": not whole})
    return whole


async def _settle_length(reply: Reply, filters: list[ReplyFilter]) -> list[ReplyFilter]:
    """An edit changes the length, which goes out first. Returns the filters that still have work to do."""
    if reply.is_event_stream:
        reply.headers = without(reply.headers, (b"content-length",))
        return filters
    if not await reply.hold(MAX_REPLY_BYTES):
        return [each for each in filters if not each.edits]
    reply.held[:] = feed_all(filters, bytes(reply.held)) + finish_all(filters, True)
    length = b"%d" % len(reply.held)
    reply.headers = [(name, length if name == b"content-length" else value) for name, value in reply.headers]
    return []
