"""Giving several commands the same options."""

from collections.abc import Callable
from functools import reduce
from typing import Any

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*options: Decorator) -> Decorator:
    """The help lists them in this order."""
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)
