"""A client's request, once it has been routed and let in."""

from dataclasses import dataclass
from time import perf_counter

import httpx
from starlette.types import Scope

from proxy.errors import ProxyError
from proxy.telemetry.outcome import Outcome
from proxy.upstream.address import has_dot_segment
from proxy.upstream.headers import Headers, end_to_end, without
from proxy.upstream.reply import Reply
from proxy.upstream.upstream import Upstream

from .services import Services


@dataclass(frozen=True, slots=True)
class Incoming:
    upstream: Upstream
    method: str
    path: bytes  # raw, without the upstream's name
    query: bytes
    headers: Headers  # as they came
    forwarded: Headers  # those that may go on

    @classmethod
    def admit(cls, services: Services, scope: Scope, outcome: Outcome) -> "Incoming":
        headers, raw_path = scope["headers"], scope["raw_path"]
        upstream, path = services.upstreams.route(raw_path)
        outcome.upstream = upstream.name
        services.guard.check(headers, authorization_is_ours=upstream.holds_key)
        if not raw_path.startswith(b"/") or has_dot_segment(raw_path):
            raise ProxyError("bad_path", "the path must start with '/' and have no '.' or '..' segment")
        services.load.check_room_for_request()
        # We answer Expect ourselves, when the body is first read.
        forwarded = services.guard.without_token(without(end_to_end(headers), (b"expect",)))
        return cls(upstream, scope["method"], path, scope["query_string"], headers, forwarded)

    @property
    def is_chat(self) -> bool:
        return self.method == "POST" and self.path.rstrip(b"/").endswith(b"/chat/completions")

    async def send(self, outcome: Outcome, headers: Headers, body: httpx.AsyncByteStream, image: bool = False) -> Reply:
        started = perf_counter()
        reply = await self.upstream.send(self.method, self.path, self.query, headers, body, image)
        outcome.first_byte_seconds = perf_counter() - started
        outcome.statuses.append(reply.status)
        return reply
