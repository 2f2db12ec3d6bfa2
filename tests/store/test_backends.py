"""One set of tests for each backend, and then what only a file needs."""

import contextlib
import os
import shutil
import sqlite3
import stat
import time
from pathlib import Path

import pytest

from proxy.config import ConfigError, load_settings
from proxy.store.backend import ENTRY_OVERHEAD
from proxy.store.opening import open_backend
from tests.support.running import chatmend

A, B, C = (("reasoning", letter * 32) for letter in (b"a", b"b", b"c"))


@pytest.fixture
def opened():
    with contextlib.ExitStack() as stack:

        def backend(place, **settings):
            made = open_backend(place, load_settings({"upstream": "deepseek", "store": place, **settings}, {}))
            return stack.enter_context(contextlib.closing(made))

        yield backend


def test_what_one_puts_another_gets_replaces_and_removes(store, opened):
    one, other, cure = opened(store), opened(store), ("cures", A[1])
    one.put({A: b"\0\xff first", B: b"second", cure: b"of another kind"})
    assert other.get([B, cure, C, A]) == [b"second", b"of another kind", None, b"\0\xff first"]
    other.put({A: b"new", B: None})
    assert (one.items("reasoning"), one.used("reasoning")) == ([(A[1], b"new")], 3 + ENTRY_OVERHEAD)
    one.clear("reasoning")
    assert (other.get([A, cure]), other.used("reasoning")) == ([None, b"of another kind"], 0)


def test_the_entry_written_longest_ago_goes_first(store, opened):
    backend, value = opened(store, recall_max_bytes=2 * (1000 + ENTRY_OVERHEAD)), b"x" * 1000
    for key in (A, B, A, C):
        backend.put({key: value})
    assert backend.get([A, B, C]) == [value, None, value]


def test_a_value_that_is_too_large_pushes_nothing_out(store, opened):
    backend = opened(store, recall_max_bytes=2000)
    backend.put({A: b"small"})
    backend.put({B: b"x" * 2000})
    assert backend.get([A, B]) == [b"small", None]


def test_a_file_that_is_deleted_is_made_again_and_one_in_its_place_is_left_alone(file, opened):
    backend, folder = opened(file), Path(file).parent
    shutil.rmtree(folder)
    backend.put({A: b"new"})
    assert opened(file).get([A]) == [b"new"]
    shutil.rmtree(folder)
    folder.mkdir()
    with_sql("CREATE TABLE mine (a)")(file, opened)
    before = Path(file).read_bytes()
    with pytest.raises(ConfigError):
        backend.put({A: b"new"})
    assert Path(file).read_bytes() == before


def test_an_old_entry_goes(store, opened):
    backend = opened(store, recall_max_age=0.2)
    backend.put({A: b"old", ("cures", A[1]): b"kept for longer"})
    time.sleep(0.3)
    backend.put({})
    assert (backend.get([A, ("cures", A[1])]), backend.used("reasoning")) == ([None, b"kept for longer"], 0)


def test_valkeys_own_eviction_does_not_spoil_the_total(valkey, opened):
    backend = opened(valkey.url)
    backend.put({A: b"first"})
    valkey.client.delete("chatmend:1:reasoning:written")
    backend.put({B: b"second"})
    assert (backend.items("reasoning"), backend.used("reasoning")) == ([(B[1], b"second")], 6 + ENTRY_OVERHEAD)


def test_only_its_owner_can_read_the_file_and_its_log(file, opened):
    before = os.umask(0)
    try:
        opened(file).put({A: b"private"})
    finally:
        os.umask(before)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path(file).parent.iterdir()}
    assert modes == dict.fromkeys(["store.db", "store.db-wal", "store.db-shm"], 0o600)


def test_forgotten_text_is_gone_from_the_disk(file, opened):
    backend = opened(file)

    def on_disk():
        return b"".join(path.read_bytes() for path in Path(file).parent.iterdir())

    backend.put({A: b"private thought"})
    assert b"private thought" in on_disk()
    backend.clear("reasoning")
    assert b"private thought" not in on_disk()


def with_sql(script):
    def write(path, _):
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.executescript(script)

    return write


def newer(path, opened):
    opened(str(path)).close()
    with_sql("PRAGMA user_version = 2")(path, opened)


def cut_short(path, opened):
    opened(str(path)).close()
    path.write_bytes(path.read_bytes()[:5000])


NOT_FOR_US = {
    "text": (lambda path, _: path.write_text("my notes\n" * 100), "not a chatmend store"),
    "one byte": (lambda path, _: path.write_text("x"), "not a chatmend store"),
    "a database": (with_sql("PRAGMA journal_mode = WAL; CREATE TABLE entries (mine)"), "not a chatmend store"),
    "newer": (newer, "format 2, which needs a newer chatmend"),
    "damaged": (cut_short, "is damaged"),
}


@pytest.mark.parametrize(("write", "words"), NOT_FOR_US.values(), ids=NOT_FOR_US)
def test_a_file_that_cannot_be_used_stops_start_up_and_is_left_as_it_is(tmp_path, opened, write, words):
    write(path := tmp_path / "odd #name?.db", opened)
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    done = chatmend("serve", "--upstream", "http://127.0.0.1:9", "--port", "0", "--store", path)
    assert (done.returncode, words in done.stderr.decode(), b"Traceback" in done.stderr) == (2, True, False)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "place",
    [
        "redis://:s3cret@",
        "redis://:s3cret/x@127.0.0.1:9",
        "redis://:s3cret@127.0.0.1:x",
        "redis://:s3cret@127.0.0.1:9/0?timeot=1",
        "pg://u:s3cret@h",
        ":s3cret@127.0.0.1:9/0",
        "redis//:s3cret@127.0.0.1:9/0",
        ".",
    ],
)
def test_a_place_that_makes_no_sense_is_refused_without_its_password(place):
    done = chatmend("serve", "--upstream", "http://127.0.0.1:9", "--port", "0", "--store", place)
    assert (done.returncode, b"store" in done.stderr, b"s3cret" in done.stdout + done.stderr) == (2, True, False)
