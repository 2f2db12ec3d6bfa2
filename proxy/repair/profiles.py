"""What each provider needs beyond the rules that are on everywhere. This file is data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from .plan import Switches, unknown


@dataclass(frozen=True)
class Profile:
    rules: Switches = field(default_factory=dict)
    refuses_prefill: re.Pattern[str] | None = None  # the models known to; any other has to refuse first
    # A gateway adds the profile of the model's family, then `rules`, then that family's entry here.
    gateway: bool = False
    by_family: Mapping[str, Switches] = field(default_factory=dict)
    prefills_for: tuple[str, ...] = ()  # families whose prefill the gateway passes on in a form that they take


_NO_PREFILL: Switches = {"trailing-assistant": {"refuses_prefill": True}}
_ANY_MODEL = re.compile("")
_CLAUDE_FROM_4_6 = re.compile(r"claude\D*(4[.-]([6-9]|[1-9]\d)|[5-9]|[1-2]\d)(?!\d)")
_GEMINI_FROM_3_6 = re.compile(r"gemini-(3\.5-flash-lite|3\.([6-9]|[1-9]\d)|[4-9])")
_STRICT_PAIRS: Switches = {"foreign-call": True}
_NOTHING_EMPTY: Switches = {"empty-content": {"fill": "Continue.", "whitespace": True}}
_GATEWAY_TRANSLATES: Switches = {"unsupported-field": False, "missing-signature": False}


def _reasoning_renamed(*assistant_keys: str) -> Profile:
    allow = {"assistant": ("name", "reasoning", *assistant_keys)}
    return Profile(
        {"unsupported-field": {"rename": {"reasoning_content": "reasoning"}, "allow": allow}, **_STRICT_PAIRS}
    )


PROFILES: dict[str, Profile] = {
    "generic": Profile(),
    "vllm": Profile({"reasoning-key": True}),
    "ollama": Profile({"reasoning-key": True}),
    "llama-server": Profile({"reasoning-only": {"action": "drop-last"}}),
    "openai": Profile(
        {
            "call-id-format": {"format": "max-length", "max_length": 40},
            "tool-name-format": True,
            "image-in-result": True,
            "incomplete-schema": True,
            **_STRICT_PAIRS,
        }
    ),
    "deepseek": Profile(
        {
            "missing-reasoning": True,
            "reasoning-only": {"action": "keep"},
            "incomplete-schema": True,
            "developer-role": True,
            **_STRICT_PAIRS,
        },
        _ANY_MODEL,
    ),
    "kimi": Profile(
        {
            "missing-reasoning": True,
            "reasoning-only": {"action": "drop"},
            "developer-role": True,
            **_NOTHING_EMPTY,
            **_STRICT_PAIRS,
        }
    ),
    "mistral": Profile(
        {
            "call-id-format": {"format": "nine"},
            "tool-name-format": True,
            "unsupported-field": {
                "allow": {
                    "system": (),
                    "user": (),
                    "assistant": ("prefix",),
                    "tool": ("name",),
                    "call": ("index",),
                },
                "remove": ("part.cache_control",),
            },
            "reasoning-only": {"action": "drop"},
            "developer-role": True,
            "late-system": True,
            "role-alternation": True,
            # Mistral's validator also refuses an opening call, and an image in a result.
            "missing-user": True,
            "image-in-result": True,
            **_STRICT_PAIRS,
        },
        _ANY_MODEL,
    ),
    "claude": Profile(
        {
            "call-id-format": {"format": "word"},
            "tool-name-format": True,
            "reasoning-only": {"action": "drop"},
            "trailing-assistant": {"trim": True},
            "media-type": True,
            **_NOTHING_EMPTY,
            **_STRICT_PAIRS,
        },
        _CLAUDE_FROM_4_6,
    ),
    "gemini": Profile({"missing-signature": True, "missing-user": True, **_STRICT_PAIRS}, _GEMINI_FROM_3_6),
    "zai": Profile({"missing-reasoning": {"fill": False}}),
    "groq": _reasoning_renamed("function_call"),
    "cerebras": _reasoning_renamed(),
    "openrouter": Profile(_GATEWAY_TRANSLATES, gateway=True, prefills_for=("deepseek", "mistral")),
    "copilot": Profile(_GATEWAY_TRANSLATES, gateway=True, by_family={"claude": {"history-without-tools": True}}),
}

# The first match wins. Open-weight gpt-oss is served by others, without OpenAI's limits.
FAMILIES = {
    "claude": re.compile(r"claude|^anthropic/"),
    "gemini": re.compile(r"gemini"),
    "deepseek": re.compile(r"deepseek"),
    "kimi": re.compile(r"kimi|^moonshot"),
    "mistral": re.compile(r"(mi|mini|magi|code|dev)stral|(mi|pi|vo)xtral"),
    "openai": re.compile(r"(^|/)(chat)?gpt-(?!oss)|(^|/)o\d|codex"),
}

# K2 needs its own form of id. Moonshot's API sees to that itself; other hosts do not.
_KIMI_K2 = re.compile(r"kimi.*k2")
_KIMI_IDS: Switches = {"call-id-format": {"format": "kimi"}}


def profile_layers(name: str, model: object = None, *, own_host: bool = True) -> list[Switches]:
    """The switches of a profile for this model. `own_host`: the provider itself serves it."""
    if name not in PROFILES:
        raise ValueError(unknown("profile", name, PROFILES))
    profile = PROFILES[name]
    model_name = model[:200].lower() if isinstance(model, str) else ""
    layers = [profile.rules]
    family: str | None = name
    if profile.gateway:
        family = next((key for key, pattern in FAMILIES.items() if pattern.search(model_name)), None)
        if family:
            layers = [PROFILES[family].rules, profile.rules, profile.by_family.get(family, {})]
    refusers = PROFILES[family].refuses_prefill if family and family not in profile.prefills_for else None
    if refusers and refusers.search(model_name):
        layers.append(_NO_PREFILL)
    if family == "kimi" and (profile.gateway or not own_host) and _KIMI_K2.search(model_name):
        layers.append(_KIMI_IDS)
    return layers
