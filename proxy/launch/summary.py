"""The few lines that end a run."""

from collections.abc import Iterator

from proxy.repair.order import RULES
from proxy.server.services import Services
from proxy.telemetry.metrics import totals
from proxy.telemetry.trouble import REUSED_IDS

from .agents import SDKS
from .command import Command
from .plan import Plan

_MAX_RULES = 5
_MAX_TROUBLES = 3


def summary(services: Services, command: Command, plan: Plan, status: int) -> Iterator[str]:
    conversations, upstream = services.reporter.conversations, services.upstreams.default
    if conversations.results.total() > conversations.results["passed"]:
        yield conversations.totals()
    else:
        yield from _silence(command, plan, status, conversations.results["passed"])
    found = totals(services.reporter.metrics.new_defects, "rule")
    rules = sorted(+found, key=lambda name: (not RULES[name].corruption, -found[name]))
    for name in rules[:_MAX_RULES]:
        rule = RULES[name]
        remark = ", lossy" if rule.lossy else "" if rule.corruption else ", harmless"
        yield f"{rule.told(found[name], done=upstream.settings.mode == 'repair')} ({name}{remark})."
    if rules[_MAX_RULES:]:
        yield f"Also: {', '.join(rules[_MAX_RULES:])}."
    lasting = {each.trouble.kind: each.trouble for each in conversations.incidents() if not each.is_over}
    for trouble in list(lasting.values())[:_MAX_TROUBLES]:
        yield trouble.what
        yield f"Next step: {trouble.advice} {plan.key_note if trouble.kind == 'key' else ''}".rstrip()
    if len(lasting) > _MAX_TROUBLES:
        yield f"The log has {len(lasting) - _MAX_TROUBLES} more."
    if not lasting and (earlier := conversations.incidents()):
        yield f"Earlier: {earlier[0].trouble.what}"
    if services.reporter.reusing_ids:
        yield REUSED_IDS


def _silence(command: Command, plan: Plan, status: int, others: int) -> Iterator[str]:
    yield "no request for a model came through" + (f", only {others} on other paths" if others else "")
    if status:
        yield "The command may have ended before it sent one."
    if others:  # so it does know of the proxy
        return
    if command.agent:
        yield f"If {command.agent.title} did get answers: {command.agent.why_silent}"
        return
    other = "messages" if plan.api != "messages" else "chat"
    yield f"The command may not read {SDKS[plan.api].url_variables[0]}, or may have a base URL of its own."
    yield f"`--api {other}` sets {SDKS[other].url_variables[0]} instead, and `--agent NAME` is for a wrapped agent."
