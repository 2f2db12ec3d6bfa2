import json
import os
import stat

import pytest

from proxy.transcripts.files import ChangedMeanwhile, replace_with_backup
from tests.support.files import json_lines, lines, run
from tests.support.messages import CUT, assistant, call, calls, chat, empty, result, roles, user
from tests.support.running import ROOT, chatmend

DAMAGED = [user("caf\u00e9 \u2028", big=10**30), calls(call(arguments=CUT)), user("go on"), empty(), assistant("done")]
META = {"role": "session_meta", "v": 1}


# How to write the messages, and how to read them back.
FORMS = {
    "request": (lambda m: json.dumps(chat(*m)), lambda text: json.loads(text)["messages"]),
    "array": (lambda m: json.dumps(m, indent=4) + "\n", json.loads),
    "object": (lambda m: json.dumps({"id": 1, "messages": m}, indent="\t"), lambda text: json.loads(text)["messages"]),
    "lines of messages": (lambda m: "\n" + lines(META, *m) + "\n", lambda text: json_lines(text)[1:]),
    "lines of requests": (lambda m: lines(chat(user()), chat(*m)), lambda text: json_lines(text)[1]["messages"]),
    "another key": (lambda m: json.dumps({"history": m, "n": 1}, indent=1), lambda text: json.loads(text)["history"]),
    "a log of requests": (
        lambda m: lines({"request": {"body": chat(user())}}, {"request": {"body": chat(*m)}}),
        lambda text: json_lines(text)[1]["request"]["body"]["messages"],
    ),
    "array of runs": (
        lambda m: json.dumps([{"traj": [user(), assistant()]}, {"traj": m, "reward": 1.0}], indent=2),
        lambda text: json.loads(text)[1]["traj"],
    ),
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_round_trips(form, encoding, newline):
    write, read = FORMS[form]
    data = write(DAMAGED).replace("\n", newline).encode(encoding)
    checked = run("check", "--format", "json", "-", data=data)
    found = sorted(defect["rule"] for defect in json.loads(checked.stdout)["defects"])
    assert (checked.exit_code, found) == (1, ["empty-assistant", "invalid-arguments", "missing-result"])

    repaired = run("repair", "-", data=data)
    text = repaired.stdout_bytes.decode(encoding)
    assert (repaired.exit_code, repaired.stdout_bytes[:2]) == (0, data[:2])
    assert roles({"messages": read(text)}) == "uatua"
    assert read(text)[0] == DAMAGED[0]
    assert text.count("\r\n") == (text.count("\n") if newline == "\r\n" else 0)

    assert run("check", "-", data=repaired.stdout_bytes).exit_code == 0
    assert run("repair", "-", data=repaired.stdout_bytes).stdout_bytes == repaired.stdout_bytes


@pytest.mark.parametrize("indent", [2, 4, "\t"])
def test_an_indented_file_keeps_its_style(indent):
    text = run("repair", "-", data=json.dumps({"messages": DAMAGED, "tools": []}, indent=indent)).stdout
    assert text == json.dumps(json.loads(text), indent=indent)


def test_metadata_and_unchanged_lines_keep_their_place_and_bytes():
    odd = '{ "role" : "user",\t"content":"\\u00e9", "n": 1.10 }\n'
    data = lines(META) + odd + lines(calls(), {"note": 1}, assistant("", tool_calls=[])) + "\n" + lines(result())
    assert run("repair", "-", data=data).stdout == lines(META) + odd + lines(calls(), {"note": 1}) + "\n" + lines(
        result()
    )
    assert run("check", "-", data=data).stdout == "-:5: empty-assistant: An assistant message is empty.\n"


@pytest.mark.parametrize("first", ["oops\n", '{"role": "user"}{\n'])
def test_mostly_broken_lines_do_not_hide_the_form(first):
    assert run("repair", "-", data=first + lines(user(), empty()) + "{\n").stdout == first + lines(user()) + "{\n"


@pytest.mark.parametrize("between", [lines({"role": "ipython", "content": "x"}), '{"role": "user", "con\n'])
def test_nothing_is_merged_across_what_may_have_been_said(between):
    data = lines(user(), assistant("one")) + between + lines(assistant("two"))
    assert run("repair", "-", data=data).stdout == data


@pytest.mark.parametrize("first", ['{"role": "user",\n', lines({"type": "usage", "model": "m", "input": 12})])
def test_an_odd_first_line_and_a_later_byte_order_mark(first):
    kept = first + lines(user()) + "\ufeff"
    assert run("repair", "-", data=kept + lines(assistant(tool_calls=[]))).stdout == kept + lines(assistant())


def test_a_line_cut_by_a_crash_is_kept_and_named():
    data = lines(user(), calls()) + '{"role": "tool", "con'
    checked, repaired = run("check", "-", data=data), run("repair", "-", data=data)
    assert (checked.exit_code, repaired.exit_code) == (1, 1)
    assert "-:3: not-json" in checked.stdout
    assert "-:3: this line is not JSON" in repaired.stderr
    assert repaired.stdout.endswith('repeating it.]"}\n{"role": "tool", "con')


@pytest.mark.parametrize(
    "data",
    [
        b"SQLite format 3\0" + bytes(100),
        json.dumps([assistant([{"type": "tool-call", "toolCallId": "a"}])]),
        json.dumps({"contents": [{"role": "user", "parts": []}]}),
        lines({"type": "user", "message": user()}, {"type": "x"}),
        json.dumps({"name": "a package"}),
    ],
)
def test_other_formats_point_to_capture(data):
    for command in ("check", "repair"):
        done = run(command, "-", data=data)
        assert (done.exit_code, done.stdout) == (2, "")
        assert "--capture" in done.stderr


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "empty"),
        ("plain\ntext\n", "not JSON"),
        ("[\n" + ",\n".join(map(json.dumps, DAMAGED)), "line 6"),
        ('{"chatmend_capture": 3}', "newer chatmend"),
    ],
)
def test_unreadable_files_name_the_cause(data, cause):
    done = run("check", "-", data=data)
    assert done.exit_code == 2
    assert cause in done.stderr


def test_several_files_and_a_profile(tmp_path):
    (tmp_path / "a.log").write_text(lines(user(), calls(call(name="\x1b[2J")), result()))
    assert run("check", tmp_path / "a.log").exit_code == 0
    done = run("check", "--profile", "mistral", tmp_path / "gone", tmp_path / "a.log")
    assert done.exit_code == 2
    assert "a.log:2: call-id-format" in done.stdout
    assert "\\x1b[2J" in done.stdout


def test_a_capture_of_format_1():
    capture = ROOT / "tests/cases/capture-v1.json"
    found = json.loads(run("check", "--format", "json", capture).stdout)["defects"]
    assert [defect["rule"] for defect in found] == ["invalid-arguments", "call-id-format"]
    repaired = run("repair", capture).stdout
    assert {**json.loads(repaired), "request": 0} == {**json.loads(capture.read_text()), "request": 0}
    assert run("check", "-", data=repaired).exit_code == 0


def test_diff():
    messages = [user(), calls(), user("wait"), result(), empty()]
    assert run(
        "repair", "--diff", "--profile", "generic", "-", data=json.dumps(chat(*messages, tools=[]))
    ).stdout.splitlines() == [
        "@@ messages[3] moved behind its call: displaced-result",
        '  {"role":"tool","content":"a.txt","tool_call_id":"c1"}',
        "@@ messages[4] dropped: empty-assistant",
        '- {"role":"assistant","content":"","tool_calls":[]}',
        "@@ request changed: empty-tools",
        '- {"tools":[]}',
    ]


def test_in_place(tmp_path):
    file, link = tmp_path / "chat.jsonl", tmp_path / "link"
    link.symlink_to(file)
    versions = [lines(*DAMAGED).encode(), lines(user(), empty()).encode()]
    for version in versions:
        file.write_bytes(version)
        file.chmod(0o640)
        assert chatmend("repair", "--in-place", link).returncode == 0
    assert (file.read_text(), link.is_symlink()) == (lines(user()), True)
    backups = [tmp_path / "chat.jsonl.bak", tmp_path / "chat.jsonl.bak.1"]
    assert [backup.read_bytes() for backup in backups] == versions
    assert {stat.S_IMODE(path.stat().st_mode) for path in (file, *backups)} == {0o640}

    before = file.stat()
    assert run("repair", "--in-place", file).exit_code == 0
    assert (file.stat().st_ino, file.stat().st_mtime_ns, len(os.listdir(tmp_path))) == (
        before.st_ino,
        before.st_mtime_ns,
        4,
    )


def test_a_file_that_changed_meanwhile_is_left_alone(tmp_path):
    file = tmp_path / "chat"
    file.write_bytes(b"newer")
    with pytest.raises(ChangedMeanwhile):
        replace_with_backup(file, b"older", b"repaired")
    assert (os.listdir(tmp_path), file.read_bytes()) == (["chat"], b"newer")


@pytest.mark.soak
@pytest.mark.parametrize("form", ["array", "lines of messages"])
def test_a_hundred_megabytes(tmp_path, form):
    rounds = [[calls(call(f"c{n}")), result(f"c{n}", "x" * 10_000), empty()] for n in range(10_000)]
    (tmp_path / "big").write_text(FORMS[form][0]([user(), *(message for each in rounds for message in each)]))
    done = chatmend("repair", tmp_path / "big")
    (tmp_path / "big").unlink()
    assert roles({"messages": FORMS[form][1](done.stdout.decode())}) == "u" + "at" * 10_000


@pytest.mark.parametrize(
    ("stored", "advice"),
    [
        (b"SQLite format 3\0" + bytes(100), "hermes sessions export"),
        ({"info": {}, "messages": [{"info": {"role": "user"}, "parts": []}]}, "--capture DIR -- opencode --continue"),
    ],
)
def test_an_agents_own_store_is_refused_with_the_way_to_get_at_it(stored, advice):
    checked = chatmend("check", "-", stdin=stored if isinstance(stored, bytes) else json.dumps(stored).encode())
    assert (checked.returncode, advice in checked.stderr.decode()) == (2, True)
