"""A store that is down, frozen, locked or full fails no request, and is used again when it is back."""

import contextlib
import itertools
import resource
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.forgetful import ask, reasonings, thinker, thought
from tests.support.running import eventually, on_linux
from tests.support.valkey import PASSWORD


@pytest.fixture(autouse=True)
def _thinks(mock):
    mock.handler = thinker


def changes(proxy):
    """One letter for each time that the store went or came back."""
    return "".join("-" if "not" in entry["event"] else "+" for entry in proxy.logs("store "))


def assert_shared_again(writer, reader, mock):
    eventually(lambda: not changes(writer).endswith("-") and not changes(reader).endswith("-"))
    before = writer.client.get("/_chatmend/learned").json()["reasoning_bytes"]
    ask(writer, 0, "afterwards")
    eventually(lambda: writer.client.get("/_chatmend/learned").json()["reasoning_bytes"] > before)
    ask(reader, 1, "afterwards")
    assert reasonings(mock.last.json) == [thought("afterwards", 0)]


def test_killing_freezing_and_restarting_valkey_under_load_fails_no_request(serve, mock, valkey):
    pair = [serve(profile="deepseek", store=valkey.url) for _ in range(2)]
    is_over, tasks = threading.Event(), itertools.count()

    def agent():
        while not is_over.wait(0.02) and (task := next(tasks)) < 5000:
            for turns in range(4):
                ask(pair[turns % 2], turns, f"task {task}")

    def goes_on(expected):
        eventually(lambda: all(changes(proxy) == expected for proxy in pair))
        enough = len(mock.requests) + 60
        eventually(lambda: len(mock.requests) > enough)

    with ThreadPoolExecutor(4) as pool:
        agents = [pool.submit(agent) for _ in range(4)]
        try:
            goes_on("")
            for count, act in enumerate([valkey.freeze, valkey.thaw, valkey.kill, valkey.start], 1):
                act()
                goes_on("-+-+"[:count])
        finally:
            is_over.set()
    assert [each.result() for each in agents] == [None] * 4
    assert all(proxy.metric("store_errors_total") > 0 and PASSWORD not in proxy.log_text for proxy in pair)
    assert_shared_again(*pair, mock)


def test_a_proxy_starts_while_valkey_is_down(serve, mock, valkey):
    valkey.kill()
    pair = [serve(profile="deepseek", store=valkey.url) for _ in range(2)]
    ask(pair[0], 0)
    ask(pair[0], 1)
    assert reasonings(mock.last.json) == [thought("a task", 0)]
    assert pair[0].client.get("/_chatmend/learned").json()["error"]["code"] == "chatmend_store_unavailable"
    valkey.start()
    assert_shared_again(*pair, mock)


def test_a_wrong_password_is_said_once_and_not_shown(serve, valkey):
    proxy = serve(profile="deepseek", store=valkey.url.replace(PASSWORD, "wrong-made-up"))
    for turns in range(3):
        ask(proxy, turns)
    assert [entry["reason"] for entry in proxy.logs("store ")] == ["AuthenticationError"]
    assert "wrong-made-up" not in proxy.log_text + proxy.banner


@contextlib.contextmanager
def locked(_, file):
    with contextlib.closing(sqlite3.connect(file)) as other:
        other.execute("BEGIN EXCLUSIVE")
        yield


@contextlib.contextmanager
def full_disk(proxy, _):
    """Its log is a file too, and fits."""
    before = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (12_000, before[1]))
    yield
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, before)


@contextlib.contextmanager
def full_memory(_, valkey):
    valkey.client.config_set("maxmemory", 1)
    yield
    valkey.client.config_set("maxmemory", 0)


@pytest.mark.parametrize(
    ("place", "trouble"),
    [
        ("file", locked),
        pytest.param("file", full_disk, marks=on_linux),
        pytest.param("valkey", full_memory, marks=pytest.mark.real),
    ],
)
def test_writes_wait_until_the_store_takes_them(serve, mock, request, place, trouble):
    place = request.getfixturevalue(place)
    first, second = (serve(profile="deepseek", store=getattr(place, "url", place)) for _ in range(2))
    with trouble(first, place):
        for turns in range(3):
            ask(first, turns)
        eventually(lambda: changes(first))
        assert first.metric("store_errors_total", operation="write") > 0
    eventually(lambda: changes(first) == "-+")
    ask(second, 3)
    assert reasonings(mock.last.json) == [thought("a task", turn) for turn in range(3)]
