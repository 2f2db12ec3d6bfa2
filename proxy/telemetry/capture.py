"""Saving requests for later study, on a thread, so that no disk can fail or slow a request."""

import os
import re
import secrets
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from prometheus_client import Counter

from proxy import codec
from proxy.config import ConfigError
from proxy.log import log
from proxy.transcripts import CAPTURE_KEY, CAPTURE_VERSION

from .logs import describe
from .outcome import Outcome

_MAX_WAITING_BYTES = 64 * 1024 * 1024
_MAX_WAITING = 256
_MAX_REPAIRS = 1000
_OWN_NAME = re.compile(r"chatmend-\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{8}\.json")


class Capture:
    def __init__(self, folder: Path, max_bytes: int, counter: Counter) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        self._counter = counter
        self._writer = ThreadPoolExecutor(1, "capture")
        self._waiting: deque[int] = deque()  # sizes
        self._failing = False
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            own = sorted(path for path in folder.iterdir() if _OWN_NAME.fullmatch(path.name))
            self._files = deque((path, path.stat().st_size) for path in own)
        except OSError as error:
            raise ConfigError(f"capture: {folder}: {error.strerror}") from None
        if not os.access(folder, os.W_OK):
            raise ConfigError(f"capture: {folder}: not writable")
        self._size = sum(size for _, size in self._files)

    def save(self, outcome: Outcome) -> None:
        waiting = self._waiting.copy()
        if waiting and (len(waiting) >= _MAX_WAITING or sum(waiting) + len(outcome.body) > _MAX_WAITING_BYTES):
            self._counter.labels("dropped").inc()
            return
        now = datetime.now(UTC)
        path = self._folder / f"chatmend-{now:%Y%m%dT%H%M%S.%f}Z-{secrets.token_hex(4)}.json"
        self._waiting.append(len(outcome.body))
        self._writer.submit(self._write, path, _file_pieces(outcome, now))

    def close(self) -> None:
        """Waits for what is being written. It can go on saving afterwards."""
        writer, self._writer = self._writer, ThreadPoolExecutor(1, "capture")
        writer.shutdown()

    def _write(self, path: Path, pieces: list[bytes]) -> None:
        size = sum(map(len, pieces))
        saved = False
        try:
            if size <= self._max_bytes:
                self._make_room(size)
                _write_privately(path, pieces)
                self._files.append((path, size))
                self._size += size
                self._failing = False
                saved = True
        except OSError as error:
            if not self._failing:
                log.warning("captures cannot be saved", reason=error.strerror)
            self._failing = True
        finally:
            self._waiting.popleft()
            self._counter.labels("saved" if saved else "dropped").inc()

    def _make_room(self, size: int) -> None:
        while self._files and self._size + size > self._max_bytes:
            oldest, freed = self._files.popleft()
            self._size -= freed
            oldest.unlink(missing_ok=True)


def _file_pieces(outcome: Outcome, now: datetime) -> list[bytes]:
    """The request goes in as the client's own bytes."""
    repairs = outcome.findings.repairs if outcome.findings else ()
    refusal = outcome.refusal
    head = {
        CAPTURE_KEY: CAPTURE_VERSION,
        "api": outcome.api,
        "time": now.isoformat(),
        "upstream": outcome.upstream,
        "profile": outcome.profile,
        "learned": outcome.learned,
        "repairs": [describe(repair) for repair in repairs[:_MAX_REPAIRS]],
        "refusal": refusal and {"status": refusal.status, "result": refusal.result, "body": refusal.body},
    }
    return [codec.encode(head)[:-1], b',\n"request":', outcome.body.removeprefix(b"\xef\xbb\xbf"), b"}\n"]


def _write_privately(path: Path, pieces: list[bytes]) -> None:
    partial = path.with_suffix(".part")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.writelines(pieces)
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)
