"""In a file, only sure damage is mended."""

import json
import re

import pytest

from tests.support.files import json_lines, lines, run
from tests.support.marked import written_in
from tests.support.messages import CUT, assistant, call, calls, chat, result, roles, say, user

ANSWER = assistant("It rains.")
OBJECTS = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
HEALTHY = {
    "ReAct": [user(), assistant("Action: weather\nAction Input: Oslo"), result(None, "Rain"), ANSWER],
    "calls as Python": [user(), assistant('[weather(city="Oslo")]'), result(None, [{"sky": "rain"}]), ANSWER],
    "weights": [user(), assistant("Wrong.", weight=0), assistant("Right.", weight=1)],
    "Hugging Face": [user(), calls(OBJECTS), result(None, {"sky": "rain"}, name="weather"), ANSWER],
    "one result for two calls": [
        user(),
        calls(OBJECTS, {**OBJECTS, "function": {"name": "time", "arguments": {}}}),
        result(None, "Rain, and rain"),
        ANSWER,
    ],
    "two results for one call": [user(), calls(OBJECTS), result(None, "Rain"), result(None, "Wind"), ANSWER],
    "ids on calls alone": [user(), calls(call()), result(None, "Rain", name="read_file"), ANSWER],
    "no results at all": [user(), calls(OBJECTS), user(), ANSWER],
    "the role function": [user(), calls(), say("function", "Rain", name="read_file"), ANSWER],
    "a result under its own key": [user(), calls(), {"role": "tool", "tool_call_id": "c1", "output": "Rain"}, ANSWER],
    "arguments as a list": [user(), calls(call(arguments=[{"name": "city", "value": "Oslo"}])), result(), ANSWER],
    **{f"the label {label}": [user(), assistant(label)] for label in (False, [], {}, 0)},
    "a task in the system prompt": [say("system", "Write a poem"), user(""), ANSWER],
    "a user who only listens": [user(), ANSWER, user(""), ANSWER],
    "no system prompt": [say("system", ""), user(), ANSWER],
    "calls as JSON text": [user(), assistant("", tool_calls=json.dumps([call()])), result(), ANSWER],
}
UNKNOWN = {
    "a role for calls": [user(), say("tool_call", '{"name": "weather"}'), result(None, "Rain"), ANSWER],
    "a capital": [user(), {**calls(), "role": "Assistant"}, result(), ANSWER],
    "name and args": [user(), calls({"name": "weather", "args": {"city": "Oslo"}, "id": "c1"}), result(), ANSWER],
    "calls as a list of texts": [user(), calls(json.dumps(OBJECTS["function"])), result(None, "Rain"), ANSWER],
    "calls as Python's text": [user(), assistant("", tool_calls=repr([OBJECTS])), result(None, "Rain"), ANSWER],
    "other keys": [user(), calls({"id": "c1", "tool": "weather", "input": {"city": "Oslo"}}), result(), ANSWER],
    "Gemma's results": [user(), calls(call(), tool_responses=[{"response": "Rain"}]), user(), ANSWER],
    "results from the user": [user(), calls(), user("<tool_response>Rain</tool_response>"), ANSWER],
    "observations": [user(), calls(), user("Observation: Rain"), ANSWER],
    "results on their calls": [user(), calls({**call(), "result": "Rain"}), user(), ANSWER],
    "ShareGPT's turns": [{"from": "human", "value": "Hello"}, {"from": "gpt", "value": ""}],
    "one turn in ShareGPT's form": [user(), calls(), {"from": "observation", "value": "Rain"}, ANSWER],
    "values": [say(role, [{"type": "text", "value": "a"}]) for role in ("user", "assistant", "tool", "assistant")],
}


def example(messages):
    return lines({"messages": messages})


@pytest.mark.parametrize("name", [*HEALTHY, *UNKNOWN])
def test_it_keeps_its_bytes_and_is_named_if_it_was_not_checked(name):
    data = example([user(), ANSWER]) + example((HEALTHY | UNKNOWN)[name])
    repaired, checked = (run(*command, "-", data=data) for command in (["repair"], ["check", "--format", "json"]))
    assert (repaired.stdout, repaired.exit_code, checked.exit_code) == (data, 0, 0)
    assert [each["line"] for each in json.loads(checked.stdout)["not_checked"]] == [2] * (name in UNKNOWN)
    assert ("not checked" in repaired.stderr) == (name in UNKNOWN)


@pytest.mark.parametrize("row", [{"conversations": UNKNOWN["ShareGPT's turns"]}, {"instruction": "Hi", "output": ""}])
@pytest.mark.parametrize(("write", "place"), [(lambda rows: lines(*rows), "line 2"), (json.dumps, "[1]")])
def test_a_row_in_another_form_is_named(row, write, place):
    data = write([{"messages": [user(), assistant(""), user(), ANSWER]}, row])
    repaired = run("repair", "-", data=data)
    assert (json.dumps(row) in repaired.stdout, repaired.stdout != data, repaired.exit_code) == (True, True, 0)
    assert repaired.stderr.strip().endswith(f"no conversation was found: {place}")


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize(
    ("arguments", "end", "flags"),
    [(CUT, [], []), (CUT, [], ["--profile", "openai"]), ("print(2 + 2)", [], []), ('city="Oslo"', [result()], [])],
)
def test_arguments_stay_and_are_named_where_a_repair_would_erase_them(api, arguments, end, flags):
    request = written_in(api, [user(), calls(call(arguments=arguments)), *end])
    data = lines(request, request)
    repaired = run("repair", "--examples", *flags, "-", data=data)
    assert (repaired.stdout, repaired.exit_code) == (data, 1)
    assert re.search(r"-:2: \w+\[1\]: a call's arguments", repaired.stderr)
    assert "invalid-arguments" in run("check", "-", data=data).stdout


def test_other_damage_is_mended_beside_arguments_that_stay():
    last = calls(call(arguments=CUT))
    repaired = run("repair", "-", data=example([user(), calls(call("c0", CUT)), user(), last]) * 2)
    after = json_lines(repaired.stdout)[0]
    assert (roles(after), after["messages"][1], after["messages"][-1]) == ("uatua", calls(call("c0", "{}")), last)


@pytest.mark.parametrize("cut", [CUT, "```json\n" + CUT, json.dumps(CUT)[:-1], f"[{CUT}"])
def test_cut_json_is_not_taken_for_code(cut):
    repaired = run("repair", "-", data=example([user(), calls(call(arguments=cut)), ANSWER]) * 2)
    assert (json_lines(repaired.stdout)[0]["messages"][1], repaired.exit_code) == (calls(call(arguments="{}")), 0)


@pytest.mark.parametrize(
    ("form", "damage"),
    [
        (HEALTHY["the role function"], [user(), calls(call("b")), user()]),
        (HEALTHY["a result under its own key"], [user(), calls(call("b")), result("b", None)]),
        (HEALTHY["the label []"], [user(), assistant(""), user()]),
        (HEALTHY["a user who only listens"], [user(""), user()]),
        ([user("Observation: it is slow"), ANSWER], [user(), calls(), user()]),
        ([{"type": "model_change", "from": "a", "value": "b"}], [user(), calls(), user()]),
    ],
)
def test_a_form_that_stays_hides_no_damage_elsewhere(form, damage):
    given = [*form, *damage, ANSWER]
    after = json_lines(run("repair", "-", data=example(given) * 2).stdout)[0]["messages"]
    assert (after[: len(form)], after != given) == (form, True)


def test_a_profile_asks_for_a_providers_forms():
    (after,) = json_lines(run("repair", "--profile", "openai", "-", data=example(HEALTHY["Hugging Face"])).stdout)
    (made,), answer = after["messages"][1]["tool_calls"], after["messages"][2]
    assert (json.loads(made["function"]["arguments"]), made["id"]) == ({"city": "Oslo"}, answer["tool_call_id"])


def test_answers_of_different_weight_stay_apart_under_any_profile():
    data = example(HEALTHY["weights"])
    assert run("repair", "--profile", "openai", "-", data=data).stdout == data


def test_damage_is_mended_beside_an_unknown_dialect():
    unknown = example(UNKNOWN["a capital"])
    data = unknown + example([user(), calls(call(arguments=CUT)), result(), ANSWER])
    first, second = run("repair", "-", data=data).stdout.splitlines(keepends=True)
    assert (first, json.loads(second)["messages"][1]["tool_calls"][0]["function"]["arguments"]) == (unknown, "{}")


def test_a_result_stays_whose_call_may_be_on_an_unreadable_line():
    data = lines(user(), calls(call("c0")), result("c0"), user()) + json.dumps(calls())[:-9] + "\n" + lines(result())
    repaired = run("repair", "-", data=data)
    assert (repaired.stdout, repaired.exit_code) == (data, 1)


@pytest.mark.parametrize("content", ['"It says "hello""}', '"two\nlines"}', '"hello",}', '"hello"},'])
def test_no_result_is_supplied_beside_one_on_a_misspelt_line(content):
    data = (
        lines(user(), calls()) + '{"role": "tool", "tool_call_id": "c1", "content": ' + content + "\n" + lines(ANSWER)
    )
    repaired = run("repair", "-", data=data)
    assert (repaired.stdout, repaired.exit_code) == (data, 1)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@pytest.mark.parametrize(("last", "is_missing"), [(result(), False), (user(), True)])
def test_only_a_misspelt_result_keeps_a_missing_one_from_being_found(api, last, is_missing):
    request = written_in(api, [user(), calls(), last])
    *sound, misspelt = request.get("input") or request["messages"]
    data = lines(*sound) + json.dumps(misspelt)[:-1] + ",}\n"
    assert ("missing-result" in run("check", "--api", api, "-", data=data).stdout) == is_missing


def test_other_lines_never_decide_that_a_result_is_missing():
    data = lines(*[chat(user())] * 3, chat(user(), calls()))
    repaired = run("repair", "-", data=data)
    assert (repaired.stdout, "--no-examples supplies a result: line 4" in repaired.stderr) == (data, True)
    assert roles(json_lines(run("repair", "--no-examples", "-", data=data).stdout)[-1]) == "uat"


def test_the_flag_is_named_where_one_conversation_may_be_an_example():
    data = json.dumps({"messages": [user(), calls()]}, indent=2)
    assert "with --examples, it may end on the call" in run("repair", "-", data=data).stderr
    repaired = run("repair", "--examples", "-", data=data)
    assert (repaired.stdout, repaired.stderr) == (data, "")


@pytest.mark.parametrize(
    ("opening", "rule"),
    [
        ([user(), calls(call("")), user()], "missing-result"),
        ([user(), calls(OBJECTS), result(None), ANSWER, user(), result(None, "Stray")], "orphan-result"),
        ([user(), calls(call("a")), result(None), calls(call("b")), user()], "missing-result"),
        ([say("system", ""), user(), ANSWER, user(""), user()], "empty-content"),
        ([user(), assistant("", tool_calls=json.dumps([call(name="")])), result()], "malformed-call"),
        ([user(), calls(), result(), assistant("a", tool_calls='[{"id": "c'), user()], "malformed-call"),
        ([user(), assistant("a", tool_calls="None"), user()], "malformed-call"),
        ([user("<tool_result>"), calls(call(arguments=CUT)), result()], "invalid-arguments"),
    ],
)
def test_damage_in_a_session_is_not_taken_for_a_dialect(opening, rule):
    report = json.loads(run("check", "--format", "json", "-", data=lines(*opening, ANSWER)).stdout)
    assert (rule in [each["rule"] for each in report["defects"]], report["not_checked"]) == (True, [])
