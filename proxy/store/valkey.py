"""A store in Valkey or Redis, for replicas."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from proxy.config import ConfigError

from .backend import ENTRY_OVERHEAD, FORMAT, WAIT_SECONDS, Bounds, Key, Kind

_TOTAL = b"total"  # a field beside the entries; their keys are longer

# One step for the server, so that replicas cannot spoil the total. An empty value stands for none.
_PUT = f"""
local values, ages = KEYS[1], KEYS[2]
local max_bytes, max_age, needs_room = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3] == '1'
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
if redis.call('EXISTS', values, ages) == 1 then redis.call('DEL', values, ages) end  -- the server evicted the other
local total = tonumber(redis.call('HGET', values, 'total') or 0)
-- The server's `maxmemory` can stop only a script's first write.
if needs_room then redis.call('HSET', values, 'total', total) end
local function remove(key)
  if redis.call('ZREM', ages, key) == 1 then
    total = total - redis.call('HSTRLEN', values, key) - {ENTRY_OVERHEAD}
    redis.call('HDEL', values, key)
  end
end
for place = 4, #ARGV, 2 do
  local key, value = ARGV[place], ARGV[place + 1]
  remove(key)
  if value ~= '' then
    redis.call('HSET', values, key, value)
    redis.call('ZADD', ages, now + place / 1e6, key)
    total = total + #value + {ENTRY_OVERHEAD}
  end
end
while true do
  local oldest = redis.call('ZRANGE', ages, 0, 0, 'WITHSCORES')
  if not oldest[1] then return redis.call('DEL', values) end
  if total <= max_bytes and tonumber(oldest[2]) >= now - max_age then break end
  remove(oldest[1])
end
redis.call('HSET', values, 'total', total)
if #ARGV > 3 then
  redis.call('PEXPIRE', values, math.ceil(max_age * 1000))
  redis.call('PEXPIRE', ages, math.ceil(max_age * 1000))
end
"""


class ValkeyBackend:
    """Raises ConfigError if the URL cannot be read. It connects when it is first used."""

    def __init__(self, url: str, bounds: Mapping[Kind, Bounds]) -> None:
        self._bounds = bounds
        try:
            parts = urlsplit(url)
            if not parts.hostname or "@" in parts.path + parts.query + parts.fragment:
                raise ValueError
            self.label = f"{parts.scheme}://{parts.hostname}:{parts.port or 6379}{parts.path}"
            self._client: Any = redis.Redis.from_url(
                url,
                socket_timeout=WAIT_SECONDS,
                socket_connect_timeout=WAIT_SECONDS,
                retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),  # for a connection that had gone stale
            )
        except ValueError:  # whose text may quote the password
            raise ConfigError(
                "store: the URL must be like redis://:PASSWORD@HOST:PORT/0, with the password percent-encoded"
            ) from None
        try:
            self._client.connection_pool.make_connection()  # which does not connect
        except TypeError:
            raise ConfigError(
                "store: the URL has an option behind its ? that the redis package does not know"
            ) from None

    def get(self, keys: Sequence[Key]) -> list[bytes | None]:
        by_kind = {kind: [key for own, key in keys if own == kind] for kind in {kind for kind, _ in keys}}
        batch = self._client.pipeline(transaction=False)
        for kind, own in by_kind.items():
            batch.hmget(_names(kind)[0], own)
        found = {kind: iter(values) for kind, values in zip(by_kind, batch.execute(), strict=True)}
        return [next(found[kind]) for kind, _ in keys]

    def put(self, entries: Mapping[Key, bytes | None]) -> None:
        batch = self._client.pipeline(transaction=False)
        for kind, bounds in self._bounds.items():
            own = {key: bounds.admit(value) or b"" for (each, key), value in entries.items() if each == kind}
            if own or not entries:
                needs_room = kind != "marks" and any(own.values())  # forgetting must work on a full server
                limits = bounds.max_bytes, min(bounds.max_age, 2**31), int(needs_room)
                batch.eval(_PUT, 2, *_names(kind), *limits, *chain(*own.items()))
        batch.execute()

    def items(self, kind: Kind) -> list[tuple[bytes, bytes]]:
        return [pair for pair in self._client.hscan_iter(_names(kind)[0], count=500) if pair[0] != _TOTAL]

    def used(self, kind: Kind) -> int:
        return int(self._client.hget(_names(kind)[0], _TOTAL) or 0)

    def clear(self, kind: Kind) -> None:
        self._client.delete(*_names(kind))

    def close(self) -> None:
        self._client.close()


def _names(kind: Kind) -> tuple[str, str]:
    """The format is in the name, so that releases with different ones can share a server."""
    return f"chatmend:{FORMAT}:{kind}", f"chatmend:{FORMAT}:{kind}:written"
