"""How to send each known agent to the proxy without editing its files. This file is data.

In flags and variables, $url is the proxy's address, and $base its base URL for OpenAI's APIs. $provider, $model,
$package and $limit are filled in too, and a mapping is written as JSON.
No key is ever put in a flag, where other users could read it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

NEW_PROVIDER = "chatmend"
KEY_VARIABLE = "VIA_CHATMEND_KEY"  # not CHATMEND_*, which would stop any chatmend that the agent runs


@dataclass(frozen=True)
class Redirect:
    flags: tuple[Any, ...] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)
    provider: str = ""  # the agent's name for a built-in one
    flags_only_with: tuple[str, ...] = ()  # flags of the user's


@dataclass(frozen=True)
class Agent:
    title: str
    apis: tuple[str, ...]  # the first is its usual one
    # Its own provider for this upstream keeps its key, its models and its sessions. Only the address changes.
    own_provider: Redirect
    new_provider: Redirect  # if it has none
    model: Redirect
    # Later ones win. ${ROOT} is the top of the repository, and **/ each folder from there down to this one.
    files: tuple[str, ...]
    url_key: str  # in those files; * is a provider's name
    choice_key: str | None = None  # names the provider that it uses
    profile_flags: tuple[str, ...] = ()  # their value is ${PROFILE} in `files`
    built_in: Mapping[str, Redirect] = field(default_factory=dict)  # by our name for the provider
    usual_url: str | None = None  # set if it has one provider, which the environment or its files can replace
    takes_key: bool = True  # false: it sends none to a local address, so the proxy adds it
    needs_model: bool = False  # a new provider must declare its models
    only_once: tuple[str, ...] = ()  # flags of ours that the user's own would replace
    why_silent: str = ""  # what else can keep its requests from the proxy


@dataclass(frozen=True)
class Sdk:
    """The variables that an API's official package reads, and with it most programs."""

    url_variables: tuple[str, ...]  # the others are changed only if they are set
    key_variables: tuple[str, ...]
    url: str


_OPENAI = Sdk(("OPENAI_BASE_URL", "OPENAI_API_BASE"), ("OPENAI_API_KEY",), "$base")
SDKS = {
    "chat": _OPENAI,
    "responses": _OPENAI,
    "messages": Sdk(("ANTHROPIC_BASE_URL",), ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), "$url"),
}
OPENCODE_PACKAGES = {
    "chat": "@ai-sdk/openai-compatible",
    "responses": "@ai-sdk/openai",
    "messages": "@ai-sdk/anthropic",
}

_CLAUDE_URL = {"ANTHROPIC_BASE_URL": "$url"}
_CLAUDE_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS")


def _opencode(provider: str, settings: Mapping[str, Any]) -> Redirect:
    return Redirect(variables={"OPENCODE_CONFIG_CONTENT": {"provider": {provider: settings}}}, provider=provider)


def _hermes(provider: str, variable: str) -> Redirect:
    return Redirect(variables={variable: "$base", "HERMES_INFERENCE_PROVIDER": provider})


# By the name of the program.
AGENTS = {
    "codex": Agent(
        "Codex",
        ("responses",),
        own_provider=Redirect(("-c", 'model_provider="$provider"', "-c", 'model_providers.$provider.base_url="$base"')),
        new_provider=Redirect(
            (
                *("-c", 'model_provider="$provider"', "-c"),
                f'model_providers.$provider={{name="$provider",base_url="$base",env_key="{KEY_VARIABLE}"}}',
            )
        ),
        model=Redirect(("-c", 'model="$model"')),
        files=("${CODEX_HOME:-~/.codex}/config.toml", "${CODEX_HOME:-~/.codex}/${PROFILE:-}.config.toml"),
        profile_flags=("-p", "--profile"),
        url_key="model_providers.*.base_url",
        choice_key="model_provider",
        built_in={"openai": Redirect(("-c", 'model_provider="openai"', "-c", 'openai_base_url="$base"'))},
        why_silent="A session can be resumed only under the provider that it began with.",
    ),
    "claude": Agent(
        "Claude Code",
        ("messages",),
        # Its settings win over the environment, and --settings over them.
        own_provider=Redirect(("--settings", {"env": _CLAUDE_URL}), _CLAUDE_URL),
        # Without a key from a helper it would send its Anthropic login.
        new_provider=Redirect(
            (
                "--settings",
                {"env": _CLAUDE_URL | dict.fromkeys(_CLAUDE_KEYS, ""), "apiKeyHelper": f"printenv {KEY_VARIABLE}"},
            ),
            _CLAUDE_URL,
        ),
        model=Redirect(
            ("--model", "$model"), {f"ANTHROPIC_DEFAULT_{each}_MODEL": "$model" for each in ("HAIKU", "SONNET", "OPUS")}
        ),
        files=(
            "${CLAUDE_CONFIG_DIR:-~/.claude}/settings.json",
            ".claude/settings.json",
            "${ROOT}/.claude/settings.local.json",
            ".claude/settings.local.json",
        ),
        url_key="env.ANTHROPIC_BASE_URL",
        usual_url="https://api.anthropic.com",
        only_once=("--settings",),
        why_silent="Managed settings or a cloud provider can take them elsewhere, and --bg needs `chatmend serve`.",
    ),
    "opencode": Agent(
        "opencode",
        ("chat", "responses", "messages"),
        own_provider=_opencode("$provider", {"options": {"baseURL": "$base"}}),
        new_provider=_opencode(
            "$provider",
            {
                "npm": "$package",
                "options": {"baseURL": "$base", "apiKey": f"{{env:{KEY_VARIABLE}}}"},
                "models": {"$model": {"limit": "$limit"}},  # without a limit it never compacts
            },
        ),
        model=Redirect(
            ("--model", "$provider/$model"),
            {
                "OPENCODE_CONFIG_CONTENT": {
                    "model": "$provider/$model",
                    "provider": {"$provider": {"models": {"$model": {}}}},
                }
            },
            # A resumed session's own model wins over the setting, and most subcommands refuse the flag.
            flags_only_with=("-c", "--continue", "-s", "--session"),
        ),
        files=(
            *(f"${{XDG_CONFIG_HOME:-~/.config}}/opencode/opencode.{each}" for each in ("json", "jsonc")),
            *("${OPENCODE_CONFIG:-}", "**/opencode.json", "**/opencode.jsonc", "**/.opencode/opencode.json"),
        ),
        url_key="provider.*.options.baseURL",
        choice_key="model",
        built_in={
            ours: _opencode(theirs, {"options": {"baseURL": "$base"}})
            for ours, theirs in (
                *((name, name) for name in ("cerebras", "deepseek", "groq", "mistral", "openai", "openrouter", "xai")),
                *(("claude", "anthropic"), ("kimi", "moonshotai")),
            )
        },
        needs_model=True,
        why_silent="The model that it used may belong to another provider.",
    ),
    "hermes": Agent(
        "Hermes Agent",
        ("chat",),
        own_provider=Redirect(variables={"CUSTOM_BASE_URL": "$base"}),
        # OPENAI_BASE_URL keeps it from starting its set-up.
        new_provider=Redirect(("--provider", "custom"), dict.fromkeys(("CUSTOM_BASE_URL", "OPENAI_BASE_URL"), "$base")),
        model=Redirect(("--model", "$model")),
        files=("${HERMES_HOME:-~/.hermes}/config.yaml",),
        url_key="model.base_url",
        built_in={
            "copilot": _hermes("copilot", "COPILOT_API_BASE_URL"),
            "deepseek": _hermes("deepseek", "DEEPSEEK_BASE_URL"),
            "kimi": _hermes("kimi-coding", "KIMI_BASE_URL"),
            "openrouter": _hermes("openrouter", "OPENROUTER_BASE_URL"),
            "zai": _hermes("zai", "GLM_BASE_URL"),
        },
        takes_key=False,
        why_silent="It may be set to another provider, and a base URL in its .env or config.yaml can win over ours.",
    ),
}
