"""One upstream: what to repair for it, and how to send to it."""

import asyncio
from collections.abc import Callable, Mapping
from math import inf
from time import monotonic
from urllib.parse import unquote

import httpx

from proxy.apis import APIS
from proxy.config import UpstreamSettings
from proxy.errors import ProxyError
from proxy.headers import CREDENTIALS, Headers, first, names_a_secret, replaced, without
from proxy.learning.memory import CureMemory
from proxy.lru import Lru
from proxy.repair.plan import make_plan
from proxy.repair.profiles import profile_layers
from proxy.replies.rules import REPLY_RULES
from proxy.reply import Reply
from proxy.rules.rule import Overrides, Plan

from .address import Address, is_nearby
from .client import LAST_REQUEST, Client
from .credentials import ApiKey
from .failures import why_no_connection
from .providers import ANY_PROVIDER, BY_FRONT_PAGE, BY_SERVER_HEADER, PROVIDERS, USER_AGENT, Provider, provider_at
from .proxied import proxy_for

_PLANS_KEPT = 256
_SHORTEST_KEY = 7  # A shorter one is a placeholder, and may be an ordinary word.
_IDENTIFY_SECONDS, _IDENTITY_LASTS = 2, 600
_MAX_ANSWER_BYTES = 16 * 1024 * 1024


class Upstream:
    """`profile` is a built-in profile's name or "auto", and the user's layers over it."""

    def __init__(
        self, name: str, own: UpstreamSettings, profile: tuple[str, list[Overrides]], environment: Mapping[str, str]
    ) -> None:
        named = PROVIDERS.get(own.url.lower())
        self.name = name
        self.settings = own
        urls = (named.url, named.older_url) if named and named.url else (own.url,)
        self.addresses = [Address.parse(url) for url in urls if url]
        listening = (each for each in self.addresses if self.addresses[1:] and not why_no_connection(each.origin, 1))
        self.address = next(listening, self.addresses[0])
        self.cures = {api: CureMemory() for api in APIS}  # what one API needs can harm another
        self.known = known = named or provider_at(self.address.origin.host)
        self._hosted = bool(known and known.domains)
        self._api_bases = _api_bases(known, self.address) if known and known.domains else {}
        is_for_messages = self.address.base.removesuffix(b"/v1").endswith(b"/anthropic")
        self._base = (
            ((is_for_messages and known.messages_profile) or known.profile)
            if known and profile[0] == "auto"
            else profile[0]
        )
        self._user_layers = [*profile[1], own.rules]
        self.renews_ids = own.unique_call_ids and own.mode == "repair"
        self.mends = own.mend_replies and own.mode == "repair"
        chosen = {name: on for layer in self._user_layers for name, on in layer.items()}
        self.forbidden = frozenset(name for name, on in chosen.items() if on is False)
        offered = REPLY_RULES if self.mends or own.watch_replies else ()
        self.reply_rules = frozenset(name for name in offered if chosen.get(name, True))
        self._configured = known or PROVIDERS.get(self._base, ANY_PROVIDER)
        self.announced = b""  # the `Server` header by which it has given itself away, if any
        self.on_announced: Callable[[], None] | None = None
        self._has_answered = False
        may_be_local = self.address.origin.scheme == "http" and self.address.base in (b"", b"/v1")
        self._identify_at = 0 if may_be_local and self._base == "auto" else inf
        self._identify_wait = _IDENTIFY_SECONDS  # after a failure
        self._identifying = asyncio.Lock()
        self._plans: Lru[tuple[str, str, str, str], Plan] = Lru(_PLANS_KEPT)
        self._fixed = {name.encode(): value.encode() for name, value in own.headers.items()}
        self._key = ApiKey(own, environment) if own.api_key_env or own.api_key_file else None
        key_headers = (*CREDENTIALS, own.api_key_header.encode())
        self.holds_key = self._key is not None or any(name in self._fixed for name in key_headers)
        parameters = [pair.partition(b"=")[0] for pair in self.address.query.split(b"&")]
        self.holds_secret = self.holds_key or any(map(names_a_secret, [*self._fixed, *parameters]))
        self.is_local = is_nearby(self.address.origin.host)
        self.read_timeout = own.read_timeout or (600 if self._hosted else 1800)
        timeout = httpx.Timeout(self.read_timeout, connect=own.connect_timeout)
        self._clients = {each: Client(each.origin, timeout, own.ca_file, _ends_connection) for each in self.addresses}

    @property
    def provider(self) -> Provider:
        """Who answers: as its `Server` header says, or else as its address does, or else its profile."""
        return BY_SERVER_HEADER.get(self.announced, self._configured)

    @property
    def profile(self) -> str:
        """The built-in profile that applies now."""
        return self.provider.profile if self._base == "auto" else self._base

    @property
    def profile_label(self) -> str:
        chosen = self.settings.profile
        return self.profile if chosen.lower() == self.profile else f"{self.profile} ({chosen})"

    @property
    def is_to_identify(self) -> bool:
        return self._identify_at <= monotonic()

    async def identify(self) -> None:
        """Ask for the front page. A local server may drop content without an error, even from the first request."""
        async with self._identifying:
            if not self.is_to_identify:
                return
            headers = [(b"user-agent", USER_AGENT), LAST_REQUEST]
            try:
                status, page = await self.ask("GET", b"/", b"", headers, b"", _IDENTIFY_SECONDS)
            except ProxyError as error:
                if error.code == "upstream_unreachable":
                    return
                status = 500
            if status >= 500:  # which may pass
                self._identify_at, self._identify_wait = monotonic() + self._identify_wait, 2 * self._identify_wait
                return
            self._configured = BY_FRONT_PAGE.get(page, ANY_PROVIDER)
            # No reply would show that another server has taken its place.
            self._identify_at = monotonic() + _IDENTITY_LASTS if page in BY_FRONT_PAGE else inf

    def why_down(self) -> str | None:
        """It tries a connection, and sends nothing. That would say nothing about a route through an outgoing proxy."""
        origin = self.address.origin
        return None if proxy_for(origin) else why_no_connection(origin, self.settings.connect_timeout)

    def plan(self, api: str, model: str, learned: Overrides) -> Plan:
        """A learned cure overrides the profile, and the user overrides both."""
        key = (self.profile, api, model, repr(learned))
        if (plan := self._plans.get(key)) is None:
            layers = profile_layers(self.profile, model, own_host=self._hosted, api=api)
            self._plans.put(key, plan := make_plan(*layers, learned, *self._user_layers, mends_replies=self.mends))
        return plan

    def target(self, path: bytes, query: bytes) -> bytes:
        return self.address.target(path, query, strip_v1=self._configured.strips_v1, api_bases=self._api_bases)

    async def send(
        self,
        method: str,
        path: bytes,
        query: bytes,
        headers: Headers,
        body: bytes | httpx.AsyncByteStream,
        *,
        to_model: bool = False,
        image: bool = False,
    ) -> Reply:
        for address in (order := sorted(self.addresses, key=lambda each: each is not self.address)):
            try:
                reply = await self._clients[address].send(
                    method, self.target(path, query), self._headers(address, headers, image), body
                )
            except httpx.TransportError as error:
                if address is order[-1] or not isinstance(error, httpx.ConnectError):
                    raise self._failure(error) from None
            else:
                self.address = address
                break
        announced = server if (server := reply.header(b"server")) in BY_SERVER_HEADER else b""
        # Something in front of the server may answer other paths itself, so only the model's reply can revoke it.
        if announced or (to_model and reply.status == 200):
            is_news, self.announced, self._has_answered = announced != self.announced, announced, True
            if is_news and self.on_announced:
                self.on_announced()
        return reply

    async def ask(
        self, method: str, path: bytes, query: bytes, headers: Headers, body: bytes, seconds: float
    ) -> tuple[int, bytes]:
        """The status and the body of the reply to a request of our own, which does not run the model."""
        sized = replaced(headers, b"content-length", b"%d" % len(body)) if body else headers
        try:
            async with asyncio.timeout(seconds):
                reply = await self.send(method, path, query, sized, body)
                await reply.drain(_MAX_ANSWER_BYTES)
        except TimeoutError:
            raise self._failure(httpx.ReadTimeout(f"no answer within {seconds:g} s")) from None
        return reply.status, bytes(reply.held)

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    def recall_announced(self, server: bytes) -> bool:
        """Take what another process saw, until the upstream has answered this one. True if that changes anything."""
        if is_news := server in BY_SERVER_HEADER and server != self.announced and not self._has_answered:
            self.announced = server
        return is_news

    def without_keys(self, text: str, headers: Headers, query: bytes) -> str:
        """Return the text without any credential that a request with these headers and this query was sent with."""
        parameters = (pair.partition(b"=")[::2] for pair in (*query.split(b"&"), *self.address.query.split(b"&")))
        secrets = [
            value for name, value in (*headers, *self._fixed.items(), *parameters) if names_a_secret(name.lower())
        ]
        secrets += [self._key.header()[1]] if self._key else []
        for secret in sorted({each.decode("latin-1").rpartition(" ")[2] for each in secrets}, key=len, reverse=True):
            for spelt in {secret, unquote(secret), secret.replace("/", "\\/")} if len(secret) >= _SHORTEST_KEY else ():
                text = text.replace(spelt, "[key]")
        return text

    def _headers(self, address: Address, clients: Headers, image: bool) -> Headers:
        own = {b"host": address.origin.netloc, **self._fixed}
        if self._key:
            own.update([self._key.header()])
        ours = {*own, *(CREDENTIALS if self.holds_key else ())}
        headers = [*own.items(), *without(clients, ours)]
        defaults = self._configured.default_headers + (self._configured.image_headers if image else ())
        return headers + [pair for pair in defaults if not first(headers, pair[0])]

    def _failure(self, error: httpx.TransportError) -> ProxyError:
        if isinstance(error, httpx.TimeoutException):
            code, verb = "upstream_timeout", "timed out"
        elif isinstance(error, httpx.ConnectError):
            code, verb = "upstream_unreachable", "cannot be reached"
        else:
            code, verb = "upstream_failed", "failed"
        return ProxyError(code, f"the upstream '{self.name}' at {self.address} {verb}: {error}")


def _api_bases(provider: Provider, address: Address) -> Mapping[bytes, bytes]:
    """Where a hosted provider serves each API, if the URL is a usual one or the one that Claude Code is given."""
    usual = Address.parse(provider.url).base if provider.url else b""
    if address.base in (b"", usual, *provider.other_bases):
        return provider.api_bases
    base = provider.api_bases.get(b"/v1/messages", usual)
    return {b"/v1/messages": base} if address.base + b"/v1" == base else {}


def _ends_connection(headers: Headers) -> bool:
    provider = BY_SERVER_HEADER.get(first(headers, b"server"), ANY_PROVIDER)
    return provider.closes_after_stream and not first(headers, b"content-length")
