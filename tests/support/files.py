"""Writing stored conversations, and running `check` and `repair` on them."""

import json

from click.testing import CliRunner

from proxy.cli import main


def lines(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line.strip()]


def run(*arguments, data=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=data, catch_exceptions=False)
