"""What an upstream's error says."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from proxy.repair.plan import Switches

from .dead_ends import dead_end
from .recognise import cures_in, switches_of
from .texts import Sent, gist, words_of
from .unrelated import Unrelated, unrelated_kind

_MAX_PASTED_ERRORS = 2


@dataclass(frozen=True, slots=True)
class Reading:
    status: int
    words: str = field(repr=False)
    cures: Switches = field(default_factory=dict)  # that its own words point to
    # Those of words that are in the request too. Users paste the errors that they get, so it may be no quotation.
    doubtful: Switches = field(default_factory=dict)
    is_specific: bool = False  # its words name one cause
    unrelated: Unrelated | None = None
    advice: str | None = None  # for the user, should no repair help
    is_hopeless: bool = False

    @property
    def gist(self) -> str:
        return gist(self.words)


def read(
    status: int, body: str, request: bytes, parameters: Iterable[str], api: str = "chat", features: Collection[str] = ()
) -> Reading:
    """`parameters` are the request's top-level keys, and `features` those of `dead_ends` that it has."""
    words = words_of(body)
    end = dead_end(words, features) if api != "chat" else None
    if end and end.is_certain:
        return Reading(status, words, advice=end.advice, is_hopeless=True)
    reading = _read(status, words, Sent(request), parameters, api)
    return replace(reading, advice=end.advice) if end else reading


def _read(status: int, words: str, sent: Sent, parameters: Iterable[str], api: str) -> Reading:
    found = cures_in(words, api)
    own, quoted = [each for each in found if each.words not in sent], [each for each in found if each.words in sent]
    kind = unrelated_kind(status, words, sent, parameters)
    if kind == "parameter":  # "property 'store' is unsupported" reads the same for one as for a message's key
        own = [each for each in own if not each.names_a_key]
    elif status in (402, 403, 429):
        own = []
    if kind and not own:
        return Reading(status, words, unrelated=kind)
    doubtful = switches_of(quoted) if len({each.words for each in quoted}) <= _MAX_PASTED_ERRORS else {}
    return Reading(status, words, switches_of(own), doubtful, any(not each.is_vague for each in own))
