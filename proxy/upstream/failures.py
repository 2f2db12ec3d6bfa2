"""Words for a failed request, the same on either kind of connection. Libraries' own can quote the URL's query."""

import os
import socket
import ssl
from typing import TypeVar

import httpx

from .tls import Tls

NO_REPLY = "it closed the connection without a reply"
_E = TypeVar("_E", bound=BaseException)


def no_connection(seconds: float) -> httpx.ConnectTimeout:
    return httpx.ConnectTimeout(f"no connection within {seconds:g} s (connect_timeout)")


def silence(seconds: float) -> httpx.ReadTimeout:
    return httpx.ReadTimeout(f"silent for {seconds:g} s (read_timeout)")


def why_unreachable(error: BaseException, tls: Tls | None) -> str:
    if tls and (refused := cause(error, ssl.SSLCertVerificationError)):
        return tls.explain(refused)
    if cause(error, ssl.SSLError):
        return "the TLS handshake failed"
    if cause(error, socket.gaierror):
        return "the host name was not found"
    numbered = cause(error, OSError)
    return os.strerror(numbered.errno).lower() if numbered and numbered.errno else "the connection failed"


def why_no_connection(origin: httpx.URL, seconds: float) -> str | None:
    """Tries one, and waits for it."""
    port = origin.port or (443 if origin.scheme == "https" else 80)
    try:
        socket.create_connection((origin.raw_host.decode(), port), seconds).close()
    except (OSError, UnicodeError) as error:
        return "no answer" if isinstance(error, TimeoutError) else why_unreachable(error, None)
    return None


def cause(error: BaseException, kind: type[_E]) -> _E | None:
    """The innermost error of this kind among those that led to `error`."""
    inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
    return (cause(inner, kind) if inner else None) or (error if isinstance(error, kind) else None)
