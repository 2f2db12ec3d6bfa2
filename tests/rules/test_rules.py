import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from proxy.apis import APIS, RULES
from proxy.repair import repair
from proxy.repair.engine import run
from proxy.repair.plan import make_plan
from tests.support.messages import (
    CASES,
    CUT,
    IMAGE,
    assistant,
    call,
    calls,
    chat,
    empty,
    result,
    roles,
    say,
    system,
    text,
    user,
)


def mended(*messages, profile="generic", rules=None, **keys):
    return repair(chat(*messages, **keys), profile, rules=rules).request["messages"]


def arguments_after(arguments):
    _, turn, answer = mended(user(), calls(call(arguments=arguments)), result())
    return turn["tool_calls"][0]["function"]["arguments"], answer["content"]


def ids_after(*ids, **keys):
    messages = mended(user(), *[m for each in ids for m in (calls(call(each)), result(each))], **keys)
    found = [m["tool_calls"][0]["id"] for m in messages if m.get("tool_calls")]
    assert found == [m["tool_call_id"] for m in messages if m["role"] == "tool"]
    return found


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_sample(case):
    repaired = repair(case["request"], case["profile"])
    assert roles(repaired.request) == case["roles_after"]
    assert Counter(each.rule for each in repaired.repairs) == case["repairs"]
    if case["after"] is None:
        assert repaired.request is case["request"]
    else:
        assert json.dumps(repaired.request) == json.dumps(case["after"])


@pytest.mark.parametrize("rule", RULES.values(), ids=lambda rule: rule.name)
def test_each_example_shows_its_rule_which_can_be_switched_off(rule):
    api = next(name for name, each_api in APIS.items() if rule.name in each_api.rules)
    plans = (make_plan({rule.name: each}, mends_replies=True) for each in (rule.example_settings, False))
    on, off = (run(rule.example, plan, APIS[api]) for plan in plans)
    assert rule.name in {r.rule for r in on.repairs}
    assert rule.name not in {r.rule for r in off.repairs}


@pytest.mark.parametrize(
    ("damaged", "recovered"),
    [
        ('```json\n{"a": 1}\n```', '{"a": 1}'),
        ('```{"a": "```"}```', '{"a": "```"}'),
        ('{"a": [1, 2, ], "b": ",}",}', '{"a": [1, 2 ], "b": ",}"}'),
        ("{'a': True, 'b': None, 'c': \"it's True\"}", '{"a": true, "b": null, "c": "it\'s True"}'),
        ("{'n': 123456789012345678901234567890}", '{"n": 123456789012345678901234567890}'),
        ('{"a": "}{"} {"a": "}{"}', '{"a": "}{"}'),
        ('{"a": "x\ty\n"}', '{"a": "x\\ty\\n"}'),
        (json.dumps(json.dumps('[{"a": 1}]')), '{"a": 1}'),
        ([{"a": 10**30}], '{"a":1000000000000000000000000000000}'),
        ('{"a": "\\ud83d \\ud83d\\ude00 \\\\ud83d"}', '{"a": "\\ufffd \\ud83d\\ude00 \\\\ud83d"}'),
    ],
)
def test_arguments_that_need_no_guess_are_recovered(damaged, recovered):
    assert arguments_after(damaged) == (recovered, "a.txt")


@pytest.mark.parametrize(
    "damaged",
    [
        *[
            '{"a": 1',
            '{"a": "x',
            '{"a": 1}{"a": 2}',
            '{"a": 1}{"a": 1',
            '[{"a": 1}, {"b": 2}]',
            "3",
            "{,}",
            "{1: 2}",
        ],
        *[
            '{"p": "C:\\dir\\new"}',
            "{'a': 'x' 'y'}",
            '{"a": Infinity}',
            '{"a": "\\\n"}',
            "[" * 5000,
            '"' * 5001,
        ],
        *[{"a": float("nan")}, 7, False],
    ],
    ids=lambda damaged: repr(damaged)[:30],
)
def test_anything_else_is_blanked_and_noted(damaged):
    arguments, content = arguments_after(damaged)
    assert arguments == "{}"
    assert "damaged" in content
    assert content.endswith("\n\na.txt")
    assert len(content) < 320


def test_the_note_is_never_doubled_and_goes_before_parts():
    note = mended(user(), calls(call(arguments=CUT)), result(content=[IMAGE]))[2]["content"]
    assert note[1:] == [IMAGE]
    assert mended(user(), calls(call(arguments=CUT)), result(content=note))[2]["content"] == note


def test_switching_a_gentle_rule_off_does_not_hand_its_work_to_a_harsh_one():
    request = chat(user(), calls(call("a", ""), call("b", "{'a': 1}")), result("a"), result("b"))
    assert repair(request, rules={"empty-arguments": False, "misencoded-arguments": False}).request is request


@pytest.mark.parametrize(
    ("messages", "answers"),
    [
        (
            [calls(call("a"), call("b", name="ls")), result(None, "1", name="ls"), result(None, "2")],
            "b=1 a=2",
        ),
        ([calls(call("a"), call("b")), result(None, "1"), result("a", "2")], "b=1 a=2"),
        ([calls(call("a")), calls(call("b")), result(None, "1"), result(None, "2")], "a=1 b=2"),
        ([calls(call("a")), empty(), result(None, "1")], "a=1"),
        ([calls(call(None), call("b")), result(None, "1"), result("x", "2")], "b=1 x=2"),
        ([calls(call("a"), call("a")), result("a", "1")], "a=1"),
        ([calls(call(7)), result(7, "1")], "7=1"),
        ([calls(call("a")), result("a", None), result("a", "1")], "a=1"),
        ([calls(call("a")), result("a", "1"), result("a", "2")], "a=1\n\n2"),
        ([{**calls(), "tool_calls": json.dumps([call("a")])}, result("a", "1")], "a=1"),
    ],
)
def test_pairing(messages, answers):
    after = mended(user(), *messages)
    assert " ".join(f"{m['tool_call_id']}={m['content']}" for m in after if m["role"] == "tool") == answers


def test_unanswered_calls_get_a_result_instead_of_a_merge():
    assert roles({"messages": mended(user(), calls(), assistant(), user())}) == "uatau"


def test_signed_turns_stay_apart_unless_results_follow_both():
    one, two = ({"reasoning_details": [{"signature": sign}]} for sign in "12")
    apart = chat(user(), assistant("a", **one), assistant("b", **two), user())
    assert repair(apart).request is apart
    merged = mended(user(), calls(call("a"), **one), calls(call("b"), **two), result("a"), result("b"))
    assert merged[1]["reasoning_details"] == [{"signature": "1"}, {"signature": "2"}]


def test_users_with_different_names_stay_apart_unless_roles_must_alternate():
    messages = [user("a", name="x"), empty(), user("b", name="y")]
    assert mended(*messages) == [messages[0], messages[2]]
    assert mended(*messages, profile="mistral", rules={"role-alternation": True}) == [user("a\n\nb")]


@pytest.mark.parametrize(
    "messages",
    [
        [
            user(),
            assistant(None, function_call={"name": "f", "arguments": "{"}),
            say("function", "r", name="f"),
        ],
        [user(), calls({"id": "c1", "type": "custom", "custom": {"name": "sh", "input": "ls {"}}), result()],
        [user([{"type": "file", "file": {"file_id": "f"}}]), assistant(None, audio={"id": "a"}), user()],
        [user([text("a", cache_control={"type": "ephemeral"})]), say("latest_reminder", ""), 42, None, "x"],
        [user(), assistant("", images=[IMAGE]), user()],
        [user(), calls(), result(content="")],
        [user(), assistant("", partial=True)],
        [system(), user("")],
        [user([{"type": "text", "content": "under the wrong key"}]), assistant(), user()],
        [],
    ],
)
@pytest.mark.parametrize("profile", ["generic", "openai"])
def test_what_survives(messages, profile):
    request = chat(*messages)
    assert repair(request, profile).request is request


@pytest.mark.parametrize("only", [system(""), empty(), result()])
def test_a_request_is_never_left_without_a_turn(only):
    assert mended(only, rules={"missing-user": True}) == [user("Continue.")]


def test_nothing_follows_a_continued_message():
    after = mended(user(), assistant("a"), assistant("b"), profile="claude", continue_final_message=True)
    assert after == [user(), assistant("a\n\nb")]


@pytest.mark.parametrize(
    "odd",
    [
        {"function": {"name": "read_file"}, "arguments": '{"path": "a"}'},
        {"name": "read_file", "arguments": '{"path": "a"}'},
        {"function": "read_file", "arguments": '{"path": "a"}'},
        {"function": json.dumps(call()["function"])},
    ],
)
def test_a_name_and_arguments_in_the_wrong_place_are_moved(odd):
    assert mended(user(), calls({"id": "c1", "type": "function", **odd}), result()) == [user(), calls(), result()]


def test_a_hollow_call_counts_only_if_it_has_a_result():
    hollow = call("", "", "")
    assert mended(user(), calls(hollow), result()) == [user(), calls(call("c1", "{}", "unknown_tool")), result()]
    assert mended(user(), calls(hollow, call()), result(None)) == [user(), calls(), result()]


def test_an_empty_call_list_stored_as_text():
    assert mended(user(), assistant(tool_calls="[]"), user()) == [user(), assistant(), user()]


def test_data_with_a_type_is_not_taken_for_parts():
    data = [{"type": "file", "file": "a"}, {"type": "image", "name": "a.png"}, {"type": "document", "title": "a"}]
    assert json.loads(mended(user(), calls(), result(content=data))[2]["content"]) == data


def test_renamed_ids_keep_kimis_form_and_geminis_signature():
    assert ids_after("functions.read_file:0", "functions.read_file:0", profile="kimi")[1] == "functions.read_file:1"
    signed = "call_" + "x" * 50 + "__thought__abc/+"
    first, second = ids_after(signed, signed, profile="openrouter", model="google/gemini-3")
    assert first == signed != second
    assert second.endswith("__thought__abc/+")


def test_only_k2_on_another_host_gets_kimis_ids():
    assert ids_after("x", profile="openrouter", model="moonshotai/kimi-k2.6") == ["functions.read_file:0"]
    assert ids_after("x", profile="openrouter", model="moonshotai/kimi-k3") == ["x"]
    assert ids_after("x", profile="kimi", model="kimi-k2.6") == ["x"]


def test_a_rewritten_id_collides_with_no_later_one():
    (derived,) = ids_after("a.b", profile="mistral")
    first, second = ids_after("a.b", derived, profile="mistral")
    assert first == derived != second


def test_reasoning_comes_from_another_key_and_not_when_thinking_is_off():
    assert mended(user(), calls(reasoning="hm"), result(), profile="deepseek")[1]["reasoning_content"] == "hm"
    off = mended(user(), calls(), result(), profile="deepseek", thinking={"type": "disabled"})
    assert "reasoning_content" not in off[1]


def test_every_image_of_every_result_moves_in_order():
    a, b, c = ({"type": "image_url", "image_url": {"url": name}} for name in "abc")
    results = result("1", [a, text("between"), b]), result("2", [c])
    after = mended(user(), calls(call("1"), call("2")), *results, profile="openai")
    assert [message["content"] for message in after[2:4]] == [[text("between")], "(image follows)"]
    assert after[4]["content"][1:] == [a, b, c]


def test_groq_renames_reasoning():
    assert mended(user(), assistant(reasoning_content="hm"), user(), profile="groq")[1] == assistant(reasoning="hm")


def test_records_name_the_clients_index_call_and_function():
    repairs = repair(chat(user(), empty(), calls(call(arguments=CUT)), result())).repairs
    assert [(r.rule, r.index, r.call_id, r.function) for r in repairs] == [
        ("empty-assistant", 1, None, None),
        ("invalid-arguments", 2, "c1", "read_file"),
    ]
    assert CUT not in repr(repairs)


@pytest.mark.parametrize(
    ("keys", "hint"),
    [
        ({"profile": "mistrel"}, "did you mean 'mistral'"),
        ({"rules": {"empty-asistant": False}}, "did you mean 'empty-assistant'"),
        ({"rules": {"call-id-format": {"format": "nien"}}}, "did you mean 'nine'"),
        ({"rules": {"missing-result": {"text": " "}}}, "not blank"),
    ],
)
def test_mistakes_are_named(keys, hint):
    with pytest.raises(ValueError, match=hint):
        repair(chat(user()), **keys)


def test_the_engine_is_the_same_in_every_process_and_imports_no_web_framework():
    program = (
        "import json, sys; from proxy.repair import repair\n"
        "print([repair(case['request'], 'mistral').request for case in json.load(sys.stdin)])\n"
        "assert not {'fastapi', 'starlette', 'uvicorn', 'httpx', 'aiohttp', 'pydantic'} & set(sys.modules)\n"
        "assert not {'proxy.config', 'proxy.learning', 'proxy.upstream', 'proxy.telemetry'} & set(sys.modules)"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", program],
            input=json.dumps(CASES).encode(),
            env={**os.environ, "PYTHONHASHSEED": seed},
        )
        for seed in "12"
    }
    assert len(outputs) == 1
