"""The few lines that end a run."""

import shlex
from collections.abc import Iterator

from proxy.apis import APIS, RULES
from proxy.server.services import Services
from proxy.telemetry.metrics import totals

from .agents.agent import Agent
from .plan import RunPlan

_MAX_RULES = 5
_MAX_TROUBLES = 3


def summary(services: Services, agent: Agent | None, plan: RunPlan, status: int, resuming: str) -> Iterator[str]:
    conversations, upstream = services.reporter.conversations, services.upstreams.default
    cards = sorted(conversations.cards(), key=lambda card: -card.troubled.number if card.troubled else 0)
    lasting = {trouble.kind: trouble for card in cards if (trouble := card.latest.trouble)}
    if missing := lasting.pop("path", None):  # all else follows from that
        yield f"the upstream at {upstream.address} does not seem to have the {plan.api.name} API."
        yield f"Next step: {missing.advice}"
    if has_served := conversations.results.total() > conversations.results["passthrough"]:
        yield conversations.totals()
    else:
        yield from _silence(agent, plan, status, conversations.results["passthrough"])
    found = totals(services.reporter.metrics.new_defects, "rule")
    rules = sorted(+found, key=lambda name: (not RULES[name].is_damage, -found[name]))
    for name in rules[:_MAX_RULES]:
        rule = RULES[name]
        remark = ", lossy" if rule.lossy else "" if rule.is_damage else ", harmless"
        yield f"{rule.told(found[name], done=upstream.settings.mode == 'repair')} ({name}{remark})."
    if rules[_MAX_RULES:]:
        yield f"Also: {', '.join(rules[_MAX_RULES:])}."
    yield from services.reporter.mended_lines()
    for trouble in list(lasting.values())[:_MAX_TROUBLES]:
        yield trouble.what
        yield f"Next step: {plan.key.note if trouble.kind == 'key' else trouble.advice}"
    if len(lasting) > _MAX_TROUBLES:
        yield f"The log has {len(lasting) - _MAX_TROUBLES} more."
    earlier = cards[0].troubled if cards else None
    if earlier and earlier.trouble and not (lasting or missing):
        yield f"Earlier: {earlier.trouble.what}"
    yield from services.reporter.notices.get(upstream.name, ())
    if resuming and has_served:
        flags = ["--upstream", str(upstream.address), *(["--model", plan.model] if plan.model else ())]
        flags += ["--api-key-env", variable] if (variable := upstream.settings.api_key_env) else []
        yield f"This session resumes only through chatmend: chatmend run {shlex.join(flags)} -- {resuming}"


def _silence(agent: Agent | None, plan: RunPlan, status: int, others: int) -> Iterator[str]:
    yield "no request for a model came through" + (f", only {others} on other paths" if others else "")
    if status:
        yield "The command may have ended before it sent one."
    if others:  # so it does know of the proxy
        return
    if agent:
        yield f"If {agent.title} did get answers: {agent.why_silent}"
        return
    other = next(each for each in APIS.values() if each.sdk != plan.api.sdk)
    yield f"The command may not read {plan.api.sdk.url_variables[0]}, or may have a base URL of its own."
    yield f"`--api {other.name}` sets {other.sdk.url_variables[0]} instead, and `--agent NAME` is for a wrapped agent."
