"""The known agents, by the name of their program."""

from .agent import Agent
from .claude import Claude
from .codex import Codex
from .hermes import Hermes
from .opencode import Opencode
from .pi import Pi

AGENTS: dict[str, type[Agent]] = {"codex": Codex, "claude": Claude, "opencode": Opencode, "hermes": Hermes, "pi": Pi}
