"""Reading YAML without the surprises of its older rules."""

from typing import Any

import yaml

from .settings import ConfigError

_TAG = "tag:yaml.org,2002:"
_TEXT_SETTINGS = ("client_token", "api_key_env", "api_key_file", "ca_file", "capture", "loop_nudge_text")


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


def parse_yaml(text: str | bytes, origin: str, key: str | None = None) -> Any:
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
