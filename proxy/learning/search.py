"""The search for a version of one request that the upstream accepts. docs/refusals.md gives its order in words."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from time import monotonic

from proxy.apis import RULES
from proxy.rules.rule import Overrides

from .choosing import best, guesses_for, in_effect, last_guess_again, needed, stated
from .probes import is_probed, is_template_error, probe
from .reading import ParsedError
from .recognise import combine, common
from .removals import Survey, is_unstated, removals
from .steps import Attempt, Guess, Inspect, Knowledge, Lesson, Notes, Prepare, Render, Steps, Verdict, Version

MAX_ATTEMPTS = 12
MAX_ATTEMPTS_AFTER_FAILURE = 3
MAX_SECONDS = 30
_PLANNING_SECONDS = 4  # for finding out which guesses would change a request
_MAX_RENDERED = 40
_AGAIN = Guess({}, "again")


@dataclass(slots=True)
class Request:
    first: Version  # with the cures that are known
    own_bytes: bytes  # the client's
    messages: int
    tools: frozenset[int]  # a hash of each name
    may_guess: bool
    late_error: ParsedError | None = None  # that came inside a 200 when the agent last sent this


def search(request: Request, known: Knowledge) -> Steps[Lesson]:
    """Yields what to do next, is sent the answer, and returns what to remember."""
    state = _Search(request, known)
    with suppress(_Over):
        yield from state.begin()
        while (yield from state.try_cures()) or (yield from state.try_template()) or (yield from state.try_guesses()):
            pass  # an attempt has drawn another error, which is answered in turn
    if not state.accepted:
        with suppress(_Over):
            yield from state.try_own_bytes()
    return (yield from state.lesson())


class _Over(Exception):
    """An attempt was accepted, or has failed in a way that no other version would help with."""


class _Search:
    error: ParsedError  # that `base` drew
    answer: Verdict  # what the client gets if nothing better comes

    def __init__(self, request: Request, known: Knowledge) -> None:
        self.request, self.known, self.notes = request, known, known.notes
        self.base = Attempt(request.first, "known")  # the refused version that the next ones build on
        self.accepted: Attempt | None = None
        self.sent: list[int] = []  # a hash of each body
        self.errors: set[str] = set()
        self.tried: set[int] = set()
        self.survey: Survey | None = None
        self.proven: Overrides | None = None  # by probes
        self.renders: bool | None = None
        self.is_resting = known.has_failed
        self.rechecked: list[str] = []
        self.can_render = self.may_resend = self.has_guessed = False
        self.deadline = 0.0

    def begin(self) -> Steps[None]:
        """The request with what is known. A cure that has to show that it is still needed is first left out."""
        first, late = self.request.first, self.request.late_error
        if late and self.notes.late and (late.cures or late.doubtful):
            self.error, skipped = late, self.notes.late.tries  # the agent's earlier retries have had those
            remedies = [*stated(late.cures or late.doubtful), *(yield from self._removals())]
            for guess in (yield from best(remedies, first, MAX_ATTEMPTS, [hash(first.body)]))[skipped:][:1]:
                self.base = Attempt((yield Prepare(guess.applied_to(first.learned))), "remedy")
            self.survey = None
        elif due := in_effect(self.known.due, first):
            self.rechecked = due[:1]
            plainer = yield Prepare(Guess({}, drops=due[:1]).applied_to(first.learned))
            if plainer and plainer.body != first.body:
                yield from self._send(Attempt(plainer, "undo"))
        self._build_on(self.base, (yield from self._send(self.base)))

    def try_cures(self) -> Steps[bool]:
        """What a known error calls for."""
        if self.error.is_hopeless:
            return False
        cures = [
            replace(each, overrides=combine(self.notes.cured, each.overrides or {}))
            for each in stated(self.error.cures)
        ]
        if (yield from self._try(cures)):
            return True
        if not (found := (yield from self._removals())):
            return False
        # If all that it could remove was accepted last time, the fault may pass.
        pieces = [each for each in (yield from self._survey()).pieces if each.rule in self.error.cures]
        is_old = self.notes.accepted and all(
            each.index < self.notes.accepted and each.new_text is None for each in pieces
        )
        if is_old and self.base.basis == "known" and (yield from self._try([_AGAIN])):
            return True
        return (yield from self._try_best(found))

    def try_template(self) -> Steps[bool]:
        """A server that can render a request shows whether its template is at fault, and what that takes."""
        if not self.can_render or self.is_resting or not (yield from self._is_open()):
            return False
        self.renders = yield Render(self.base.version.body)
        if self.proven is not None or not self._is_the_template():
            return False
        self.proven = yield from probe(self.base.version.template_options, self.deadline)
        if self.proven is None:  # so its verdicts mean nothing
            self.renders = None
            return False
        # What the probes show replaces what was shared, which may be from another model.
        shared = [rule for rule, override in self.base.version.learned.items() if is_probed(rule, override)]
        cures = {rule: override for rule, override in self.error.cures.items() if not is_unstated(rule)}
        return (yield from self._try([Guess(combine(cures, self.proven), "cure", drops=shared)]))

    def try_guesses(self) -> Steps[bool]:
        error, base, is_template = self.error, self.base.version, self._is_the_template()
        self.may_resend |= is_template
        if not (yield from self._is_open()):
            return False
        if not error.cures and (yield from self._try(stated(error.doubtful, "remedy"))):
            return True
        if not (self.request.may_guess and (is_template or error.came_before_generation)):
            return False
        self.has_guessed = True
        if self.notes.refused and self.notes.refused.keys().isdisjoint((yield from self._survey()).sizes):
            self.is_resting = False  # the user has taken out the attachment that the last search could not
        # With few attempts, the client's own bytes or the refusal that the user has seen must do as the check.
        is_short = self.is_resting and (self._owes_own_bytes() or self.notes.refused)
        if not (is_template or is_short or self.base.basis == "guess") and (yield from self._try([_AGAIN])):
            return True
        survey = yield from self._survey()
        if not self.is_resting and (yield from self._try_best(last_guess_again(survey, error, self.notes))):
            return True
        guesses = yield from guesses_for(base, survey, error, self.known, monotonic() + _PLANNING_SECONDS)
        if self.renders is False:
            return (yield from self._try_what_renders(guesses))
        # Where each cause has an error of its own, the attempts are better kept for the next cause.
        return (yield from self._try_best([each for each in guesses if each.rank < 2 or self.base.basis != "guess"]))

    def try_own_bytes(self) -> Steps[None]:
        """Whatever else has happened, a repair must not be why the client gets no answer."""
        if not self._owes_own_bytes():
            return
        kind, first = self.answer.unrelated, self.request.first
        # A content filter is not asked twice about the same words, unless a learned cure has put in others.
        is_ours = kind in ("overflow", "feature", "parameter") or (
            kind == "moderation" and in_effect(first.learned, first)
        )
        if (is_ours or (self.may_resend and not kind)) and (own := (yield Prepare(None))):
            yield from self._send(Attempt(own, "undo"))

    def lesson(self) -> Steps[Lesson]:
        if self.accepted is None:
            return Lesson(self._notes_of_failure(), renewed=self.rechecked)
        request, known, version = self.request, self.known.cures, self.accepted.version
        doubted = tuple(rule for rule in self.notes.doubted if rule in known and rule not in self.rechecked)
        notes, learned = Notes(request.messages, request.tools, len(version.body), doubted=doubted), version.learned
        if version is request.first:
            return Lesson(notes, renewed=self.rechecked)
        basis = self.base.basis if self.accepted.basis in ("again", "undo") else self.accepted.basis
        proven = {rule: learned[rule] for rule in self.proven or () if rule in learned}
        dropped = known.keys() - learned.keys()
        new: Overrides
        if version.body == request.own_bytes and not learned:
            dropped = set(in_effect(known, request.first))
            basis, new = "guess", {each.rule: False for each in request.first.repairs if each.rule not in known}
        else:
            new = yield from needed(
                version, {rule: learned[rule] for rule in learned.keys() & {*known, *proven}}, known
            )
        found = {
            rule: override for rule, override in {**proven, **new}.items() if override and known.get(rule) != override
        }
        renewed = [rule for rule in self.rechecked if rule not in dropped]
        lesson = Lesson(notes, found, dropped, renewed, proven, basis=basis)
        if basis == "guess":
            # One acceptance may be chance, so only what the last request needed too is applied in advance.
            again = common(self.notes.guess, new)
            notes = replace(notes, guess=new if again != new else {}, tried=frozenset(self.tried))
            # Of several things that went together, some may have been harmless.
            lossy = [rule for rule in again if RULES[rule].lossy]
            return replace(lesson, notes=replace(notes, doubted=(*lossy,)) if lossy[1:] else notes, own=again)
        # A check for an error inside a 200 would reach the agent, so such a cure has none.
        settled = [rule for rule in {**proven, **new} if request.late_error or not RULES[rule].lossy]
        shared, own = ({**proven, **new}, {}) if basis == "cure" else (proven, new)
        return replace(lesson, settled=settled, shared=shared, own=own)

    def _notes_of_failure(self) -> Notes:
        if not self.answer.is_refusal:  # which cannot be searched, but a learned cure may be behind it
            is_doubtful = (self.answer.status or 0) >= 500 and not self.rechecked
            return replace(self.notes, late=None, doubted=(*self.known.cures,) if is_doubtful else ())
        has_failed = self.has_guessed or len(self.sent) > MAX_ATTEMPTS_AFTER_FAILURE
        attached, earlier = self.survey.attached if self.survey else {}, self.notes
        tried = self.tried | earlier.tried if self.tried - earlier.tried else self.tried  # or else start again
        is_cut_short = self.base.basis == "cure" and self.is_resting and not any(map(is_unstated, self.error.cures))
        return replace(
            earlier,
            late=None,
            failed_at=monotonic() if has_failed and not self.is_resting else earlier.failed_at,
            cured=combine(self.base.version.learned, self.error.cures) if is_cut_short else {},
            # An attachment that had to stay would have spoilt any guess.
            tried=frozenset(tried if attached.keys() <= earlier.refused.keys() else ()),
            refused={name: earlier.refused.get(name, length) for name, length in attached.items()},
        )

    def _try(self, guesses: Iterable[Guess]) -> Steps[bool]:
        """True once one of them has drawn an error that is worth answering."""
        for guess in guesses:
            is_own_bytes = guess.overrides is None
            if not is_own_bytes and (self._room() < 1 or monotonic() > self.deadline):
                continue
            version = self.base.version
            if guess.basis != "again":
                version = yield Prepare(guess.applied_to(version.learned))
                if version is None or hash(version.body) in self.sent:
                    continue
            # What is built on a trial is no surer than that trial.
            is_weaker = self.base.basis in ("remedy", "guess") and guess.basis in ("cure", "remedy")
            attempt = Attempt(version, self.base.basis if is_weaker else guess.basis)
            verdict = yield from self._send(attempt)
            self.tried.add(guess.key)
            if not (verdict.is_refusal and verdict.reading) or guess.basis == "undo":
                continue
            # A new error shows that the guess cured one cause of several, unless the guess may have caused it.
            is_news = verdict.reading.gist not in self.errors and (verdict.reading.cures or not guess.risky)
            may_have_run = not (verdict.reading.came_before_generation or is_template_error(verdict.reading.words))
            if guess.basis == "cure" or is_news or may_have_run:
                self._build_on(self.base if guess.basis == "again" else attempt, verdict)
                return True
        return False

    def _send(self, attempt: Attempt) -> Steps[Verdict]:
        verdict: Verdict = yield attempt
        if verdict.is_accepted and not self.sent:  # as most are, and hashing a large body takes time
            self.accepted = attempt
            raise _Over
        self.sent.append(hash(attempt.version.body))
        self.can_render, self.deadline = verdict.can_render, self.deadline or monotonic() + MAX_SECONDS
        speaks = attempt is self.base or attempt.speaks_for_the_client(verdict)
        if speaks or len(self.sent) == 1:
            self.answer = verdict
        # A busy upstream has stopped objecting, and the agent's retry should not have to learn that again.
        if verdict.is_accepted or (attempt.basis == "cure" and verdict.is_busy):
            self.accepted = attempt
        is_trial_refused = not speaks and verdict.unrelated not in (None, "key", "quota", "busy", "generation")
        if self.accepted or not (verdict.is_refusal or is_trial_refused):
            raise _Over
        return verdict

    def _build_on(self, attempt: Attempt, verdict: Verdict) -> None:
        assert verdict.reading
        self.survey = self.survey if attempt is self.base else None
        self.base, self.error, self.renders = attempt, verdict.reading, None
        self.errors.add(self.error.gist)
        self.may_resend |= self.error.came_before_generation

    def _is_open(self) -> Steps[bool]:
        """False where the error names a cause that no other repair could help with."""
        error = self.error
        if error.is_hopeless or (error.advice and error.is_specific):
            return False
        return not (error.is_about_media and (error.is_about_size or (yield from self._survey()).attached))

    def _is_the_template(self) -> bool:
        return self.renders is False or (
            self.renders is None and self.can_render and is_template_error(self.error.words)
        )

    def _try_best(self, guesses: list[Guess]) -> Steps[bool]:
        """After a failure, those that have not been tried yet come first."""
        avoided = self.notes.tried if self.notes.failed_at else ()
        chosen = yield from best(
            guesses, self.base.version, self._room(), self.sent, avoided, monotonic() + _PLANNING_SECONDS
        )
        return (yield from self._try(chosen))

    def _try_what_renders(self, guesses: list[Guess]) -> Steps[bool]:
        """Where the template is at fault, rendering judges a guess for nothing."""
        for guess in (yield from best(guesses, self.base.version, _MAX_RENDERED, self.sent)):
            version = yield Prepare(guess.applied_to(self.base.version.learned))
            shown = replace(guess, basis="remedy") if guess.basis == "guess" else guess
            if (
                version
                and monotonic() < self.deadline
                and (yield Render(version.body))
                and (yield from self._try([shown]))
            ):
                return True
        return False

    def _removals(self) -> Steps[list[Guess]]:
        rules = list(filter(is_unstated, self.error.cures or self.error.doubtful))
        found = removals((yield from self._survey()), self.error, self.notes, rules) if rules else []
        return [replace(each, basis="remedy") for each in found]

    def _survey(self) -> Steps[Survey]:
        self.survey = self.survey or (yield Inspect(self.base.version))
        assert self.survey
        return self.survey

    def _owes_own_bytes(self) -> bool:
        return hash(self.request.own_bytes) not in self.sent

    def _room(self) -> int:
        """The attempts that are left, but for one that is kept for the client's own bytes."""
        most = MAX_ATTEMPTS_AFTER_FAILURE if self.is_resting else MAX_ATTEMPTS
        return most - len(self.sent) - self._owes_own_bytes()
