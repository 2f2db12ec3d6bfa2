"""A client's request, once it has been routed and let in."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from starlette.types import Scope

from proxy.errors import ProxyError
from proxy.headers import Headers, end_to_end, without
from proxy.telemetry.identity import caller_id
from proxy.upstream.address import has_dot_segment
from proxy.upstream.upstream import Upstream

from .guard import Guard


@dataclass(frozen=True)
class Incoming:
    upstream: Upstream
    method: str
    path: bytes  # raw, without the upstream's name
    query: bytes
    headers: Headers  # as they came
    forwarded: Headers  # those that may go on

    @cached_property
    def caller(self) -> bytes:
        """The same for all requests with these credentials to this upstream."""
        key_header = self.upstream.settings.api_key_header.encode()
        return self.upstream.name.encode() + caller_id(self.headers, self.query, key_header)

    @classmethod
    def admit(cls, scope: Scope, upstream: Upstream, path: bytes, guard: Guard) -> Self:
        guard.check(scope, authorization_is_ours=upstream.holds_key)
        headers, query = scope["headers"], scope["query_string"]
        if not path.startswith(b"/") or has_dot_segment(path):
            raise ProxyError("bad_path", "the path must start with '/' and have no '.' or '..' segment")
        # We answer Expect ourselves, when the body is first read.
        forwarded = guard.without_token(without(end_to_end(headers), (b"expect",)))
        return cls(upstream, scope["method"], path, query, headers, forwarded)
