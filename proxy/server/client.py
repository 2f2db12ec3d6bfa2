"""One request's client, as far as any ASGI server shows it."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from starlette.types import Message, Receive, Scope, Send

CLIENT_KEY = "chatmend.client"  # under this key of the scope, a server can offer a better Client


class ReplyCut(Exception):
    """Raising is ASGI's way to close a connection without ending the reply."""


class Client:
    receive: Receive
    send: Send
    body_has_arrived = False  # all of it, so that reading it cannot stall

    async def attend(self, work: Coroutine[Any, Any, None]) -> None:
        """Do the work, and cancel it if the client hangs up."""
        raise NotImplementedError

    def cut(self) -> None:
        """Leave the reply unended, in a way that the client notices."""
        raise NotImplementedError


def client_of(scope: Scope, receive: Receive, send: Send) -> Client:
    offered = scope.get(CLIENT_KEY)
    return offered(scope["http_version"], receive, send) if offered else _AsgiClient(receive, send)


class _AsgiClient(Client):
    """A hang-up is a message behind the body, so a task waits for it once the body has been read."""

    _work: asyncio.Task[None]

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self.receive, self.send = self._receive_and_watch, self._send_or_stop
        self._watcher: asyncio.Task[None] | None = None
        self._gone = False

    async def attend(self, work: Coroutine[Any, Any, None]) -> None:
        self._work = asyncio.create_task(work)  # the server's own task is not ours to cancel
        try:
            await self._work
        except asyncio.CancelledError:
            if not self._gone:
                raise
        finally:
            if self._watcher:
                self._watcher.cancel()

    def cut(self) -> None:
        raise ReplyCut("the upstream cut its reply, so chatmend cuts it for the client too")

    async def _receive_and_watch(self) -> Message:
        message = await self._receive()
        if message["type"] != "http.request":
            self._stop()
        elif not message.get("more_body"):
            self._watcher = asyncio.create_task(self._watch())
        return message

    async def _send_or_stop(self, message: Message) -> None:
        try:
            await self._send(message)
        except OSError:  # how newer servers say that the client has gone
            self._gone = True
            raise asyncio.CancelledError from None

    async def _watch(self) -> None:
        while (await self._receive())["type"] == "http.request":
            await asyncio.sleep(0)
        self._stop()

    def _stop(self) -> None:
        self._gone = True
        self._work.cancel()
