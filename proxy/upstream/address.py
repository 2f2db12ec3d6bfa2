"""Where a client's path goes on the upstream."""

import ipaddress
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

import httpx


@dataclass(frozen=True, eq=False)
class Address:
    origin: httpx.URL
    base: bytes  # the URL's path, without a final slash
    query: bytes

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Raises ValueError with a message that quotes nothing, because a URL can hold a secret."""
        try:
            url = httpx.URL(text)
        except httpx.InvalidURL:
            raise ValueError("the URL cannot be read") from None
        if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
            raise ValueError("the URL must be http:// or https://, a host and perhaps a port and path")
        if url.userinfo:
            raise ValueError("the URL holds a password; use api_key_env, api_key_file or headers")
        path, _, query = url.raw_path.partition(b"?")
        if path.rstrip(b"/").endswith(b"/chat/completions"):
            raise ValueError("give the base URL, without /chat/completions")
        return cls(url.copy_with(raw_path=b"", fragment=None), path.rstrip(b"/"), query)

    def __str__(self) -> str:
        return f"{self.origin.scheme}://{self.origin.netloc.decode()}{self.base.decode()}"

    def target(
        self, path: bytes, query: bytes, *, strip_v1: bool = False, api_bases: Mapping[bytes, bytes] = {}
    ) -> bytes:
        """The client's /v1 stands for the URL's path. Other paths start where that path's own /v1 would."""
        if own := [base for prefix, base in api_bases.items() if _is_under(path, prefix)]:
            path = own[0] + path.removeprefix(b"/v1")
        elif not _is_under(path, b"/v1"):
            path = self.base.removesuffix(b"/v1") + path
        elif self.base or (strip_v1 and not _is_under(path, b"/v1/messages")):
            path = self.base + path.removeprefix(b"/v1")
        query = b"&".join(filter(None, (self.query, query)))
        return (path or b"/") + (b"?" + query if query else b"")


def has_dot_segment(path: bytes) -> bool:
    """In any spelling that a server behind us might collapse."""
    segments = re.split(rb"[/\\]", unquote_to_bytes(path)) if b"." in path or b"%" in path else []
    return any(segment.partition(b";")[0] in (b".", b"..") for segment in segments)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_this_machine(host: str) -> bool:
    """Return whether a connection to this host stays on loopback, in any spelling that the system takes."""
    name = host.lower().removesuffix(".").removeprefix("::ffff:")
    with suppress(OSError, ValueError):
        name = socket.inet_ntoa(socket.inet_aton(name))  # This spells out forms such as 127.1.
    return is_loopback(name) or name in ("0.0.0.0", "::") or name.endswith(".localhost")


def is_nearby(host: str) -> bool:
    """Return whether the host is this machine, or on a network of the user's own."""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".localhost", ".local", ".internal", ".lan", ".home.arpa"))


def _is_under(path: bytes, prefix: bytes) -> bool:
    return path == prefix or path.startswith(prefix + b"/")
