"""Deciding what the proxy forwards to, with which key, and what the command has to be told."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import httpx

from proxy.apis import APIS, CHAT
from proxy.apis.api import Api
from proxy.config import ConfigError, Settings, load_settings
from proxy.errors import listing
from proxy.server.guard import RunToken
from proxy.upstream.providers import PROVIDERS, provider_at
from proxy.upstream.routing import Upstreams, only_default
from proxy.upstream.upstream import Upstream

from .agents.agent import Agent, Configured, Target
from .command import Redirect
from .keys import NO_KEY, Key, is_same_upstream, key_for
from .offer import context_of, offer_of

# A `serve` that shares the configuration may be listening on its addresses.
_OWN_ADDRESS = {"host": "127.0.0.1", "port": "0", "admin_port": "off"}


@dataclass(frozen=True)
class Wishes:
    """The flags that `serve` lacks."""

    api: str | None = None
    model: str | None = None
    context: int | None = None


@dataclass(frozen=True)
class RunPlan:
    settings: Settings
    api: Api
    base_path: str  # of the base URL that the command is given
    key: Key
    token: RunToken | None = None
    configured: Configured = Configured()  # noqa: RUF009
    provider: str | None = None
    model: str | None = None
    context: int | None = None
    is_context_chosen: bool = False  # by the user
    patience: int | None = None  # the milliseconds of silence that an agent should allow a local server

    def redirect(self, agent: Agent | None, url: str, environment: Mapping[str, str]) -> Redirect:
        token, base, sdk = self.token.value if self.token else None, url + self.base_path, self.api.sdk
        if agent:
            to = Target(
                url,
                base,
                self.api,
                self.provider,
                token,
                self.model,
                self.context,
                self.is_context_chosen,
                self.patience,
            )
            return agent.redirect(self.configured, to)

        def first_and_those_set(names: tuple[str, ...]) -> list[str]:
            return [names[0], *(name for name in names[1:] if environment.get(name))]

        variables = dict.fromkeys(first_and_those_set(sdk.url_variables), url if sdk.adds_version else base)
        if self.token:  # a placeholder also keeps the program from loading a key from a .env file
            variables |= dict.fromkeys(first_and_those_set(sdk.key_variables), token or NO_KEY)
        return Redirect((), variables)


def make_plan(agent: Agent | None, wishes: Wishes, flags: Mapping[str, Any], environment: Mapping[str, str]) -> RunPlan:
    """Raises ConfigError."""
    api = _api(agent, wishes)
    flags = {**flags, **{name: value for name, value in _OWN_ADDRESS.items() if flags.get(name) is None}}
    settings = load_settings(flags, environment)
    given = _upstream(only_default(settings), environment) if settings.upstream or settings.upstreams else None
    configured = agent.ask(_hosted_name(given)) if agent else Configured()
    provider = _own_provider(configured, given)
    api = APIS[configured.apis.get(provider or "", api.name)]
    # A name can stand for several ports or plans, and the agent's key is for its own.
    url = configured.urls.get(provider or "") if given is None or _is_named(given) else None
    if given is None and not (url := url or api.sdk.url_in(environment)):
        other = next((each for each in APIS.values() if each.sdk.url_in(environment)), None)
        hint = f", or give `--api {other.name}` to use {other.sdk.url_variables[0]}" if other and not agent else ""
        raise ConfigError(f"no upstream: give --upstream URL, or set {api.sdk.url_variables[0]}{hint}")
    settings = load_settings({**flags, "upstream": url}, environment) if given is None else settings
    if given and url:
        is_auto = given.settings.profile == "auto"
        settings = only_default(settings, url=url, profile=given.profile if is_auto else given.settings.profile)
    settings = _with_version(only_default(settings), api, environment)
    upstream = _upstream(settings, environment)
    if agent and (reason := upstream.why_down()):
        raise ConfigError(f"the upstream at {upstream.address} is down: {reason}. Start it, or correct --upstream")

    if upstream.holds_key and agent and provider and not agent.takes_token(provider):
        provider = None
    beside = (
        {api.sdk.url_variables[0]: configured.urls[configured.chosen or ""]} if agent and agent.uses_sdk_keys else {}
    )
    key = key_for(upstream, api.sdk, {**environment, **beside})
    # Whatever key the command finds for itself is then meant for another server.
    is_new = provider is None if agent else not key.is_usual
    if upstream.holds_key:
        key = replace(key, note="The key that is configured in chatmend was sent.")
    elif provider:
        key = replace(key, note="The agent sent its own key. To send another, add `--api-key-env NAME`.")
    if is_new or upstream.holds_key:
        is_secret = upstream.holds_key or key.value != NO_KEY
        is_guarded = is_secret or (agent and _can_send_token(agent, configured, provider))
        if agent and (is_secret or settings.client_token) and not _can_send_token(agent, configured, provider):
            raise ConfigError(
                f"{agent.title} resumes this session only under its built-in provider {configured.tied_to}, "
                "which cannot be given another server's key. Start a new session, or leave out --upstream"
            )
        token = settings.client_token or (secrets.token_urlsafe(24) if is_guarded else "")
        settings, run_token = _holding_key(settings, upstream, key, api, environment), RunToken(token, is_new)
    elif settings.client_token:
        raise ConfigError("client_token: with `run`, it needs api_key_env or api_key_file; set one, or unset the token")
    else:
        run_token = None
    # A command that had no /v1 goes on without it.
    base_path = "" if url and not upstream.address.base and not api.sdk.adds_version else "/v1"
    plan = RunPlan(
        settings,
        api,
        base_path,
        key,
        run_token,
        configured,
        provider,
        wishes.model,
        wishes.context,
        bool(wishes.context),
        round(1000 * upstream.read_timeout) if upstream.is_local else None,
    )
    return _fitted(plan, agent, _upstream(settings, environment)) if agent else plan


def _can_send_token(agent: Agent, configured: Configured, provider: str | None) -> bool:
    name = provider or configured.tied_to
    return name is None or agent.takes_token(name)


def _api(agent: Agent | None, wishes: Wishes) -> Api:
    if agent is None:
        if wishes.model or wishes.context:
            raise ConfigError("--model and --context are for known agents; give this command its model yourself")
        return APIS[wishes.api] if wishes.api else CHAT
    if wishes.api not in (None, *agent.apis):
        raise ConfigError(f"--api: {agent.title} is run with the {agent.apis[0]} API")
    for flag, reason in agent.refused_flags.items():
        if agent.command.value_of(flag) is not None:
            raise ConfigError(f"{agent.title} cannot be run with {flag}: {reason}")
    return APIS[wishes.api or agent.apis[0]]


def _own_provider(configured: Configured, given: Upstream | None) -> str | None:
    """Only one that already goes to this upstream, so that no other provider's key can reach it."""
    if given is None:
        return configured.chosen if configured.chosen in configured.urls else None

    def goes_there(url: str) -> bool:
        if _is_named(given) and _hosted_name(given):
            return provider_at(httpx.URL(url).host) is given.known
        # A provider's host is the same server whether or not the user's URL has TLS.
        same_host = _hosted_name(given) and httpx.URL(url).host == given.address.origin.host
        return bool(same_host) or any(is_same_upstream(url, str(each)) for each in given.addresses)

    names = sorted(configured.urls, key=lambda name: name != configured.chosen)
    return next((name for name in names if goes_there(configured.urls[name])), None)


def _fitted(plan: RunPlan, agent: Agent, upstream: Upstream) -> RunPlan:
    """With the upstream's model and its context size. An agent knows the models of its own hosted provider."""
    if plan.provider:
        configured = plan.configured
        if plan.context or configured.has_context or _hosted_name(upstream):
            return plan
        return replace(plan, context=context_of(plan.model or configured.model, offer_of(upstream, None), upstream))
    model, offer = agent.own_model() or plan.model, offer_of(upstream, plan.api)
    where = f"the upstream at {upstream.address}"
    if offer.lacks_api:
        path = upstream.target(plan.api.path.encode(), b"").partition(b"?")[0].decode()
        raise ConfigError(
            f"{where} does not have the {plan.api.name} API, which {agent.title} needs: {path} is not there"
        )
    if model is None and offer.status in (401, 403):
        raise ConfigError(f"{where} does not accept the key. {plan.key.note}")
    if model is None and (offer.status or 0) >= 500:
        raise ConfigError(f"{where} answers {offer.status} when asked for its models. If it is loading one, try again")
    model = model or (None if offer.models else plan.configured.model)
    if model is None and len(offer.models) != 1:
        seen = f"offers {listing([*offer.models])}" if offer.models else "did not list its models"
        raise ConfigError(f"choose a model with --model: {where} {seen}")
    model = model or next(iter(offer.models))
    return replace(plan, model=model, context=plan.context or context_of(model, offer, upstream))


def _holding_key(
    settings: Settings, upstream: Upstream, key: Key, api: Api, environment: Mapping[str, str]
) -> Settings:
    """The proxy then replaces whatever key the command sends."""
    own = upstream.settings
    if upstream.holds_key and not (own.api_key_env and own.api_key_header == "authorization"):
        return settings
    secret = (environment[own.api_key_env] if own.api_key_env else key.value).strip()
    if not (secret.isascii() and secret.isprintable()):
        raise ConfigError(f"the key must be one line of ASCII. {key.note}")
    headers = {} if upstream.holds_key else {"authorization": f"Bearer {secret}"}
    return only_default(settings, headers={**headers, **dict.fromkeys(api.sdk.key_headers, secret), **own.headers})


def _with_version(settings: Settings, api: Api, environment: Mapping[str, str]) -> Settings:
    upstream = _upstream(settings, environment)
    if (
        not api.sdk.adds_version
        or api.path.encode() in upstream.target(api.path.encode(), b"")
        or "://" not in upstream.settings.url
    ):
        return settings
    base, mark, query = upstream.settings.url.partition("?")
    return only_default(settings, url=f"{base.rstrip('/')}/v1{mark}{query}")


def _upstream(settings: Settings, environment: Mapping[str, str]) -> Upstream:
    return Upstreams(settings, environment).default


def _hosted_name(upstream: Upstream | None) -> str | None:
    return next(
        (name for name, each in PROVIDERS.items() if upstream and each is upstream.known and each.domains), None
    )


def _is_named(upstream: Upstream) -> bool:
    return upstream.settings.url.lower() in PROVIDERS
