"""The Messages API: its handles, its own rules and the order of all its rules."""

from .order import MESSAGES

__all__ = ["MESSAGES"]
