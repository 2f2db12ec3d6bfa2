"""What an upstream's error says."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from proxy.apis import RULES
from proxy.apis.api import Api, DeadEnd
from proxy.rules.keys import HINTS, refused_hint
from proxy.rules.media import unsupported_media
from proxy.rules.rule import Overrides

from .recognise import cures_in, overrides_of
from .texts import Sent, gist, words_of
from .unrelated import Unrelated, is_named, objects_to_a_key, unrelated_kind

MENDS = "mend_replies"  # a feature
_MAX_PASTED_ERRORS = 2
_NAMES_THE_USER = ("user", "safety_identifier")
_NEEDS_MENDING = (
    "the server refuses a tool's name or its kind. For a name or a namespace, add `--mend-replies`, since that repair "
    "has to be undone in the reply. Otherwise turn the tool off in the agent"
)
_SAME_NAME = DeadEnd(
    "",
    "tool names must be unique",
    "two tools have one name. Rename one, or turn it off in the agent",
    is_certain=False,
)


@dataclass(frozen=True, slots=True)
class ParsedError:
    status: int
    words: str = field(repr=False)
    cures: Overrides = field(default_factory=dict)  # that its own words point to
    # Those of words that are in the request too. Users paste the errors that they get, so it may be no quotation.
    doubtful: Overrides = field(default_factory=dict)
    is_specific: bool = False  # its words name one cause
    unrelated: Unrelated | None = None
    advice: str | None = None  # for the user, should no repair help
    is_hopeless: bool = False

    @property
    def gist(self) -> str:
        return gist(self.words)

    def mentions(self, pattern: str) -> bool:
        return bool(pattern and re.search(pattern, self.words[:500], re.IGNORECASE))

    @property
    def is_about_size(self) -> bool:
        """Of the whole request. Some gateways keep the words of a 413, and change its status."""
        return self.status == 413 or self.mentions(r"(\brequest(.(entity|payload|body))?|^payload).(is )?too.large")

    @property
    def is_about_media(self) -> bool:
        return self.is_specific and unsupported_media.name in self.cures

    @property
    def came_before_generation(self) -> bool:
        """After any other error the model may have begun to run, and sending the request again could cost money."""
        return self.status in (400, 413, 422) or self.is_specific or self.is_hopeless


def read(
    status: int,
    body: str,
    request: bytes,
    parameters: Collection[str],
    api: Api,
    features: Collection[str] = (),
    meaning: Unrelated | None = None,
) -> ParsedError:
    """`parameters` are the request's top-level keys, and `features` those that a DeadEnd asks about.

    `meaning` is what this provider means by such a reply, unless its words are those of a known cure.
    """
    words = words_of(body)
    fitting = (each for each in (*api.dead_ends, _SAME_NAME) if not each.feature or each.feature in features)
    end = next((each for each in fitting if re.search(each.error, words[:1000], re.IGNORECASE)), None)
    if end and end.is_certain:
        return ParsedError(status, words, advice=end.advice, is_hopeless=True)
    reading = _read(status, words, Sent(request), parameters, api, meaning, MENDS in features)
    return replace(reading, advice=end.advice) if end else reading


def _read(
    status: int, words: str, sent: Sent, parameters: Collection[str], api: Api, meaning: Unrelated | None, mends: bool
) -> ParsedError:
    known = cures_in(words, api)
    found = [each for each in known if mends or not any(RULES[rule].needs_mending for rule in each.overrides)]
    advice = _NEEDS_MENDING if any(each not in found and each.words not in sent for each in known) else None
    if advice and not found:
        return ParsedError(status, words, advice=advice, is_hopeless=True)
    own, quoted = [each for each in found if each.words not in sent], [each for each in found if each.words in sent]
    kind = meaning or unrelated_kind(status, words, sent, parameters)
    if kind == "parameter":  # "property 'store' is unsupported" reads the same for one as for a message's key
        own = [each for each in own if not each.names_a_key]
    elif status in (402, 403, 429) or kind == "generation":  # the latter quotes the model, which may say anything
        own = []
    if kind == "parameter" and not own and (hints := _refused_hints(words, parameters)):
        return ParsedError(status, words, {refused_hint.name: {"remove": hints}}, is_specific=True)
    if kind and not own:
        return ParsedError(status, words, unrelated=kind)
    if ParsedError(status, words).is_about_size and not own:
        return ParsedError(status, words, {unsupported_media.name: True}, is_specific=True)
    doubtful = overrides_of(quoted) if len({each.words for each in quoted}) <= _MAX_PASTED_ERRORS else {}
    is_specific = any(not each.is_vague for each in own)
    return ParsedError(status, words, overrides_of(own), doubtful, is_specific, advice=advice)


def _refused_hints(words: str, parameters: Collection[str]) -> list[str]:
    """A provider may have blocked this user, and leaving out who it is would get round that."""
    named = (key for key in parameters if key in HINTS and is_named(key, words))
    return [key for key in named if key not in _NAMES_THE_USER or objects_to_a_key(words)]
