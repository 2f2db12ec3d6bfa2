"""What each provider needs beyond the rules that are on everywhere. This file is data."""

import re
from collections.abc import Mapping

from proxy.apis import APIS
from proxy.errors import unknown
from proxy.rules.rule import Overrides


class Profile:
    """Each keyword is the name of an API, with the switches for it."""

    def __init__(
        self,
        in_every_api: Overrides | None = None,
        *,
        refuses_prefill: Mapping[str, re.Pattern[str]] = {},  # by API, the models known to; others have to refuse first
        gateway: bool = False,  # it adds the profile of the model's family, its own, and its entry for that family
        by_family: Mapping[str, "Profile"] = {},
        prefills_for: tuple[str, ...] = (),  # families whose prefill the gateway passes on in a form that they take
        **rules: Overrides,
    ) -> None:
        self.refuses_prefill, self.gateway, self.by_family = refuses_prefill, gateway, by_family
        self.prefills_for, self.rules = (
            prefills_for,
            {api: {**(in_every_api or {}), **rules.get(api, {})} for api in APIS},
        )


_NO_PREFILL: Overrides = {"trailing-assistant": {"refuses_prefill": True}}
_ANY_MODEL = re.compile("")
_CLAUDE_FROM_4_6 = re.compile(r"claude\D*(4[.-]([6-9]|[1-9]\d)|[5-9]|[1-2]\d)(?!\d)")
_GEMINI_FROM_3_6 = re.compile(r"gemini-(3\.5-flash-lite|3\.([6-9]|[1-9]\d)|[4-9])")
_STRICT_PAIRS: Overrides = {"foreign-call": True}
_NOTHING_EMPTY: Overrides = {"empty-content": {"fill": "Continue.", "whitespace": True}}
_GATEWAY_TRANSLATES: Overrides = {"unsupported-field": False, "missing-signature": False}

# For servers that turn a Responses request into a chat request.
_AS_CHAT: Overrides = {"displaced-result": {"strict": True}, "standalone-output": True}
_OWN_CACHE: Overrides = {"stalled-turn": True}  # where reading a prompt again takes the user's own time
_OLDER_FORMS: Overrides = {"legacy-call": True, "unread-refusal": True}
_RECALL_ONLY: Overrides = {"missing-reasoning": {"fill": False}}


def _reasoning_renamed(*assistant_keys: str) -> Profile:
    allow = {"assistant": ("name", "reasoning", *assistant_keys)}
    return Profile(
        chat={"unsupported-field": {"rename": {"reasoning_content": "reasoning"}, "allow": allow}, **_STRICT_PAIRS}
    )


PROFILES: dict[str, Profile] = {
    "generic": Profile(),
    "vllm": Profile(
        _OWN_CACHE,
        chat={"reasoning-key": True},
        responses={**_AS_CHAT, "foreign-reasoning": {"refuses": "encrypted"}, **_STRICT_PAIRS},
        messages={"text-document": True},
    ),
    "ollama": Profile(
        _OWN_CACHE,
        chat={"reasoning-key": True, **_OLDER_FORMS},
        responses={**_AS_CHAT, "tool-namespace": True},
        messages={
            "text-document": True,
            "unread-part": True,
            "unread-server-call": {"keep": ("web_search_tool_result",)},
        },
    ),
    "llama-server": Profile(
        _OWN_CACHE,
        chat={"reasoning-only": {"action": "drop-last"}, "custom-call": True, **_OLDER_FORMS},
        responses={
            "tool-namespace": True,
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
            "image-in-result": True,
            "unread-part": True,
            "unread-server-call": True,
            "late-system": True,
        },
    ),
    "openai": Profile(
        chat={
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
            "reasoning-only": True,
            **_STRICT_PAIRS,
        },
    ),
    "deepseek": Profile(
        chat={
            "missing-reasoning": True,
            "reasoning-only": {"action": "keep"},
            "incomplete-schema": True,
            "developer-role": True,
            **_STRICT_PAIRS,
        },
        refuses_prefill={"chat": _ANY_MODEL},
        responses={**_AS_CHAT, "missing-reasoning": True, "text-behind-call": True, **_STRICT_PAIRS},
        messages={"missing-reasoning": True, **_STRICT_PAIRS},
    ),
    "kimi": Profile(
        chat={
            "missing-reasoning": True,
            "reasoning-only": {"action": "drop"},
            "developer-role": True,
            **_NOTHING_EMPTY,
            **_STRICT_PAIRS,
        },
        # Filler is reported to disturb the model in these APIs, so it waits for a refusal.
        responses={**_AS_CHAT, **_RECALL_ONLY, **_STRICT_PAIRS},
        messages={**_RECALL_ONLY, **_STRICT_PAIRS},
    ),
    "mistral": Profile(
        chat={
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
            "image-in-result": True,  # which Mistral's validator refuses
            **_STRICT_PAIRS,
        },
        refuses_prefill={"chat": _ANY_MODEL},
    ),
    "claude": Profile(
        chat={
            "call-id-format": {"format": "word"},
            "tool-name-format": True,
            "reasoning-only": {"action": "drop"},
            "trailing-assistant": {"trim": True},
            "media-type": True,
            **_NOTHING_EMPTY,
            **_STRICT_PAIRS,
        },
        refuses_prefill=dict.fromkeys(APIS, _CLAUDE_FROM_4_6),
        messages={
            "call-id-format": {"format": "word"},
            "foreign-reasoning": True,
            "reasoning-only": {"action": "drop-last"},
            "broken-server-call": {"foreign": True},
            **dict.fromkeys(("misplaced-system", "media-in-error", "missing-tool", "cache-markers"), True),
            "trailing-assistant": {"trim": True},
            **_NOTHING_EMPTY,
            **_STRICT_PAIRS,
        },
    ),
    "gemini": Profile(
        chat={"missing-signature": True, "missing-user": True, **_STRICT_PAIRS},
        refuses_prefill={"chat": _GEMINI_FROM_3_6},
    ),
    "zai": Profile(chat=_RECALL_ONLY, messages=_RECALL_ONLY),
    "groq": _reasoning_renamed("function_call"),
    "cerebras": _reasoning_renamed(),
    "openrouter": Profile(chat=_GATEWAY_TRANSLATES, gateway=True, prefills_for=("deepseek", "mistral")),
    "copilot": Profile(
        chat=_GATEWAY_TRANSLATES,
        gateway=True,
        by_family={"claude": Profile(chat={"history-without-tools": True})},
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
_KIMI_IDS: Overrides = {"call-id-format": {"format": "kimi"}}


def profile_layers(name: str, model: object = None, *, own_host: bool = True, api: str = "chat") -> list[Overrides]:
    """The switches of a profile for this model. `own_host`: the provider itself serves it."""
    if name not in PROFILES:
        raise ValueError(unknown("profile", name, PROFILES))
    profile = PROFILES[name]
    model_name = model[:200].lower() if isinstance(model, str) else ""
    family = next((key for key, each in FAMILIES.items() if each.search(model_name)), None) if profile.gateway else name
    layers = [APIS[api].defaults, profile.rules[api]]
    if profile.gateway and family:
        layers.insert(1, PROFILES[family].rules[api])
        layers.append(profile.by_family.get(family, Profile()).rules[api])
    refusers = PROFILES[family].refuses_prefill.get(api) if family and family not in profile.prefills_for else None
    if refusers and refusers.search(model_name):
        layers.append(_NO_PREFILL)
    if family == "kimi" and (profile.gateway or not own_host) and _KIMI_K2.search(model_name):
        layers.append(_KIMI_IDS)
    return layers
