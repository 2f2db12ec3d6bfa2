"""How much the proxy takes on at once."""

from proxy.errors import ProxyError


class Load:
    def __init__(self, max_in_flight: int, max_buffered: int) -> None:
        self._max_in_flight = max_in_flight
        self._max_buffered = max_buffered
        self.in_flight = 0
        self.buffered = 0
        self.ready = True
        self.accepting = True

    def check_room_for_request(self) -> None:
        if not self.accepting:
            raise ProxyError("shutting_down", "the proxy is shutting down")
        if self.in_flight >= self._max_in_flight:
            raise ProxyError("too_many_requests", f"{self.in_flight} requests are in flight already (max_in_flight)")

    def check_room_for_bytes(self, size: int) -> None:
        limit = self._max_buffered
        if self.buffered + size > limit:
            raise ProxyError("buffers_full", f"requests would hold more than {limit:d} bytes (max_buffered_bytes)")


class Allowance:
    """One request's share of the buffered bytes."""

    def __init__(self, load: Load) -> None:
        self._load = load
        self._size = 0

    def check_room(self, size: int) -> None:
        self._load.check_room_for_bytes(size)

    def take(self, size: int) -> None:
        self.check_room(size)
        self.add(size)

    def add(self, size: int) -> None:
        """For bytes that exist already, where refusing would save nothing."""
        self._size += size
        self._load.buffered += size

    def release(self) -> None:
        self.add(-self._size)
