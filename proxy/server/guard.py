"""Who may use the proxy. One that holds a key spends money for whoever reaches it."""

import base64
import hmac
from urllib.parse import urlsplit

from starlette.types import Scope

from proxy.errors import ProxyError
from proxy.headers import TOKEN_HEADER, Headers, first
from proxy.upstream.address import is_loopback


class Guard:
    def __init__(self, token: str | None, holds_secret: bool) -> None:
        self._token = (token or "").encode()
        self.local_only = not self._token and holds_secret

    def check(self, scope: Scope, authorization_is_ours: bool) -> None:
        """The client's API key can be the token only where the upstream does not need that key."""
        headers = scope["headers"]
        if self.local_only:
            origin, host = first(headers, b"origin"), first(headers, b"host")
            if (origin and not _is_local(origin)) or not _is_local(b"//" + host):
                raise ProxyError("foreign_origin", "the Origin or Host is not local; set client_token to allow that")
            # Another ASGI server may listen on any address, and a client can write any Host.
            if (peer := scope.get("client")) and not is_loopback(peer[0].removeprefix("::ffff:")):
                raise ProxyError("foreign_origin", "the client is not local; set client_token to allow that")
        elif self._token:
            offered = [first(headers, TOKEN_HEADER)]
            if authorization_is_ours:
                offered += [_secret_in(first(headers, b"authorization")), first(headers, b"x-api-key")]
            if not any(hmac.compare_digest(each, self._token) for each in offered):
                where = "x-chatmend-token" + (" or as the API key" if authorization_is_ours else "")
                raise ProxyError("bad_token", f"send the client token in {where}")

    def without_token(self, headers: Headers) -> Headers:
        """Wherever the client put it, it is never forwarded."""
        return [
            (name, value)
            for name, value in headers
            if name != TOKEN_HEADER and not (self._token and self._token in (value, _secret_in(value)))
        ]


def _secret_in(authorization: bytes) -> bytes:
    scheme, _, secret = authorization.partition(b" ")
    if scheme.lower() == b"basic":  # how a browser sends it to the status page
        try:
            return base64.b64decode(secret).partition(b":")[2]
        except ValueError:
            return b""
    return secret.strip() if scheme.lower() == b"bearer" else b""


def _is_local(url: bytes) -> bool:
    try:
        return is_loopback(urlsplit(url.decode("latin-1")).hostname or "")
    except ValueError:
        return False
