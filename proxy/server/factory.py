"""Making the app for a server that is not ours."""

import os
from collections.abc import Mapping
from typing import Any

import structlog

from proxy.config import Settings, load_settings, settings_from
from proxy.telemetry import logs

from .app import App
from .services import Services


def make_app(given: Settings | Mapping[str, Any] | None) -> App:
    settings = load_settings({}, os.environ) if given is None else given
    if not isinstance(settings, Settings):
        settings = settings_from(settings, os.environ)
    if not structlog.is_configured():  # else the host's own set-up takes our events too
        logs.configure(settings.log_level, settings.log_format)
    return App(Services(settings, os.environ))
