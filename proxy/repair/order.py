"""Every rule by its name, in the order that it runs."""

from .chat import CHAT

RULES = {rule.name: rule for rule in CHAT.rules}
