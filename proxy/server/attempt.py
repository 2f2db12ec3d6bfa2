"""From a client's body to the body that goes upstream. Nothing here waits for the network."""

from collections.abc import Callable
from dataclasses import dataclass, field

from proxy.config import Settings
from proxy.errors import ProxyError
from proxy.repair import RuleError, codec
from proxy.repair.content import is_image
from proxy.repair.engine import is_chat_request, run, trailing_empties
from proxy.repair.plan import Plan, Switches
from proxy.repair.rules.reasoning import needs_reasoning
from proxy.repair.turns import Json, Turn
from proxy.replies.reasoning_store import Recall
from proxy.telemetry import identity
from proxy.telemetry.logs import where_raised
from proxy.telemetry.outcome import Findings, LoopAction
from proxy.upstream.headers import Headers
from proxy.upstream.upstream import Upstream

from .body import ChatBody


@dataclass(slots=True)
class Attempt:
    """The decoded request is not kept: it is several times the body's size, and the wait can be long."""

    findings: Findings
    repaired: bytes | None = None  # None: the client's own bytes go
    plan: Plan = field(default_factory=dict)
    learned: Switches = field(default_factory=dict)
    has_image: bool = False
    recall: Recall | None = None  # set if the reply's reasoning is worth keeping
    call_ids: set[str] | None = None  # set if the reply's ids must differ from these


@dataclass(frozen=True, slots=True)
class Preparer:
    body: ChatBody
    headers: Headers
    upstream: Upstream
    settings: Settings
    recall_for: Callable[[str], Recall]

    def prepare(self, learned: Switches | None = None) -> Attempt:
        """Without `learned`, the upstream's memory is used. Whatever goes wrong, the original can still go."""
        try:
            if self.body.unreadable:
                return Attempt(Findings(unparsed=self.body.unreadable))
            decoded = codec.decode(self.body.plain, self.settings.max_depth)
            if not is_chat_request(decoded.value):
                return Attempt(Findings(unparsed="the body has no list of messages"))
            return self._prepare(decoded, learned)
        except codec.TooDeep as error:
            raise ProxyError("too_deep", f"the body is {error} (max_depth)") from None
        except codec.NotJSON as error:
            return Attempt(Findings(unparsed=f"the body is not JSON: {error}"))
        except Exception as error:
            rule = error.rule if isinstance(error, RuleError) else None
            return Attempt(
                Findings(unparsed="a bug", failed_rule=rule, failed_at=where_raised(error.__cause__ or error))
            )

    def _prepare(self, decoded: codec.Decoded, learned: Switches | None) -> Attempt:
        request: Json = decoded.value
        messages = request["messages"]
        repairing = self.upstream.settings.mode == "repair"
        findings = Findings(
            model=identity.label(request.get("model")),
            conversation=identity.conversation_id(request, self.headers),
            roles=identity.role_letters(messages),
            trailing_empties=trailing_empties(request),
        )
        findings.loop_action = self._loop_action(findings.trailing_empties, repairing)
        if learned is None:
            learned = self.upstream.cures.recall(findings.model)
        attempt = Attempt(findings, plan=self.upstream.plan(findings.model, learned), learned=learned)
        if findings.loop_action == "reject":
            return attempt

        recalled = self._recall(attempt, request) if repairing else {}
        nudge = self.settings.loop_nudge_text if findings.loop_action == "nudge" else None
        result = run(request, attempt.plan, recalled=recalled, nudge=nudge, valid_unicode=not decoded.exact)
        if result.repairs and repairing:
            if not decoded.exact and codec.may_round(self.body.plain):
                exact = codec.decode_exactly(self.body.plain)
                result = run(exact, attempt.plan, recalled=recalled, nudge=nudge, valid_unicode=True)
            attempt.repaired = codec.encode(result.request)
        findings.repairs = result.repairs
        findings.fingerprints = identity.fingerprints(messages, result.repairs)
        if self.upstream.profile == "copilot":
            attempt.has_image = _has_image(result.request)
        if repairing and self.upstream.settings.unique_call_ids:
            attempt.call_ids = _call_ids(request)
            if result.repairs:  # the upstream also sees the ids that a repair made
                attempt.call_ids |= _call_ids(result.request)
        return attempt

    def _loop_action(self, empties: int, repairing: bool) -> LoopAction | None:
        settings = self.settings
        if repairing and 0 < settings.loop_reject <= empties:
            return "reject"
        if repairing and 0 < settings.loop_nudge <= empties:
            return "nudge"
        return "warn" if 0 < settings.loop_warn <= empties else None

    def _recall(self, attempt: Attempt, request: Json) -> dict[int, str]:
        findings = attempt.findings
        wanted = self.settings.recall_reasoning and "missing-reasoning" in attempt.plan
        if not (wanted and needs_reasoning(request, has_calls="t" in findings.roles)):
            return {}
        attempt.recall = self.recall_for(findings.conversation)
        recalled = attempt.recall.look_up(request["messages"])
        findings.reasoning_hits, findings.reasoning_misses = len(recalled), attempt.recall.misses
        return recalled


def _has_image(request: Json) -> bool:
    contents = (message.get("content") for message in request["messages"] if isinstance(message, dict))
    return any(is_image(part) for content in contents if isinstance(content, list) for part in content)


def _call_ids(request: Json) -> set[str]:
    return {call.id for message in request["messages"] for call in Turn(message).calls if call.id}
