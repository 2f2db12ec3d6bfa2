"""Which certificates are trusted, and what to do about one that is not."""

import os
import ssl
from pathlib import Path

import certifi

# OpenSSL's numbers for its verdicts.
_UNKNOWN_ISSUER = (2, 18, 19, 20, 21)
_ONLY_WHEN_STRICT = range(80, 95)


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
