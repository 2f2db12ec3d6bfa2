"""Validated settings: flags over environment over YAML over defaults."""

from .settings import ConfigError, Settings, UpstreamSettings
from .sources import load_settings, settings_from

__all__ = ["ConfigError", "Settings", "UpstreamSettings", "load_settings", "settings_from"]
