"""Undoing a Content-Encoding piece by piece, so that a small body cannot become a huge one at once."""

import sys
import zlib
from collections.abc import Iterator
from typing import Any

import brotli

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PIECE = 256 * 1024


class Unreadable(ValueError):
    pass


class Inflater:
    def __init__(self, encoding: bytes) -> None:
        self._encoding = encoding.strip().lower()
        self._stream: Any = None

    @property
    def finished(self) -> bool:
        if self._stream is None:
            return is_identity(self._encoding)
        return bool(self._stream.is_finished() if self._encoding == b"br" else self._stream.eof)

    def feed(self, data: bytes) -> Iterator[bytes]:
        try:
            if is_identity(self._encoding):
                yield data
            elif self._encoding == b"br":
                yield from self._feed_brotli(data)
            else:
                yield from self._feed_frames(data)
        except (zlib.error, zstd.ZstdError, brotli.error):
            raise Unreadable("the body does not match its Content-Encoding") from None

    def _feed_brotli(self, data: bytes) -> Iterator[bytes]:
        self._stream = self._stream or brotli.Decompressor()
        while piece := self._stream.process(data, output_buffer_limit=_PIECE):
            yield piece
            data = b""

    def _feed_frames(self, data: bytes) -> Iterator[bytes]:
        # gzip and zstd allow several frames in a row. Small slices keep zlib's leftovers cheap to copy.
        for start in range(0, len(data), 16 * 1024):
            rest = data[start : start + 16 * 1024]
            while rest:
                if self._stream is None or self._stream.eof:
                    self._stream = self._open(rest[0])
                while piece := self._stream.decompress(rest, _PIECE):
                    yield piece
                    rest = getattr(self._stream, "unconsumed_tail", b"")
                    if self._stream.eof:
                        break
                rest = self._stream.unused_data

    def _open(self, first_byte: int) -> Any:
        if self._encoding in (b"gzip", b"x-gzip"):
            return zlib.decompressobj(16 + zlib.MAX_WBITS)
        if self._encoding == b"deflate":  # sent both with and without zlib's header
            return zlib.decompressobj(zlib.MAX_WBITS if first_byte & 0x0F == 8 else -zlib.MAX_WBITS)
        if self._encoding == b"zstd":
            return zstd.ZstdDecompressor()
        raise Unreadable("the Content-Encoding is unknown")


def is_identity(encoding: bytes) -> bool:
    return encoding.lower() in (b"", b"identity")
