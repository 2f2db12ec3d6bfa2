"""chatmend: an OpenAI-compatible proxy that repairs damaged chat histories."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .config import Settings
    from .server.app import App

__all__ = ["create_app", "running"]
__version__ = "0.4.0"


def create_app(settings: "Settings | Mapping[str, Any] | None" = None) -> "App":
    """The proxy as an ASGI app, for any ASGI server.

    `settings` holds the keys of the configuration file. Without it, the CHATMEND_* variables are read.
    Settings that cannot work raise `proxy.config.ConfigError`.
    """
    from .server.app import make_app  # only now, so that `proxy.repair` loads no web framework

    return make_app(settings)


def running(**settings: Any) -> AbstractContextManager[str]:
    """Run the proxy on a thread while the `with` block lasts, and give its base URL.

    `settings` are the keys of the configuration file, and the port is a free one unless it is given. The program's
    logging, signals and metrics stay as they are. Settings that cannot work raise `proxy.config.ConfigError`.
    """
    from .server.in_process import run_in_thread

    return run_in_thread(settings)
