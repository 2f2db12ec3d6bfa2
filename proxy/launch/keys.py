"""Whose key is in which variable, and so which key may go to the upstream."""

from collections.abc import Mapping
from dataclasses import dataclass

import httpx

from proxy.apis import APIS
from proxy.apis.api import Sdk
from proxy.upstream.address import is_loopback
from proxy.upstream.providers import provider_at
from proxy.upstream.upstream import Upstream

NO_KEY = "no-key"  # a local server needs none, but agents do not start without one


@dataclass(frozen=True)
class Key:
    value: str
    is_usual: bool  # the SDK's variables are meant for this upstream, so they stay as they are
    note: str  # for the user, should the upstream refuse it


def key_for(upstream: Upstream, sdk: Sdk, environment: Mapping[str, str]) -> Key:
    def is_for_it(each: Sdk) -> bool:
        return is_same_upstream(each.url_in(environment) or each.maker, str(upstream.address))

    own = upstream.known.key_variable if upstream.known else None
    if any(own in api.sdk.key_variables and not is_for_it(api.sdk) for api in APIS.values()):
        own = None
    names = [*(sdk.key_variables if is_for_it(sdk) else ()), *([own] if own else ())]
    if name := next((each for each in names if environment.get(each)), None):
        note = f"The key in {name} was sent. Check that it is valid, or add `--api-key-env NAME` to send another."
        return Key(environment[name], name in sdk.key_variables, note)
    withheld = next((each for each in sdk.key_variables if environment.get(each)), None)
    advice = f"add `--api-key-env {withheld or 'NAME'}` to `chatmend run`"
    if withheld:
        note = f"No key was sent, since {withheld} is for another server. If it is this one's, {advice}."
    else:
        note = f"No key was sent. Put it in a variable NAME, and {advice}."
    return Key(NO_KEY, is_for_it(sdk), f"{note} Or set {names[0]}." if names else note)


def is_same_upstream(one: str, other: str) -> bool:
    try:
        first, second = httpx.URL(one), httpx.URL(other)
    except httpx.InvalidURL:
        return False
    same_host = first.host == second.host or (is_loopback(first.host) and is_loopback(second.host))
    # A gateway's routes can each have a key of their own. A known provider has one for all its paths.
    same_path = (
        provider_at(first.host) or len({url.path.rstrip("/").removesuffix("/v1") for url in (first, second)}) == 1
    )
    return same_host and bool(same_path) and (first.scheme, first.port) == (second.scheme, second.port)
