"""Letting a filter that edits see a reply, without letting it change or hold a byte."""

from contextlib import suppress

from .filters import ReplyFilter


class OnlyWatching:
    """Its faults are dropped with its edits, since nobody asked for its work."""

    edits = False

    def __init__(self, editor: ReplyFilter) -> None:
        self._editor = editor

    def feed(self, chunk: bytes) -> bytes:
        with suppress(Exception):
            self._editor.feed(chunk)
        return chunk

    def finish(self, whole: bool) -> bytes:
        with suppress(Exception):
            self._editor.finish(whole)
        return b""
