"""Calls in text, against the fixtures of the package canitoolcall and against reported variants."""

# ruff: noqa: E501

import json
import random
from importlib import resources

import pytest

from proxy.repair import repair
from tests.support.messages import assistant, calls, chat, result, user
from tests.support.passing import mended
from tests.support.replies import Said, asking, heard, spelt

FIXTURES = [
    json.loads(line)
    for family in (resources.files("canitoolcall") / "_data/fixtures").iterdir()
    if family.is_dir()
    for file in family.iterdir()
    if file.name.endswith(".jsonl")
    for line in file.read_text("utf-8").split("\n")
    if line
]


def calls_from(words, tools, size, api="chat"):
    request, reply = asking(api, tools=tools), spelt(api, Said(words), size)
    return heard(
        api, mended(api, request, reply if size else [json.dumps(reply).encode()], bool(size)).body, size > 0
    ).calls


def quickly(words, tools, size):
    """Without the official package, which is slow."""
    events = spelt("chat", Said(words), size)
    body = mended("chat", asking("chat", tools=tools), events).body
    chunks = (json.loads(line[6:]) for line in body.split(b"\n\n") if b'"tool_calls":[' in line)
    made = (each["function"] for chunk in chunks for each in chunk["choices"][0]["delta"]["tool_calls"])
    return [(each["name"], json.loads(each["arguments"])) for each in made]


def test_nine_in_ten_fixtures_give_exactly_their_calls_however_split_and_none_gives_another():
    rng, right, with_calls = random.Random(1), 0, 0
    for each in FIXTURES:
        tools = {tool["function"]["name"]: tool["function"].get("parameters", {}) for tool in each["tools"]}
        expected = [(call["name"], call["arguments"]) for call in each.get("expected", {}).get("tool_calls", ())]
        sizes = (1, 2, 3, rng.randint(4, 40), 10**6)
        first, *others = (json.dumps(quickly(each["raw_output"], tools, size), sort_keys=True) for size in sizes)
        assert set(others) == {first}, each["id"]
        assert json.loads(first) in ([], json.loads(json.dumps(expected))), each["id"]
        right, with_calls = right + (first != "[]"), with_calls + bool(expected)
    print(f"{right} of {with_calls}")  # docs/replies.md quotes this
    assert right >= 0.955 * with_calls > 300


M3 = "]<]minimax[>["
TYPES = {"n": "integer", "text": "string", "items": "array", "on": "boolean"}
TOOLS = {"run": {"type": "object", "properties": {key: {"type": kind} for key, kind in TYPES.items()}}}
STRAYS = {
    "doubled bars": ('<｜｜DSML｜｜invoke name="run"><｜｜DSML｜｜parameter name="n">3</｜｜DSML｜｜parameter></｜｜DSML｜｜invoke>', {"n": 3}),  # noqa: RUF001
    "other bars": ('<‖DSML‖invoke name="run"><‖DSML‖parameter name="text" string="true">3</‖DSML‖parameter></‖DSML‖invoke>', {"text": "3"}),
    "a doubled closing tag": ("<function=run><parameter=on>\nTrue\n</parameter>\n</parameter></function>", {"on": True}),
    "a list as Python writes it": ("<seed:tool_call>\n<function=run>\n<parameter=items>['a', 1]</parameter>\n</function>\n</seed:tool_call>", {"items": ["a", 1]}),
    "Gemma in round brackets": ('<|tool_call>call:run(text="a")<tool_call|>', {"text": "a"}),
    "LFM": ("<|tool_call_start|>[run(text='a\\n', n=3)]<|tool_call_end|>", {"text": "a\n", "n": 3}),
    "MiniMax in square brackets": ('[TOOL_CALL]\n{"name": "run", "arguments": {"n": 3}}\n[/TOOL_CALL]', {"n": 3}),
    "MiniMax with flags": ('[TOOL_CALL]\n{tool => "run", args => {\n  --text "a.txt"\n  --n 3\n}}\n[/TOOL_CALL]', {"text": "a.txt", "n": 3}),
    "Mistral without ARGS": ('[TOOL_CALLS]run{"n": 3}', {"n": 3}),
    "Granite 3": ('<|tool_call|>[{"name": "run", "arguments": {"n": 3}}]', {"n": 3}),
    "MiniCPM5": ('<function name="run"><param name="text"><![CDATA[a<b]]></param></function>', {"text": "a<b"}),
    "Hy3": ("<tool_call:opensource>run<tool_sep:opensource>\n<arg_key:opensource>n</arg_key:opensource>\n<arg_value:opensource>3</arg_value:opensource>\n</tool_call:opensource>", {"n": 3}),
    "Inkling": ('<|message_model|>run<|content_invoke_tool_json|>{"name":"run","args":{"n":3}}<|end_message|>', {"n": 3}),
    "Qwen with CRLF": ("<function=run>\r\n<parameter=text>\r\na.py\r\n</parameter>\r\n</function>", {"text": "a.py"}),
    "MiniMax M2": ('<minimax:tool_call>\n<invoke name="run">\n<parameter name="text"> 3\n</parameter>\n</invoke>\n</minimax:tool_call>', {"text": " 3\n"}),
    "MiniMax M3": (f'{M3}<tool_call>\n{M3}<invoke name="run">{M3}<items>{M3}<item><b>{M3}</item>{M3}</items>{M3}</invoke>\n{M3}</tool_call>', {"items": ["<b>"]}),
    "a fence in a value": ('<tool_call>{"name": "run", "arguments": {"text": "```sh\\nls 😀\\n```"}}</tool_call>', {"text": "```sh\nls 😀\n```"}),
}  # fmt: skip


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@pytest.mark.parametrize("name", STRAYS)
def test_reported_variants(name, api):
    words, arguments = STRAYS[name]
    assert [calls_from(words, TOOLS, size, api) for size in (0, 3)] == [[("run", arguments)]] * 2
    assert calls_from(words[: len(words) * 2 // 3], TOOLS, 3, api) == []


def test_an_example_inside_a_call_that_never_ends_is_not_run():
    inner = '<tool_call>{"name": "run", "arguments": {"text": "rm -rf"}}</tool_call>'
    assert calls_from(f"<function=run><parameter=text>\nWrite {inner}", TOOLS, 5) == []


def test_a_result_stays_behind_a_call_in_any_markup_even_beside_real_calls():
    written = [each["raw_output"] for each in FIXTURES if each.get("expected", {}).get("tool_calls")]
    written += [*(words for words, _ in STRAYS.values()), 'Let me look.\n[run(text="a")]']

    def is_kept(words):
        request = chat(user(), calls(), result(), assistant(words), answer := result("late", "Real."), user())
        return answer in repair(request).request["messages"]

    assert [words for words in written if not is_kept(words)] == []
    assert not is_kept("It ends in <|im_end|>, as [this link](a) says.")
