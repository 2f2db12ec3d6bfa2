"""What is known of the starts of recent requests, each found by a digest of its bytes."""

import re
import secrets
import sys
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from time import monotonic

from xxhash import xxh3_128

from proxy.history.before import START, Before
from proxy.history.records import Repair
from proxy.history.repeats import Round
from proxy.lru import Lru
from proxy.replies.recall import Cursor
from proxy.rules.rule import Plan
from proxy.telemetry.identity import Thread
from proxy.telemetry.tally import NO_REPAIRS, Tally

from .text import Packed, Stretch

MIN_BODY = 2048  # a smaller request is repaired whole as quickly
MIN_LENGTH = 256  # a power of two
_MAX_IDLE_SECONDS = 3600
_LEAST_SHARE = 8  # one that covers less of a list than this would save little
_MAX_ALIKE = 256  # conversations that have little but their system message yet
_MAX_FALSE_STARTS = 4096
_MAX_CONVERSATIONS = 16384
_LONGEST_WAIT = 16  # requests
_SEED = secrets.randbits(64)  # so that nobody can work out two starts with one digest
_OPENS_A_LIST = re.compile(rb"\s*+:\s*+\[\s*+")
_FIXED_SIZE = 2048

_Name = tuple[bytes, bytes]  # the digests of its first 2**n bytes, with n as large as can be, and of all its bytes


_EMPTY = Packed()


@dataclass(slots=True)
class Progress:
    """All that is known of a request's first `count` entries. It is never changed once it is made."""

    count: int = 0
    before: Before = START
    placed: tuple[Repair, ...] = ()  # those with an index
    unplaced: tuple[Repair, ...] = ()
    tally: Tally = NO_REPAIRS  # of the placed ones
    kinds: tuple[int, ...] = ()  # for each of those that is corruption
    anchor: int = 0  # of the last entry, for a defect in the next
    call_ids: frozenset[str] | None = frozenset()
    rounds: tuple[Round, ...] = ()  # its last calls and results, as far as they repeat
    has_image: bool = False
    text_length: int = 0  # in characters, as repaired
    cursor: Cursor | None = None
    packed: Packed = _EMPTY
    pieces: list[Stretch] | None = None  # of the last part, if the list has to be written
    size: int = 0  # about how many bytes its repairs and its trail hold


NOTHING = Progress()


@dataclass(frozen=True, slots=True)
class Checkpoint:
    length: int  # of its entries' text
    plan: Plan
    progress: Progress
    roles: str
    thread: Thread
    features: frozenset[str]
    items: int  # as the limit on messages counts them, or more

    @property
    def size(self) -> int:
        """Return about how many bytes the checkpoint holds."""
        own = self.progress
        ids = sum(map(sys.getsizeof, own.call_ids)) + 70 * len(own.call_ids) if own.call_ids else 0
        marks = 100 * (len(own.tally.latest_harmless) + len(own.tally.latest_damage) + sum(map(len, own.rounds)))
        missing = 130 * len(own.cursor.missing) if own.cursor else 0
        return _FIXED_SIZE + marks + missing + len(self.roles) + own.size + own.packed.size + own.before.size + ids


@dataclass(slots=True)
class _Filed:
    checkpoint: Checkpoint
    name: _Name
    size: int
    used_at: float

    @property
    def is_fresh(self) -> bool:
        return monotonic() - self.used_at <= _MAX_IDLE_SECONDS


class Checkpoints:
    """The checkpoints of all callers, bounded in bytes."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.filed: Lru[tuple[Hashable, bytes], list[_Filed]] = Lru(max_bytes, cost=_size, max_idle=_MAX_IDLE_SECONDS)
        self.waits: Lru[int, tuple[int, int]] = Lru(_MAX_CONVERSATIONS)  # requests to wait, and failures in a row


class CheckpointCache:
    """One caller's checkpoints, for one upstream and one API, as one request sees them."""

    def __init__(self, checkpoints: Checkpoints, owner: Hashable) -> None:
        self._all = checkpoints
        self._owner = owner
        self._found: _Filed | None = None

    def matching(self, body: bytes, key: str) -> Iterator[tuple[Checkpoint, slice]]:
        """Yield the checkpoints whose bytes open the body's list, the longest first, each with where they stand."""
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
            found, done = [], size
            for each in sorted(filed, key=lambda each: each.checkpoint.length):
                so_far.update(listed[done : each.checkpoint.length])
                done = each.checkpoint.length
                if so_far.digest() == each.name[1] and each.is_fresh:
                    found.append(each)
            for each in reversed(found):
                self._found, each.used_at = each, monotonic()
                yield each.checkpoint, slice(origin, origin + each.checkpoint.length)
        self._found = None

    def add(self, checkpoint: Checkpoint, listed: memoryview, goes_on: bool) -> None:
        """File a checkpoint. If it `goes_on` from the one that was last found, it takes that one's place."""
        size, running = _power_of_two_in(checkpoint.length), xxh3_128(seed=_SEED)
        running.update(listed[:size])
        start = running.digest()
        running.update(listed[size : checkpoint.length])
        if goes_on and self._found:
            self._file(self._found.name, checkpoint.plan, None)
        name = start, running.digest()
        self._file(name, checkpoint.plan, _Filed(checkpoint, name, checkpoint.size, monotonic()))

    def may_start(self, conversation: str) -> bool:
        """Return whether to make a first checkpoint. That costs time, so it waits until a conversation goes on."""
        key = hash((self._owner, conversation))
        wait, failures = self._all.waits.get(key) or (1, 0)
        if wait:
            self._all.waits.put(key, (wait - 1, failures))
        return not wait

    def note_start(self, conversation: str, worked: bool) -> None:
        """Note whether a first checkpoint could be made. A conversation that cannot be cut is tried ever less."""
        key = hash((self._owner, conversation))
        failures = 0 if worked else (self._all.waits.get(key) or (0, 0))[1] + 1
        self._all.waits.put(key, (min(failures // 3, _LONGEST_WAIT), failures))

    def _file(self, name: _Name, plan: Plan, new: _Filed | None) -> None:
        key = self._owner, name[0]
        others = [each for each in self._all.filed.get(key) or () if each.name != name or each.checkpoint.plan != plan]
        filed = [*([new] if new else []), *(each for each in others if each.is_fresh)][:_MAX_ALIKE]
        while filed[1:] and _size(filed) > self._all.max_bytes // 2:
            filed.pop()
        self._all.filed.put(key, filed) if filed else self._all.filed.remove(key)


def _power_of_two_in(length: int) -> int:
    return 1 << length.bit_length() >> 1


def _list_start(body: bytes, key: str) -> int | None:
    """Return the offset at which the list's entries seem to start. Decoding then checks that."""
    quoted, position = b'"%s"' % key.encode(), 0
    for _ in range(_MAX_FALSE_STARTS):  # a tool's schema may have a property of that name
        if (position := body.find(quoted, position) + len(quoted)) < len(quoted):
            break
        if opening := _OPENS_A_LIST.match(body, position):
            return opening.end()
    return None


def _size(filed: list[_Filed]) -> int:
    return sum(each.size for each in filed)
