"""Each case of tests/cases/apis.jsonl, through the real proxy, to a mock that gives the reported error."""

import json

import pytest

from tests.support import messages_judge, responses_judge
from tests.support.items import API_CASES, KEYS, PATHS, outline

UNKNOWN = "outcome is unknown"

# By case: the outline of what the provider finally accepts, what it must hold, and what it must not.
EXPECTED = {
    "one of two calls has no output": ("u c c o o u", ['"call00001", "output": "[No result', '"hello"'], []),
    "custom call has no output": ("u c o u", ["custom_tool_call_output", '"*** Begin {"', UNKNOWN], []),
    "output left by compaction": ("u a u", [], ["hello"]),
    "named output without call_id, at DeepSeek": ("u k a c o", ["Check the build.", '"arguments": "{}"'], []),
    "hook message between call and output, at DeepSeek": ("u k c o d", ["hello"], [UNKNOWN]),
    "long call ids that share a prefix": ("u c c o o", ["hello", "world"], ["xxxxxxxxxx"]),
    "arguments cut off": ("u c o", ['"arguments": "{}"', "were damaged", "hello"], []),
    "call lost its namespace": ("u c o", ['"namespace": "files"'], []),
    "reasoning from an interrupted turn": ("u u", [], []),
    "call id outlives its reasoning": ("u c o", ["call00001"], ["fc_1"]),
    "bare reasoning id with store false": ("u c o", [], ["rs_1", "fc_1"]),
    "ciphertext from another account": ("u a u", ["final_answer"], ["msg_1"]),
    "plain reasoning after a switch to OpenAI": ("u a u", [], []),
    "encrypted reasoning after a switch to llama-server": ("u a u", [], []),
    "item id with a foreign prefix": ("u c o", ["call00001"], ["item_1"]),
    "two different messages share an id": ("u a u a u", ['"One."}], "id": "msg_1"', '"Two."}]}'], []),
    "id from an earlier Copilot connection": ("u a u", ["final_answer"], ['"id"']),
    "assistant text marked as input": ("u a u", ['"output_text", "text": "Done."'], []),
    "assistant without type, at llama-server": ("u a u", ['"Done.", "type": "message"'], []),
    "the way Codex opens, on Qwen": ("d u u", ['"Be brief."}, {"type": "input_text", "text": "Use the sandbox."'], []),
    "interrupted call": ("u:t a:kc u:rt", ["EmadeupSig1", UNKNOWN], []),
    "text before the result": ("u:t a:c u:rt", [], [UNKNOWN]),
    "result left by truncation": ("u:t", ["Go on"], []),
    "result sent twice": ("u:t a:c u:r", ['"content": "hello"'], []),
    "id reused in a later turn": ("u:t a:c u:r a:c u:r", ["hello", "world"], []),
    "foreign ids that would collide": ("u:t a:cc u:rr", ["hello", "world"], ["read:0", "read.0"]),
    "input is an empty list": ("u:t a:c u:r", ['"input": {}', '"content": "hello"'], []),
    "empty error result": ("u:t a:c u:r", ['"(no output)", "is_error": true'], []),
    "server call closed without its result": ("u:t a:t u:t", ["Searching."], []),
    "reference to a removed tool": ("u:t a:c u:r", ["The tool gone is no longer"], ["tool_reference"]),
    "signature from another provider": ("u:t a:t u:t", [], []),
    "unsigned thinking from a local model": ("u:t a:t u:t", [], []),
    "cure for a signature exposes a second refusal": ("u:t a:c u:r", [], []),
    "stream cut after thinking": ("u:t", [], []),
    "call turn without thinking, at DeepSeek": ("u:t a:kc u:r", [], []),
    "cache marker on empty text": ("u:t a:c u:r", ['"hello", "cache_control"'], []),
    "system message after an assistant": ("u:t a:t u:t s:t", [], []),
    "the way Claude Code opens, on Qwen": ("u:t u:t", ["Directory: /w"], []),
    "five cache markers": ("u:t a:t u:t a:t u:t", ['"One"}', '"Two", "cache_control"'], []),
    "PNG labelled as JPEG": ("u:t a:c u:r", ['"image/png", "data": "iVBORw0KGgoAAAANSUhEUg'], []),
}
# What only the provider can know to be wrong, and how many requests it takes to get past that.
HIDDEN = {
    "call id outlives its reasoning": ("fc_1", 2),
    "ciphertext from another account": ("gAAAAAmadeup", 2),
    "id from an earlier Copilot connection": ("b3BhcXVl", 2),
    "signature from another provider": ("EmadeupSig1", 2),
    "cure for a signature exposes a second refusal": ("EmadeupSig1", 3),
    "foreign compaction item": ("cmp_1", 1),
    "client asked to see binding errors": ("EmadeupSig1", 1),
}
TRAITS = {
    "responses": {"openai": ["openai"], "deepseek": ["as chat", "deepseek"], "llama-server": ["local"], "copilot": []},
    "messages": {"claude": ["claude"], "deepseek": ["deepseek"], "llama-server": ["local"]},
}


def provider_for(case, mock):
    judge = responses_judge if case["api"] == "responses" else messages_judge

    def handler(request):
        if request.target == "/apply-template":
            mock.requests.remove(request)
            request.refuse("File Not Found", 404)
        elif case["name"] in HIDDEN and HIDDEN[case["name"]][0].encode() in request.body:
            request.refuse(case["error"], case["status"])
        elif found := judge.complaints(request.json, TRAITS[case["api"]][case["profile"]]):
            request.refuse(found[0])
        else:
            request.reply()

    return handler


def cases(keep):
    return pytest.mark.parametrize("case", [each for each in API_CASES if keep(each)], ids=lambda case: case["name"])


@cases(lambda case: case["name"] in EXPECTED)
def test_a_damaged_history_is_refused_directly_and_accepted_through_the_proxy(serve, mock, case):
    request, key, path = case["request"], KEYS[case["api"]], PATHS[case["api"]]
    mock.handler = provider_for(case, mock)
    assert serve(mode="observe").chat(request, path).status_code != 200
    mock.requests.clear()

    proxy, attempts = serve(profile=case["profile"]), HIDDEN.get(case["name"], (None, 1))[1]
    assert proxy.chat(request, path).status_code == 200
    assert len(mock.requests) == attempts
    sent, (shape, present, absent) = mock.last.json, EXPECTED[case["name"]]
    assert outline(sent) == shape
    assert [words for words in (*present, *absent) if words in json.dumps(sent[key])] == present
    rest = {name: value for name, value in request.items() if name != key and (name != "thinking" or attempts < 3)}
    assert {name: value for name, value in sent.items() if name != key} == rest

    assert proxy.chat(request, path).status_code == 200
    assert (len(mock.requests), mock.last.json) == (attempts + 1, sent)


@cases(lambda case: case["name"].startswith("healthy"))
def test_a_healthy_history_goes_up_byte_for_byte(serve, mock, case):
    body = json.dumps(case["request"], indent=3).encode()
    for profile in (case["profile"], "generic"):
        reply = serve(profile=profile).chat(body, PATHS[case["api"]])
        assert (mock.last.body, reply.headers.get("x-chatmend-repairs")) == (body, None)


@cases(lambda case: case["name"] in HIDDEN.keys() - EXPECTED.keys())
def test_a_refusal_that_no_repair_should_hide_passes_through_with_advice(serve, mock, case):
    mock.handler = provider_for(case, mock)
    proxy = serve(profile=case["profile"])
    reply = proxy.chat(case["request"], PATHS[case["api"]])
    assert (reply.status_code, reply.json(), len(mock.requests)) == (400, {"error": {"message": case["error"]}}, 1)
    (entry,) = proxy.logs("refusal not cured")
    assert ("compaction" if case["api"] == "responses" else "drop_block") in entry["advice"]


def test_every_case_is_one_of_the_three():
    others = [case["name"] for case in API_CASES if not case["name"].startswith("healthy")]
    assert sorted(others) == sorted({*EXPECTED, *HIDDEN})
