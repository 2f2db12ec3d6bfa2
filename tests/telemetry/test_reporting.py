import json
import stat
import subprocess
import sys

import pytest

from proxy.history.records import Repair
from proxy.telemetry import identity
from proxy.telemetry.outcome import Findings
from proxy.telemetry.seen import SeenDefects
from proxy.telemetry.tally import NO_REPAIRS
from tests.support.messages import CUT, call, calls, chat, cut_off, looping, result, system, user
from tests.support.running import chatmend, eventually


def test_header_metrics_and_log_tell_of_a_repair_without_its_text(serve):
    proxy = serve()
    assert proxy.metric("repairs_total", rule="late-system", upstream="default") == 0
    headers = {"x-request-id": "r1", "x-session-id": "s1", "authorization": "Bearer hunter2"}
    request = chat(*cut_off()["messages"][:3], *looping(2)["messages"][3:])
    reply = proxy.chat(request, "/v1/chat/completions?key=hunter2", headers=headers)
    assert reply.headers["x-chatmend-repairs"] == "empty-assistant=2, invalid-arguments=1"
    _, entry = proxy.logs()
    assert (entry["level"], entry["request_id"], entry["conversation"]) == ("warning", "r1", "s1")
    assert entry["counts"] == {"empty-assistant": 2, "invalid-arguments": 1}
    assert entry["repairs"][0] == {"rule": "invalid-arguments", "index": 1, "call_id": "c1", "function": "read_file"}
    assert proxy.metric("repairs_total") == 3
    everything = proxy.log_text + proxy.client.get("/metrics").text + proxy.client.get("/_chatmend/status.json").text
    assert [word for word in ("hunter2", "/sr", "list the files", "a.txt") if word in everything] == []


def test_outcomes(serve):
    proxy = serve(apis="chat")
    for body in (chat(user()), cut_off(), b"{"):
        proxy.chat(body)
    for path in ("/v1/responses", "/v1/responses", "/v1/messages"):
        proxy.chat(cut_off(), path)
    outcomes = ("clean", "repaired", "unparsed", "passthrough", "observed", "error")
    assert [proxy.metric("requests_total", outcome=name) for name in outcomes] == [1, 1, 1, 3, 0, 0]
    assert proxy.metric("time_to_first_byte_seconds_count") == proxy.metric("upstream_responses_total") == 6
    assert [proxy.metric("api_requests_total", api=api) for api in ("chat", "responses", "messages")] == [3, 0, 0]


def test_observe_mode_reports_and_forwards_the_original(serve, mock):
    proxy, body = serve(mode="observe", log_previews=True), json.dumps(cut_off()).encode()
    assert proxy.chat(body).headers["x-chatmend-repairs"] == "invalid-arguments=1"
    assert (mock.last.body, proxy.metric("requests_total", outcome="observed")) == (body, 1)
    assert proxy.logs("observed")[0]["repairs"][0]["preview"] == CUT


def test_conversation_ids(serve):
    proxy = serve(log_level="debug")
    proxy.chat(cut_off(prompt_cache_key="key"), headers={"x-session-affinity": "header"})
    proxy.chat(cut_off(prompt_cache_key="key"))
    for request in (cut_off(), looping(1), chat(user("other"), calls())):
        proxy.chat(request)
    header, key, first, same, other = (entry["conversation"] for entry in proxy.logs("repaired"))
    assert (header, key) == ("header", "key")
    assert first == same != other


def test_new_damage_is_told_from_old(serve):
    proxy = serve(log_level="debug", loop_warn=0)
    shifted = chat(system(), *looping(30)["messages"], user())
    harmless = chat(user(), calls(call(arguments="")), result())
    for request in (looping(2), looping(2), looping(3), shifted, harmless):
        proxy.chat(request)
    entries = proxy.logs("repaired")
    assert [(e["level"], e["new"]) for e in entries] == [
        ("warning", 2),
        ("debug", 0),
        ("warning", 1),
        ("warning", 27),
        ("debug", 1),
    ]
    assert len(entries[3]["repairs"]) == 20
    assert [proxy.metric(name, rule="empty-assistant") for name in ("repairs_total", "new_defects_total")] == [37, 30]


def test_a_readable_log_keeps_escape_sequences_as_text(serve):
    proxy = serve(log_format="text")
    proxy.chat(chat(user(), calls(call(name="\x1b[2J\nx")), model="\x1b[2J"))
    assert "request repaired" in proxy.log_text
    assert "\x1b" not in proxy.log_text
    assert proxy.log_text.count("\n") == 2


def test_a_rule_that_raises_lets_the_original_through(serve, mock, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from proxy.rules import arguments\narguments.recover = lambda text: int(text)\n"
    )
    proxy, body = serve(env={"PYTHONPATH": str(tmp_path)}), json.dumps(cut_off()).encode()
    assert (proxy.chat(body).status_code, mock.last.body) == (200, body)
    assert proxy.metric("rule_errors_total", rule="misencoded-arguments") == 1
    assert proxy.logs("raised")[0]["error"].startswith("ValueError at ")
    assert "/sr" not in proxy.log_text


def test_a_log_that_cannot_be_written_fails_no_request(serve, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nreader, writer = os.pipe()\nos.close(reader)\nos.dup2(writer, 2)\n"
    )
    assert serve(env={"PYTHONPATH": str(tmp_path)}).chat(cut_off()).status_code == 200


def test_many_repairs_in_one_message_read_its_neighbour_once(monkeypatch):
    reads = []
    monkeypatch.setattr(identity, "plain_text", lambda content: reads.append(content) or "")
    assert (
        len(set(identity.fingerprints(identity.kinds_of([user(), calls()], [Repair("empty-arguments", 1)] * 50)))) == 50
    )
    assert len(reads) == 1


def captures(proxy, folder, count):
    eventually(lambda: proxy.metric("captures_total") == count)
    return sorted(folder.glob("chatmend-*"))


def test_capture_saves_new_corruption_and_refusals_for_check_to_read(serve, mock, tmp_path):
    folder = tmp_path / "new"
    proxy = serve(flags=["--capture", str(folder)])
    for request in (chat(user()), cut_off(), cut_off()):
        proxy.chat(request, headers={"authorization": "Bearer hunter2"})
    mock.handler = lambda request: request.refuse("no")
    proxy.chat(chat(user()))
    damaged, refused = captures(proxy, folder, 2)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, damaged)] == [0o700, 0o600]
    assert json.loads(damaged.read_text())["request"] == cut_off()
    assert "hunter2" not in damaged.read_text()
    assert json.loads(refused.read_text())["refusal"]["body"] == '{"error": {"message": "no"}}'
    assert [chatmend("check", path).returncode for path in (damaged, refused)] == [1, 0]


def test_captures_are_bounded_across_restarts_and_other_files_are_spared(serve, tmp_path):
    (tmp_path / "mine.json").write_text("x" * 9000)
    for _ in range(2):
        proxy = serve(capture=tmp_path, capture_max_bytes=4000)
        for number in range(8):
            proxy.chat(cut_off(prompt_cache_key=str(number)))
        files = captures(proxy, tmp_path, 8)
        assert 2000 < sum(path.stat().st_size for path in files) <= 4000
    assert json.loads(files[-1].read_text())["request"]["prompt_cache_key"] == "7"
    assert (tmp_path / "mine.json").exists()


@pytest.mark.parametrize("fault", ["raise OSError(28, 'No space left on device')", "__import__('time').sleep(600)"])
def test_a_full_or_stuck_disk_fails_no_request(serve, tmp_path, fault):
    (tmp_path / "sitecustomize.py").write_text(
        f"from proxy.telemetry import capture\ndef broken(*_):\n    {fault}\ncapture._write_privately = broken\n"
    )
    proxy = serve(capture=tmp_path / "captures", env={"PYTHONPATH": str(tmp_path)})
    assert {proxy.chat(cut_off(prompt_cache_key=str(number))).status_code for number in range(270)} == {200}
    assert eventually(lambda: proxy.metric("captures_total", result="dropped")) > 0
    assert proxy.metric("captures_total", result="saved") == 0


def test_a_log_pipe_that_nobody_reads_loses_lines_and_counts_them(serve, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os\nreader, writer = os.pipe()\nos.dup2(writer, 2)\n")
    proxy = serve(env={"PYTHONPATH": str(tmp_path)})
    wordy = chat(user(), calls(*(call(f"{n:0120}", name="x" * 120) for n in range(20))))
    assert {proxy.chat(wordy, headers={"x-session-id": str(n)}).status_code for n in range(300)} == {200}
    assert 0 < proxy.metric("log_lines_dropped_total") < 300
    proxy.process.terminate()
    assert proxy.process.wait(10) == 0


def test_a_log_pipe_gets_every_line_in_order_up_to_the_last():
    program = "from proxy.telemetry.stderr import STDERR\nfor n in range(5000): STDERR.write(str(n))"
    written = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert written.split() == [str(n) for n in range(5000)]


def findings(conversation, repairs, fingerprints):
    return Findings("m", conversation, "", repairs, fingerprints, tally=NO_REPAIRS.with_more(repairs))


def test_routine_repairs_do_not_push_real_defects_out_of_memory():
    seen, cut = SeenDefects(), Repair("invalid-arguments", 1)

    def new_in_each(fills):
        repairs = (cut, *[Repair("missing-reasoning", 2, corruption=False)] * fills)
        return {len(seen.new_in("up", findings(str(n), repairs, (7,)))) for n in range(300)}

    assert [new_in_each(fills) for fills in (500, 500, 501)] == [{501}, {0}, {1}]


def test_one_huge_conversation_does_not_push_the_others_out():
    seen, cut = SeenDefects(), Repair("invalid-arguments", 1)
    small, huge = findings("a", (cut,), (1,)), findings("b", (cut,) * 200_000, tuple(range(200_000)))
    assert [len(seen.new_in("up", each)) for each in (small, huge, small, huge)] == [1, 200_000, 0, 0]
