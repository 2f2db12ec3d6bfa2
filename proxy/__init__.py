"""chatmend: an OpenAI-compatible proxy that repairs damaged chat histories."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .config import Settings
    from .server.app import App

__all__ = ["create_app"]
__version__ = "0.1.0"


def create_app(settings: "Settings | Mapping[str, Any] | None" = None) -> "App":
    """The proxy as an ASGI app, for any ASGI server.

    `settings` holds the keys of the configuration file. Without it, the CHATMEND_* variables are read.
    Settings that cannot work raise `proxy.config.ConfigError`.
    """
    from .server.app import make_app  # only now, so that `proxy.repair` loads no web framework

    return make_app(settings)
