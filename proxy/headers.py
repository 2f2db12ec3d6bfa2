"""Header lists, kept as raw pairs so that order and repeats survive."""

import re
from collections.abc import Collection

Headers = list[tuple[bytes, bytes]]

CREDENTIALS = (b"authorization", b"api-key", b"x-api-key", b"x-goog-api-key")
TOKEN_HEADER = b"x-chatmend-token"
_SECRET_NAME = re.compile(rb"(?<!idempotency-)key|token|secret|auth|password|credential", re.IGNORECASE)
_HOP_BY_HOP = frozenset(
    (
        *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
        *(b"te", b"trailer", b"transfer-encoding", b"upgrade"),
    )
)


def first(headers: Headers, name: bytes) -> bytes:
    """Names must be in lower case. A missing header reads as empty."""
    for key, value in headers:
        if key == name:
            return value
    return b""


def without(headers: Headers, names: Collection[bytes]) -> Headers:
    return [pair for pair in headers if pair[0] not in names]


def replaced(headers: Headers, name: bytes, value: bytes) -> Headers:
    return [*without(headers, (name,)), (name, value)]


def end_to_end(headers: Headers) -> Headers:
    named = [t.strip() for key, value in headers if key == b"connection" for t in value.lower().split(b",")]
    return without(headers, _HOP_BY_HOP.union(named) if named else _HOP_BY_HOP)


def names_a_secret(name: bytes) -> bool:
    """Gateways invent their own names for a credential, in headers and in the query."""
    return bool(_SECRET_NAME.search(name))
