"""One upstream: what to repair for it, and how to send to it."""

from collections.abc import Mapping

import httpx

from proxy import __version__
from proxy.config import Settings, UpstreamSettings
from proxy.errors import ProxyError
from proxy.learning.memory import CureMemory
from proxy.repair.plan import Plan, Switches, make_plan
from proxy.repair.profiles import profile_layers

from .address import Address
from .credentials import ApiKey
from .headers import CREDENTIALS, Headers, first, names_a_secret, without
from .providers import PROVIDERS, provider_at
from .reply import Reply
from .transport import Transport

_PLANS_KEPT = 256


class Upstream:
    def __init__(self, name: str, own: UpstreamSettings, settings: Settings, environment: Mapping[str, str]) -> None:
        named = PROVIDERS.get(own.url)
        self.name = name
        self.settings = own
        self.address = Address.parse(named.url if named and named.url else own.url)
        self.cures = CureMemory()
        provider = named or provider_at(self.address.origin.host)
        self._hosted = bool(provider and provider.domains)
        self._base, user_layers = settings.resolve_profile(own.profile)
        self._user_layers = [*user_layers, own.rules]
        if self._base == "auto" and provider:
            self._base = provider.profile
        self._says_llama = False
        self._plans: dict[tuple[str, str, str], Plan] = {}
        self._fixed = {name.encode(): value.encode() for name, value in own.headers.items()}
        self._key = ApiKey(own, environment) if own.api_key_env or own.api_key_file else None
        key_headers = (*CREDENTIALS, own.api_key_header.encode())
        self.holds_key = self._key is not None or any(name in self._fixed for name in key_headers)
        parameters = [pair.partition(b"=")[0] for pair in self.address.query.split(b"&")]
        self.holds_secret = self.holds_key or any(map(names_a_secret, [*self._fixed, *parameters]))
        self.read_timeout = own.read_timeout or (600 if self._hosted else 1800)
        self.transport = Transport(self.address.origin, own.connect_timeout, self.read_timeout, own.ca_file)

    @property
    def profile(self) -> str:
        """The built-in profile that applies now."""
        if self._base == "auto":
            return "llama-server" if self._says_llama else "generic"
        return self._base

    @property
    def profile_label(self) -> str:
        chosen = self.settings.profile
        return self.profile if chosen == self.profile else f"{self.profile} ({chosen})"

    @property
    def is_llama_server(self) -> bool:
        return self._says_llama or self._base == "llama-server"

    def plan(self, model: str, learned: Switches) -> Plan:
        """A learned cure overrides the profile, and the user overrides both."""
        key = (self.profile, model, repr(learned))
        if (plan := self._plans.get(key)) is None:
            if len(self._plans) >= _PLANS_KEPT:
                self._plans.clear()
            layers = profile_layers(self.profile, model, own_host=self._hosted)
            plan = self._plans[key] = make_plan(*layers, learned, *self._user_layers)
        return plan

    async def send(
        self,
        method: str,
        path: bytes,
        query: bytes,
        headers: Headers,
        body: httpx.AsyncByteStream,
        image: bool = False,
    ) -> Reply:
        target = self.address.target(path, query, strip_v1=self._base == "copilot")
        # With `stream`, httpx adds no header of its own.
        request = httpx.Request(
            method,
            self.address.origin,
            headers=self._headers(headers, image),
            stream=body,
            extensions={"target": target},
        )
        try:
            reply = Reply(await self.transport.handle_async_request(request))
        except httpx.TransportError as error:
            raise self._failure(error) from None
        says_llama = reply.header(b"server") == b"llama.cpp"
        # Something in front of the server may answer other paths itself, so only a chat reply can revoke it.
        if says_llama or (reply.status == 200 and path.endswith(b"/chat/completions")):
            self._says_llama = says_llama
        return reply

    def _headers(self, clients: Headers, image: bool) -> Headers:
        own = {b"host": self.address.origin.netloc, **self._fixed}
        if self._key:
            own.update([self._key.header()])
        replaced = {*own, *(CREDENTIALS if self.holds_key else ())}
        headers = [*own.items(), *without(clients, replaced)]
        if self._base == "copilot":  # agents send these only to Copilot's own host
            if not first(headers, b"editor-version"):
                headers.append((b"editor-version", b"chatmend/" + __version__.encode()))
            if image and not first(headers, b"copilot-vision-request"):
                headers.append((b"copilot-vision-request", b"true"))
        return headers

    def _failure(self, error: httpx.TransportError) -> ProxyError:
        if isinstance(error, httpx.TimeoutException):
            code, verb = "upstream_timeout", "timed out"
        elif isinstance(error, httpx.ConnectError):
            code, verb = "upstream_unreachable", "cannot be reached"
        else:
            code, verb = "upstream_failed", "failed"
        return ProxyError(code, f"the upstream '{self.name}' at {self.address} {verb}: {error}")
