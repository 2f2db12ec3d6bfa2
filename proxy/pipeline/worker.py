"""Where work on a large body runs, so that other requests go on."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

THREAD_FROM_BYTES = 1024 * 1024  # Below this, one reading of a body is too quick to hold up other requests.
_SHARED_FROM_BYTES = 16 * 1024
_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


class Worker:
    """Large requests take turns on one thread, so that only one is unpacked in memory at a time."""

    def __init__(self) -> None:
        self._thread: ThreadPoolExecutor | None = None

    async def run(self, size: int, work: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        if size < THREAD_FROM_BYTES:
            return work(*arguments)
        self._thread = self._thread or ThreadPoolExecutor(1, "repair")
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    async def share(self, size: int, work: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        """Run a job that may be slow even on a small request. Such a request never waits for a large one's turn."""
        if _SHARED_FROM_BYTES <= size < THREAD_FROM_BYTES:
            return await asyncio.to_thread(work, *arguments)
        await asyncio.sleep(0)
        return await self.run(size, work, *arguments)

    def close(self) -> None:
        """Stop the thread. It starts again if it is needed, as when each of a host's tests runs a lifespan."""
        if self._thread:
            self._thread.shutdown(cancel_futures=True)
        self._thread = None
