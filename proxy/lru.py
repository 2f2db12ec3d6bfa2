"""A memory with a bound: what was used longest ago goes first."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from time import monotonic
from typing import Generic, TypeVar

_K = TypeVar("_K", bound=Hashable)
_V = TypeVar("_V")


class Lru(Generic[_K, _V]):
    """Use renews an entry's age too. Large requests are repaired on a thread, hence the lock."""

    def __init__(
        self,
        capacity: int,
        *,
        cost: Callable[[_V], int] = lambda _: 1,
        max_idle: float = math.inf,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self._capacity = capacity
        self._cost = cost
        self.max_idle = max_idle
        self._clock = clock
        self._entries: OrderedDict[_K, tuple[_V, float]] = OrderedDict()
        self._used = 0
        self._oldest = -math.inf  # no entry was last used before this, which spares most calls a look
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: _K) -> _V | None:
        with self._lock:
            now = self._evict()
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries[key] = entry[0], now
            self._entries.move_to_end(key)
            return entry[0]

    def peek(self, keys: Iterable[_K]) -> tuple[_V | None, ...]:
        """Many at once, and without renewing them."""
        with self._lock:
            self._evict()
            return tuple([entry and entry[0] for entry in map(self._entries.get, keys)])

    @property
    def used(self) -> int:
        return self._used

    def put(self, key: _K, value: _V) -> None:
        """A value that would push everything else out is not kept."""
        with self._lock:
            self._remove(key)
            if (cost := self._cost(value)) <= self._capacity:
                self._entries[key] = value, self._clock()
                self._used += cost
                self._evict()

    def remove(self, key: _K) -> None:
        with self._lock:
            self._remove(key)

    def remove_where(self, is_meant: Callable[[_K], bool]) -> None:
        with self._lock:
            for key in list(filter(is_meant, self._entries)):
                self._remove(key)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._used = 0

    def items(self) -> list[tuple[_K, _V]]:
        with self._lock:
            self._evict()
            return [(key, value) for key, (value, _) in self._entries.items()]

    def _remove(self, key: _K) -> None:
        if entry := self._entries.pop(key, None):
            self._used -= self._cost(entry[0])

    def _evict(self) -> float:
        now = self._clock()
        while self._entries and (self._used > self._capacity or now - self._oldest > self.max_idle):
            key = next(iter(self._entries))
            self._oldest = self._entries[key][1]
            if self._used > self._capacity or now - self._oldest > self.max_idle:
                self._remove(key)
        return now
