"""An upstream's reply, of which nothing has reached the client yet."""

import asyncio

import httpx

from .headers import end_to_end, first


class Reply:
    def __init__(self, response: httpx.Response) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self.status = response.status_code
        self.headers = end_to_end([(name.lower(), value) for name, value in response.headers.raw])
        self.stream = response.stream
        self.held = b""  # read ahead of the relay

    def header(self, name: bytes) -> bytes:
        return first(self.headers, name)

    async def hold(self, max_bytes: int, max_seconds: float | None = None) -> bool:
        """Read ahead, and say whether that was the whole body. A cut shows again when the rest is read."""
        chunks, size = [self.held], len(self.held)
        try:
            async with asyncio.timeout(max_seconds):
                async for chunk in self.stream:
                    chunks.append(chunk)
                    size += len(chunk)
                    if size > max_bytes:
                        return False
        except (TimeoutError, httpx.TransportError):
            return False
        finally:
            self.held = b"".join(chunks)
        return True

    async def close(self) -> None:
        await self.stream.aclose()
