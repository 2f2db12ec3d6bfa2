"""From a refusal's body to the rule switches that cure it."""

import functools
import re
from dataclasses import dataclass
from itertools import islice

from proxy.repair.order import DIALECTS
from proxy.repair.plan import Switches
from proxy.repair.rule import Settings

from .api_cures import IMPLIED, MESSAGES_CURES, RESPONSES_CURES
from .cure import Cure
from .cures import CURES
from .texts import words_of

OWN_CURES = {"chat": (), "responses": RESPONSES_CURES, "messages": MESSAGES_CURES}
ALL_CURES = (*CURES, *RESPONSES_CURES, *MESSAGES_CURES)

_MAX_KEYS = 32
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
    """The newer setting wins, except that refused keys add up."""
    merged = dict(old)
    for name, switch in new.items():
        before = merged.get(name)
        if isinstance(before, bool | None) or switch is False:
            merged[name] = switch
        elif not isinstance(switch, bool):
            merged[name] = {**before, **switch}
            if "remove" in before and "remove" in switch:
                keys = list(dict.fromkeys([*before["remove"], *switch["remove"]]))
                merged[name] = {**before, **switch, "remove": keys[-_MAX_KEYS:]}
    return merged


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
