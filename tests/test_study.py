"""The study's scoring. The model itself runs only in `make study`."""

import json

import pytest

from benchmarks.study.tasks import write
from benchmarks.study.verdicts import verdict


def calling(**arguments):
    return f"<tool_call>{json.dumps([{'name': 'write_file', 'arguments': arguments}])}"


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (calling(text="Buy rice", path="a.txt"), "right"),
        ("I wrote it.", "no call"),
        (calling(), "empty"),
        (calling(path="a.txt"), "empty"),
        *[(calling(path="a.txt", text=text), "shortened") for text in ("Buy", "Buy ri…", "Buy ...[truncated]")],
        (calling(path="a.txt", text="Sell rice"), "other"),
        ('<tool_call>[{"name', "other"),
    ],
)
def test_verdicts(answer, expected):
    assert verdict(answer, write("a.txt", "Buy rice")) == expected
