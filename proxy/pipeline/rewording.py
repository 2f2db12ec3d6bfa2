"""Giving a client "too long" in the form that every agent knows, so that those who can compact do.

Codex goes by the code alone. Claude Code, opencode, pi, Hermes and the others go by the message's first words.
"""

import re
from collections.abc import AsyncIterator

from proxy import codec
from proxy.apis.api import Api
from proxy.codec import Json
from proxy.headers import without
from proxy.history.content import dig, text_of
from proxy.learning.reading import ParsedError
from proxy.reply import Reply

CODE, OPENING = "context_length_exceeded", "prompt is too long"
_KNOWN_BESIDE_THE_CODE = re.compile(r"exceeds the context window|maximum context length is")
_DESCRIBE_THE_BODY = (b"content-type", b"content-length", b"content-encoding", b"content-md5", b"digest", b"etag")
_MAX_WORDS = 4000


def is_known_to_agents(body: str, api: Api) -> bool:
    """Return whether the error has the form of this API's own maker, which its agents know already."""
    error = dig(codec.object_in(body.encode()), "error")
    message = text_of(dig(error, "message"))
    if api.has_error_codes:
        return dig(error, "code") == CODE and bool(_KNOWN_BESIDE_THE_CODE.search(message))
    return message.startswith(OPENING)


def reworded(reply: Reply, body: str, error: ParsedError, api: Api, remark: str) -> Reply:
    """Return a 400 in that form. The upstream's words follow ours, and its fields stay."""
    given = codec.object_in(body.encode(), exactly=True)
    own: Json = given["error"] if isinstance(given.get("error"), dict) else {}
    words = text_of(own.get("message")) or text_of(given.get("error")) or text_of(given.get("message")) or error.words
    excess = error.excess
    numbers = f": {excess.total} tokens > {excess.limit} maximum" if excess.total else ""
    message = " ".join(filter(None, (f"{OPENING}{numbers}.", words[:_MAX_WORDS].strip(), remark)))
    replaced = {"upstream_code": own["code"]} if own.get("code") not in (None, CODE) else {}
    fields = {"type": "invalid_request_error", **own, "message": message, "code": CODE, **replaced}
    data = codec.encode(api.error_envelope({**given, "error": fields}))
    described = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(data))]
    return Reply(400, [*without(reply.headers, _DESCRIBE_THE_BODY), *described], _at_once(data), reply.close)


async def _at_once(data: bytes) -> AsyncIterator[bytes]:
    yield data
