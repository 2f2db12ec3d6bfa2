"""Which key a command may send to the upstream."""

from collections.abc import Mapping
from dataclasses import dataclass

import httpx

from proxy.config import ConfigError
from proxy.upstream.address import is_loopback
from proxy.upstream.upstream import Upstream

from .agents import Sdk
from .configured import is_same_upstream

NO_KEY = "no-key"  # a local server needs none, but agents do not start without one


@dataclass(frozen=True)
class Key:
    value: str | None
    is_usual: bool = False  # it is where the API's SDK looks, or none is there
    note: str = ""  # for the user, should the upstream refuse it


def url_in(environment: Mapping[str, str], sdk: Sdk) -> str | None:
    return next(filter(None, (environment.get(name, "").strip() for name in sdk.url_variables)), None)


def key_for(
    upstream: Upstream, sdk: Sdk, environment: Mapping[str, str], client_token: str | None, earlier_url: str | None
) -> Key:
    """`earlier_url` is where the key in the SDK's variable went before."""
    if upstream.holds_key:
        return Key(client_token or NO_KEY)
    if client_token:
        raise ConfigError("client_token: with `run`, it needs api_key_env or api_key_file; set one, or unset the token")
    usual = next((name for name in sdk.key_variables if environment.get(name)), None)
    own = upstream.known.key_variable if upstream.known else None
    went_here = earlier_url and is_same_upstream(earlier_url, str(upstream.address))
    if own and environment.get(own) and own != usual and not (usual and went_here):
        return Key(environment[own], note=f"The key in {own} was offered.")
    if usual and earlier_url and not went_here and not _is_local(earlier_url):
        remedy = f"To send it, set {sdk.url_variables[0]} to this upstream."
        return Key(NO_KEY, note=f"{usual} was not sent, because it goes with another server's base URL. {remedy}")
    note = f"The key in {usual} was offered." if usual else f"No key was found in {own or sdk.key_variables[0]}."
    return Key(environment[usual] if usual else None, True, note)


def _is_local(url: str) -> bool:
    """Such as an earlier `chatmend serve`, which says nothing about whose key it is."""
    try:
        return is_loopback(httpx.URL(url).host)
    except httpx.InvalidURL:
        return False
