"""Who may use the proxy. One that holds a key spends money for whoever reaches it."""

import base64
import hmac
from urllib.parse import urlsplit

from proxy.config import ConfigError, Settings
from proxy.errors import ProxyError
from proxy.upstream.address import is_loopback
from proxy.upstream.headers import TOKEN_HEADER, Headers, first
from proxy.upstream.routing import Upstreams


class Guard:
    def __init__(self, settings: Settings, upstreams: Upstreams) -> None:
        self._token = (settings.client_token or "").encode()
        self._local_only = not self._token and any(each.holds_secret for each in upstreams.by_name.values())
        if self._local_only and not is_loopback(settings.host):
            raise ConfigError(f"client_token: it must be set to hold an API key and listen on {settings.host}")

    def check(self, headers: Headers, authorization_is_ours: bool) -> None:
        """`Authorization` can carry the token only where it does not have to carry the upstream's key."""
        if self._local_only:
            origin, host = first(headers, b"origin"), first(headers, b"host")
            if (origin and not _is_local(origin)) or not _is_local(b"//" + host):
                raise ProxyError("foreign_origin", "the Origin or Host is not local; set client_token to allow that")
        elif self._token:
            offered = [first(headers, TOKEN_HEADER)]
            if authorization_is_ours:
                offered.append(_secret_in(first(headers, b"authorization")))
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
