"""The chat completions API: its handles, its own rules and the order of all its rules."""

from .order import CHAT
from .turns import is_chat_request, trailing_empties

__all__ = ["CHAT", "is_chat_request", "trailing_empties"]
