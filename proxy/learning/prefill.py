"""Telling when llama-server fails to parse an answer because of the prefill, which it parses with the answer."""

import re
from dataclasses import replace

from proxy import codec
from proxy.apis.api import Api
from proxy.history.content import dig, plain_text
from proxy.rules.roles import trailing_assistant

from .reading import ParsedError

_UNPARSED = re.compile(r"Failed to parse input at pos \d+: (.*)", re.DOTALL)
_MAY_BE_ESCAPED = re.compile(r"""[\s'"`]""")


def with_prefill_doubted(error: ParsedError, request: bytes, api: Api) -> ParsedError:
    """Return the error with a cure for the prefill, if the parser gave up at the prefill.

    The error quotes from where the parser gave up. A broken character in that quotation is the model's own fault.
    """
    if not (unparsed := _UNPARSED.search(error.words)) or "\ufffd" in unparsed[1]:
        return error
    last = api.history.entries(codec.load(request))[-1:]
    prefill = plain_text(dig(*last, "content")) if api.letters(last) == "a" else ""
    start, quoted = (_MAY_BE_ESCAPED.sub("", each) for each in (prefill[:40], unparsed[1][:200]))
    if not (start and quoted.startswith(start)):
        return error
    return replace(error, cures={}, doubtful={trailing_assistant.name: {"refuses_prefill": True}})
