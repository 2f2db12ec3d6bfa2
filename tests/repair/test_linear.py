"""Counts executed lines, not seconds. benchmarks/scaling.py times the same shapes."""

import sys

import pytest

from proxy.apis import RULES
from proxy.history.item import Call, Item
from proxy.repair import repair
from tests.support.items import responses
from tests.support.messages import assistant, chat, roles, user
from tests.support.shapes import ITEM_SHAPES, SHAPES


def steps(messages, profile, api="chat", rules=None):
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    request = responses(*messages) if api == "responses" else chat(*messages, model="kimi-k2")
    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        repair(request, profile, rules=rules, api=api)
    finally:
        sys.settrace(previous)
    return count


@pytest.fixture
def _comparing_counts(monkeypatch):
    """Searching a list runs no line of Python unless comparing does."""
    for kind in (Item, Call):
        monkeypatch.setattr(kind, "__eq__", lambda one, other: one is other)
        monkeypatch.setattr(kind, "__hash__", object.__hash__)


@pytest.mark.usefixtures("_comparing_counts")
@pytest.mark.parametrize("profile", ["mistral", "openrouter"])
@pytest.mark.parametrize("shape", SHAPES)
def test_four_times_the_history_is_four_times_the_work(shape, profile):
    assert steps(SHAPES[shape](800), profile) < 4.2 * steps(SHAPES[shape](200), profile)


def test_the_same_for_stalled_turns_on_a_local_server():
    stalled = [user(), assistant("I will."), assistant(""), assistant("Done.")]
    large, small = (steps(stalled * size, "llama-server") for size in (200, 50))
    assert large < 4.2 * small


@pytest.mark.usefixtures("_comparing_counts")
@pytest.mark.parametrize("lossy_too", [False, True])
@pytest.mark.parametrize(("api", "shape"), [(api, shape) for api, shapes in ITEM_SHAPES.items() for shape in shapes])
def test_the_same_in_responses_and_messages_with_every_rule_on(api, shape, lossy_too):
    rules = {name: lossy_too or not rule.lossy for name, rule in RULES.items()} | {"displaced-result": {"strict": True}}
    large, small = (steps(ITEM_SHAPES[api][shape](size), "generic", api, rules) for size in (400, 100))
    assert large < 4.2 * small


@pytest.mark.soak
@pytest.mark.parametrize(
    ("shape", "start", "repeated"),
    [
        ("empty turns between users", "u", ""),
        ("neighbours to merge", "ua", ""),
        ("one id on every call", "u", "at"),
        ("all results at the end", "u", "atu"),
    ],
)
def test_twenty_thousand(shape, start, repeated):
    assert roles(repair(chat(*SHAPES[shape](20_000))).request) == start + repeated * 20_000
