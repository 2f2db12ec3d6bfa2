"""Every API and every rule by its name."""

from .chat import CHAT
from .messages import MESSAGES
from .responses import RESPONSES
from .rule import Rule

DIALECTS = {each.name: each for each in (CHAT, RESPONSES, MESSAGES)}

# A rule that has a body for each API is listed with the first.
RULES: dict[str, Rule] = {}
for _dialect in DIALECTS.values():
    RULES |= {rule.name: rule for rule in _dialect.rules if rule.name not in RULES}
