"""The search for a version of a refused request that the upstream accepts. docs/refusals.md has it as a table."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from time import monotonic

from proxy.rules.keys import unsupported_field
from proxy.rules.media import unsupported_media
from proxy.rules.overflow import context_overflow

from . import candidates
from .attempts import Attempt, Basis, Candidate, Upstream, Version, digest_of, in_effect, key_of, should_return_response
from .candidates import RuleGuesses, likeliest_first, lossless_of
from .notes import Failure, Known, Outlook
from .reading import ParsedError
from .removals import REMOVALS, Removable, is_unstated, seen_attachments
from .survey import Survey
from .template import Template

# The most attempts for one request, with the first.
MAX_ATTEMPTS = 12
MAX_ON_FIRST_SIGHT = 5
MAX_WHEN_STUCK = 9
MAX_IN_BACKOFF = 3
MAX_SECONDS = 30


class Search:
    """`stuck_on` is the refusal that the agent was given last, if it has now sent that conversation again.

    `may_trim` allows old tool output to be left out of a conversation that is too long.
    """

    answer: Attempt  # The agent gets its reply.

    def __init__(
        self, upstream: Upstream, known: Known, stuck_on: Failure | None, may_guess: bool, may_trim: bool
    ) -> None:
        self._upstream, self._known, self._stuck_on = upstream, known, stuck_on
        self._may_guess, self._may_trim = may_guess, may_trim
        self._sent: list[int] = []  # a digest of each attempt
        self._errors: set[str] = set()  # the gist of each one that has been answered
        self._causes_cured = 0
        self._deadline = 0.0
        self.template = Template(upstream)
        self.tried = set(stuck_on.tried if stuck_on else ())  # the versions that have not helped this conversation
        self.seen_attachments: frozenset[str] = frozenset()  # The user has seen these refused, so they may be removed.
        self.was_refused = False  # in a way that shows that the model has not run
        self.outlook: Outlook = ""

    async def run(self, first: Version) -> None:
        attempt: Attempt | None = await self._send(first, "usual")
        if self.answer.verdict.is_accepted:
            return
        self._deadline = monotonic() + MAX_SECONDS
        if self._stuck_on and self._stuck_on.attached:
            survey = await self._upstream.survey(first, [unsupported_media.name])
            self.seen_attachments = seen_attachments(survey, self._stuck_on.attached)
        # A request can have several faults. Each round answers one error, and may bring the next to light.
        while attempt and (error := attempt.verdict.error) and error.unrelated in (None, "overflow"):
            self._errors.add(error.gist)
            self.was_refused |= error.came_before_generation
            attempt = await self._answer(attempt, error)
        if self._original_may_help(first) and (original := await self._upstream.prepare(None)):
            await self._send(original, "original")

    async def _answer(self, refused: Attempt, error: ParsedError) -> Attempt | None:
        """Return the first attempt that gets further than the refused one, if any does."""
        if further := await self._cure(refused, error):
            return further
        if error.is_too_long:
            return await self._fit(refused, error)
        return await self._probe(refused, error) or await self._guess(refused, error)

    async def _cure(self, refused: Attempt, error: ParsedError) -> Attempt | None:
        """Try what a known error calls for."""
        if not error.likely_cures:
            return None
        rules = likeliest_first(list(filter(is_unstated, error.likely_cures)), error)
        removable = self._removable(await self._upstream.survey(refused.version, rules), error, rules) if rules else []
        return await self._try(candidates.for_known_error(refused.version, error, removable), refused, MAX_ATTEMPTS)

    async def _fit(self, refused: Attempt, error: ParsedError) -> Attempt | None:
        """Try to make a conversation fit. Nothing is left out before the agent has had its chance to compact."""
        bulk = await self._upstream.weigh(refused.version, by_bytes=not error.unrelated)
        less_room, less_output = candidates.when_too_long(refused.version, error, bulk)
        if context_overflow.name not in self._upstream.forbidden:
            self.outlook = "ask again" if less_output and not self._may_trim else "cannot fit"
        return await self._try([*less_room, *less_output] if self._may_trim else less_room, refused, MAX_ATTEMPTS)

    async def _probe(self, refused: Attempt, error: ParsedError) -> Attempt | None:
        """Ask a server that can render a request whether its template is at fault, and try what the template needs."""
        if self.in_backoff or error.rules_out_other_causes:
            return None
        cures = await self.template.cures_for(refused.version, error, self._deadline)
        self.was_refused |= self.template.is_at_fault
        return None if cures is None else await self._try([Candidate(cures, "cure")], refused, MAX_ATTEMPTS)

    async def _guess(self, refused: Attempt, error: ParsedError) -> Attempt | None:
        """Try what no error has called for. Nothing is removed until the agent is stuck."""
        may_resend = error.came_before_generation or self.template.is_at_fault
        if not (self._may_guess and may_resend) or error.rules_out_other_causes:
            return None
        version, may_remove = refused.version, self._stuck_on or self.template.can_judge
        rules = likeliest_first(REMOVALS if may_remove else self._known.guessed, error)
        survey = await self._upstream.survey(version, {*rules, unsupported_field.name})
        guesses, removable = RuleGuesses(survey), self._removable(survey, error, rules)
        if not may_remove:
            self.outlook = "ask again"
            limit = MAX_WHEN_STUCK if removable else MAX_ON_FIRST_SIGHT
            return await self._try(candidates.on_first_sight(version, guesses, removable), refused, limit)
        was_ever_accepted = self._known.notes.accepted > 0
        listed: Iterable[Candidate] = candidates.when_stuck(version, guesses, removable, was_ever_accepted)
        if self.template.can_judge:  # Rendering is free, and its verdict is no hunch.
            listed = await self.template.smallest_change(listed, version, self._deadline)
        return await self._try(listed, refused, MAX_WHEN_STUCK)

    def _original_may_help(self, first: Version) -> bool:
        """Return whether a repair could be why the agent has no answer."""
        verdict = self.answer.verdict
        if verdict.is_accepted or not self._original_untried:
            return False
        if verdict.unrelated == "overflow":
            return _size_without_spaces(self._upstream.original) < _size_without_spaces(first.body)
        if verdict.unrelated == "moderation":  # A filter is not asked twice, unless a cure has changed the words.
            return bool(in_effect(first))
        return verdict.unrelated in ("feature", "parameter") or (self.was_refused and not verdict.unrelated)

    async def _try(self, listed: Iterable[Candidate], refused: Attempt, limit: int) -> Attempt | None:
        """Send these in order. Return the first that is accepted, ends the search, or shows the next fault."""
        for candidate, key in await self._choose(list(listed), limit):
            version = await self._upstream.prepare(candidate.cures)
            if version is None or monotonic() > self._deadline:
                break
            attempt = await self._send(version, _weaker(candidate.basis, refused.basis))
            if self._shows_next_fault(candidate, attempt):
                return replace(attempt, basis=refused.basis) if candidate.basis == "again" else attempt
            self.tried.add(key)
            if not attempt.verdict.is_about_this_version or self.answer is attempt:
                return attempt
        return None

    async def _choose(self, listed: list[Candidate], limit: int) -> list[tuple[Candidate, int]]:
        """Return the candidates that there are attempts for, each with a key that lasts from request to request.

        A candidate is passed over if the same has just been sent, or if it was in vain when the agent last asked.
        """
        room = min(MAX_ATTEMPTS, (MAX_IN_BACKOFF if self.in_backoff else limit) + self._causes_cured) - len(self._sent)
        if self._original_untried and candidates.ORIGINAL not in listed:
            room -= 1  # It is sent last.
        chosen: dict[int, tuple[int, int]] = {}  # by digest, a place in the list and a key
        for place, candidate in sorted(enumerate(listed), key=lambda pair: not pair[1].is_essential):
            if len(chosen) >= room or monotonic() > self._deadline:
                break
            if version := await self._upstream.prepare(candidate.cures):
                digest, key = digest_of(version.body, version.dropped_betas), key_of(version)
                was_in_vain = key in self.tried and candidate.basis in ("hint", "guess")
                if candidate.basis == "again" or not (digest in self._sent or was_in_vain):
                    chosen[digest] = min((place, key), chosen.get(digest, (place, key)))
        return [(listed[place], key) for place, key in sorted(chosen.values())]

    def _shows_next_fault(self, candidate: Candidate, attempt: Attempt) -> bool:
        """Return whether later attempts should build on this one, although it was refused too."""
        error = attempt.verdict.error
        if error is None or candidate.basis == "original":
            return False
        if error.unrelated:
            return error.unrelated == "overflow"
        is_another_error = error.gist not in self._errors
        if candidate.basis in ("cure", "hint", "fit"):
            self._causes_cured += is_another_error
            return is_another_error or candidate.basis != "hint"
        if not (error.came_before_generation or error.is_from_template):
            return True  # The model may have run, so the next round will send no more guesses.
        # A guess may have caused the error itself, so what that error would remove waits until the agent is stuck.
        is_allowed = self._stuck_on or candidate.basis == "again" or lossless_of(error.cures) == error.cures
        return bool(is_another_error and error.cures and is_allowed)

    async def _send(self, version: Version, basis: Basis) -> Attempt:
        attempt = Attempt(version, basis, await self._upstream.send(version, basis))
        if should_return_response(basis, attempt.verdict):
            self.answer = attempt
        if not attempt.verdict.is_accepted:  # Most are accepted, and hashing a large body takes time.
            self._sent.append(digest_of(version.body, version.dropped_betas))
        return attempt

    def _removable(self, survey: Survey, error: ParsedError, rules: Collection[str]) -> list[Removable]:
        found = (Removable(rule, survey, error, self._known.notes, self.seen_attachments) for rule in rules)
        return [each for each in found if each.pieces]

    @property
    def _original_untried(self) -> bool:
        return digest_of(self._upstream.original) not in self._sent

    @property
    def in_backoff(self) -> bool:
        """Return whether a full search has failed lately. It is made again once it may remove another attachment."""
        earlier = self._stuck_on
        return bool(earlier and earlier.in_backoff and self.seen_attachments <= earlier.seen_attachments)


def _weaker(basis: Basis, underlying: Basis) -> Basis:
    """Return the basis of an attempt that builds on another. It is no surer than either of them."""
    for doubtful in ("guess", "hint"):
        if basis in ("cure", "fit", "hint", "again") and doubtful in (basis, underlying):
            return doubtful
    return basis


def _size_without_spaces(body: bytes) -> int:
    """Return a size that does not depend on how the JSON is laid out."""
    return len(body) - sum(map(body.count, (b" ", b"\n", b"\t", b"\r")))
