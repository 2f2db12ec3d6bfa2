"""What is known of the starts of recent requests, each found by a digest of its bytes."""

import re
import secrets
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from xxhash import xxh3_128

from proxy.lru import Lru
from proxy.repair.rule import Plan

from .progress import Progress

MIN_BODY = 2048  # a smaller request is repaired whole as quickly
MIN_LENGTH = 256  # a power of two
_MAX_IDLE_SECONDS = 3600
_LEAST_SHARE = 8  # one that covers less of a list than this would save little
_MAX_ALIKE = 16
_MAX_CONVERSATIONS = 16384
_LONGEST_WAIT = 16  # requests
_SEED = secrets.randbits(64)  # so that nobody can work out two starts with one digest
_OPENS_A_LIST = re.compile(rb"\s*+:\s*+\[\s*+")
_FIXED_SIZE = 2048

_Name = tuple[bytes, bytes]  # the digests of its first 2**n bytes, with n as large as can be, and of all its bytes


@dataclass(frozen=True, slots=True)
class Checkpoint:
    length: int  # of its entries' text
    plan: Plan
    progress: Progress
    roles: str
    opening_id: str
    features: frozenset[str]
    items: int  # as the limit on messages counts them, or more

    @property
    def size(self) -> int:
        """About how many bytes it holds."""
        own = self.progress
        ids = sum(map(len, own.call_ids)) + 120 * len(own.call_ids) if own.call_ids else 0
        marks = 100 * (len(own.tally.latest_harmless) + len(own.tally.latest_corrupt))
        return _FIXED_SIZE + marks + len(self.roles) + own.size + own.packed.size + own.before.size + ids


@dataclass(frozen=True, slots=True)
class _Filed:
    checkpoint: Checkpoint
    name: _Name
    size: int


class Checkpoints:
    """Shared by all callers, and bounded in bytes."""

    def __init__(self, max_bytes: int) -> None:
        self.filed: Lru[tuple[Hashable, bytes], tuple[_Filed, ...]] = Lru(
            max_bytes, cost=_size, max_idle=_MAX_IDLE_SECONDS
        )
        self.waits: Lru[int, tuple[int, int]] = Lru(_MAX_CONVERSATIONS)  # requests to wait, and failures in a row


class Shelf:
    """One caller's checkpoints, for one upstream and one API, as one request sees them."""

    def __init__(self, checkpoints: Checkpoints, owner: Hashable) -> None:
        self._all = checkpoints
        self._owner = owner
        self._found: _Filed | None = None

    def matching(self, body: bytes, key: str) -> Iterator[tuple[Checkpoint, slice]]:
        """Those whose bytes open the body's list, the longest first, each with where they stand."""
        if not len(self._all.filed) or (origin := _list_start(body, key)) is None:
            return
        listed, running, done = memoryview(body)[origin:], xxh3_128(seed=_SEED), 0
        size = max(MIN_LENGTH, _power_of_two_in(len(listed)) // _LEAST_SHARE)
        alike = []
        while size <= len(listed):
            running.update(listed[done:size])
            if filed := self._all.filed.get((self._owner, running.digest())):
                alike.append((size, running.copy(), filed))
            done, size = size, size * 2
        for size, so_far, filed in reversed(alike):
            for each in sorted(filed, key=lambda each: -each.checkpoint.length):
                whole, length = so_far.copy(), each.checkpoint.length
                whole.update(listed[size:length])
                if whole.digest() == each.name[1]:
                    self._found = each
                    yield each.checkpoint, slice(origin, origin + length)
        self._found = None

    def add(self, checkpoint: Checkpoint, listed: memoryview, goes_on: bool) -> None:
        """If it `goes_on` from the one that was last found, it takes that one's place."""
        size, running = _power_of_two_in(checkpoint.length), xxh3_128(seed=_SEED)
        running.update(listed[:size])
        start = running.digest()
        running.update(listed[size : checkpoint.length])
        if goes_on and self._found:
            self._file(self._found.name, checkpoint.plan, None)
        name = start, running.digest()
        self._file(name, checkpoint.plan, _Filed(checkpoint, name, checkpoint.size))

    def may_start(self, conversation: str) -> bool:
        """Making the first checkpoint costs time, so it waits until a conversation is seen to go on."""
        key = hash((self._owner, conversation))
        wait, failures = self._all.waits.get(key) or (1, 0)
        if wait:
            self._all.waits.put(key, (wait - 1, failures))
        return not wait

    def note_start(self, conversation: str, worked: bool) -> None:
        """A conversation that cannot be cut is tried ever more rarely."""
        key = hash((self._owner, conversation))
        failures = 0 if worked else (self._all.waits.get(key) or (0, 0))[1] + 1
        self._all.waits.put(key, (min(failures // 3, _LONGEST_WAIT), failures))

    def _file(self, name: _Name, plan: Plan, new: _Filed | None) -> None:
        key = self._owner, name[0]
        others = [each for each in self._all.filed.get(key) or () if each.name != name or each.checkpoint.plan != plan]
        filed = (*([new] if new else []), *others)[:_MAX_ALIKE]
        self._all.filed.put(key, filed) if filed else self._all.filed.remove(key)


def _power_of_two_in(length: int) -> int:
    return 1 << length.bit_length() >> 1


def _list_start(body: bytes, key: str) -> int | None:
    """A guess, which decoding then checks."""
    quoted, position = b'"%s"' % key.encode(), 0
    for _ in range(32):  # a tool's schema may have a property of that name
        if (position := body.find(quoted, position) + len(quoted)) < len(quoted):
            break
        if opening := _OPENS_A_LIST.match(body, position):
            return opening.end()
    return None


def _size(filed: tuple[_Filed, ...]) -> int:
    return sum(each.size for each in filed)
