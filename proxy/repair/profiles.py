"""What each provider needs beyond the rules that are on everywhere. This file is data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from .plan import Switches, unknown


@dataclass(frozen=True)
class Profile:
    rules: Switches = field(default_factory=dict)  # for chat
    refuses_prefill: re.Pattern[str] | None = None  # the models known to; any other has to refuse first
    # A gateway adds the profile of the model's family, then `rules`, then that family's entry here.
    gateway: bool = False
    by_family: Mapping[str, Switches] = field(default_factory=dict)
    prefills_for: tuple[str, ...] = ()  # families whose prefill the gateway passes on in a form that they take
    responses: Switches = field(default_factory=dict)
    messages: Switches = field(default_factory=dict)

    def rules_for(self, api: str) -> Switches:
        return {"responses": self.responses, "messages": self.messages}.get(api, self.rules)


# How each API differs from chat, whoever serves it.
API_RULES: dict[str, Switches] = {
    "chat": {},
    "responses": {"empty-tools": False, "reasoning-only": True},
    "messages": {"empty-tools": False, "consecutive-assistant": False, "media-type": True},
}


_NO_PREFILL: Switches = {"trailing-assistant": {"refuses_prefill": True}}
_ANY_MODEL = re.compile("")
_CLAUDE_FROM_4_6 = re.compile(r"claude\D*(4[.-]([6-9]|[1-9]\d)|[5-9]|[1-2]\d)(?!\d)")
_GEMINI_FROM_3_6 = re.compile(r"gemini-(3\.5-flash-lite|3\.([6-9]|[1-9]\d)|[4-9])")
_STRICT_PAIRS: Switches = {"foreign-call": True}
_NOTHING_EMPTY: Switches = {"empty-content": {"fill": "Continue.", "whitespace": True}}
_GATEWAY_TRANSLATES: Switches = {"unsupported-field": False, "missing-signature": False}

# For servers that turn a Responses request into a chat request.
_AS_CHAT: Switches = {"displaced-result": {"strict": True}, "standalone-output": True}
_RECALL_ONLY: Switches = {"missing-reasoning": {"fill": False}}


def _reasoning_renamed(*assistant_keys: str) -> Profile:
    allow = {"assistant": ("name", "reasoning", *assistant_keys)}
    return Profile(
        {"unsupported-field": {"rename": {"reasoning_content": "reasoning"}, "allow": allow}, **_STRICT_PAIRS}
    )


PROFILES: dict[str, Profile] = {
    "generic": Profile(),
    "vllm": Profile(
        {"reasoning-key": True},
        responses={**_AS_CHAT, "foreign-reasoning": {"refuses": "encrypted"}},
        messages={"text-document": True},
    ),
    "ollama": Profile({"reasoning-key": True}, responses=_AS_CHAT),
    "llama-server": Profile(
        {"reasoning-only": {"action": "drop-last"}},
        responses={
            **_AS_CHAT,
            "reasoning-only": {"action": "drop-last"},
            "foreign-reasoning": {"refuses": "opaque"},
            "incomplete-item": True,
            "custom-call": True,
            "additional-tools": True,
            "late-system": True,
        },
        messages={
            "reasoning-only": {"action": "drop-last"},
            "consecutive-assistant": True,
            "text-beside-result": True,
            "text-document": True,
            "late-system": True,
        },
    ),
    "openai": Profile(
        {
            "call-id-format": {"format": "max-length", "max_length": 40},
            "tool-name-format": True,
            "image-in-result": True,
            "incomplete-schema": True,
            **_STRICT_PAIRS,
        },
        responses={
            "call-id-format": {"format": "max-length", "max_length": 64},
            "item-id-format": True,
            "duplicate-item-id": True,
            "hollow-reasoning": True,
            "foreign-reasoning": True,
            "reasoning-only": {"action": "drop"},
        },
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
        responses={**_AS_CHAT, "missing-reasoning": True},
        messages={"missing-reasoning": True},
    ),
    "kimi": Profile(
        {
            "missing-reasoning": True,
            "reasoning-only": {"action": "drop"},
            "developer-role": True,
            **_NOTHING_EMPTY,
            **_STRICT_PAIRS,
        },
        # Filler is reported to disturb the model in these APIs, so it waits for a refusal.
        responses={**_AS_CHAT, **_RECALL_ONLY},
        messages=_RECALL_ONLY,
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
        messages={
            "call-id-format": {"format": "word"},
            "foreign-reasoning": True,
            "reasoning-only": {"action": "drop-last"},
            "broken-server-call": {"foreign": True},
            "trailing-assistant": {"trim": True},
            **_NOTHING_EMPTY,
        },
    ),
    "gemini": Profile({"missing-signature": True, "missing-user": True, **_STRICT_PAIRS}, _GEMINI_FROM_3_6),
    "zai": Profile(_RECALL_ONLY, messages=_RECALL_ONLY),
    "groq": _reasoning_renamed("function_call"),
    "cerebras": _reasoning_renamed(),
    "openrouter": Profile(_GATEWAY_TRANSLATES, gateway=True, prefills_for=("deepseek", "mistral")),
    "copilot": Profile(
        _GATEWAY_TRANSLATES,
        gateway=True,
        by_family={"claude": {"history-without-tools": True}},
        responses={"item-id-format": False},  # its own ids are long, and have no prefix
    ),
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


def profile_layers(name: str, model: object = None, *, own_host: bool = True, api: str = "chat") -> list[Switches]:
    """The switches of a profile for this model. `own_host`: the provider itself serves it."""
    if name not in PROFILES:
        raise ValueError(unknown("profile", name, PROFILES))
    profile = PROFILES[name]
    model_name = model[:200].lower() if isinstance(model, str) else ""
    family = next((key for key, each in FAMILIES.items() if each.search(model_name)), None) if profile.gateway else name
    layers = [API_RULES[api], profile.rules_for(api)]
    if profile.gateway and family:
        layers.insert(1, PROFILES[family].rules_for(api))
        layers += [profile.by_family.get(family, {})] if api == "chat" else []
    refusers = PROFILES[family].refuses_prefill if family and family not in profile.prefills_for else None
    # Only Claude is known to refuse it in every API.
    if refusers and refusers.search(model_name) and (api == "chat" or family == "claude"):
        layers.append(_NO_PREFILL)
    if family == "kimi" and (profile.gateway or not own_host) and _KIMI_K2.search(model_name):
        layers.append(_KIMI_IDS)
    return layers
