"""An upstream's own key."""

import json
from collections.abc import Mapping
from pathlib import Path

from proxy.config import UpstreamSettings
from proxy.log import log


class ApiKey:
    """Raises ValueError at start-up if there is no usable key."""

    def __init__(self, settings: UpstreamSettings, environment: Mapping[str, str]) -> None:
        self._header = settings.api_key_header.encode()
        self._file = settings.api_key_file
        self._version: tuple[int, ...] | None = None
        if self._file is None:
            self._key = _checked(
                environment.get(settings.api_key_env or "", ""), "the variable named by api_key_env (--api-key-env)"
            )
        elif settings.api_key_env:
            raise ValueError("set api_key_env or api_key_file, not both")
        else:
            self._read(self._file)

    def header(self) -> tuple[bytes, bytes]:
        if self._file and self._version != _version_of(self._file):
            try:
                self._read(self._file)
            except ValueError as error:  # perhaps caught in mid-rotation, so the last key stays
                log.warning("api key not reloaded", reason=str(error))
        bare = self._header != b"authorization" or b" " in self._key
        return self._header, self._key if bare else b"Bearer " + self._key

    def _read(self, path: Path) -> None:
        self._version = _version_of(path)
        try:
            data = path.read_bytes()
        except OSError as error:
            raise ValueError(f"api_key_file {path}: {error.strerror}") from None
        self._key = _checked(data.decode(json.detect_encoding(data), "replace"), f"api_key_file {path}")


def _version_of(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _checked(text: str, origin: str) -> bytes:
    key = text.strip()
    if not key:
        raise ValueError(f"{origin} is empty or not set")
    if not (key.isascii() and key.isprintable()):
        raise ValueError(f"{origin} must hold one line of ASCII")
    return key.encode()
