"""From a refusal's body to the rule switches that cure it."""

import functools
import re
from dataclasses import dataclass
from itertools import islice

from proxy.repair.plan import Switches
from proxy.repair.rule import Settings

from .cures import CURES, Cure
from .texts import words_of

_MAX_KEYS = 32
_ROLES = ("system", "developer", "user", "assistant", "tool")
_QUOTES = "'\"`"


@dataclass(frozen=True, slots=True)
class Found:
    words: str
    switches: Switches
    is_vague: bool
    names_a_key: bool


def recognise(body: str) -> Switches:
    """Empty if no cure knows this error."""
    return switches_of(cures_in(words_of(body)))


def cures_in(words: str) -> list[Found]:
    return [
        Found(match[0], switches, cure.vague, "KEY" in cure.marked)
        for cure, pattern in _patterns()
        for match in islice(pattern.finditer(words), _MAX_KEYS)
        if (switches := _switches(cure, match))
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
def _patterns() -> list[tuple[Cure, re.Pattern[str]]]:
    return [(cure, re.compile(_pattern(cure), re.IGNORECASE)) for cure in CURES]


def _pattern(cure: Cure) -> str:
    pattern = re.escape(cure.marked.partition("«")[2].partition("»")[0])
    pattern = re.sub(f"[{_QUOTES}]", f"[{_QUOTES}]?", pattern)  # reports differ on the quotes
    pattern = re.sub(r"\bN\b", r"(?P<N>\\d{1,6})", pattern)
    return pattern.replace("KEY", r"(?P<KEY>[\w.\[\]-]{1,200})")


def _switches(cure: Cure, match: re.Match[str]) -> Switches:
    settings: Settings = cure.settings
    if settings.get("max_length") == "N":
        settings = {"max_length": max(9, int(match["N"]))}
    elif settings.get("remove") == ["KEY"]:
        return _for_refused_key(match["KEY"], settings.get("rename", {}))
    return {**cure.also, cure.rule: settings or True}


def _for_refused_key(path: str, renames: dict[str, str]) -> Switches:
    """The path is a bare key, or one like messages.2.assistant.tool_calls.0.name."""
    *parents, key = [step for step in re.split(r"[.\[\]]", path) if step] or [""]
    if not key or len(key) > 64 or (parents and "messages" not in parents):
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
