import json
import re

import pytest

from proxy.repair import repair
from tests.support.items import (
    FUNCTION,
    encrypted,
    function_call,
    input_image,
    outline,
    output,
    plain_reasoning,
    responses,
    said,
)

ASK, DONE = said("user", "go"), said("assistant", "done")


def mend(*items, profile="generic", rules=None, **keys):
    return repair(responses(*items, **keys), profile, rules=rules, api="responses").request


def a_call(kind, **keys):
    return {"type": kind, "call_id": "c1", **keys}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("custom_tool_call", {"type": "custom_tool_call_output", "output": "?"}),
        ("local_shell_call", {"type": "function_call_output", "output": "?"}),
        ("apply_patch_call", {"type": "apply_patch_call_output", "status": "failed", "output": "?"}),
        (
            "shell_call",
            {"type": "shell_call_output", "output": [{"stdout": "", "stderr": "?", "outcome": {"type": "timeout"}}]},
        ),
        ("tool_search_call", {"type": "tool_search_output", "status": "completed", "execution": "client", "tools": []}),
    ],
)
def test_each_kind_of_call_is_answered_in_its_own_form(kind, expected):
    after = mend(ASK, a_call(kind, name="f"), ASK, rules={"missing-result": {"text": "?"}})
    assert after["input"][2] == {**expected, "call_id": "c1"}


def test_an_unanswered_computer_call_goes_with_the_reasoning_that_needs_it():
    after = mend(ASK, encrypted(), a_call("computer_call", id="cu_1"), said("assistant", id="msg_1"), ASK)
    assert after["input"] == [ASK, said("assistant"), ASK]


REFERENCE = {"type": "item_reference", "id": "fc_1"}
SHELL_OUTPUT = {"type": "shell_call_output", "call_id": "c1", "output": [{"stdout": "a"}]}
HEALTHY = {
    "a stored conversation": responses(output("old"), function_call(), output(), conversation={"id": "conv_1"}),
    "a stored call's output beside an unrelated call": responses(
        function_call("call_12345678"), output("call_12345678"), output("call_12345678x"), previous_response_id="r"
    ),
    "stored reasoning": responses(encrypted(), ASK, previous_response_id="r"),
    "a reference for the call": responses(ASK, REFERENCE, output()),
    "a reference without a type": responses(ASK, {"id": "fc_1"}, output()),
    "a reference for the output": responses(ASK, function_call(), REFERENCE),
    "reasoning before a reference": responses(ASK, encrypted(), REFERENCE),
    "a late output of an async call": responses(ASK, function_call(**{"async": True}), DONE, ASK, DONE, output()),
    "a shell's output": responses(ASK, a_call("shell_call"), SHELL_OUTPUT),
    "a local shell's output by id": responses(
        ASK, a_call("local_shell_call"), {"type": "local_shell_call_output", "id": "c1", "output": "a"}
    ),
    "a screenshot": responses(
        ASK, a_call("computer_call"), a_call("computer_call_output", output={"type": "computer_screenshot"})
    ),
    "an image in an output": responses(ASK, function_call(), output(content=[input_image()])),
    "parts of a new kind": responses(ASK, function_call(), output(content=[{"type": "novel", "data": 1}])),
    "an empty message that reasoning needs": responses(ASK, encrypted(), said("assistant", "", id="msg_1"), ASK),
    "two pieces of reasoning": responses(ASK, encrypted(1), encrypted(2), said("assistant", id="msg_1"), ASK),
    "unknown items": responses(ASK, {"type": "compaction"}, DONE, {"type": "compaction_trigger"}, 7),
    "an approval": responses(ASK, {"type": "mcp_approval_request", "id": "a"}, {"type": "mcp_approval_response"}),
    "no tools": responses(ASK, function_call(), output(), tools=[], tool_choice="auto", parallel_tool_calls=False),
    "a script's progress": responses(
        ASK,
        a_call("custom_tool_call", name="exec"),
        *[a_call("custom_tool_call_output", output="tick")] * 2,
        DONE,
        a_call("custom_tool_call_output", output="failed"),
    ),
    "the default namespace": responses(
        ASK, function_call(), output(), tools=[{"type": "namespace", "name": "functions", "tools": [FUNCTION]}]
    ),
    "an empty message behind a reference": responses(ASK, REFERENCE, said("assistant", ""), ASK),
    "a string": {"model": "m", "input": "hi"},
    "a stored prompt": {"prompt": {"id": "p"}},
    "an assistant last": responses(ASK, DONE),
}


@pytest.mark.parametrize("profile", ["generic", "openai"])
@pytest.mark.parametrize("name", HEALTHY)
def test_what_openai_takes_is_untouched(name, profile):
    assert repair(HEALTHY[name], profile, api="responses").request is HEALTHY[name]


def test_a_renamed_async_call_keeps_its_late_output():
    after = mend(ASK, function_call("x" * 65, **{"async": True}), DONE, ASK, output("x" * 65), profile="openai")
    assert (outline(after), len({item["call_id"] for item in after["input"] if "call_id" in item})) == ("u c a u o", 1)
    assert "xxx" not in json.dumps(after)


def test_outputs_with_a_fixed_form_are_paired_moved_and_never_rewritten():
    assert mend(ASK, SHELL_OUTPUT, a_call("shell_call"), SHELL_OUTPUT)["input"] == [
        ASK,
        a_call("shell_call"),
        SHELL_OUTPUT,
    ]
    assert mend(ASK, SHELL_OUTPUT)["input"] == [ASK]


def test_a_named_output_answers_a_waiting_call_of_that_name():
    named = {"type": "function_call_output", "name": "read_file", "output": "a.txt"}
    assert mend(ASK, function_call(), named)["input"][2:] == [{**named, "call_id": "c1"}]


def test_an_output_gets_the_type_of_its_call():
    after = mend(ASK, a_call("custom_tool_call", name="patch", input="{"), output())
    assert after["input"][2] == output(type="custom_tool_call_output")


def test_a_namespace_comes_back_only_where_it_is_certain():
    def namespaces(*names):
        return [
            {"type": "namespace", "name": name, "tools": [{"type": "function", "name": "read_file"}]} for name in names
        ]

    added = {"type": "additional_tools", "tools": namespaces("a")}
    assert mend(added, ASK, function_call(), output(), tools=[])["input"][2]["namespace"] == "a"
    assert "namespace" not in mend(ASK, function_call(), output(), tools=namespaces("a", "b"))["input"][1]


def test_a_wrong_id_takes_its_turns_reasoning_and_ids_along_and_no_other_turns():
    turns = [
        [encrypted(n), said("assistant", id=each), function_call(f"c{n}", id=f"fc_{n}"), output(f"c{n}")]
        for n, each in enumerate(["item_1", "msg_1"])
    ]
    after = mend(ASK, *turns[0], *turns[1], profile="openai")
    assert after["input"] == [ASK, said("assistant"), function_call("c0"), output("c0"), *turns[1]]


def test_an_exact_repeat_goes_and_its_turn_stays_whole():
    reply = [encrypted(), said("assistant", id="msg_1")]
    assert mend(ASK, reply[0], *reply, reply[1], ASK, profile="openai")["input"] == [ASK, *reply, ASK]


def test_beside_instructions_a_system_message_stays_in_its_place():
    after = mend(said("developer", "a"), ASK, instructions="b", profile="llama-server")
    assert (outline(after), after["instructions"]) == ("u u", "b")
    assert "instructions" not in mend(said("developer"), ASK, instructions="", profile="llama-server")


def test_what_a_template_needs():
    rules = {
        "role-alternation": True,
        "parallel-calls": True,
        "call-id-format": {"format": "nine"},
        "missing-user": True,
    }
    calls = [function_call("a"), function_call("b"), output("a"), output("b")]
    after = mend(said("developer"), plain_reasoning(), *calls, ASK, ASK, rules=rules)
    assert outline(after) == "d u k c o c o a u"
    assert {len(item["call_id"]) for item in after["input"] if "call_id" in item} == {9}


def test_other_kinds_of_call_become_functions_with_all_that_they_held():
    screen = a_call("computer_call_output", output={"type": "computer_screenshot", "image_url": "u"})
    after = mend(ASK, a_call("computer_call", action={"x": 1}, id="cu_1"), screen, profile="llama-server")
    assert after["input"][1:] == [
        function_call(arguments='{"action":{"x":1}}', name="computer"),
        output(content=[{"type": "input_image", "image_url": "u"}]),
    ]


def test_text_outside_the_list_is_mended_and_a_string_stays_a_string():
    after = repair({"input": "a\ud800", "instructions": "\udc00"}, api="responses")
    assert after.request == {"input": "a\ufffd", "instructions": "\ufffd"}
    assert [each.index for each in after.repairs] == [0, None]


def test_schemas_are_completed_in_namespaces_too():
    tools = [{"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "f", "parameters": {}}]}]
    after = mend(ASK, tools=tools, rules={"incomplete-schema": True})
    assert after["tools"][0]["tools"][0]["parameters"] == {"type": "object", "properties": {}}


@pytest.mark.parametrize("arguments", [{"a": "x" * 1024 * 1024}, {"k" * 257: 1}], ids=["a value", "a key"])
def test_only_the_oversized_arguments_go(arguments):
    arguments = json.dumps({"id": 10**30, **arguments, "path": "a"})
    fine = function_call("c2", json.dumps({"a": '"' + "k" * 300 + '":'}))
    after = mend(
        ASK, function_call(arguments=arguments), fine, output(), output("c2"), rules={"oversized-arguments": True}
    )
    assert after["input"][1:3] == [function_call(arguments=f'{{"id":{10**30},"path":"a"}}'), fine]
    assert re.search(r'They began: ("a":"x{195}|"k{199})…]\n\na.txt$', after["input"][3]["output"])


def test_an_unknown_api_is_named():
    with pytest.raises(ValueError, match="did you mean 'responses'"):
        repair({}, api="response")


def test_a_further_output_keeps_its_place_on_a_server_that_wants_one_for_each_call():
    after = repair(HEALTHY["a script's progress"], "llama-server", api="responses").request
    assert outline(after) == "u c o c o a c o"
    assert [item["output"] for item in after["input"] if "output" in item] == ["tick", "tick", "failed"]


def test_no_user_turn_is_put_inside_one_reply():
    request = responses(ASK, encrypted(1), DONE, encrypted(2), function_call(), output(), model="claude-opus-5-5")
    assert repair(request, "copilot", api="responses").request is request


def test_tools_in_the_input_move_to_tools_and_no_cure_takes_one_away():
    def tool(name, **keys):
        return {"type": "function", "name": name, **keys}

    def declaring(*tools):
        return {"type": "additional_tools", "role": "developer", "tools": list(tools)}

    def namespace(name, *tools):
        return {"type": "namespace", "name": name, "tools": list(tools)}

    first = declaring(namespace("functions", tool("shell")), namespace("mcp", tool("a")))
    found = [
        {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {}},
        {"type": "tool_search_output", "call_id": "s", "execution": "client", "tools": [namespace("mcp", tool("b"))]},
    ]
    request = {
        "input": [first, said("user"), *found, declaring(tool("shell", strict=True)), said("user")],
        "tools": [tool("own")],
    }
    after = repair(request, "llama-server", api="responses").request
    assert after["tools"] == [tool("own"), tool("shell", strict=True), namespace("mcp", tool("a"), tool("b"))]
    assert "additional_tools" not in json.dumps(after) and not repair(after, "llama-server", api="responses").repairs
    assert repair(request, rules={"unsupported-item": True}, api="responses").request is request


def test_a_tool_from_a_configuration_update_is_not_taken_for_its_namesake():
    tool = {"type": "function", "name": "read_file"}
    update = {"type": "configuration_update", "tools": [tool]}
    tools = [{"type": "namespace", "name": "files", "tools": [tool]}]
    assert mend(ASK, function_call(), output(), tools=tools)["input"][1]["namespace"] == "files"
    assert mend(ASK, update, function_call(), output(), tools=tools)["input"][2] == function_call()


def test_only_the_tools_move_out_of_a_configuration_update():
    tools, rest = (
        [{"type": "function", "name": "late"}],
        {"type": "configuration_update", "reasoning": {"effort": "low"}},
    )
    after = repair(
        {"input": [{**rest, "tools": tools}, ASK]}, rules={"additional-tools": True}, api="responses"
    ).request
    assert after == {"input": [rest, ASK], "tools": tools}
