"""One request from learning's side: what is sent for it, and what the outcome teaches. Start reading here."""

from collections.abc import Mapping
from dataclasses import replace
from time import monotonic

from proxy.apis import RULES
from proxy.history.content import dig
from proxy.rules.media import unsupported_media
from proxy.rules.overflow import context_overflow
from proxy.rules.roles import trailing_assistant
from proxy.rules.rule import Overrides

from .attempts import Attempt, Basis, Upstream, Verdict, Version, in_effect
from .checks import Checks
from .difference import difference
from .notes import NO_NOTES, Failure, FailureKind, Known, Lesson, Notes, Outlook, Request
from .overflow import FITTING
from .overrides import parts_of
from .retries import next_retry
from .search import Search
from .texts import gist, words_of

BACKOFF_SECONDS = 300
_MAX_ERROR_LENGTH = 4096


class Learner:
    """It holds no version of the request, so it can be kept until the reply has ended."""

    def __init__(self, request: Request, usual: Version, known: Known) -> None:
        self._request, self._known, self._checks = request, known, Checks(usual, known)
        failure = known.notes.failure
        self._failure = failure if failure and failure.is_followed_by(request) else None
        self._retried: frozenset[int] = frozenset()
        self.lesson = Lesson()
        # A retry or a check has got a 200. Its lesson is saved only once the reply has proved not to be an error.
        self.awaits_reply = False
        self.outlook: Outlook = ""

    async def run(self, upstream: Upstream, usual: Version, may_guess: bool) -> None:
        """Send the request until the agent's reply is settled. A retry or a check may come before the usual version."""
        stuck_on = self._failure if self._failure and self._failure.kind == "refusal" else None
        if not stuck_on and (early := await self._retry(upstream, usual) or await self._checks.run(upstream, usual)):
            self.awaits_reply = early.verdict.is_accepted
            self.lesson = (
                await self._of_success(upstream, usual, early, {})
                if self.awaits_reply
                else self.of_breakdown(early.verdict)
            )
            return
        search = Search(upstream, self._known, stuck_on, may_guess, self._may_trim(usual))
        await search.run(usual)
        answer, verdict, self.outlook = search.answer, search.answer.verdict, search.outlook
        if answer.basis != "usual" or not verdict.is_accepted:
            self._checks.discount_refusals()
        # A busy upstream has stopped objecting to a cure, and the agent's retry should not have to find it again.
        if verdict.is_accepted or (answer.basis in ("cure", "fit") and verdict.is_busy):
            self.lesson = await self._of_success(upstream, usual, answer, search.template.proven or {})
        elif search.was_refused or verdict.unrelated == "overflow":
            self.lesson = await self._of_refusal(upstream, usual, search, stuck_on)
        elif not stuck_on:  # Otherwise the agent is still stuck on its refusal.
            self.lesson = self.of_breakdown(verdict)

    def _may_trim(self, usual: Version) -> bool:
        """Return whether the agent has shown that it does not compact this conversation."""
        if self._known.notes is NO_NOTES and self._request.ends_unanswered:
            return (
                True  # Its last request has failed before this process began, as when each turn has a run of its own.
            )
        return bool(self._failure and self._failure.was_too_long) or _count_trimmed(usual) > 0

    async def _retry(self, upstream: Upstream, usual: Version) -> Attempt | None:
        """Return the retry whose reply the agent gets. None means that there is none, or that it was turned down."""
        if not (self._failure and (found := await next_retry(upstream, usual, self._failure, self._known.notes))):
            return None
        candidate, version, key = found
        self._retried = self._failure.tried | {key}
        verdict = await upstream.send(version, "retry")
        return None if verdict.is_about_this_version else Attempt(version, candidate.basis, verdict)

    async def _of_success(self, upstream: Upstream, usual: Version, accepted: Attempt, proven: Overrides) -> Lesson:
        version, checks = accepted.version, self._checks
        lesson = Lesson(removed=checks.needless, was_continued=_was_continued(version))
        if accepted.basis not in ("usual", "check"):
            added, dropped = await difference(upstream, usual, accepted)
            basis: Basis = "guess" if accepted.basis == "original" else accepted.basis
            lesson = replace(lesson, added=added, basis=basis, removed=[*checks.needless, *dropped])
            lesson.proven = {rule: version.learned[rule] for rule in proven if rule in version.learned}
            if doubtful := parts_of({rule: added[rule] for rule in added if self._is_doubtful(rule, basis)}, {}):
                checks.put_on_probation(doubtful)
        to_check = [rule for rule in lesson.added if lesson.basis == "guess" or RULES[rule].lossy]
        lesson.recheck = checks.next_checks(rule for rule in to_check if rule not in proven)
        request, doubts = self._request, checks.open_doubts()
        lesson.notes = Notes(
            request.messages, request.tools, None, doubts, checks.made if doubts else 0, _count_trimmed(version)
        )
        return lesson

    def _is_doubtful(self, rule: str, basis: Basis) -> bool:
        """Return whether a new cure may have been accepted by chance, or may remove more than is needed."""
        if rule in FITTING:
            return False
        # An error about an image can be a passing fault. One about a signature or a schema would come every time.
        is_about_an_image = (basis, rule) == ("hint", unsupported_media.name)
        return basis == "guess" or is_about_an_image or (self.awaits_reply and RULES[rule].lossy)

    async def _of_refusal(self, upstream: Upstream, usual: Version, search: Search, earlier: Failure | None) -> Lesson:
        """Note that the agent is given a refusal. If it was stuck already, nothing has worked, and a backoff begins."""
        attached, error = (await upstream.survey(usual, [unsupported_media.name])).attached, search.answer.verdict.error
        is_too_long = bool(error and error.is_too_long)
        failure = replace(
            self._new_failure("refusal"), tried=frozenset(search.tried), attached=attached, was_too_long=is_too_long
        )
        if earlier:
            has_tried_everything = failure.tried == earlier.tried
            begins_backoff = not (search.in_backoff or is_too_long or earlier.was_too_long)
            failure = replace(
                failure,
                tried=frozenset() if has_tried_everything else failure.tried,
                attached={name: earlier.attached.get(name, length) for name, length in attached.items()},
                seen_attachments=search.seen_attachments,
                backoff_until=monotonic() + BACKOFF_SECONDS if begins_backoff else earlier.backoff_until,
                was_too_long=is_too_long or earlier.was_too_long,
            )
        return self._with_failure(failure, self._checks.next_checks())

    def of_breakdown(self, verdict: Verdict) -> Lesson:
        """Return the lesson of an error after which the request is not sent again. It may be one inside a 200."""
        body, status = verdict.body[:_MAX_ERROR_LENGTH], verdict.status or 0
        failure = replace(self._new_failure("breakdown"), status=status, body=body, tried=self._retried)
        if (earlier := self._failure) and earlier.kind == "breakdown":
            is_repeat = gist(words_of(earlier.body)) == gist(words_of(body))
            failure = replace(failure, times=earlier.times + 1, is_repeat=is_repeat)
        lesson = self._with_failure(
            failure, {} if verdict.unrelated == "quota" else self._checks.postpone_after_breakdown()
        )
        has_got_further = self.lesson.basis == "fit" or (self.lesson.basis == "cure" and not failure.is_repeat)
        return replace(self.lesson, notes=lesson.notes) if self.awaits_reply and has_got_further else lesson

    def _new_failure(self, kind: FailureKind) -> Failure:
        request = self._request
        return Failure(kind, request.length, request.turns, (len(request.opening), hash(request.opening)))

    def _with_failure(self, failure: Failure, recheck: Mapping[str, float]) -> Lesson:
        checks = self._checks
        notes = replace(self._known.notes, failure=failure, doubts=checks.open_doubts(), checks_made=checks.made)
        return Lesson(notes, recheck=recheck)


def has_been_compacted(usual: Version, notes: Notes) -> bool:
    """Return whether the agent has removed some of the outputs that are being left out, but not all of them."""
    cure = usual.learned.get(context_overflow.name)
    expected = notes.trimmed or len({*(dig(cure, "only") or ()), *(dig(cure, "shorten") or ())})
    return 0 < _count_trimmed(usual) < expected


def _count_trimmed(version: Version) -> int:
    if context_overflow.name not in version.learned:
        return 0
    return sum(each.rule == context_overflow.name for each in version.repairs)


def _was_continued(version: Version) -> bool:
    """Return whether a learned cure has put a "Continue." at the end of this version."""
    cure = version.learned.get(trailing_assistant.name)
    adds_a_turn = dig(cure, "refuses_prefill") or dig(cure, "before_signed")
    return bool(adds_a_turn) and trailing_assistant.name in in_effect(version)
