"""Reading one HTTP/1.1 reply with httptools. There is no I/O here."""

import httptools

from proxy.headers import Headers, first

from .pool import MAX_HEAD_BYTES


class NotHttp(Exception):
    pass


class ReplyParser:
    def __init__(self, method: str) -> None:
        self.status = 0  # until the headers are whole
        self.headers: Headers = []
        self.body: list[bytes] = []  # the reader takes from this
        self.complete = False
        self.keep_alive = False
        self._has_body = method != "HEAD"
        self._head_bytes = 0
        self._parser = httptools.HttpResponseParser(self)
        # Small servers fold headers and get line ends wrong, and agents' own clients put up with it.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def feed(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.keep_alive = False
            if not self.complete:
                raise NotHttp from None
        if not self.status:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                raise NotHttp

    def feed_eof(self) -> None:
        """A clean close ends a reply that has no other way to end."""
        chunked = b"chunked" in first(self.headers, b"transfer-encoding").lower()
        if self.status and not chunked and not first(self.headers, b"content-length"):
            self.complete = True

    def release(self) -> None:
        """Once complete. It and httptools' parser point at each other, which would leave both to the collector."""
        del self._parser

    def on_message_begin(self) -> None:
        self._refuse_more()
        self.headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # else a trailer
            self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status // 100 != 1 or status == 101:
            self.status = status or 999
            self.keep_alive = self._parser.should_keep_alive()
            self.complete = not self._has_body or status in (204, 304)

    def on_body(self, data: bytes) -> None:
        self._refuse_more()
        self.body.append(data)

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)

    def _refuse_more(self) -> None:
        """Bytes behind a reply must never pass for the next caller's."""
        if self.complete:
            raise NotHttp
