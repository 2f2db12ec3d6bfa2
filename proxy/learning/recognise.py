"""From a refusal's body to the rule switches that cure it."""

import functools
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from proxy.repair.content import dig
from proxy.repair.order import DIALECTS
from proxy.repair.plan import Switches
from proxy.repair.rule import Settings

from .api_cures import IMPLIED, MESSAGES_CURES, RESPONSES_CURES
from .cure import Cure
from .cures import CURES
from .texts import words_of

OWN_CURES = {"chat": (), "responses": RESPONSES_CURES, "messages": MESSAGES_CURES}
ALL_CURES = (*CURES, *RESPONSES_CURES, *MESSAGES_CURES)

BEFORE_SIGNED: Switches = {"trailing-assistant": {"before_signed": True}}

_MAX_KEYS = 32
_MOST_LISTED = {"remove": _MAX_KEYS, "only": 100_000, "seen": _MAX_KEYS}
_ROLES = ("system", "developer", "user", "assistant", "tool")
_QUOTES = "'\"`"


@dataclass(frozen=True, slots=True)
class Found:
    words: str
    switches: Switches
    is_vague: bool
    names_a_key: bool


def recognise(body: str, api: str = "chat") -> Switches:
    """Empty if no cure knows this error."""
    return switches_of(cures_in(words_of(body), api))


def cures_in(words: str, api: str) -> list[Found]:
    return [
        Found(match[0], switches, cure.vague, "KEY" in cure.marked)
        for cure, pattern in _patterns(api)
        for match in islice(pattern.finditer(words), _MAX_KEYS)
        if (switches := _switches(cure, match, api))
    ]


def switches_of(found: list[Found]) -> Switches:
    return functools.reduce(combine, (each.switches for each in found), {})


def combine(old: Switches, new: Switches) -> Switches:
    """The newer setting wins, except that refused keys and pieces add up."""
    merged = dict(old)
    for name, switch in new.items():
        before = merged.get(name)
        if isinstance(before, bool | None) or switch is False:
            merged[name] = switch
        elif not isinstance(switch, bool):
            lists = (key for key in _MOST_LISTED if key in before and key in switch)
            united = {key: list(dict.fromkeys([*before[key], *switch[key]]))[-_MOST_LISTED[key] :] for key in lists}
            merged[name] = {**before, **switch, **united}
    return merged


def common(one: Switches, other: Switches) -> Switches:
    """What both do."""
    both: dict[str, bool | Settings] = {}
    for name, switch in other.items():
        own = one.get(name)
        if own == switch:
            both[name] = switch
        elif not (isinstance(own, bool | None) or isinstance(switch, bool)):
            lists = {key: [e for e in switch[key] if e in own.get(key, ())] for key in _MOST_LISTED if key in switch}
            if lists and all(names or key == "seen" for key, names in lists.items()):
                both[name] = {**switch, **lists}
    return both


def without(learned: Switches, rules: Collection[str]) -> Switches:
    """A "Continue." that a signed reply depends on has to stay."""
    kept = {name: switch for name, switch in learned.items() if name not in rules}
    return {**BEFORE_SIGNED, **kept} if dig(learned, "trailing-assistant", "before_signed") else kept


@functools.cache
def _patterns(api: str) -> list[tuple[Cure, re.Pattern[str]]]:
    cures = [cure for cure in (*CURES, *OWN_CURES[api]) if cure.rule in DIALECTS[api].rule_names]
    return [(cure, re.compile(_pattern(cure), re.IGNORECASE)) for cure in cures]


def _pattern(cure: Cure) -> str:
    pattern = re.escape(cure.marked.partition("«")[2].partition("»")[0])
    pattern = re.sub(f"[{_QUOTES}]", f"[{_QUOTES}]?", pattern)  # reports differ on the quotes
    pattern = re.sub(r"\bN\b", r"(?P<N>\\d{1,6})", pattern)
    return pattern.replace("KEY", r"(?<![\w.\[\]-])(?P<KEY>[\w.\[\]-]{1,200})")


def _switches(cure: Cure, match: re.Match[str], api: str) -> Switches:
    settings: Settings = cure.settings
    if settings.get("max_length") == "N":
        settings = {"max_length": max(9, int(match["N"]))}
    elif settings.get("remove") == ["KEY"]:
        steps = [step for step in re.split(r"[.\[\]]", match["KEY"]) if step]
        if not steps or len(steps[-1]) > 64:
            return {}
        if api == "chat":
            return _for_refused_key(steps, settings.get("rename", {}))
        key = _in_input(steps) if api == "responses" else _in_blocks(steps)
        return {"unsupported-field": {"remove": [key]}} if key else {}
    switches = combine(IMPLIED.get(api, {}).get(cure.rule, {}), {**cure.also, cure.rule: settings or True})
    return {rule: switch for rule, switch in switches.items() if rule in DIALECTS[api].rule_names}


def _in_input(steps: list[str]) -> str | None:
    """The path is like input[3].status or input[3].content[0].logprobs."""
    if steps[0] != "input" or len(steps) < 3:
        return None
    return f"{'item' if len(steps) == 3 else 'part'}.{steps[-1]}"


def _in_blocks(steps: list[str]) -> str | None:
    """The path is like messages.3.content.0.thinking.cache_control or system.1.cache_control.ephemeral.scope."""
    *parents, key = steps
    if len(parents) < 2 or parents[0] not in ("messages", "system", "tools"):
        return None
    if "cache_control" in parents:
        return f"cache_control.{key}"
    if parents[0] == "messages" and "content" not in parents:
        return key
    return f"{parents[-1] if parents[0] == 'messages' and not parents[-1].isdigit() else 'part'}.{key}"


def _for_refused_key(steps: list[str], renames: dict[str, str]) -> Switches:
    """The path is a bare key, or one like messages.2.assistant.tool_calls.0.name."""
    *parents, key = steps
    if parents and "messages" not in parents:
        return {}
    if "tool_calls" in parents:
        key = f"call.{key}"
    elif "content" in parents:
        key = f"part.{key}"
    elif key == "reasoning_content":
        change = {"rename": renames} if key in renames else {"remove": [key]}
        return {"unsupported-field": change, "missing-reasoning": False}
    elif parents and parents[-1] in _ROLES:
        key = f"{parents[-1]}.{key}"
    return {"unsupported-field": {"remove": [key]}}
