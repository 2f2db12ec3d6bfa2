"""What a part of a history knows of the parts before it. repair/parts.py says when a history can be cut."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


class NeedsFullHistory(Exception):
    """The history cannot be cut here, and has to be repaired in one piece."""


@dataclass(frozen=True, slots=True)
class Before:
    """What came earlier and is not in view. Nothing in it is changed once it is made."""

    has_calls: bool = False
    has_loose_results: bool = False  # that no earlier call's exact id claimed, so that a later call might
    ends_waiting: bool = False  # no result follows its last call, so its block goes on
    tools: tuple[Any, ...] = ()  # the names of those that earlier entries declare, in the form of tools
    relied_on: Mapping[str, object] = field(default_factory=dict)  # by rule, what it took from outside the list
    carried: Mapping[str, Any] = field(default_factory=dict)  # such as the ids that are taken
    fixed_size: int = 0  # about how many bytes `tools` and `relied_on` hold

    @property
    def size(self) -> int:
        return self.fixed_size + sum(map(_size_of, self.carried.values()))


START = Before()


def _size_of(carried: Any) -> int:
    """Each is a list of small values, or else holds texts."""
    if isinstance(carried, list):
        return 4 * len(repr(carried))
    texts = carried if isinstance(carried, set | dict) else carried.taken
    return sys.getsizeof(texts) + sum(map(sys.getsizeof, texts))


def names_only(tool: Any, depth: int = 2) -> Any:
    """A tool without its description and schema."""
    if not isinstance(tool, dict) or not depth:
        return None
    kept = {key: tool[key] for key in ("type", "name") if isinstance(tool.get(key), str)}
    inner = tool.get("tools")
    functions = [names_only(each, depth - 1) for each in inner] if isinstance(inner, list) else None
    return {**kept, "function": names_only(tool.get("function"), depth - 1), "tools": functions}
