"""Who may use the proxy. One that holds a key spends money for whoever reaches it."""

import base64
import functools
import hmac
import ipaddress
import secrets
from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from starlette.types import Scope

from proxy.errors import ProxyError
from proxy.headers import TOKEN_HEADER, Headers, first, names_a_secret
from proxy.upstream.address import is_loopback

# No web page can have a name under these.
_LOCAL_DOMAINS = (".localhost", ".local", ".internal")
_OF_A_LOGIN = (b"cookie", b"chatgpt-account-id", b"openai-organization", b"openai-project")


class RunToken(NamedTuple):
    """Given only to the command of `chatmend run`, so that nobody else can use the key that is held for it."""

    value: str
    drops_secrets: bool  # any that the command adds of its own accord are for another server


class Guard:
    def __init__(
        self, token: str | None, holds_secret: bool, allowed_hosts: Collection[str], run: RunToken | None = None
    ) -> None:
        self._token = (run.value if run else token or "").encode()
        self._drops_secrets = bool(run and run.drops_secrets)
        self.local_only = not self._token and holds_secret
        self.page_is_open = not token  # to this machine
        self.page_token = token or secrets.token_urlsafe(24)
        self._is_allowed = functools.lru_cache(64)(functools.partial(_is_allowed, allowed_hosts))

    def check_host(self, scope: Scope) -> None:
        """A web page can point its own name at this machine, and we replace the Host that a server would check."""
        hosts = [value for name, value in scope["headers"] if name == b"host"]
        if hosts[1:] or not (hosts or scope["http_version"] == "1.0"):
            raise ProxyError("bad_host", "a request must have exactly one Host header")
        if self._is_allowed(hosts[0] if hosts else b""):
            return
        if self.local_only or _is_on_loopback(scope.get("server")):
            raise ProxyError("foreign_origin", "the Host is not a local name; add it to allowed_hosts to allow that")

    def check(self, scope: Scope, authorization_is_ours: bool) -> None:
        """The client's API key can be the token only where the upstream does not need that key."""
        if self.local_only:
            self._check_origin(scope)
            # Another ASGI server may listen on any address, and a client can write any Host.
            if scope.get("client") and not _is_on_loopback(scope["client"]):
                raise ProxyError("foreign_origin", "the client is not local; set client_token to allow that")
        elif self._token and not _has(self._token, _offered(scope["headers"], authorization_is_ours)):
            where = "x-chatmend-token" + (" or as the API key" if authorization_is_ours else "")
            raise ProxyError("bad_token", f"send the client token in {where}")

    def check_page(self, scope: Scope) -> None:
        if self.local_only:
            self._check_origin(scope)
        in_address = parse_qs(scope["query_string"]).get(b"token", [])
        if _has(self.page_token.encode(), [*_offered(scope["headers"], True), *in_address]):
            return
        if not self.page_is_open:
            raise ProxyError("bad_token", "send the client token in x-chatmend-token or as the API key")
        if _is_from_afar(scope):
            raise ProxyError("bad_token", "from another machine, this needs the token that is in the proxy's log")

    def without_token(self, headers: Headers) -> Headers:
        """Wherever the client put it, it is never forwarded."""
        return [
            (name, value)
            for name, value in headers
            if name != TOKEN_HEADER and not (self._token and self._token in (value, _secret_in(value)))
            if not (self._drops_secrets and (names_a_secret(name) or name in _OF_A_LOGIN))
        ]

    def _check_origin(self, scope: Scope) -> None:
        if (origin := first(scope["headers"], b"origin")) and not is_loopback(_host_of(origin)):
            raise ProxyError("foreign_origin", "the Origin is not local; set client_token to allow that")


def _offered(headers: Headers, as_key_too: bool) -> list[bytes]:
    as_key = [_secret_in(first(headers, b"authorization")), first(headers, b"x-api-key")] if as_key_too else []
    return [first(headers, TOKEN_HEADER), *as_key]


def _has(token: bytes, offered: list[bytes]) -> bool:
    return any(hmac.compare_digest(each, token) for each in offered)


def _secret_in(authorization: bytes) -> bytes:
    scheme, _, secret = authorization.partition(b" ")
    if scheme.lower() == b"basic":  # how a browser sends it to the status page
        try:
            return base64.b64decode(secret).partition(b":")[2]
        except ValueError:
            return b""
    return secret.strip() if scheme.lower() == b"bearer" else b""


def _is_allowed(allowed_hosts: Collection[str], header: bytes) -> bool:
    host = _host_of(b"//" + header).removesuffix(".")
    if _is_address(host) or (host and "." not in host) or not header:
        return True
    domains = (*_LOCAL_DOMAINS, *(each[1:] for each in allowed_hosts if each.startswith("*.")))
    return host in allowed_hosts or host.endswith(domains)


def _is_from_afar(scope: Scope) -> bool:
    """A reverse proxy on this machine says so when it passes on another's request."""
    peer = scope.get("client")
    is_passed_on = any(first(scope["headers"], name) for name in (b"x-forwarded-for", b"forwarded", b"x-real-ip"))
    return is_passed_on or bool(peer and _is_address(peer[0]) and not _is_on_loopback(peer))


def _is_on_loopback(address: tuple[str, int] | None) -> bool:
    return bool(address and is_loopback(address[0].removeprefix("::ffff:")))


def _is_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return False


def _host_of(url: bytes) -> str:
    try:
        return urlsplit(url.decode("latin-1")).hostname or ""
    except ValueError:
        return ""
