"""Validated settings: flags over environment over YAML over defaults."""

from .settings import ConfigError, Settings, UpstreamSettings
from .sources import load_settings

__all__ = ["ConfigError", "Settings", "UpstreamSettings", "load_settings"]
