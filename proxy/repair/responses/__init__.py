"""The Responses API: its handles, its own rules and the order of all its rules."""

from .order import RESPONSES

__all__ = ["RESPONSES"]
