"""Log events. None holds message text, a credential or a query string unless `log_previews` is on."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

import structlog

from proxy.apis import RULES
from proxy.codec import label
from proxy.errors import where_raised
from proxy.history.records import Repair
from proxy.log import log
from proxy.rules.rule import Overrides

from .conversations import Account
from .outcome import Findings, Outcome, Refusal
from .stderr import STDERR
from .trouble import Trouble

MAX_LISTED = 20
_MAX_ERROR_PREVIEW = 500


def is_text(form: str) -> bool:
    return form == "text" or (form == "auto" and sys.stderr.isatty())


def configure(level: str, form: str) -> None:
    readable = is_text(form)
    # repr() keeps a client's escape sequences from reaching the terminal.
    console = structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), repr_native_str=True, sort_keys=False)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S" if readable else "iso", utc=not readable),
            console if readable else structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: STDERR,
    )


def adopt_library_logs() -> None:
    """For a process that is ours alone."""
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryHandler()], force=True)


class _LibraryHandler(logging.Handler):
    """Gives libraries' records our format, without the text of their exceptions."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        fields = {"error": where_raised(error)} if error else {}
        event = record.getMessage().strip().partition("\n")[0]
        (log.error if record.levelno >= logging.ERROR else log.warning)(event, logger=record.name, **fields)


def write(outcome: Outcome, new: list[Repair], trouble: Trouble | None, previews: bool) -> None:
    findings = outcome.findings
    if not (trouble or outcome.refusal or (findings and (findings.repairs or findings.loop_action))):
        return
    about: dict[str, Any] = {"request_id": outcome.request_id, "upstream": outcome.upstream, **outcome.other_ids}
    if findings and not findings.unparsed:
        about |= {"api": outcome.api, "conversation": findings.conversation, "model": findings.model}
    if findings:
        _write_findings(outcome, findings, new, about, previews)
    if outcome.refusal:
        _write_refusal(outcome, outcome.refusal, trouble, about, previews)
    if trouble and (error := outcome.error):
        log.warning(
            "request failed",
            **about,
            status=error.status,
            code=f"chatmend_{error.code}",
            reason=error.message,
            advice=trouble.advice,
        )
    elif trouble and not outcome.refusal and (outcome.status or 0) >= 300:
        log.warning("upstream answered with an error", **about, status=outcome.status, **_explained(trouble))


def _write_findings(
    outcome: Outcome, findings: Findings, new: list[Repair], about: dict[str, Any], previews: bool
) -> None:
    if findings.failed_at:
        log.error(
            "repair raised; request forwarded unchanged",
            **about,
            rule=findings.failed_rule,
            error=findings.failed_at,
        )
    elif findings.unparsed:
        log.warning("request not understood; forwarded unchanged", **about, reason=findings.unparsed)
    damage = [repair for repair in new if repair.corruption]
    if damage or (findings.repairs and log.is_enabled_for(logging.DEBUG)):
        # New corruption first, so that the bound never hides it.
        listed = list({id(r): r for r in (*damage[:MAX_LISTED], *findings.repairs[:MAX_LISTED])}.values())
        (log.warning if damage else log.debug)(
            "defects observed" if outcome.observing else "request repaired",
            **about,
            profile=outcome.profile,
            counts=findings.counts(),
            **_lossy(findings.counts()),
            **({"left_out_characters": findings.tally.left_out} if findings.tally.left_out else {}),
            new=len(new),
            repairs=[describe(repair, previews) for repair in listed[:MAX_LISTED]],
        )
    if findings.loop_action:
        log.warning(
            "runaway loop: the agent keeps adding empty turns",
            **about,
            trailing_empties=findings.trailing_empties,
            action=findings.loop_action,
            hint="if the server reuses call ids, unique_call_ids is the likely cure",
        )


def _write_refusal(
    outcome: Outcome, refusal: Refusal, trouble: Trouble | None, about: dict[str, Any], previews: bool
) -> None:
    fields = {**about, "status": refusal.status, "attempts": len(outcome.statuses)}
    if previews:
        fields["error"] = refusal.body[:_MAX_ERROR_PREVIEW]
    if refusal.result == "cured":
        cured = {"learned": _without_names(outcome.cures), "guessed": outcome.cured_by_guess, **_lossy(outcome.cures)}
        log.info("refusal cured", **fields, **cured)
        return
    if refusal.result == "passed":
        log.info("refusal passed: the same request was accepted", **fields)
        return
    fields |= _explained(trouble) if trouble else {}
    if refusal.kind:
        log.warning("refusal not about the history", **fields, kind=refusal.kind)
    elif refusal.result == "uncured":
        log.warning("refusal not cured", **fields, rules=list(refusal.rules))
    else:
        log.warning("refusal not recognised", **fields)


def write_request(request: Account, seconds: float) -> None:
    result = "abandoned" if request.is_open else request.result
    counts = {"counts": request.counts} if request.counts else {}
    log.info("request", **request.about, status=request.status, result=result, seconds=round(seconds, 3), **counts)


def write_late_error(request: Account, trouble: Trouble, body: str, previews: bool) -> None:
    preview = {"error": body[:_MAX_ERROR_PREVIEW]} if previews else {}
    log.warning("reply opens with an error", **request.about, **preview, advice=trouble.advice)


def _explained(trouble: Trouble) -> dict[str, str]:
    return {"likely_kind": trouble.kind, "reason": trouble.what, "advice": trouble.advice}


def _lossy(rules: Iterable[str]) -> dict[str, list[str]]:
    lossy = [rule for rule in rules if RULES[rule].lossy]
    return {"lossy": lossy} if lossy else {}


def _without_names(cures: Overrides) -> dict[str, Any]:
    """The names of removed pieces are digests, and there can be hundreds."""
    return {rule: True if not isinstance(on, bool) and "only" in on else on for rule, on in cures.items()}


def describe(repair: Repair, preview: bool = False) -> dict[str, Any]:
    fields = {
        "rule": repair.rule,
        "index": repair.index,
        "block": repair.block,
        "call_id": label(repair.call_id) or None,
        "function": label(repair.function) or None,
        "preview": label(repair.preview) or None if preview else None,
    }
    return {key: value for key, value in fields.items() if value is not None}
