"""A backend behind a deadline and a queue, so that it is never in a request's way."""

import asyncio
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import Literal, TypeVar

from proxy.log import log

from .backend import ENTRY_OVERHEAD, Backend, Key
from .records import MARKS, is_about, read_marks, with_mark

Operation = Literal["read", "write"]

DEADLINE_SECONDS = 0.5
_POLL_SECONDS = 1
_TRIM_SECONDS = 60
_FLUSH_SECONDS = 5
_MAX_WAITING_BYTES = 16 * 1024 * 1024
_T = TypeVar("_T")


class Store:
    """`on_forgotten` is called, on another thread, when any process has forgotten a model, or with None all."""

    def __init__(
        self, backend: Backend, on_error: Callable[[Operation], None], on_forgotten: Callable[[str | None], None]
    ) -> None:
        self.backend = backend
        self._on_error, self._on_forgotten = on_error, on_forgotten
        self._waiting: dict[Key, bytes | None] = {}
        self._waiting_bytes = 0
        self._failing: set[Operation] = set()
        self._marks: set[str] | None = None
        self._lock = threading.Lock()  # for the four above
        self._writing = threading.RLock()
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._background: threading.Thread | None = None
        self._reader: ThreadPoolExecutor | None = None

    @property
    def is_working(self) -> bool:
        return not self._failing

    def start(self) -> None:
        if self._background is None:
            self._stopping = threading.Event()
            self._background = threading.Thread(target=self._work, args=(self._stopping,), name="store", daemon=True)
            self._background.start()

    async def get(self, keys: Sequence[Key]) -> dict[Key, bytes] | None:
        """Those that it has. None if it cannot say in time, and at once for as long as that lasts."""
        self.start()
        if "read" in self._failing:
            self._on_error("read")
            return None
        self._reader = self._reader or ThreadPoolExecutor(2, "store-read")
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                values = await asyncio.get_running_loop().run_in_executor(self._reader, self.backend.get, keys)
        except Exception as error:
            self._on_error("read")
            self._note("read", error)
            return None
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}

    def put(self, entries: Mapping[Key, bytes | None]) -> None:
        """Returns at once. While the store is away they wait, as far as there is room."""
        with self._lock:
            for key, value in entries.items():
                more = _size(value) - (_size(self._waiting[key]) if key in self._waiting else 0)
                if self._waiting_bytes + more > _MAX_WAITING_BYTES:
                    self._on_error("write")
                    continue
                self._waiting[key] = value
                self._waiting_bytes += more
        self.start()
        self._wake.set()

    async def inspect(self, read: Callable[[Backend], _T]) -> _T:
        """For the user's own command, so it has no deadline and may raise."""

        def in_turn() -> _T:
            self._attempt("write", self._write)
            return read(self.backend)

        return await asyncio.to_thread(in_turn)

    def forget(self, model: str | None) -> None:
        """Here and in every process that shares the store. It blocks, and may raise."""
        with self._writing:
            self._poll()
            self._mark(model)  # a process that is writing sees this, and takes its write back
            if model is None:
                self.backend.clear("cures")
                self.backend.clear("reasoning")
            else:
                self._remove([model], {("cures", key): value for key, value in self.backend.items("cures")})
            self._mark(model)  # and one that has read it again since then sees this
            self._poll()

    def close(self) -> None:
        """Writes what waits, unless the store does not take it in a few seconds."""
        background, self._background = self._background, None
        if background:
            self._stopping.set()
            self._wake.set()
            background.join(_FLUSH_SECONDS)
        if self._reader:
            self._reader.shutdown(wait=False, cancel_futures=True)
        self._reader = None
        self.backend.close()

    def _work(self, stopping: threading.Event) -> None:
        polled_at = trimmed_at = -float("inf")
        while not stopping.is_set():
            self._wake.clear()
            if is_due := monotonic() - polled_at >= _POLL_SECONDS:
                self._attempt("read", self._probe)
                polled_at = monotonic()
            if self._waiting and (is_due or "write" not in self._failing):
                self._attempt("write", self._write)
            elif is_due and (monotonic() - trimmed_at >= _TRIM_SECONDS or "write" in self._failing):
                self._attempt("write", lambda: self.backend.put({}))
                trimmed_at = monotonic()
            self._wake.wait(_POLL_SECONDS)
        self._attempt("write", self._write)

    def _write(self) -> None:
        with self._writing:
            with self._lock:
                batch = self._waiting.copy()
            if not batch:
                return
            self.backend.put(batch)
            self._remove(self._poll(), batch)
            with self._lock:
                self._keep_waiting({k: v for k, v in self._waiting.items() if k not in batch or batch[k] is not v})

    def _probe(self) -> None:
        started = monotonic()
        self._poll()
        if monotonic() - started > DEADLINE_SECONDS and "read" in self._failing:
            raise TimeoutError

    def _poll(self) -> list[str | None]:
        """Obeys the new orders to forget, and returns them."""
        with self._writing:
            marks = read_marks(self.backend.get([MARKS])[0])
            known, self._marks = marks if self._marks is None else self._marks, set(marks)
            models = list({model: None for name, model in marks.items() if name not in known})
            for model in models:
                self._on_forgotten(model)
                with self._lock:
                    self._keep_waiting({k: v for k, v in self._waiting.items() if not is_about(model, k, v)})
            return models

    def _mark(self, model: str | None) -> None:
        (marks,) = self.backend.get([MARKS])
        self.backend.put({MARKS: with_mark(marks, model)})

    def _remove(self, models: list[str | None], among: Mapping[Key, bytes | None]) -> None:
        if gone := [key for key, value in among.items() if any(is_about(model, key, value) for model in models)]:
            self.backend.put(dict.fromkeys(gone))

    def _keep_waiting(self, entries: dict[Key, bytes | None]) -> None:
        self._waiting, self._waiting_bytes = entries, sum(map(_size, entries.values()))

    def _attempt(self, operation: Operation, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self._on_error(operation)
            self._note(operation, error)
        else:
            self._note(operation, None)

    def _note(self, operation: Operation, error: Exception | None) -> None:
        """One line when it goes, and one when it is back."""
        with self._lock:
            was_working = self.is_working
            (self._failing.add if error else self._failing.discard)(operation)
            is_working = self.is_working
        if error and was_working:
            log.warning(
                "store not available; requests go on without it", store=self.backend.label, reason=reason(error)
            )
        elif is_working and not was_working:
            log.info("store available again", store=self.backend.label)


def reason(error: Exception) -> str:
    """Not its own text, which may quote a command with the password or an entry in it."""
    return str(getattr(error, "sqlite_errorname", type(error).__name__))


def _size(value: bytes | None) -> int:
    return ENTRY_OVERHEAD + len(value or b"")
