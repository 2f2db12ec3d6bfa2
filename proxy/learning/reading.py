"""What an upstream's error says."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from proxy.apis import RULES
from proxy.apis.api import Api, DeadEnd
from proxy.rules.keys import HINTS, IDENTITY, refused_hint
from proxy.rules.media import unsupported_media
from proxy.rules.rule import Overrides

from .excess import Excess, excess_in
from .instructions import instructions_in
from .recognise import cures_in, overrides_of
from .texts import Sent, gist, words_of
from .unrelated import Unrelated, is_named, objects_to_the_field, unrelated_kind

MENDS = "mend_replies"  # a feature
_MAX_PASTED_ERRORS = 2
_FROM_TEMPLATE = re.compile(r"While executing \w+ at line \d|Unable to generate parser for this template")
_POSITION = re.compile(r"\b(?:messages|input|tools)[.\[]\d+(?:\]?\.\w+[.\[]\d+)?")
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
    cures: Overrides = field(default_factory=dict)  # those that its own words point to
    # These are for words that are in the request too. Users paste their errors, so the upstream may not be quoting.
    doubtful: Overrides = field(default_factory=dict)
    is_specific: bool = False  # Its words name one cause.
    unrelated: Unrelated | None = None
    advice: str | None = None  # for the user, should no repair help
    is_hopeless: bool = False  # No guess can help.
    excess: Excess = field(default_factory=Excess)  # for an overflow

    @property
    def gist(self) -> str:
        """Return a text that is the same for two errors about the same thing in the same place."""
        return gist(self.words) + "".join(_POSITION.findall(self.words[:300])[:1])

    @property
    def likely_cures(self) -> Overrides:
        return self.cures or self.doubtful

    @property
    def is_from_template(self) -> bool:
        return is_template_error(self.words)

    def mentions(self, pattern: str) -> bool:
        return bool(pattern and re.search(pattern, self.words[:500], re.IGNORECASE))

    @property
    def is_about_size(self) -> bool:
        """Return whether the whole request is too large. Some gateways keep a 413's words, but not its status."""
        return self.status == 413 or self.mentions(r"(\brequest(.(entity|payload|body))?|^payload).(is )?too.large")

    @property
    def is_too_long(self) -> bool:
        return self.unrelated == "overflow" or (self.is_about_size and not self.unrelated)

    @property
    def rules_out_other_causes(self) -> bool:
        """Return whether it names a cause that nothing but its own cure could help with."""
        return self.is_hopeless or (self.is_specific and (bool(self.advice) or unsupported_media.name in self.cures))

    @property
    def came_before_generation(self) -> bool:
        """Return whether the model has not run. Otherwise, sending the request again could cost money."""
        return self.status in (400, 413, 422) or self.is_specific or self.is_hopeless


def is_template_error(words: str) -> bool:
    """Return whether llama-server's chat template has raised this, which it does before the model runs."""
    return bool(_FROM_TEMPLATE.search(words[:200]))


def read(
    status: int,
    body: str,
    request: bytes,
    parameters: Collection[str],
    api: Api,
    features: Collection[str] = (),
    meaning: Unrelated | None = None,
    betas: Collection[str] = (),
) -> ParsedError:
    """Return what an error says about the request that drew it.

    `parameters` are the request's top-level keys, and `features` those that a DeadEnd asks about.
    `meaning` is what this provider means by such a reply, unless its words are those of a known cure. `betas` are
    the values of the request's beta headers.
    """
    words = words_of(body)
    fitting = (each for each in (*api.dead_ends, _SAME_NAME) if not each.feature or each.feature in features)
    end = next((each for each in fitting if re.search(each.error, words[:1000], re.IGNORECASE)), None)
    if end and end.is_certain:
        return ParsedError(status, words, advice=end.advice, is_hopeless=True)
    reading = _read(status, words, sent := Sent(request), parameters, api, meaning, MENDS in features)
    if reading.unrelated == "overflow":
        return replace(reading, excess=excess_in(words, sent))
    may_instruct = (
        status in (200, 400, 422) and reading.unrelated in (None, "parameter", "feature") and not reading.cures
    )
    if may_instruct and (cures := instructions_in(words, sent, betas)):
        return ParsedError(status, words, cures, is_specific=True, is_hopeless=True)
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
    """Return the hints that the error names. Leaving out who is asking must never get round a ban on that person."""
    named = (key for key in parameters if key in HINTS and is_named(key, words))
    return [key for key in named if key not in IDENTITY or objects_to_the_field(key, words)]
