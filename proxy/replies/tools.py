"""The tools that a request declares, and which of them a model means by a name."""

import re
from functools import cached_property
from typing import Any

from proxy.rules.tools import name_for_the_wire

Tool = tuple[str, str]  # a namespace and a name

_DECORATION = re.compile(r"^\.?(functions|default_api|tools)[.:/]|<\|channel\|>.*")


class Tools(dict[Tool, Any]):
    """Each has its schema, False if it is no function, or None if the schema was not read."""

    def find(self, given: str) -> Tool | None:
        """Return the one tool that fits the name, apart from case, separators and a prefix such as `functions.`."""
        return ("", given) if ("", given) in self else self._by_folded_name.get(_folded(_DECORATION.sub("", given)))

    def named_in(self, text: str) -> set[str]:
        return {name for _, name in self if name and name in text}

    @cached_property
    def _by_folded_name(self) -> dict[str, Tool | None]:
        found: dict[str, Tool | None] = {"": None}
        for tool in self:
            for name in set(map(_folded, (tool[1], "".join(tool), name_for_the_wire(*tool)))):
                found[name] = None if name in found else tool
        return found


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
