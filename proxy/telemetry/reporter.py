"""Hands each Outcome to every view."""

import time
from collections import Counter
from dataclasses import replace

import msgspec

from proxy.errors import ProxyError, where_raised
from proxy.history.records import Repair
from proxy.log import log
from proxy.lru import Lru
from proxy.replies.rules import REPLY_RULES, WATCHED, Defects

from . import logs
from .capture import Capture
from .conversations import QUIET_SECONDS, Account, Conversations
from .identity import Names
from .metrics import Metrics
from .outcome import Outcome
from .picture import Picture
from .seen import SeenDefects
from .trouble import CUT, LOST_TEXT, REUSED_IDS, SKIPPED_TOOLS, Adviser, bad_reply, timed_out

_MAX_REPEATING = 1024  # conversations
_REPLIES_WATCHED = 100  # a server that reuses ids shows it soon, and the others should not pay for the watching


class Reporter:
    def __init__(self, metrics: Metrics, capture: Capture | None, has_page: bool) -> None:
        self.started = time.time()
        self.metrics = metrics
        self.capture = capture
        self.conversations = Conversations()
        self.notices: dict[str, list[str]] = {}  # by upstream, for the page and the last lines of a run
        self.mended: Counter[str] = Counter()  # replies, by rule
        self._has_told_of_host = False
        self._has_page = has_page
        self._seen = SeenDefects()
        self._names = Names()
        self._repeating: Lru[tuple[str, str], bool] = Lru(_MAX_REPEATING, max_idle=QUIET_SECONDS)
        self._arrived: set[tuple[str, bool]] = set()
        self._watched: Counter[str] = Counter()

    def configure(self, previews: bool, logs_requests: bool, renews_ids: set[str]) -> None:
        """Take the settings that can be reloaded. `renews_ids` are the upstreams that have `unique_call_ids`."""
        self._previews, self._logs_requests, self._renews_ids = previews, logs_requests, renews_ids
        self._adviser = Adviser(previews, self.capture is not None)

    def note_arrival(self, upstream: str, api: str | None) -> None:
        """A sign of life, before a slow model has answered."""
        if (upstream, True) not in self._arrived and (upstream, bool(api)) not in self._arrived:
            self._arrived.add((upstream, bool(api)))
            if api:
                log.info(
                    "first request arrived; from now on, only new damage and errors are logged",
                    upstream=upstream,
                    api=api,
                )
            else:
                log.info("first contact, on a path that is passed through unread", upstream=upstream)

    def record(self, outcome: Outcome) -> Account:
        """Never raises: a bug in a view must not fail the request."""
        if (found := outcome.findings) and found.marks:
            name = self._names.of((outcome.upstream, outcome.api), found.marks)
            if name != found.conversation:
                outcome = msgspec.structs.replace(outcome, findings=replace(found, conversation=name))
        account = Account.of(outcome)
        try:
            self._record(outcome, account)
        except Exception as error:
            log.error("reporting raised", request_id=outcome.request_id, error=where_raised(error))
        return account

    def note_answer(self, account: Account) -> None:
        account.is_open = False
        self.conversations.update(account)

    def note_end(self, account: Account, seconds: float) -> None:
        if self._logs_requests:
            logs.write_request(account, seconds)
        if account.is_open:
            account.is_given_up = True
            self.note_answer(account)

    def note_cut(self, account: Account, read_timeout: float | None) -> None:
        """`read_timeout` is given if that was the cause."""
        self.metrics.cut_replies.labels(account.upstream).inc()
        trouble = CUT if read_timeout is None else timed_out(read_timeout)
        event = "reply cut by the upstream" if read_timeout is None else "reply cut by read_timeout"
        log.warning(event, **account.about, reason=trouble.what, advice=trouble.advice)
        if account.result != "error":
            self.conversations.fail(account, trouble)

    def note_late_error(self, account: Account, body: str) -> None:
        self.metrics.late_errors.labels(account.upstream).inc()
        trouble = self._adviser.late_error()
        logs.write_late_error(account, trouble, body, self._previews)
        self.conversations.fail(account, trouble)

    def note_reply(self, account: Account, defects: Defects, mends: bool, asked_again: int) -> None:
        for rule, result in defects.items():
            self.metrics.reply_defects.labels(rule, account.upstream).inc()
            self.metrics.reply_repairs.labels(rule, account.upstream).inc(bool(result))
        mended = [rule for rule, result in defects.items() if result]
        self.mended.update(mended)
        if mended:
            (log.info if WATCHED.intersection(mended) else log.debug)("reply mended", **account.about, rules=mended)
            account.mended += tuple(mended)
            self.conversations.note_mended(account)
        if not (left := [rule for rule in defects if rule not in mended]):
            return
        trouble = bad_reply(left[0], would_be_mended=defects[left[0]] is False and not mends, asked_again=asked_again)
        log.warning("reply damaged", **account.about, rules=left, reason=trouble.what, advice=trouble.advice)
        self.conversations.fail(account, trouble, "bad_reply")

    def note_resumed(self, account: Account) -> None:
        log.info("reply goes on after a stall", **account.about)
        self.conversations.recover(account)

    def note_bad_id(self, upstream: str, is_replaced: bool) -> None:
        if is_replaced:
            self.metrics.replaced_ids.labels(upstream).inc()
        else:
            self.suggest_unique_ids(upstream)

    def mended_lines(self) -> list[str]:
        return [
            f"Mended in {count:,} {'reply' if count == 1 else 'replies'}: {REPLY_RULES[rule].defect} ({rule})"
            for rule, count in self.mended.most_common()
        ]

    def watches_ids(self, upstream: str) -> bool:
        return self._may_suggest_ids(upstream) and self._watched[upstream] < _REPLIES_WATCHED

    def note_watched(self, upstream: str) -> None:
        self._watched[upstream] += 1

    def suggest_unique_ids(self, upstream: str) -> None:
        if self._may_suggest_ids(upstream):
            self._notice(upstream, "call ids are reused or missing", REUSED_IDS, setting="unique_call_ids")

    def note_skipped_tools(self, upstream: str, kind: str) -> None:
        self._notice(upstream, "the server leaves some of the agent's tools out", SKIPPED_TOOLS[kind])

    def note_lost_text(self, upstream: str, api: str) -> None:
        self._notice(upstream, "the model's template leaves messages out", LOST_TEXT.format(api=api))

    def note_foreign_host(self, error: ProxyError) -> None:
        if not self._has_told_of_host:
            self._has_told_of_host = True
            log.warning("request turned away", reason=error.message)

    def _notice(self, upstream: str, event: str, advice: str, **fields: str) -> None:
        if advice not in (told := self.notices.setdefault(upstream, [])):
            told.append(advice)
            log.warning(event, upstream=upstream, **fields, advice=advice)

    def _may_suggest_ids(self, upstream: str) -> bool:
        return upstream not in self._renews_ids and REUSED_IDS not in self.notices.get(upstream, ())

    def _note_repeating(self, account: Account) -> None:
        """Count each such request, but warn once, because an agent may poll for hours."""
        self.metrics.repeating.labels(account.upstream).inc()
        if not self._repeating.get(key := (account.upstream, account.conversation)):
            self._repeating.put(key, True)
            log.warning("the same call keeps getting the same result", **account.about)

    def _record(self, outcome: Outcome, account: Account) -> None:
        findings = outcome.findings
        new = self._seen.new_in((outcome.upstream, outcome.api), findings) if findings and findings.repairs else []
        trouble = self._adviser.trouble_with(outcome)
        self.metrics.record(outcome, new)
        if findings and findings.is_repeating and not outcome.only_counts:
            self._note_repeating(account)
        logs.write(outcome, new, trouble, self._previews)
        if self._has_page and findings and findings.repairs:
            account.picture = Picture(findings, outcome.observing)
        account.trouble = trouble
        self.conversations.add(account)
        if findings and any(_shows_bad_id(repair, findings.roles) for repair in new):
            self.suggest_unique_ids(outcome.upstream)
        refused = outcome.refusal and outcome.refusal.kind not in ("key", "quota")  # those say nothing of the body
        worth_keeping = refused or any(repair.corruption for repair in new)
        if self.capture and worth_keeping and findings and not findings.unparsed:
            self.capture.save(outcome)


def _shows_bad_id(repair: Repair, roles: str) -> bool:
    """A result without its id is the agent's doing, and not the server's."""
    return repair.rule in ("duplicate-call-id", "missing-call-id") and roles[repair.index or 0] == "a"
