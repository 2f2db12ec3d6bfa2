"""Work on a reply beyond relaying it. The relay runs a list of these."""

from collections.abc import Sequence
from typing import Protocol


class ReplyFilter(Protocol):
    edits: bool  # may give back other bytes than it was fed

    def feed(self, chunk: bytes) -> bytes:
        """What can go on now."""

    def finish(self, whole: bool) -> bytes:
        """What is still held, once the reply has ended or been cut."""


def feed_all(filters: Sequence[ReplyFilter], chunk: bytes) -> bytes:
    for each in filters:
        chunk = each.feed(chunk)
    return chunk


def finish_all(filters: Sequence[ReplyFilter], whole: bool) -> bytes:
    rest = b""
    for each in filters:
        rest = (each.feed(rest) if rest else b"") + each.finish(whole)
    return rest
