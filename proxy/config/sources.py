"""Reading settings from YAML, the environment and flags, and saying what is wrong with them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from proxy.errors import unknown

from .settings import ConfigError, ProfileSettings, Settings, UpstreamSettings

PREFIX = "CHATMEND_"
_MAPPINGS = ("rules", "headers", "upstreams", "profiles")  # written as YAML or JSON in a variable
# What Kubernetes injects for a Service whose name starts with chatmend.
_SERVICE_LINK = re.compile(r"CHATMEND_(\w+_)?(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)")
_SERVICE_ADDRESS = re.compile(r"(tcp|udp|sctp)://")
_TAG = "tag:yaml.org,2002:"
_TEXT_SETTINGS = ("client_token", "api_key_env", "api_key_file", "ca_file", "capture", "loop_nudge_text")
_FOR_THE_MODEL = ("rules", "loop_nudge_text")  # their text may well be about a shell
_REFERENCE = re.compile(
    r"\$(?P<escaped>\$\{)|\$\{(?P<name>\w*)(:?-(?P<default>[^}]*)|[^}]*)\}|\A\$\(?(?P<alone>[A-Z][A-Z\d_]+)\)?\Z"
)


def load_settings(flags: Mapping[str, Any], environment: Mapping[str, str]) -> Settings:
    """`flags` holds None for a flag that was not given, and the file's path under `config`."""
    given = {key: value for key, value in flags.items() if value is not None}
    path = given.pop("config", None) or environment.get(PREFIX + "CONFIG")
    variables, strangers = _from_environment(environment)
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for layer, origin in (
        (_from_file(Path(path)) if path else {}, lambda key: f"{path}: {key}"),
        (variables, lambda key: PREFIX + key.upper()),
        (given, lambda key: "--" + key.replace("_", "-")),
    ):
        for key, value in layer.items():
            both_mappings = isinstance(value, dict) and isinstance(values.get(key), dict)
            values[key] = {**values[key], **value} if both_mappings else value
            origins[key] = origin(key)
    settings = settings_from(values, environment, origins)
    key_variables = {settings.api_key_env, *(each.api_key_env for each in settings.upstreams.values())}
    for name in sorted(strangers - key_variables - set(re.findall(r"\$[({]?(\w+)", repr(values)))):
        known = [PREFIX + key.upper() for key in ("config", *Settings.model_fields)]
        raise ConfigError(unknown("variable", name, known))
    return settings


def settings_from(
    values: Mapping[str, Any], environment: Mapping[str, str], origins: Mapping[str, str] | None = None
) -> Settings:
    """`origins` says where each key was given, for the error."""
    origins = origins or {}
    values = {key: expand(key, value, environment, origins.get(key, key)) for key, value in values.items()}
    if isinstance(named := values.get("upstreams"), dict):
        values = {**values, "upstreams": {name: {"url": v} if isinstance(v, str) else v for name, v in named.items()}}
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise ConfigError(_describe(error, origins)) from None


def _from_environment(environment: Mapping[str, str]) -> tuple[dict[str, Any], set[str]]:
    values, strangers = {}, set()
    for name, text in environment.items():
        key = name.removeprefix(PREFIX).lower()
        if not name.startswith(PREFIX) or not text or key == "config":
            continue
        if _SERVICE_LINK.fullmatch(name) or (name.endswith("_PORT") and _SERVICE_ADDRESS.match(text)):
            continue
        if key in Settings.model_fields:
            values[key] = _parse_yaml(text, name, key) if key in _MAPPINGS else text
        else:
            strangers.add(name)
    return values, strangers


def _from_file(path: Path) -> dict[str, Any]:
    try:
        values = _parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    if values is not None and not isinstance(values, dict):
        raise ConfigError(f"{path}: expected lines of the form 'key: value'")
    # A heading whose entries are all commented out reads as null.
    return {str(key): value for key, value in (values or {}).items() if value is not None or key not in _MAPPINGS}


def _describe(error: ValidationError, origins: Mapping[str, str]) -> str:
    # A misspelt key also makes the right one "missing"; the misspelling is the news.
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    location = [str(part) for part in problem["loc"] if part != "[key]"]
    if problem["type"] == "extra_forbidden":
        model = {"upstreams": UpstreamSettings, "profiles": ProfileSettings}.get(location[0], Settings)
        message = unknown("key", location[-1], model.model_fields)  # type: ignore[attr-defined]
    elif problem["type"] == "literal_error":
        message = unknown("value", problem["input"], re.findall(r"'(\w+)'", problem["ctx"]["expected"]))
    else:
        message = problem["msg"].removeprefix("Value error, ")
        if (
            location
            and isinstance(problem["input"], str | int | float)
            and not {"headers", "client_token", "upstream", "url", "store"} & {*location}
        ):
            message += f" (got {problem['input']!r})"
    return f"{'.'.join([origins.get(location[0], location[0]), *location[1:]])}: {message}" if location else message


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, value in node.value:
            # PyYAML would keep the last of two equal keys without a word.
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
            _keep_as_written(key.value, value)
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: yaml.ScalarNode) -> int:
        """A leading zero does not mean octal to anyone who writes a port or a count."""
        return int(node.value) if node.value.isdecimal() else self.construct_yaml_int(node)


_Loader.add_constructor(_TAG + "int", _Loader.construct_decimal)
# API versions look like dates, and must stay text.
_Loader.add_constructor(_TAG + "timestamp", lambda _, node: node.value)


def _keep_as_written(key: Any, node: yaml.Node) -> None:
    """As a number, 012345 or 1.10 would come back spelt differently."""
    if key == "headers" and isinstance(node, yaml.MappingNode):
        for _, value in node.value:
            if value.tag in (_TAG + "int", _TAG + "float", _TAG + "bool"):
                value.tag = _TAG + "str"
    elif key in _TEXT_SETTINGS and node.tag in (_TAG + "int", _TAG + "float"):
        node.tag = _TAG + "str"


def _parse_yaml(text: str | bytes, origin: str, key: str | None = None) -> Any:
    """`key` is the setting whose value this is, unless it is a whole file."""
    try:
        loader = _Loader(text)
        if (node := loader.get_single_node()) is None:
            return None
        _keep_as_written(key, node)
        return loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{origin}{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{origin}: not text in UTF-8, or in UTF-16 with a byte order mark") from None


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
