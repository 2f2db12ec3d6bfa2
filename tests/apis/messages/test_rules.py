import json

import pytest

from proxy.repair import repair
from tests.support.items import (
    TOOL,
    image_block,
    messages,
    outline,
    server_call,
    server_result,
    thinking,
    tool_result,
    tool_use,
    turn,
)
from tests.support.messages import assistant, system, text, user

ASK, CALL, RESULT = user("go"), turn("assistant", tool_use()), turn("user", tool_result())
MARKER, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
SETTING = system([], output_config={"effort": "low"})
THREAD = {"type": "continue", "previous_message_id": "msg_1"}


def mend(*each, profile="claude", rules=None, **keys):
    return repair(messages(*each, **keys), profile, rules=rules, api="messages").request


HEALTHY = {
    "a paused turn": messages(ASK, turn("assistant", "searching", server_call())),
    "a turn paused behind a result": messages(ASK, turn("assistant", server_call(), server_result())),
    "a turn paused behind a summary": messages(ASK, turn("assistant", {"type": "compaction", "content": "so far"})),
    "a paused turn that went on": messages(
        ASK, turn("assistant", thinking(), server_call()), turn("assistant", server_result(), thinking(), "done"), ASK
    ),
    "a server call that waits for results": messages(ASK, turn("assistant", server_call(), tool_use()), RESULT),
    "a thread's server result": messages(RESULT, turn("assistant", server_result(), "a"), ASK, thread=THREAD),
    "a thread's tool": messages(
        turn("user", tool_result(content=[{"type": "tool_reference", "tool_name": "x"}])), thread=THREAD
    ),
    "a tool that was added": messages(
        ASK,
        turn("system", {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "x"}}),
        CALL,
        turn("user", tool_result(content=[{"type": "tool_reference", "tool_name": "x"}])),
    ),
    "a reply in several messages": messages(ASK, turn("assistant", thinking("")), assistant("a"), CALL, RESULT),
    "a message for each block": messages(
        ASK, *(turn("assistant", each) for each in (thinking(), thinking(), "a", thinking(), tool_use())), RESULT
    ),
    "a system message behind a server tool": messages(
        ASK, turn("assistant", server_call(), server_result()), system(), turn("assistant", thinking(), "a"), ASK
    ),
    "a tool that a summary added": messages(
        turn("assistant", {"type": "compaction", "tool_changes": [{"type": "tool_addition", "tool": {"name": "x"}}]}),
        ASK,
        CALL,
        turn("user", tool_result(content=[{"type": "tool_reference", "tool_name": "x"}])),
    ),
    "an update before a result": messages(
        ASK,
        CALL,
        turn("user", tool_result(status="running")),
        turn("assistant", tool_use("c2")),
        turn("user", tool_result(status="completed"), tool_result("c2")),
    ),
    "text behind a call": messages(ASK, CALL, assistant("a"), RESULT),
    "a setting before a result": messages(ASK, CALL, SETTING, RESULT),
    "blocks of a new kind": messages(
        ASK,
        turn("assistant", thinking(), {"type": "fallback"}, thinking(), tool_use()),
        turn("user", tool_result(content=[{"type": "novel"}])),
    ),
    "four markers": messages(user([text("a", cache_control=each) for each in (HOUR, HOUR, MARKER, MARKER)])),
    "no tools": messages(ASK, CALL, RESULT, tools=[]),
    "an assistant first": messages(assistant(), ASK),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_what_claude_takes_is_untouched(name):
    request = {**HEALTHY[name], "model": "claude-opus-5-5"}
    assert repair(request, "claude", api="messages").request is request


def test_thinking_rules_follow_the_host_and_not_the_models_name():
    unsigned = [ASK, turn("assistant", thinking(signature=""), tool_use()), RESULT]
    kept = {
        name: outline(mend(*unsigned, profile=name, model="claude-opus-5-5"))
        for name in ("deepseek", "zai", "kimi", "claude", "copilot")
    }
    assert [name for name, shape in kept.items() if "k" in shape] == ["deepseek", "zai", "kimi"]


def test_a_repair_names_its_message_and_block():
    request = messages(
        ASK, turn("assistant", "a", tool_use(given="{"), text("")), turn("user", tool_result("gone"), tool_result())
    )
    found = [(each.rule, each.index, each.block) for each in repair(request, api="messages").repairs]
    assert found == [("invalid-arguments", 1, 1), ("empty-content", 1, 2), ("orphan-result", 2, 0)]


def test_messages_that_need_nothing_are_the_callers_own_objects():
    after = repair(messages(ASK, SETTING, CALL, user("wait"), RESULT), api="messages")
    assert outline(after.request) == "u:t s: a:c u:rt"
    assert all(new is old for new, old in zip(after.request["messages"], (ASK, SETTING, CALL), strict=False))
    assert after.sources == ((0,), (1,), (2,), (3, 4))


def test_input_as_text_is_decoded_with_its_long_numbers():
    after = mend(ASK, turn("assistant", tool_use(given='{"n": 1000000000000000000000000000001}')), RESULT)
    assert json.dumps(after["messages"][1]["content"][0]["input"]) == '{"n": 1000000000000000000000000000001}'


def test_a_prefill_is_trimmed_or_answered_by_the_model():
    assert mend(ASK, turn("assistant", "It is "))["messages"][1] == turn("assistant", "It is")
    assert outline(mend(ASK, assistant("It is "), model="claude-opus-5-5")) == "u:t a:t u:t"


def test_thinking_that_was_dropped_from_the_end_stays_out():
    cut, reply = turn("assistant", thinking("cut")), turn("assistant", thinking(), "a")
    assert mend(ASK, cut, reply, ASK)["messages"] == [ASK, reply, ASK]


def test_media_leaves_an_error_result():
    after = mend(ASK, CALL, turn("user", tool_result(content=[image_block()], is_error=True)))
    assert outline(after) == "u:t a:c u:r u:ti"


def test_foreign_server_blocks_go_with_their_citations_and_the_text_stays():
    cited = text("a", citations=[{"type": "web_search_result_location", "url": "u"}])
    after = mend(ASK, turn("assistant", server_call("call_1"), server_result("call_1", {"url": "u"}), cited), ASK)
    assert after["messages"][1] == turn("assistant", text("a", citations=None))


def test_a_server_call_that_glm_answered_with_a_plain_result_is_a_pair():
    reply = turn("assistant", server_call("call_1"), tool_result("call_1"), "a")
    assert mend(ASK, reply, ASK, profile="zai")["messages"][1] is reply
    assert outline(mend(ASK, reply, ASK)) == "u:t a:t u:t"


def test_a_search_of_the_providers_loses_only_the_tool_that_is_gone():
    found = [{"type": "tool_reference", "tool_name": name} for name in ("read_file", "gone")]
    result = {"type": "tool_search_tool_result", "tool_use_id": "srvtoolu_1", "content": {"tool_references": found}}
    after = mend(ASK, turn("assistant", server_call(), result, "a"), ASK)
    assert after["messages"][1]["content"][1]["content"]["tool_references"] == found[:1]


def test_a_system_message_is_never_hoisted():
    assert outline(mend(ASK, CALL, system(), RESULT)) == "u:t a:c u:r s:t"
    assert outline(mend(ASK, system(), assistant(""), ASK)) == "u:t u:t s:t"
    after = mend(ASK, assistant(), system("be kind", clear_at="next"), system="s")
    assert (after["messages"][2:], after["system"]) == ([user("Continue."), system("be kind", clear_at="next")], "s")


def test_where_the_role_is_unknown_even_a_first_one_and_a_setting_go():
    assert outline(mend(system(), ASK, SETTING, rules={"late-system": {"leading_too": True}})) == "u:t u:t"
    assert outline(mend(system(), system(), ASK, profile="llama-server")) == "s:tt u:t"


def test_markers_are_counted_with_the_automatic_one_and_lifetimes_only_fall():
    blocks = [text("a", cache_control=each) for each in (MARKER, MARKER, HOUR)]
    after = mend(user(blocks), tools=[{**TOOL, "cache_control": HOUR}], cache_control=HOUR)
    assert [block.get("cache_control") for block in after["messages"][0]["content"]] == [None, MARKER, MARKER]
    assert (after["tools"][0]["cache_control"], after["cache_control"]) == (HOUR, MARKER)


def test_a_marker_never_lands_on_thinking():
    after = mend(ASK, turn("assistant", thinking(), text("", cache_control=MARKER), tool_use()), RESULT)
    assert after["messages"][:2] == [
        user([text("go", cache_control=MARKER)]),
        turn("assistant", thinking(), tool_use()),
    ]


def test_a_blank_block_leaves_the_system_prompt():
    assert mend(ASK, system=[text("a"), text(" ", cache_control=MARKER)])["system"] == [text("a", cache_control=MARKER)]


def test_llama_server_gets_text_apart_from_results_and_documents_as_text():
    document = {"type": "document", "title": "T", "source": {"type": "text", "data": "milk"}}
    after = mend(ASK, CALL, turn("user", tool_result(), document, "b"), profile="llama-server")
    assert after["messages"][2:] == [RESULT, turn("user", "T\n\nmilk", "b")]


def test_what_a_template_needs():
    rules = {
        "role-alternation": True,
        "parallel-calls": True,
        "call-id-format": {"format": "nine"},
        "missing-user": True,
    }
    calls, results = turn("assistant", "a", tool_use("a"), tool_use("b")), [tool_result("a"), tool_result("b")]
    after = mend(calls, turn("user", *results, "b"), ASK, rules=rules)
    assert outline(after) == "u:t a:tc u:r a:c u:r a:t u:tt"


def test_thinking_is_switched_off_only_for_the_turn_that_lacks_it():
    options = {"thinking": {"type": "enabled"}, "context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}
    rules = {"thinking-mid-turn": True}
    during = mend(ASK, CALL, RESULT, rules=rules, **options)
    assert ("thinking" in during, during["context_management"]) == (False, {"edits": []})
    later = [turn("assistant", thinking(), tool_use("c2")), turn("user", tool_result("c2"))]
    for rest in (
        [assistant(), ASK],
        [assistant(), ASK, *later, turn("assistant", tool_use("c3")), turn("user", tool_result("c3"))],
    ):
        assert "thinking" in mend(ASK, CALL, RESULT, *rest, rules=rules, **options)


@pytest.mark.parametrize("last", [{}, {"is_error": True}, {"status": "failed"}])
def test_of_two_results_the_last_says_how_the_call_ended(last):
    both = tool_result(content="a", is_error=not last), tool_result(content="b", **last)
    assert mend(ASK, CALL, turn("user", *both))["messages"][2]["content"] == [tool_result(content="a\n\nb", **last)]


def test_a_call_no_longer_names_the_script_that_was_dropped():
    called = {**tool_use(), "caller": {"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}}
    assert mend(ASK, turn("assistant", server_call(), called), user("stop"))["messages"][1] == CALL


def test_a_call_of_a_model_that_then_declined_is_dropped_and_gets_no_result():
    fallback = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
    after = mend(ASK, turn("assistant", "Sure", tool_use("old"), fallback, tool_use("new")), ASK)["messages"]
    assert after[1] == turn("assistant", "Sure", fallback, tool_use("new"))
    assert [block.get("tool_use_id") for block in after[2]["content"]] == ["new", None]
