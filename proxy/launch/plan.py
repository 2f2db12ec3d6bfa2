"""Deciding what the proxy forwards to, and how the command is told of the proxy."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from proxy.config import ConfigError, Settings, load_settings
from proxy.upstream.providers import PROVIDERS
from proxy.upstream.routing import Upstreams, only_default
from proxy.upstream.upstream import Upstream

from .agents import KEY_VARIABLE, NEW_PROVIDER, OPENCODE_PACKAGES, SDKS, Agent, Redirect, Sdk
from .command import Command
from .configured import Configured, configured_in
from .keys import NO_KEY, Key, key_for, url_in
from .models import model_and_limit

# A `serve` that shares the configuration may be listening on its addresses.
_OWN_ADDRESS = {"host": "127.0.0.1", "port": "0", "admin_port": "off"}


@dataclass(frozen=True)
class Wishes:
    """The flags that `serve` lacks."""

    api: str | None = None
    model: str | None = None
    context: int | None = None


@dataclass(frozen=True)
class Plan:
    settings: Settings
    api: str
    base_path: str  # of the base URL that the command is given
    redirects: list[Redirect]
    values: dict[str, Any] = field(default_factory=dict)
    key_note: str = ""


def make_plan(command: Command, wishes: Wishes, flags: Mapping[str, Any], environment: Mapping[str, str]) -> Plan:
    """Raises ConfigError."""
    agent, api = command.agent, _api(command, wishes)
    sdk, own_model = SDKS[api], command.value_of("-m", "--model")
    in_environment, configured = url_in(environment, sdk), Configured({})
    if agent:
        profile = {"PROFILE": command.value_of(*agent.profile_flags) or ""}
        configured = configured_in(agent, {**environment, **profile}, in_environment, own_model)
    settings, upstream, base_path = _settings(flags, environment, api, configured.url or in_environment)
    in_its_files = configured.url if agent and configured.url != agent.usual_url else None
    key = key_for(upstream, sdk, environment, settings.client_token, in_environment or in_its_files)
    if agent is None:
        return Plan(settings, api, base_path, [_for_any_program(sdk, key, environment)], {"key": key.value}, key.note)

    provider, redirects = _own_providers(agent, configured, upstream)
    plan = Plan(settings, api, base_path, redirects, {"provider": provider, "model": wishes.model})
    if not redirects or settings.client_token or (configured.chosen == NEW_PROVIDER != provider):
        plan = _with_new_provider(plan, agent, upstream, key, replace(wishes, model=_model(agent, own_model, wishes)))
    if plan.values["model"] and own_model is None:
        plan.redirects.append(agent.model)
    return plan


def _model(agent: Agent, own_model: str | None, wishes: Wishes) -> str | None:
    if own_model is None or not agent.needs_model:
        return wishes.model
    provider, _, model = own_model.partition("/")
    if provider != NEW_PROVIDER or not model:
        raise ConfigError(f"{agent.title} would not send {own_model} to this upstream; write {NEW_PROVIDER}/MODEL")
    return model


def _api(command: Command, wishes: Wishes) -> str:
    if (agent := command.agent) is None:
        if wishes.model or wishes.context:
            raise ConfigError("--model and --context are for known agents; give this command its model yourself")
        return wishes.api or "chat"
    if wishes.api not in (None, *agent.apis):
        raise ConfigError(f"--api: {agent.title} is run with the {agent.apis[0]} API")
    for flag in agent.only_once:
        if command.value_of(flag) is not None:
            raise ConfigError(
                f"{agent.title} takes only one {flag}, and chatmend needs it. Move yours to its settings file, "
                f"or give chatmend `--agent none --api {agent.apis[0]}`"
            )
    return wishes.api or agent.apis[0]


def _settings(
    flags: Mapping[str, Any], environment: Mapping[str, str], api: str, earlier_url: str | None
) -> tuple[Settings, Upstream, str]:
    flags = {**flags, **{name: value for name, value in _OWN_ADDRESS.items() if flags.get(name) is None}}
    settings = load_settings(flags, environment)
    if is_taken_over := not (settings.upstream or settings.upstreams):
        if not earlier_url:
            other = next((name for name, sdk in SDKS.items() if url_in(environment, sdk)), None)
            hint = f", or give `--api {other}` to use {SDKS[other].url_variables[0]}" if other else ""
            raise ConfigError(f"no upstream: give --upstream URL, or set {SDKS[api].url_variables[0]}{hint}")
        settings = load_settings({**flags, "upstream": earlier_url}, environment)
    upstream = Upstreams(settings := only_default(settings), environment).default
    # Anthropic's SDK adds /v1 to a base URL, where OpenAI's expects it to be there.
    if (
        api == "messages"
        and b"/v1/messages" not in upstream.target(b"/v1/messages", b"")
        and "://" in upstream.settings.url
    ):
        base, mark, query = upstream.settings.url.partition("?")
        settings = only_default(settings, url=f"{base.rstrip('/')}/v1{mark}{query}")
        upstream = Upstreams(settings, environment).default
    # A command that had no /v1 goes on without it.
    return settings, upstream, "" if is_taken_over and not upstream.address.base and api != "messages" else "/v1"


def _for_any_program(sdk: Sdk, key: Key, environment: Mapping[str, str]) -> Redirect:
    def first_and_those_set(names: tuple[str, ...]) -> list[str]:
        return [names[0], *(name for name in names[1:] if environment.get(name))]

    variables = dict.fromkeys(first_and_those_set(sdk.url_variables), sdk.url)
    if not key.is_usual:  # else the program may still load its own, as from a .env file
        variables |= dict.fromkeys(first_and_those_set(sdk.key_variables), "$key")
    return Redirect(variables=variables)


def _own_providers(agent: Agent, configured: Configured, upstream: Upstream) -> tuple[str, list[Redirect]]:
    """Only those that already go to this upstream, so that no other provider's key can reach it."""
    built_in = [each for name, each in agent.built_in.items() if PROVIDERS[name] is upstream.known]
    if (name := configured.provider_at(str(upstream.address))) is not None:
        return name, [*built_in, agent.own_provider]
    return built_in[0].provider if built_in else "", built_in


def _with_new_provider(plan: Plan, agent: Agent, upstream: Upstream, key: Key, wishes: Wishes) -> Plan:
    settings, secret = plan.settings, key.value or NO_KEY
    values: dict[str, Any] = {
        "provider": NEW_PROVIDER,
        "model": wishes.model,
        "package": OPENCODE_PACKAGES[plan.api],
        "key": secret,
    }
    if not (secret.isascii() and secret.strip().isprintable()):
        raise ConfigError(f"the key must be one line of ASCII. {key.note}")
    if agent.needs_model:
        model, limit = model_and_limit(upstream, key, wishes.model, wishes.context)
        values = {**values, "model": model, "limit": limit}
    if not agent.takes_key and settings.client_token:
        raise ConfigError(f"client_token: {agent.title} cannot be given it; unset it")
    if not (agent.takes_key or upstream.holds_key):
        headers = {**upstream.settings.headers, "authorization": f"Bearer {secret.strip()}"}
        settings = only_default(settings, headers=headers)
    return Plan(
        settings,
        plan.api,
        plan.base_path,
        [agent.new_provider, Redirect(variables={KEY_VARIABLE: "$key"})],
        values,
        key.note,
    )
