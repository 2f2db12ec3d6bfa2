"""A conversation's card as data: its latest request, what is in force for it, and what came earlier."""

from typing import Any

from proxy.apis import RULES
from proxy.learning.memory import CureMemory
from proxy.replies.rules import REPLY_RULES

from .conversations import Account, Card
from .identity import shown_name


def card_as_json(card: Card, memory: CureMemory | None) -> dict[str, Any]:
    key, latest, damaged = card.key, card.latest, card.damaged
    is_read = bool(key.conversation)
    in_force = memory.in_force(latest.scope) if memory and latest.scope and is_read else []
    return {
        "id": card.number,
        "upstream": key.upstream,
        "conversation": shown_name(key.conversation),
        "is_side": key.is_side,
        "model": latest.model if is_read else "",
        "api": key.api,
        "state": card.state,
        "time": latest.time,
        "is_abandoned": latest.result == "abandoned" or latest.is_given_up,
        "is_waiting": latest.is_open and not latest.trouble,
        "cures": latest.cures or (),
        "cured_by": None if latest.cures is None else "guess" if latest.is_guess else "known",
        "history": latest.picture.as_json if latest.picture and is_read else None,
        "mended": [{"rule": rule, "defect": REPLY_RULES[rule].defect} for rule in latest.mended if is_read],
        "in_force": [{**each._asdict(), "loss": RULES[each.rule].loss if each.is_on else None} for each in in_force],
        "forgotten": sorted(latest.in_force.keys() - {each.rule for each in in_force}) if is_read else [],
        "trouble": card.troubled and _trouble_as_json(card.troubled, is_over=card.state not in ("trouble", "quiet")),
        "earlier_damage": _summary(damaged) if damaged and not latest.has_damage else None,
    }


def _trouble_as_json(account: Account, is_over: bool) -> dict[str, Any]:
    assert account.trouble
    return {
        "kind": account.trouble.kind,
        "what": account.trouble.what,
        "advice": account.trouble.advice,
        "status": account.status,
        "model": account.model,
        "request_id": account.request_id,
        "time": account.time,
        "count": account.times,
        "is_over": is_over,
    }


def _summary(account: Account) -> dict[str, Any]:
    repairs = account.picture.as_json["repairs"] if account.picture else ()
    words = [f"{each['words']}." for each in repairs if not each["harmless"]]
    words += [f"A reply was mended: {REPLY_RULES[rule].defect}" for rule in account.mended]
    return {"time": account.time, "words": " ".join(words)}
