"""Fine-tuning sets, and the logs and trajectories of other programs."""

import json

import pytest

from tests.support.files import json_lines, lines, run
from tests.support.items import function_call, tool_use
from tests.support.messages import CUT, assistant, call, calls, chat, empty, result, roles, say, text, user

ENDS_ON_ITS_TARGET = {
    "chat": {"messages": [user(), calls()]},
    "two calls": {"messages": [user(), calls(), result(), calls(call("c2"), call("c3"))]},
    "responses": {"input": [user(), function_call("c1"), function_call("c2")]},
    "messages": {"messages": [user(), assistant([tool_use(), text("One moment.")])]},
    "with the model that made it": chat(user(), calls()),
    "another key": {"conversations": [user(), calls()]},
    "bare": [user(), calls()],
}


def found(*flags, data):
    defects = json.loads(run("check", "--format", "json", *flags, "-", data=data).stdout)["defects"]
    return [(each["line"], each["index"], each["rule"]) for each in defects]


@pytest.mark.parametrize("write", [lines, lambda *examples: json.dumps(examples)], ids=["lines", "array"])
@pytest.mark.parametrize("case", ENDS_ON_ITS_TARGET)
def test_an_example_that_ends_on_its_target_call_is_healthy(case, write):
    data = write(*[ENDS_ON_ITS_TARGET[case]] * 3)
    assert (found(data=data), run("repair", "-", data=data).stdout) == ([], data)
    assert {rule for *_, rule in found("--no-examples", data=data)} == {"missing-result"}


def test_damage_in_an_example_is_mended_and_its_target_gets_no_result():
    examples = [
        [user(), calls(), user(), calls(call("c2")), empty()],
        [user(), calls(), assistant()],
        [user(), calls()],
    ]
    data = lines(*({"messages": each} for each in examples))
    assert list(map(roles, json_lines(run("repair", "-", data=data).stdout))) == ["uatua", "uata", "ua"]


def test_what_is_no_set_of_examples_still_lacks_its_result(tmp_path):
    one = {"messages": [user(), calls()]}
    for data in (lines(one), lines(user(), calls())):
        assert [rule for *_, rule in found(data=data)] == ["missing-result"]
        assert found("--examples", data=data) == []
    assert found(data=lines(one) + "{\n") == [(2, None, "not-json")]
    (tmp_path / "train.jsonl").write_text(lines(chat(user(), calls())))
    assert run("check", tmp_path / "train.jsonl").exit_code == 0


RUN = {"history": [user(), empty()], "steps": [{"query": [user(), empty(), user()]}], "accounts": [{"role": "user"}]}


def test_where_several_could_be_meant_they_are_named_and_one_is_chosen():
    data = json.dumps(RUN)
    refused = run("repair", "-", data=data)
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert "under history, steps.query; choose with --key" in refused.stderr
    assert json.loads(run("repair", "--key", "history", "-", data=data).stdout) == {**RUN, "history": [user()]}
    both = run("check", "--key", "steps[0].query", "--key", "history", "-", data=data).stdout.splitlines()
    assert [line.split(": ")[1] for line in both] == ["history[1]", "steps[0].query[1]"]
    assert "@@ steps[0].query[1] dropped" in run("repair", "--diff", "--key", "steps.query", "-", data=data).stdout
    assert (
        "no messages under histry, but there are under history"
        in run("check", "--key=history", "--key=histry", "-", data=data).stderr
    )


def test_messages_is_read_as_ever_and_the_others_are_named():
    data = json.dumps({"messages": [user()], **RUN})
    done = run("check", "-", data=data)
    assert (done.exit_code, "under history, steps.query were not read" in done.stderr) == (0, True)
    mended = json.loads(run("repair", "--key", "history", "-", data=data).stdout)
    assert list(mended.items()) == list({"messages": [user()], **RUN, "history": [user()]}.items())
    assert found(data=json.dumps({"messages": [], "history": RUN["history"]})) == [(None, 1, "empty-assistant")]


@pytest.mark.parametrize("others", [[user(), assistant()], [chat(user())]], ids=["messages", "requests"])
def test_a_line_of_metadata_is_named_and_read_only_if_it_is_chosen(others):
    data = lines(*others, {"type": "snapshot", "history": [user(), empty()]})
    done = run("repair", "-", data=data)
    assert (done.stdout, "under history were not read" in done.stderr) == (data, True)
    assert found("--key", "history", data=data) == [(len(others) + 1, 1, "empty-assistant")]


@pytest.mark.parametrize("part", [[assistant("a"), assistant("b")], [result(), assistant(), user()]])
def test_alternative_answers_and_parts_of_a_conversation_are_left_alone(part):
    data = lines(*[{"prompt": [user(), calls()], "completion": part}] * 2)
    assert (run("repair", "-", data=data).stdout, run("repair", "--key", "completion", "-", data=data).exit_code) == (
        data,
        2,
    )


def test_a_run_that_is_left_out_among_others_is_named():
    done = run("check", "-", data=json.dumps([{"traj": [user()]}, {"traj": [result(), empty()]}]))
    assert "some lists under traj were not read" in done.stderr
    assert run("check", "-", data=json.dumps([{"traj": [user()]}] * 2)).stderr == ""


def test_chat_messages_under_input_are_read_as_chat():
    for holder in ({"input": [user(), calls(), user()]}, {"span": {"input": [user(), calls(), user()]}}):
        assert found(data=json.dumps(holder)) == [(None, 1, "missing-result")]


def test_the_rest_of_a_nested_request_is_repaired_too():
    data = json.dumps({"body": {"tools": [], "traj": [user()], "n": None}})
    assert json.loads(run("repair", "--profile", "generic", "-", data=data).stdout) == {
        "body": {"traj": [user()], "n": None}
    }


def listed(call_id, content="a.txt"):
    return say("tool", content, tool_call_ids=[call_id], agent="main")


def test_tool_call_ids_is_read_as_the_id_and_keeps_its_form():
    healthy = [user(), calls(call("a"), call("b")), listed("b", "B"), listed("a", "A")]
    assert found(data=json.dumps({"history": healthy})) == []
    shared = [*healthy[:2], say("tool", "both", tool_call_ids=["a", "b"]), user()]
    assert found(data=json.dumps({"history": shared})) == []
    data = json.dumps({"history": [*healthy, calls(call("a"), call("c")), listed("a")]})
    mended = json.loads(run("repair", "-", data=data).stdout)["history"]
    assert mended[:4] == healthy
    assert [each["tool_call_ids"] for each in mended[5:]] == [[each["id"]] for each in mended[4]["tool_calls"]]
    assert (mended[5]["tool_call_ids"] != ["a"], '"tool_call_id"' in json.dumps(mended)) == (True, False)


def test_harmless_differences_are_listed_apart():
    harmless = [user(), calls(call(arguments="")), result()]
    data = lines(*harmless, calls(call("c2", CUT)), result("c2"))
    assert [line[:23] for line in run("check", "-", data=data).stdout.splitlines()] == [
        "-:4: invalid-arguments:",
        "",
        "Harmless differences be",
        "-:2: empty-arguments: A",
    ]
    defects = json.loads(run("check", "--format", "json", "-", data=data).stdout)["defects"]
    assert [each["harmless"] for each in defects] == [True, False]
    outcomes = [run("check", *flags, "-", data=lines(*harmless)) for flags in ([], ["--damage-only"])]
    assert [(each.exit_code, each.stdout[:10]) for each in outcomes] == [(0, "No damage."), (0, "No damage.")]
