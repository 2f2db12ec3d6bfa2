"""Certificates, and saying why a connection failed in words that quote nothing from the request."""

import os
import socket
import ssl
from pathlib import Path
from typing import TypeVar

import certifi
import httpx

# OpenSSL's numbers for its verdicts.
_UNKNOWN_ISSUER = (2, 18, 19, 20, 21)
_ONLY_WHEN_STRICT = range(80, 95)
_E = TypeVar("_E", bound=BaseException)


class NoReply(httpx.ReadError):
    def __init__(self) -> None:
        super().__init__("it closed the connection without a reply")


class Tls:
    """Raises ValueError if `ca_file` cannot be read."""

    def __init__(self, ca_file: Path | None) -> None:
        self._ca_file = ca_file
        self.context = ssl.create_default_context()
        if "SSL_CERT_FILE" not in os.environ:
            self.context.load_verify_locations(certifi.where())  # some Pythons come without a system store
        try:
            if ca_file:
                self.context.load_verify_locations(ca_file)
        except OSError as error:
            reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise ValueError(f"ca_file {ca_file}: {reason}") from None

    def explain(self, error: ssl.SSLCertVerificationError) -> str:
        refused = f"its certificate was refused ({error.verify_message})"
        if error.verify_code in _ONLY_WHEN_STRICT and self.context.verify_flags & ssl.VERIFY_X509_STRICT:
            return (
                f"{refused} by the strict checking of Python 3.13 and later; "
                "issue the CA and the certificate again with that put right"
            )
        if error.verify_code in _UNKNOWN_ISSUER:
            advice = "no CA in ca_file signed it" if self._ca_file else "for a private CA, set ca_file"
            return f"{refused}; {advice}"
        return refused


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
