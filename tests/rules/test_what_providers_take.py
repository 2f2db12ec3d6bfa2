"""Shapes that real providers were recorded to accept, or that their own SDKs send, go up as they came."""

import json

import pytest

from proxy.repair import repair
from tests.support import items
from tests.support.items import function_call, outline, output, responses, said, thinking, tool_result, tool_use, turn
from tests.support.marked import PATHS, written_in
from tests.support.messages import assistant, call, calls, chat, result, system, text, user

NINE = "abcDEF123"
NO_ID = {"type": "reasoning", "summary": [], "encrypted_content": "sealed"}
MARKED = [text(word, cache_control={"type": "ephemeral"}) for word in "abcde"]
TAKEN = {
    "user behind result": ("mistral", "chat", chat(user(), calls(call(NINE)), result(NINE), user())),
    "two users": ("mistral", "chat", chat(user(), user())),
    "an opening answer": ("mistral", "chat", chat(system(), assistant(), user())),
    "a gap between two texts": ("openai", "chat", chat(user([text("one"), text(" "), text("two")]))),
    "encrypted reasoning without an id": ("openai", "responses", responses(user(), NO_ID, user())),
    "two final answers": ("openai", "responses", responses(user(), said("assistant"), said("assistant"))),
    "five cache markers away from Claude": ("generic", "messages", items.messages(user(MARKED))),
}  # fmt: skip


@pytest.mark.parametrize("name", TAKEN)
def test_it_is_untouched(name):
    profile, api, request = TAKEN[name]
    assert repair(request, profile, api=api).request is request


def test_two_final_answers_get_no_user_turn():
    after = repair(chat(user(), assistant("One."), assistant("Two.")), "openai").request
    assert after["messages"] == [user(), assistant("One.\n\nTwo.")]


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_where_a_gap_is_refused_it_joins_the_text_before(api):
    request = written_in(api, [user([text("one"), text(" "), text("two")])])
    assert repair(request, "claude", api=api).request["messages"] == [user([text("one "), text("two")])]


def test_an_empty_list_of_arguments_draws_no_note():
    after = repair(chat(user(), calls(call(arguments="[]")), result())).request
    assert after["messages"] == [user(), calls(call(arguments="{}")), result()]


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("notation", ["Action: weather\nAction Input: Oslo", 'weather city="Oslo"'])
def test_a_result_may_answer_a_call_in_any_notation(api, notation):
    asked = [user(), assistant(notation), result("a", "Rain"), assistant(), user()]
    request = written_in(api, asked)
    assert repair(request, api=api).request is request
    beside_real_calls = written_in(api, [user(), calls(), result(), *asked])
    assert "orphan-result" in [each.rule for each in repair(beside_real_calls, api=api).repairs]


@pytest.mark.parametrize("keys", [{"resumption": {"token": "t"}}, {"fallback_credit_token": "t"}])
@pytest.mark.parametrize("last", ["So far ", thinking(), tool_use()], ids=["text", "thinking", "a call"])
def test_claudes_own_unfinished_reply_stays_last(keys, last):
    request = items.messages(user(), turn("assistant", last), model="claude-opus-5-5")
    assert repair(request, "claude", api="messages").repairs
    assert repair({**request, **keys}, "claude", api="messages").repairs == ()


def test_no_turn_is_added_to_what_claude_is_to_summarise():
    request = items.messages(user(), assistant(), model="claude-opus-5-5", compaction={"type": "summarize"})
    assert repair(request, "claude", api="messages").repairs == ()


def test_a_supplied_result_repeats_its_calls_toolset():
    request = items.messages(user(), turn("assistant", {**tool_use(), "toolset_name": "computer"}), user())
    assert repair(request, api="messages").request["messages"][2]["content"][0]["toolset_name"] == "computer"


@pytest.mark.parametrize(("execution", "shape"), [("client", "u c o u"), ("server", "u c u")])
def test_only_the_clients_video_call_lacks_a_result(execution, shape):
    made = {"type": "video_read_call", "call_id": "v1", "execution": execution}
    assert outline(repair(responses(user(), made, user()), api="responses").request) == shape


def test_a_result_goes_with_the_reasoning_that_held_its_call():
    unsigned = thinking('<tool_call>{"name": "read_file", "arguments": {}}</tool_call>', "")
    request = items.messages(user(), turn("assistant", unsigned), turn("user", tool_result(), "Go on"))
    after = repair(request, "claude", api="messages").request
    assert outline(after).count("r") == outline(after).count("c")
    assert repair(after, "claude", api="messages").repairs == ()


@pytest.mark.parametrize("rule", ["text-and-reasoning", "text-beside-call"])
@pytest.mark.parametrize("content", [text("Reading."), ["Reading."], [text("Reading.")], "Reading."])
def test_text_beside_a_call_is_never_lost_whatever_its_form(rule, content):
    request = chat(user(), calls(content=content, reasoning_content="Hm."), result())
    assert str(repair(request, rules={rule: True}).request).count("Reading.") == 1


@pytest.mark.parametrize(
    ("ending", "keys", "rules", "is_put_back"),
    [
        ([calls(), result()], {}, {}, True),
        ([calls(), result()], {}, {"trailing-assistant": False}, False),
        ([assistant(" that")], {"continue_final_message": True}, {}, False),
        ([user("Well?")], {}, {}, False),
    ],
)
def test_a_turn_is_put_back_only_where_an_earlier_request_got_it(ending, keys, rules, is_put_back):
    stalled = [user(), assistant("It says"), assistant("")]
    earlier = repair(chat(*stalled), "llama-server").request["messages"]
    later = repair(chat(*stalled, *ending, **keys), "llama-server", rules=rules).request["messages"]
    assert (later[:3] == earlier, "Continue." in str(later)) == (is_put_back, is_put_back)


def test_no_turn_is_put_between_parallel_calls():
    made = [function_call("a"), assistant("And"), assistant(""), function_call("b"), output("a"), output("b")]
    assert "Continue." not in str(repair(responses(user(), *made), "llama-server", api="responses").request)


@pytest.mark.parametrize("stored", [json.dumps([call()]), [json.dumps(call())], [json.dumps(call()["function"])]])
def test_a_call_that_is_stored_as_json_text_keeps_its_result(stored):
    after = repair(chat(user(), assistant(None, tool_calls=stored), result())).request["messages"]
    assert after == [user(), calls(), result()]


@pytest.mark.parametrize(
    "stored", ["null", "[]", "false", "0", '""', ["null"], "None", "[null, null]", "N/A", ["nan", {}], [[]]]
)
def test_json_text_that_holds_no_call_goes(stored):
    assert repair(chat(user(), assistant(tool_calls=stored), user())).request["messages"][1] == assistant()


NO_READABLE_CALL = [
    "f(x=MARK)",
    ["f(x=MARK)"],
    ["MARK"],
    json.dumps(["MARK"] * 9),
    [None, "look up MARK"],
    '[{"id": "c1", "function": {"name": "read", "arguments": "MARK',
    [{"arguments": '{"path": "MARK"}'}],
    [{"function_name": "read", "function_args": {"path": "MARK"}}],
    [{"type": "custom", "input": "MARK"}],
    {"read": {"path": "MARK"}},
    [[call(arguments='{"path": "MARK"}')]],
]


@pytest.mark.parametrize("stored", NO_READABLE_CALL)
@pytest.mark.parametrize("answers", [[], [result(content="FOUND")], [result(None, "FOUND")]])
def test_an_entry_that_is_no_readable_call_keeps_its_text_and_its_result(stored, answers):
    after = repair(chat(user(), assistant(None, tool_calls=stored), *answers, user()), "deepseek").request
    _, turn, answer, _ = after["messages"]
    (made,) = turn["tool_calls"]
    assert (made["type"], made["id"]) == ("function", answer["tool_call_id"])
    assert isinstance(json.loads(made["function"]["arguments"]), dict)
    assert ("MARK" in json.dumps(after), "FOUND" in answer["content"]) == (True, bool(answers))
    assert not repair(after).repairs


def test_a_call_as_json_text_is_read_behind_a_usual_one():
    answers = [result(), result("c2")]
    after = repair(chat(user(), calls(call(), json.dumps(call("c2"))), *answers)).request["messages"]
    assert after == [user(), calls(call(), call("c2")), *answers]


@pytest.mark.parametrize(("name", "arguments"), [("name", "args"), ("tool_name", "input"), ("tool", "parameters")])
def test_a_call_in_a_frameworks_keys_keeps_its_name_its_arguments_and_its_result(name, arguments):
    made = {name: "read_file", arguments: {"path": "a"}}
    _, turn, answer = repair(chat(user(), calls(made), result())).request["messages"]
    function = turn["tool_calls"][0]["function"]
    assert (function["name"], json.loads(function["arguments"]), answer) == ("read_file", {"path": "a"}, result())
