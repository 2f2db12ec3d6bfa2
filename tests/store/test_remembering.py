"""Real processes with a real file or Valkey, in front of a mock provider."""

import contextlib
import shutil
import sqlite3
from dataclasses import replace

import pytest

from proxy.config import load_settings
from proxy.learning.entry import CureEntry
from proxy.store.opening import open_backend
from proxy.store.store import Store
from tests.support import wire
from tests.support.forgetful import KEY, ask, history, reasonings, thinker, thought
from tests.support.messages import IMAGE, assistant, chat, say, user
from tests.support.running import ROOT, chatmend, eventually
from tests.support.valkey import IN_VALKEY, PASSWORD

with_or_without = pytest.mark.parametrize("store", ["", "file", IN_VALKEY], indirect=True)


@pytest.fixture(autouse=True)
def _thinks(mock):
    mock.handler = thinker


def reader(store):
    return contextlib.closing(open_backend(store, load_settings({"upstream": "deepseek", "store": store}, {})))


def held(store):
    with reader(store) as backend:
        return b"".join(key + value for kind in ("cures", "reasoning") for key, value in backend.items(kind))


def wait_for(store, words):
    """A write does not hold up the reply, and this agent is quicker than any real one."""
    eventually(lambda: words.encode() in held(store))


def learned(proxy):
    return proxy.client.get("/_chatmend/learned").json()


def test_after_a_kill_the_next_turn_has_its_real_reasoning_and_draws_no_refusal(serve, mock, store):
    first = serve(store=store)
    for turns in range(4):
        ask(first, turns)
    assert len(mock.requests) == 5  # one refusal taught it
    before = reasonings(mock.last.json)
    wait_for(store, thought("a task", 3))
    first.process.kill()
    ask(serve(store=store), 4)
    assert len(mock.requests) == 6
    assert reasonings(mock.last.json) == [*before, thought("a task", 3)]
    assert before[1:] == [thought("a task", 1), thought("a task", 2)]


def test_a_removed_piece_stays_out_of_its_own_conversation_after_a_restart(serve, mock, store):
    mock.handler = lambda r: r.refuse("Bad Request") if b"image_url" in r.body else r.reply()
    history, first = [user([IMAGE]), assistant(), user("go on")], serve(store=store)
    first.settle(mock, chat(*history))
    first.process.terminate()
    first.process.wait(10)
    sent, second = mock.last.json["messages"], serve(store=store)
    mock.reset()
    second.chat(chat(*history, assistant(), user()))
    second.chat(chat(*history), headers={"authorization": "another caller"})
    assert [request.json["messages"][:3] for request in mock.requests] == [sent, history]
    assert sent != history


def test_a_server_that_gave_itself_away_is_known_after_a_restart(serve, mock, store):
    mock.handler = lambda r: r.reply(headers=[("Server", "llama.cpp"), ("Content-Type", "application/json")])
    request = {"model": "m", "input": [user(), {"type": "reasoning", "summary": []}, assistant(), user()]}
    first = serve(store=store)
    for _ in range(2):
        first.chat(request, "/v1/responses")
    wait_for(store, "llama.cpp")
    serve(store=store).chat(request, "/v1/responses")
    unknown, known, restarted = (each.body for each in mock.requests if each.target == "/v1/responses")
    assert unknown != known == restarted


@pytest.mark.parametrize("profile", ["deepseek", "generic"])
def test_alternating_between_two_proxies_sends_the_same_bytes_as_one(serve, mock, store, profile):
    alone, pair = serve(profile=profile), [serve(profile=profile, store=store) for _ in range(2)]
    for turns in range(16):
        ask(alone, turns)
    expected, mock.requests = [request.body for request in mock.requests], []
    for turns in range(16):
        ask(pair[turns % 2], turns)
        if turns or profile == "deepseek":  # nothing is kept until it is known to be needed
            wait_for(store, thought("a task", turns))
    assert [request.body for request in mock.requests] == expected
    assert reasonings(mock.last.json)[1:] == [thought("a task", turn) for turn in range(1, 15)]
    assert pair[0].metric("checkpoint_lookups_total", result="hit") > 0


def test_reasoning_is_recalled_in_the_messages_api_too(serve, mock, store):
    use = {"type": "tool_use", "id": "t1", "name": "read", "input": {}}
    mock.handler = lambda r: r.reply(wire.message([{"type": "thinking", "thinking": "my plan", "signature": ""}, use]))
    request = {"model": "m", "max_tokens": 9, "thinking": {"type": "enabled"}, "tools": [{"name": "read"}]}
    serve(profile="deepseek", store=store).chat({**request, "messages": [user()]}, "/v1/messages")
    wait_for(store, "my plan")
    history = [user(), assistant([use]), user([{"type": "tool_result", "tool_use_id": "t1", "content": "x"}])]
    serve(profile="deepseek", store=store).chat({**request, "messages": history}, "/v1/messages")
    assert mock.last.json["messages"][1]["content"][0]["thinking"] == "my plan"


def test_a_conversation_that_stays_asks_once_and_so_does_one_that_arrives(serve, mock, store):
    first, second = (serve(profile="deepseek", store=store) for _ in range(2))
    for turns in range(20):
        ask(first, turns)
    wait_for(store, thought("a task", 19))
    ask(second, 20)
    assert [proxy.metric("store_lookups_total") for proxy in (first, second)] == [1, 1]
    assert reasonings(mock.last.json) == [thought("a task", turn) for turn in range(20)]


def test_it_holds_no_credential_and_no_message_and_serves_no_other_caller(serve, mock, store):
    proxy = serve(profile="deepseek", store=store)
    for turns in range(3):
        ask(proxy, turns)
    wait_for(store, thought("a task", 2))
    assert KEY.encode() not in held(store) and b"private output" not in held(store)
    ask(serve(profile="deepseek", store=store), 3, key="another caller")
    assert reasonings(mock.last.json) == [" "] * 3
    pages = [proxy.client.get(f"/_chatmend/{page}").raise_for_status().text for page in ("", "status.json", "learned")]
    assert PASSWORD not in "".join([proxy.banner, proxy.log_text, *pages])


@pytest.mark.parametrize("spoil", [lambda v: v.replace(b"missing-reasoning", b"rule-of-the-future"), lambda _: b"[1"])
def test_an_entry_that_this_version_cannot_use_is_ignored(serve, mock, store, spoil):
    first = serve(store=store)
    ask(first, 1)
    wait_for(store, "missing-reasoning")
    first.process.terminate()  # Otherwise a late write could replace the spoilt entry.
    first.process.wait(10)
    with reader(store) as backend:
        backend.put({("cures", key): spoil(value) for key, value in backend.items("cures")})
    later, mock.requests = serve(store=store), []
    assert learned(later)["models"] == []
    ask(later, 1)
    assert [reasonings(request.json) for request in mock.requests] == [[None], [" "]]
    assert [entry for entry in later.logs() if entry["level"] == "error"] == []


def test_what_waits_is_written_on_shutdown(serve, file):
    proxy = serve(profile="deepseek", store=file)
    with contextlib.closing(sqlite3.connect(file)) as other:
        other.execute("BEGIN IMMEDIATE")
        ask(proxy, 0)
        eventually(lambda: proxy.logs("store not available"))
        proxy.process.terminate()
    assert proxy.process.wait(10) == 0
    assert thought("a task", 0).encode() in held(file)


@with_or_without
def test_the_user_sees_what_was_learned_and_forgets_it_without_a_restart(serve, mock, store):
    proxy = serve(store=store)
    other = serve(store=store) if store else proxy

    def command(*words):
        done = chatmend(*words, "--url", other.url)
        return done.returncode, (done.stdout + done.stderr).decode()

    def is_refused_again(model):
        mock.requests = []
        ask(proxy, 2, model=model)
        return len(mock.requests) > 1

    for model in ("one", "two\x1b[31m"):
        ask(proxy, 1, model=model)
    eventually(lambda: len(learned(other)["models"]) == 2)
    code, shown = command("learned")
    assert (code, shown.count("  missing-reasoning"), "\x1b" in shown) == (0, 2, False)
    assert f"one at {mock.url}" in shown
    assert command("forget", "three")[0] == command("forget")[0] == 2
    assert other.client.delete("/_chatmend/learned?modle=one").status_code == 400

    assert command("forget", "one") == (0, "Forgot the cures for one.\n")
    eventually(lambda: is_refused_again("one"))
    assert not is_refused_again("two\x1b[31m")
    assert learned(other)["reasoning_bytes"] > 0
    assert command("forget", "--all")[0] == 0
    assert {**learned(other), "store": ""} == {"store": "", "models": [], "reasoning_bytes": 0}
    eventually(lambda: is_refused_again("two\x1b[31m"))


def test_replicas_that_learn_different_cures_for_one_model_keep_both(serve, mock, store):
    unknown_role = "messages[1].role: unknown variant `developer`, expected one of `system`, `user`"
    mock.handler = lambda r: r.refuse(unknown_role) if b'"developer"' in r.body else thinker(r)
    first, second, instructed = serve(store=store), serve(store=store), [user("other"), say("developer", "Be brief.")]
    second.chat(chat(user("other")))
    ask(first, 1)
    wait_for(store, "missing-reasoning")
    assert second.chat(chat(*instructed)).status_code == 200
    wait_for(store, "developer-role")
    assert b"missing-reasoning" in held(store)
    mock.requests = []
    ask(first, 1, "a new task")
    first.chat(chat(*instructed))
    assert len(mock.requests) == 2


def test_the_later_change_to_each_rule_wins_even_if_it_is_a_removal():
    start = CureEntry({"": {"a": True, "b": True}}).succeeding(CureEntry())
    one = replace(start, cures={"": {"b": True}}).succeeding(start)
    other = replace(start, cures={"": {"a": True, "b": {"x": 1}}, "tools": {"c": True}}).succeeding(start)
    assert one.merged(other).cures == other.merged(one).cures == {"": {"b": {"x": 1}}, "tools": {"c": True}}


def test_a_write_that_was_under_way_does_not_undo_forgetting(store):
    with reader(store) as ours, reader(store) as theirs:
        forgotten, errors = [], []
        slow, quick = Store(ours, errors.append, forgotten.append), Store(theirs, errors.append, lambda _: None)
        slow.forget("so that it has seen the marks")
        put = ours.put

        def overtaken(entries):
            if any(entries.values()):
                quick.forget("gone")
            put(entries)

        ours.put = overtaken
        slow.put({("cures", b"1" * 32): b'{"model": "gone"}', ("cures", b"2" * 32): b'{"model": "kept"}'})
        slow.close()
    assert (held(store), forgotten[1:], errors) == (b"2" * 32 + b'{"model": "kept"}', ["gone"], [])


@pytest.mark.parametrize("trouble", ["FLUSHALL", "CONFIG SET maxmemory 1"])
def test_forgetting_works_on_an_emptied_or_a_full_valkey(serve, mock, valkey, trouble):
    proxy = serve(store=valkey.url)
    for model in ("kept", "gone"):
        ask(proxy, 1, model=model)
    wait_for(valkey.url, "gone")
    valkey.client.execute_command(trouble)
    ask(proxy, 2, model="kept")
    assert chatmend("forget", "gone", "--url", proxy.url).returncode == 0
    assert [each["model"] for each in learned(proxy)["models"]] == ["kept"]


def test_with_learning_off_the_cures_of_others_are_not_used(serve, mock, store):
    ask(serve(store=store), 1)
    wait_for(store, "missing-reasoning")
    assert serve(store=store, learn=False).chat(history("another task", 1)).status_code == 400


def test_a_conversation_that_outgrows_memory_asks_once_a_request(serve, file):
    proxy = serve(profile="deepseek", store=file, recall_max_bytes=100_000)
    for turns in range(14):
        ask(proxy, turns, "x" * 3000)
    assert 1 < proxy.metric("store_lookups_total") <= 14 - 6


def test_the_commands_need_the_client_token(serve):
    url = serve(client_token="made-up-token").url
    assert chatmend("forget", "--all", "--url", url).returncode == 2
    assert chatmend("forget", "--all", "--url", url, env={"CHATMEND_CLIENT_TOKEN": "made-up-token"}).returncode == 0


def serve_with_old_store(serve, mock, tmp_path, name):
    """Each was written by a proxy that reached this mock as an HTTP proxy, so that its upstream has a lasting URL."""
    shutil.copy(ROOT / "tests/cases" / name, path := tmp_path / "store.db")
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE entries SET written = strftime('%s')")  # or they would be too old
    return serve("http://provider.invalid/v1", env={"HTTP_PROXY": mock.url}, store=path)


def test_a_file_from_0186de6_still_opens(serve, mock, tmp_path):
    proxy = serve_with_old_store(serve, mock, tmp_path, "store-v1.db")
    ask(proxy, 4)
    assert [reasonings(each.json)[1:] for each in mock.requests] == [[thought("a task", n) for n in (1, 2, 3)]]
    mock.reset()
    mock.handler = lambda r: r.refuse("Bad Request") if b"image_url" in r.body else r.reply()
    for _ in range(2):  # it is over ten minutes old, so it has to show once that it is needed
        proxy.chat(chat(user([IMAGE]), assistant(), user("go on"), model="sees"))
    assert [b"image_url" in each.body for each in mock.requests] == [True, False, False]
    assert [each["model"] for each in learned(proxy)["models"]] == ["m", "sees"]


def test_a_file_from_da3c965_still_opens_without_the_cures_that_are_now_forbidden(serve, mock, tmp_path):
    proxy = serve_with_old_store(serve, mock, tmp_path, "store-v1-da3c965.db")
    ask(proxy, 4)
    assert [reasonings(each.json)[1:] for each in mock.requests] == [[thought("a task", n) for n in (1, 2, 3)]]

    def went_up(request, is_refused):
        mock.requests, mock.handler = [], lambda r: r.refuse("Bad Request") if is_refused(r.body) else r.reply()
        assert proxy.chat(request).status_code == 200
        return [each.json for each in mock.requests]

    # These were stripped for every key, guessed away, and cut on a hunch. Now each goes up as it came.
    for request in (
        chat(user("named"), model="shared", safety_identifier="ann"),
        chat(user("banned"), model="guessed", user="ann"),
        chat(user("x" * 300_000), model="cut"),
    ):
        assert went_up(request, lambda _: False) == [request]
    # A guess that took an image still saves its conversation, once the image has been refused again.
    sent = went_up(chat(user([IMAGE]), assistant(), user("go on"), model="sees"), lambda body: b"image_url" in body)
    assert ["image_url" in str(each) for each in sent] == [True, True, False]
    assert {each["model"]: [*each["rules"], *each["conversations"]] for each in learned(proxy)["models"]} == {
        "m": ["missing-reasoning"],
        "sees": ["unsupported-media"],
        "shared": ["developer-role"],
    }
