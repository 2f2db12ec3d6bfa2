"""Real content is kept, and a request that would have worked is left alone."""

import json

import pytest

from proxy.repair import repair
from tests.support import judge
from tests.support.messages import TOOLS, assistant, call, calls, chat, empty, result, roles, say, system, text, user

UNCERTAIN = "[This result did not carry the id of this call, so it may belong to another.]\n\n"
MARK = {"type": "ephemeral"}
LONG = "call_9f8e7d6c5b4a39281706f5e4d3c2b1a0"


def mended(*messages, profile="generic", rules=None, **keys):
    return repair(chat(*messages, **keys), profile, rules=rules).request["messages"]


def answers(*messages):
    """What each call's result says, in the order of the calls."""
    after = mended(user(), *messages)
    said = {m["tool_call_id"]: m["content"] for m in after if m["role"] == "tool"}
    found = [said.pop(each["id"]) for message in after for each in message.get("tool_calls", ())]
    assert said == {}
    return [None if "No result was recorded" in words else words.replace(UNCERTAIN, "?") for words in found]


@pytest.mark.parametrize(
    ("own", "theirs"),
    [
        ("call_abc|fc_123", "call_abc"),
        ("call_abc", "call_abc|fc_123"),
        ("call_abc|fc_123", "fc_123"),
        ("call_abc|fc_123", "call_abc_fc_123"),
        ("c1", " c1"),
        ("c 1", "c1"),
        ("functions.read:0", "functions_read_0"),
        (LONG, LONG[:20]),
        (LONG[:20], LONG),
        (LONG, LONG[-9:]),
        (LONG + "__thought__abc", LONG),
    ],
)
def test_an_id_that_is_clearly_the_calls(own, theirs):
    assert answers(calls(call("other"), call(own)), result(theirs, "real")) == [None, "real"]
    assert answers(calls(call(own)), user(), calls(call("b")), result("b", "b"), result(theirs, "real")) == [
        "real",
        "b",
    ]


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([calls(call("a")), result("x", "1")], ["?1"]),
        ([calls(call("toolcall_1")), result("toolcall_12", "1")], ["?1"]),
        ([calls(call("a"), call("b")), result("x", "1"), result("y", "2")], ["?1", "?2"]),
        ([calls(call("a"), call("b")), result("x", "1"), result("a", "2")], ["2", "?1"]),
        ([calls(call("a")), result("x", "1"), result("y", "2")], ["?1\n\n?2"]),
        ([calls(call("a")), result(None, "1"), result(None, "2")], ["1\n\n?2"]),
        ([calls(call("a")), result("x", {"n": 1})], ['?{"n":1}']),
        ([calls(call("a")), result("x", "")], [None]),
        ([calls(call("a")), result("a", "1"), result("x", "orphan")], ["1"]),
        ([calls(call(LONG + "a"), call(LONG + "b")), result(LONG, "1"), result(LONG, "2")], ["1", "2"]),
        ([calls(call(LONG + "a"), call(LONG + "b")), result(LONG, "1")], ["?1", None]),
        ([calls(call(LONG)), result(LONG, "1"), result(LONG[:20], "2")], ["1\n\n2"]),
        ([calls(call("")), user(), {**result(None, "1"), "tool_call_id": ""}], ["1"]),
        ([calls(call("")), user(), assistant(), user(), result(None, "1")], ["?1"]),
        ([result("a", "1"), calls(call("a")), user()], ["1"]),
        ([result(None, "1"), calls(call("a")), user()], ["?1"]),
        ([calls(call("a")), result("a", "1"), result("a", "2"), calls(call("a")), user()], ["1", "2"]),
        ([calls(call("a")), result("a", "1"), result("a", "1"), calls(call("a")), user()], ["1", None]),
        ([calls(call("c0")), calls(call("c0", "{}")), result("c0", "1"), result("c0", "2")], ["1", "2"]),
        ([calls(call("c0")), user(), calls(call("c0")), result("c0", "ok"), result("c0", "ok")], ["ok", "ok"]),
        ([calls(call("c0")), user(), calls(call("c0")), result("c0", "1")], [None, "1"]),
        ([calls(), result(content="1"), result(content="2"), assistant(), user(), calls(), user()], ["1\n\n2", None]),
        ([result("b", "2"), calls(call("a")), result("a", "1"), calls(call("b")), user()], ["1", "2"]),
        ([result("call_abc", "1"), user(), calls(call("call_abc|fc_1")), user()], ["1"]),
        ([calls(call("a"), call("b")), result("b", "2"), calls(), result(), result(None, "1")], ["?1", "2", "a.txt"]),
        ([calls(call("")), assistant('{"name": "Alice"}'), result(None, "1"), user()], ["1"]),
        ([calls(call("")), assistant("<tool_call>?"), result(None, "1"), user()], ["1"]),
    ],
)
def test_a_result_that_some_call_could_own_is_kept(messages, expected):
    assert answers(*messages) == expected


OTHER_FORMS = [
    assistant("Reading.", function_call=call()["function"]),
    assistant([text("Reading."), {"type": "tool_use", "id": "c1", "name": "read_file", "input": {"path": "a"}}]),
    assistant('Reading.\n<tool_call>\n{"name": "read_file", "arguments": {"path": "a"}}\n</tool_call>'),
]
AS_JSON = assistant('```json\n{"name": "read_file", "arguments": {"path": "a"}}\n```')


@pytest.mark.parametrize(
    "asker", [*OTHER_FORMS, AS_JSON, assistant("[TOOL_CALLS]read"), assistant("", reasoning_content="<tool_call>")]
)
@pytest.mark.parametrize("answer", [result(), result(None)])
def test_a_result_of_a_call_written_another_way_stays(asker, answer):
    request = chat(user(), calls(), result(content="first"), asker, answer)
    assert repair(request).request is request


@pytest.mark.parametrize("asker", OTHER_FORMS)
def test_a_strict_provider_gets_that_call_in_tool_calls(asker):
    _, turn, answer = mended(user(), asker, result(), profile="openai")
    (made,) = turn.pop("tool_calls")
    assert turn in (assistant("Reading."), assistant([text("Reading.")]))
    assert (made["id"], made["function"]["name"], answer) == ("c1", "read_file", result())
    assert json.loads(made["function"]["arguments"]) == {"path": "a"}


def test_a_call_in_text_that_cannot_be_read_stays_there():
    _, turn, answer = mended(user(), assistant("<tool_call>ls"), result(name="sh"), profile="openai")
    assert (turn, answer) == (calls(call("c1", "{}", "sh"), content="<tool_call>ls"), result(name="sh"))


@pytest.mark.parametrize(
    "messages",
    [
        *([asker, calls(call("b")), result(), result("b")] for asker in OTHER_FORMS),
        *([asker, user(), assistant("Wait."), result()] for asker in OTHER_FORMS),
        [result(), OTHER_FORMS[1], user()],
    ],
)
@pytest.mark.parametrize("profile", ["generic", "openai"])
def test_such_a_result_is_kept_wherever_it_stands(messages, profile):
    after = repair(chat(user(), *messages), profile).request
    assert result() in after["messages"]
    assert profile == "generic" or judge.complaints(after, [profile]) == []


def test_json_is_a_call_only_with_a_name_and_arguments():
    assert mended(user(), AS_JSON, result(), profile="openai")[1]["tool_calls"][0]["function"]["name"] == "read_file"
    answer = [user(), assistant('{"name": "Alice", "age": 3}')]
    asker = mended(*answer, result("gone"), user(), profile="openai")[1]
    assert (asker["content"], asker["tool_calls"][0]["function"]["name"]) == (answer[1]["content"], "unknown_tool")


def test_an_answered_legacy_call_excuses_no_later_orphan():
    legacy = [user(), OTHER_FORMS[0], say("function", "a.txt", name="read_file")]
    assert mended(*legacy, result("gone")) == legacy


@pytest.mark.parametrize("part", [{"type": "redacted_thinking", "data": "x"}, {"type": "novel", "value": 1}])
def test_a_part_of_unknown_type_stays_a_part_in_a_merge(part):
    assert mended(user(), assistant([part]), assistant("b"), user())[1]["content"] == [part, text("b")]
    assert mended(user([part]), empty(), user("b")) == [user([part, text("b")])]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([user([text("a"), text("", cache_control=MARK)])], [user([text("a", cache_control=MARK)])]),
        ([user([text("", cache_control=MARK), text("a")])], [user([text("a", cache_control=MARK)])]),
        ([user("a"), user([text("", cache_control=MARK)])], [user([text("a", cache_control=MARK)])]),
        ([user("a"), assistant("", cache_control=MARK)], [user("a", cache_control=MARK)]),
        (
            [user(), calls(content=[text("", cache_control=MARK)]), result()],
            [user(), calls(cache_control=MARK), result()],
        ),
    ],
)
def test_a_cache_marker_outlives_its_empty_place(before, after):
    assert mended(*before) == after


def test_no_signature_is_lost_in_a_merge():
    one, two = ({"google": {"thought_signature": sign}} for sign in "12")
    both = mended(user(), assistant("a", extra_content={"x": 1}), calls(extra_content=two), result())
    assert "2" in json.dumps([message.get("extra_content") for message in both])
    apart = chat(user(), assistant("a", extra_content=one), assistant("b", extra_content=two), user())
    assert repair(apart).request is apart
    split = calls(call("a"), extra_content=one), calls(call("b"), extra_content=two)
    turn = mended(user(), *split, result("a"), result("b"))[1]
    assert (turn["extra_content"], turn["tool_calls"][1]["extra_content"]) == (one, two)


@pytest.mark.parametrize(
    ("profile", "model", "refuses"),
    [
        ("claude", "claude-3-7-sonnet-20250219", False),
        ("claude", "claude-sonnet-4-20250514", False),
        ("claude", "claude-opus-4-5-20251101", False),
        ("claude", "an-alias", False),
        ("claude", "claude-opus-4-6", True),
        ("claude", "claude-fable-5-1", True),
        ("copilot", "claude-sonnet-4.5", False),
        ("copilot", "claude-opus-4.7", True),
        ("gemini", "gemini-3.5-flash", False),
        ("gemini", "gemini-3.5-flash-lite", True),
        ("gemini", "gemini-3.6-flash", True),
        ("openrouter", "anthropic/claude-haiku-4.5", False),
        ("openrouter", "deepseek/deepseek-v4", False),
        ("openrouter", "mistralai/mistral-large", False),
        ("openrouter", "google/gemini-2.5-pro", False),
        ("openrouter", "anthropic/claude-opus-4.6", True),
        ("mistral", "any", True),
    ],
)
def test_a_prefill_gets_a_user_turn_only_where_it_is_known_to_be_refused(profile, model, refuses):
    after = repair({"model": model, "messages": [user(), assistant("It says")]}, profile).request
    assert roles(after) == ("uau" if refuses else "ua")


@pytest.mark.parametrize("top", [{}, {"tools": []}])
def test_tools_declared_inside_a_message_count(top):
    declaring = {"role": "system", "tools": [*TOOLS, {"type": "function", "function": {"name": "a.b"}}]}
    history = [system(), declaring, user(), calls(call(name="a.b")), result()]
    request = {"messages": history, "tool_choice": "required", "parallel_tool_calls": True, **top}
    rules = dict.fromkeys(["history-without-tools", "tool-name-format", "role-alternation"], True)
    assert repair(request, rules=rules).request is request


@pytest.mark.parametrize(
    ("cut", "kept"),
    [
        ('{"n": 1, "text": "Half a sent', {"n": 1, "text": "Half a sent…"}),
        ('{"a": [{"b": "x]"}, {"c": "y\\n\\u00', {"a": [{"b": "x]"}, {"c": "y\n…"}]}),
        ('{"a": "x\\', {"a": "x…"}),
        ('{"a": "x\\ud83d', {"a": "x\ufffd…"}),
        ('{"a": "x", "ke', {}),
        ('{"a": 12', {}),
        ('["x', {}),
    ],
)
def test_keep_start_marks_the_cut_and_closes_nothing_else(cut, kept):
    _, turn, answer = mended(
        user(), calls(call(arguments=cut)), result(), rules={"invalid-arguments": {"keep_start": True}}
    )
    assert json.loads(turn["tool_calls"][0]["function"]["arguments"]) == kept
    assert ("cut off where they end" in answer["content"]) == bool(kept)


@pytest.mark.parametrize("profile", ["generic", "openai", "llama-server"])
@pytest.mark.parametrize("others", [[], [result("c2", "the time")]])
def test_a_result_with_the_legacy_role_answers_its_call(profile, others):
    made = calls(call("c1"), *[call("c2", name="clock")] * len(others))
    request = repair(chat(user(), made, *others, say("function", "Rain", name="read_file")), profile).request
    assert request["messages"][2:] == [*others, result("c1", "Rain", name="read_file")]


@pytest.mark.parametrize("keys", [{}, {"function_call": {"name": "read_file", "arguments": "{}"}}])
def test_a_legacy_result_stays_beside_the_calls_own(keys):
    request = chat(user(), calls(**keys), result(), say("function", "Rain", name="read_file"))
    assert repair(request).request is request


@pytest.mark.parametrize(("given", "text"), [("Rain", "Rain"), (False, "false"), ({"sky": "rain"}, '{"sky":"rain"}')])
def test_a_result_under_another_key_is_not_called_empty(given, text):
    request = chat(user(), calls(), {"role": "tool", "tool_call_id": "c1", "output": given})
    assert repair(request).request["messages"][2] == result("c1", text)
    made = {"type": "function_call", "call_id": "c1", "name": "read_file", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c1"}
    request = {"input": [user(), made, {**output, "content": given}]}
    assert repair(request, api="responses").request["input"][2] == {**output, "output": text}


@pytest.mark.parametrize(
    "given",
    [
        [result(None, "A"), say("function", "B", name="read_file")],
        [say("function", "B", name="read_file"), say("function", "A", tool_call_id="a")],
        [say("function", "A", name="functions.read_file", tool_call_id="other"), say("function", "B")],
    ],
)
def test_legacy_results_are_paired_like_any_other(given):
    assert answers(calls(call("a"), call("b")), *given) == ["A", "B"]


def test_a_legacy_result_stays_if_the_calls_own_comes_late():
    legacy = say("function", "Notes", name="search")
    assert legacy in mended(user(), calls(), legacy, assistant(), user(), result())


def test_a_legacy_result_without_a_call_gets_one_where_the_server_would_leave_it_out():
    _, asking, answer = mended(user(), say("function", "Notes", name="search"), profile="llama-server")
    (made,) = asking["tool_calls"]
    assert (made["function"], answer) == (
        {"name": "search", "arguments": "{}"},
        result(made["id"], "Notes", name="search"),
    )


def test_documents_in_a_result_do_not_run_together():
    documents = [{"type": "document", "source": {"type": "text", "data": each}} for each in ("total 12", "34 files")]
    asked = assistant([{"type": "tool_use", "id": "a", "name": "read_file", "input": {}}])
    request = {"messages": [user(), asked, user([{"type": "tool_result", "tool_use_id": "a", "content": documents}])]}
    (answer,) = repair(request, "llama-server", api="messages").request["messages"][2]["content"]
    assert "".join(part["text"] for part in answer["content"]) == "total 12\n\n34 files"


@pytest.mark.parametrize("answer", [[], [assistant("It rains.")]])
def test_a_refused_record_becomes_a_note_only_if_no_answer_tells_of_it(answer):
    record = {"type": "mcp_call", "id": "mcp_1", "name": "weather", "arguments": "{}", "output": "Rain"}
    request = {"input": [user(), record, *answer, user()]}
    after = repair(request, api="responses", rules={"unsupported-item": True}).request["input"]
    assert (record in after, "Rain" in str(after)) == (False, not answer)


def test_a_spoken_answer_reaches_a_server_that_reads_only_text():
    spoken = assistant(None, audio={"id": "a", "transcript": "It rains."})
    assert mended(user(), spoken, user(), profile="llama-server")[1] == assistant("It rains.")
    assert mended(user(), spoken, user(), profile="openai")[1] == spoken
