"""Counts executed lines, not seconds. benchmarks/scaling.py times the same shapes."""

import sys

import pytest

from proxy.repair import repair
from proxy.repair.handles import Call, Step
from tests.support.messages import chat, roles
from tests.support.shapes import SHAPES


def steps(messages, profile):
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    request, previous = chat(*messages, model="kimi-k2"), sys.gettrace()
    sys.settrace(trace)
    try:
        repair(request, profile)
    finally:
        sys.settrace(previous)
    return count


@pytest.mark.parametrize("profile", ["mistral", "openrouter"])
@pytest.mark.parametrize("shape", SHAPES)
def test_four_times_the_history_is_four_times_the_work(monkeypatch, shape, profile):
    for kind in (Step, Call):  # searching a list runs no line of Python unless comparing does
        monkeypatch.setattr(kind, "__eq__", lambda one, other: one is other)
        monkeypatch.setattr(kind, "__hash__", object.__hash__)
    assert steps(SHAPES[shape](800), profile) < 4.2 * steps(SHAPES[shape](200), profile)


@pytest.mark.parametrize(
    ("shape", "start", "repeated"),
    [
        ("empty turns between users", "u", ""),
        ("neighbours to merge", "uau", ""),
        ("one id on every call", "u", "at"),
        ("all results at the end", "u", "atu"),
    ],
)
def test_twenty_thousand(shape, start, repeated):
    assert roles(repair(chat(*SHAPES[shape](20_000))).request) == start + repeated * 20_000
