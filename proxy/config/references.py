"""`${NAME}` in a setting stands for that environment variable."""

import re
from collections.abc import Mapping
from typing import Any

from .settings import ConfigError

_FOR_THE_MODEL = ("rules", "loop_nudge_text")  # their text may well be about a shell
_REFERENCE = re.compile(
    r"\$(?P<escaped>\$\{)|\$\{(?P<name>\w*)(:?-(?P<default>[^}]*)|[^}]*)\}|\A\$\(?(?P<alone>[A-Z][A-Z\d_]+)\)?\Z"
)


def expand(key: str, value: Any, environment: Mapping[str, str], origin: str) -> Any:
    def replace(match: re.Match[str]) -> str:
        name = match["name"] or match["alone"] or ""
        if match["escaped"] or key == "api_key_env":  # which names a variable already
            return match["escaped"] or name
        if found := environment.get(name) or match["default"]:
            return found
        if match["default"] is None:
            raise ConfigError(f"{origin}: it refers to the variable {name}, which is empty or not set")
        return ""

    if isinstance(value, dict) and key not in _FOR_THE_MODEL:
        return {inner: expand(inner, item, environment, f"{origin}.{inner}") for inner, item in value.items()}
    return _REFERENCE.sub(replace, value) if isinstance(value, str) and key not in _FOR_THE_MODEL else value
