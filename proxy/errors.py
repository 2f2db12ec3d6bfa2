"""The errors that chatmend itself answers with, in OpenAI's shape, and words for any error."""

import difflib
import traceback
from collections.abc import Iterable
from pathlib import PurePath

import orjson

_MAX_NAMED = 8
STATUS_BY_CODE = {
    "bad_path": 400,
    "bad_host": 400,
    "too_deep": 400,
    "runaway_loop": 400,
    "bad_token": 401,
    "foreign_origin": 403,
    "not_found": 404,
    "upload_timeout": 408,
    "body_too_large": 413,
    "too_many_messages": 413,
    "no_websocket": 426,
    "internal_error": 500,
    "upstream_unreachable": 502,
    "upstream_failed": 502,
    "too_many_requests": 503,
    "buffers_full": 503,
    "store_unavailable": 503,
    "upstream_timeout": 504,
}


class ProxyError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.status = STATUS_BY_CODE[code]
        self.message = message

    def body(self) -> bytes:
        return orjson.dumps({"error": self.fields("server_error" if self.status >= 500 else "invalid_request_error")})

    def fields(self, kind: str) -> dict[str, str | None]:
        return {"message": f"chatmend: {self.message}", "type": kind, "param": None, "code": f"chatmend_{self.code}"}


def where_raised(error: BaseException) -> str:
    """An exception's own text may quote the request, so only its type and place are given."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    return f"{type(error).__name__} at " + " > ".join(f"{PurePath(f.filename).name}:{f.lineno}" for f in frames)


def unknown(what: str, given: object, known: Iterable[str]) -> str:
    """An error message that names the nearest right value."""
    names = list(known)
    if close := difflib.get_close_matches(str(given), names, n=1, cutoff=0.5):
        return f"unknown {what} {given!r}; did you mean {close[0]!r}?"
    return f"unknown {what} {given!r}; " + (f"choose from {', '.join(names)}" if names else "there are none")


def listing(names: list[str]) -> str:
    """For an error message, which should stay one line."""
    return ", ".join(names[:_MAX_NAMED]) + ", ..." * (len(names) > _MAX_NAMED)
