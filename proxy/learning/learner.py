"""One request from learning's side: what is sent for it, and what the outcome teaches. Start reading here."""

from collections.abc import Mapping
from dataclasses import replace
from time import monotonic

from proxy.apis import RULES
from proxy.history.content import dig
from proxy.rules.media import unsupported_media
from proxy.rules.roles import trailing_assistant
from proxy.rules.rule import Overrides

from .attempts import Attempt, Basis, Upstream, Version, in_effect
from .checks import Checks
from .notes import Failure, FailureKind, Known, Lesson, Notes, Request
from .overrides import Part, combine, parts_of, without
from .retries import next_retry
from .search import Search
from .texts import gist, words_of

BACKOFF_SECONDS = 300
_MAX_ERROR_LENGTH = 4096
_MAX_PARTS_COMPARED = 16


class Learner:
    """It holds no version of the request, so it can be kept until the reply has ended."""

    def __init__(self, request: Request, first: Version, known: Known) -> None:
        self._request, self._known, self._checks = request, known, Checks(first, known)
        failure = known.notes.failure
        self._failure = failure if failure and failure.is_followed_by(request) else None
        self._retried: frozenset[int] = frozenset()
        self.lesson = Lesson()
        self.is_tentative = False  # The lesson holds only once the reply has proved to be an answer.

    async def run(self, upstream: Upstream, first: Version, may_guess: bool) -> None:
        """Send the request until the agent's reply is settled. A retry or a check may come before the usual version."""
        stuck_on = self._failure if self._failure and self._failure.kind == "refusal" else None
        if not stuck_on and (opening := await self._retry(upstream, first) or await self._checks.run(upstream, first)):
            self.is_tentative = opening.verdict.is_accepted
            if opening.verdict.is_accepted:
                self.lesson = await self._of_success(upstream, first, opening, {})
            elif _is_breakdown(opening):
                self.lesson = self.of_breakdown(opening.verdict.body)
            return
        search = Search(upstream, self._known, stuck_on, may_guess)
        await search.run(first)
        answer = search.answer
        if answer.basis != "known" or not answer.verdict.is_accepted:
            self._checks.discount_refusals()
        # A busy upstream has stopped objecting to a cure, and the agent's retry should not have to find it again.
        if answer.verdict.is_accepted or (answer.basis == "cure" and answer.verdict.is_busy):
            self.lesson = await self._of_success(upstream, first, answer, search.template.proven or {})
        elif search.was_refused and not answer.verdict.unrelated:
            self.lesson = await self._of_refusal(upstream, first, search, stuck_on)
        elif _is_breakdown(answer):
            self.lesson = self.of_breakdown(answer.verdict.body)

    async def _retry(self, upstream: Upstream, first: Version) -> Attempt | None:
        if not (self._failure and (found := await next_retry(upstream, first, self._failure, self._known.notes))):
            return None
        candidate, version, key = found
        self._retried = self._failure.tried | {key}
        verdict = await upstream.send(version, "retry")
        return None if verdict.is_about_this_version else Attempt(version, candidate.basis, verdict)

    async def _of_success(self, upstream: Upstream, first: Version, accepted: Attempt, proven: Overrides) -> Lesson:
        version, checks = accepted.version, self._checks
        lesson = Lesson(removed=checks.needless, has_added_turn=_has_added_turn(version))
        if accepted.basis not in ("known", "check"):
            added, dropped = await _difference(upstream, first, accepted)
            basis: Basis = "guess" if accepted.basis == "original" else accepted.basis
            lesson = replace(lesson, added=added, basis=basis, removed=[*checks.needless, *dropped])
            lesson.proven = {rule: version.learned[rule] for rule in proven if rule in version.learned}
            if doubtful := parts_of(self._to_be_confirmed(added, basis), first.learned):
                checks.add(doubtful)
        to_check = [rule for rule in lesson.added if lesson.basis == "guess" or RULES[rule].lossy]
        lesson.recheck = checks.next_checks(rule for rule in to_check if rule not in proven)
        doubts = checks.open_doubts()
        lesson.notes = Notes(self._request.messages, self._request.tools, None, doubts, checks.made if doubts else 0)
        return lesson

    def _to_be_confirmed(self, added: Overrides, basis: Basis) -> Overrides:
        """Return those that may have been accepted by chance, or may remove more than is needed."""
        if basis == "guess":
            return added
        if self.is_tentative:
            return {rule: each for rule, each in added.items() if RULES[rule].lossy}
        # An error about a signature or a schema does not pass, but one about an image may.
        return {rule: each for rule, each in added.items() if (basis, rule) == ("remedy", unsupported_media.name)}

    async def _of_refusal(self, upstream: Upstream, first: Version, search: Search, earlier: Failure | None) -> Lesson:
        """Note that the agent is given a refusal. If it was stuck already, nothing has worked, and a backoff begins."""
        attached = (await upstream.survey(first, [unsupported_media.name])).attached
        failure = replace(self._new_failure("refusal"), tried=frozenset(search.tried), attached=attached)
        if earlier:
            failure = replace(
                failure,
                tried=failure.tried
                if failure.tried != earlier.tried
                else frozenset(),  # Once all fail, it starts over.
                attached={name: earlier.attached.get(name, length) for name, length in attached.items()},
                seen=search.seen,
                backoff_until=earlier.backoff_until if search.in_backoff else monotonic() + BACKOFF_SECONDS,
            )
        return self._with_failure(failure, self._checks.next_checks())

    def of_breakdown(self, body: str) -> Lesson:
        """Return the lesson of a failure after which the request cannot be sent again. `body` is its error, if any."""
        failure = replace(self._new_failure("breakdown"), body=body[:_MAX_ERROR_LENGTH], tried=self._retried)
        if (earlier := self._failure) and earlier.kind == "breakdown":
            is_repeat = gist(words_of(earlier.body)) == gist(words_of(failure.body))
            failure = replace(failure, times=earlier.times + 1, is_repeat=is_repeat)
        lesson = self._with_failure(failure, self._checks.postpone_after_breakdown())
        if self.is_tentative and self.lesson.basis == "cure" and not failure.is_repeat:  # It has cured the first fault.
            return replace(self.lesson, notes=lesson.notes)
        return lesson

    def _new_failure(self, kind: FailureKind) -> Failure:
        return Failure(kind, self._request.length, (len(self._request.opening), hash(self._request.opening)))

    def _with_failure(self, failure: Failure, recheck: Mapping[str, float]) -> Lesson:
        checks = self._checks
        notes = replace(self._known.notes, failure=failure, doubts=checks.open_doubts(), checks_made=checks.made)
        return Lesson(notes, recheck=recheck)


def _is_breakdown(attempt: Attempt) -> bool:
    return not attempt.verdict.unrelated and (attempt.verdict.status or 500) >= 500


def _has_added_turn(version: Version) -> bool:
    cure = version.learned.get(trailing_assistant.name)
    return bool(dig(cure, "refuses_prefill") or dig(cure, "before_signed")) and trailing_assistant.name in in_effect(
        version
    )


async def _difference(upstream: Upstream, first: Version, accepted: Attempt) -> tuple[Overrides, list[Part]]:
    """Return the cures that the accepted version has gained over the first one, and those that it has done without."""
    if accepted.basis == "original":
        dropped = [Part(rule) for rule in in_effect(first)]
        plain = await upstream.prepare(without(first.learned, dropped))
        return {each.rule: False for each in (plain.repairs if plain else ())}, dropped
    version = accepted.version
    kept = {rule: override for rule, override in first.learned.items() if rule in version.learned}
    cures = version.learned

    async def leave_out_if_idle(parts: list[Part]) -> None:
        nonlocal cures
        fewer = combine(kept, without(cures, parts))
        if parts and (plainer := await upstream.prepare(fewer)) and plainer.body == version.body:
            cures = fewer

    reported = {each.rule for each in (*first.repairs, *version.repairs)}
    await leave_out_if_idle([each for each in parts_of(cures, kept) if each.rule not in reported])
    for part in parts_of(cures, kept)[:_MAX_PARTS_COMPARED]:
        await leave_out_if_idle([part] if part.setting != "only" else [])
    added = {rule: override for rule, override in cures.items() if override != kept.get(rule)}
    return added, [Part(rule) for rule in first.learned if rule not in kept]
