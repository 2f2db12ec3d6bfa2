"""The headers with which a request switches beta features on. Each holds a list of values."""

from collections.abc import Collection

from proxy.headers import Headers
from proxy.rules.parameters import BETA_HEADERS


def betas_in(headers: Headers) -> frozenset[str]:
    return frozenset(each for name, value in headers if name in BETA_HEADERS for each in _values(value))


def without_betas(headers: Headers, gone: Collection[str]) -> Headers:
    """Return the headers without these values. A header that has no other goes with them."""
    edited = []
    for name, value in headers:
        if name not in BETA_HEADERS:
            edited.append((name, value))
        elif kept := [each for each in _values(value) if each not in gone]:
            edited.append((name, ",".join(kept).encode("latin-1")))
    return edited


def _values(header: bytes) -> list[str]:
    return [each.strip() for each in header.decode("latin-1").split(",") if each.strip()]
