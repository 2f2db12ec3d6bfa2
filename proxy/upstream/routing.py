"""Building the upstreams from the settings, and choosing one for a path."""

import re
from collections.abc import Mapping

from proxy.config import ConfigError, Settings, UpstreamSettings
from proxy.config.settings import RESERVED_NAMES, Private, Shared
from proxy.errors import ProxyError, unknown

from .providers import PROVIDERS
from .upstream import Upstream

_NAMES_WITH_URL = [name for name, provider in PROVIDERS.items() if provider.url]


class Upstreams:
    def __init__(self, settings: Settings, environment: Mapping[str, str]) -> None:
        default, entries = _entries(settings)
        self.by_name: dict[str, Upstream] = {}
        for name, entry in entries.items():
            try:
                _check_url(entry.url, settings)
                own = _inherit(entry, settings, name == default)
                self.by_name[name] = Upstream(name, own, settings.resolve_profile(own.profile), environment)
            except ValueError as error:
                raise ConfigError(
                    f"{f'upstreams.{name}' if name in settings.upstreams else 'upstream'}: {error}"
                ) from None
        self.default = self.by_name[default]

    def base_path(self, upstream: Upstream) -> str:
        return "/v1" if upstream is self.default else f"/{upstream.name}/v1"

    def route(self, path: bytes) -> tuple[Upstream, bytes]:
        """The upstream, and the path without its name."""
        if path.startswith(b"/v1/v1/messages"):  # Anthropic's SDK adds /v1 to a base URL that has it already.
            path = path.removeprefix(b"/v1")
        head, slash, rest = path[1:].partition(b"/")
        name = head.decode("latin-1")
        if name in self.by_name:
            return self.by_name[name], b"/" + rest
        # A misspelt name must not send one provider's key to the default upstream.
        if len(self.by_name) > 1 and slash and name not in RESERVED_NAMES:
            raise ProxyError("not_found", unknown("upstream", name[:64], self.by_name))
        return self.default, path


def only_default(settings: Settings, **changes: object) -> Settings:
    """Without the other upstreams, and with these changes to the default one."""
    name, entries = _entries(settings)
    if name not in settings.upstreams:
        renamed = {"upstream" if key == "url" else key: value for key, value in changes.items()}
        return settings.model_copy(update={"upstreams": {}, **renamed})
    return settings.model_copy(update={"upstreams": {name: entries[name].model_copy(update=changes)}})


def _entries(settings: Settings) -> tuple[str, dict[str, UpstreamSettings]]:
    chosen = settings.upstream or next(iter(settings.upstreams), None)
    if chosen is None:
        raise ConfigError("no upstream: give --upstream URL, set CHATMEND_UPSTREAM, or name one in --config")
    # A name with a dot in it may have been taken for a host.
    chosen = next((name for name in settings.upstreams if chosen == f"http://{name}"), chosen)
    if chosen in settings.upstreams:
        return chosen, settings.upstreams
    name = chosen.lower() if chosen.lower() in PROVIDERS else "default"
    if name in settings.upstreams:
        raise ConfigError("upstreams: the name 'default' is taken by the URL in `upstream`")
    return name, {name: UpstreamSettings(url=chosen), **settings.upstreams}


def _check_url(url: str, settings: Settings) -> None:
    if "://" in url or url.lower() in _NAMES_WITH_URL:
        return
    if url.lower() in PROVIDERS:
        raise ValueError(f"{url} has no common URL; give your own")
    if not re.fullmatch(r"[\w-]+", url):
        raise ValueError("the URL must start with http:// or https://")
    raise ValueError(unknown("name", url, [*_NAMES_WITH_URL, *settings.upstreams]))


def _inherit(entry: UpstreamSettings, settings: Settings, is_default: bool) -> UpstreamSettings:
    keys = {*Shared.model_fields, *(Private.model_fields if is_default else ())} - entry.model_fields_set
    inherited = {key: getattr(settings, key) for key in keys}
    return entry.model_copy(update={**inherited, "rules": {**settings.rules, **entry.rules}})
