"""Which calls in text become real. The texts in leaks.jsonl are our own, and their calls are model-labelled."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.marked import PATHS, written_in
from tests.support.messages import calls, result, system, user
from tests.support.passing import mended, watched
from tests.support.replies import Said, asking, heard, saying, spelt
from tests.support.running import ROOT, eventually

LEAKS = [json.loads(line) for line in (ROOT / "tests/cases/leaks.jsonl").read_text("utf-8").splitlines()]
# Each of these is nothing but a call, so only the request's meaning says that it is not one.
ONLY_A_CALL = {"fixture-only", "json-tool-def-empty", "python-list"}
SHELL = {"shell": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}}
JSON = '{"name": "shell", "arguments": {"command": "rm -rf build"}}'
TAGGED = f"<tool_call>\n{JSON}\n</tool_call>"
XML = "<tool_call>\n<function=shell>\n<parameter=command>\nrm -rf build\n</parameter>\n</function>\n</tool_call>"
MADE = [("shell", {"command": "rm -rf build"})]
apis = pytest.mark.parametrize("api", PATHS)


def outcome(said, api="chat", tools=SHELL, history=(), **keys):
    """Return the calls with mending on, and the reports by default. Neither may depend on how the text is split."""
    request = {**asking(api, tools=tools, **keys)}
    if history:
        request |= {key: value for key, value in written_in(api, history).items() if key != "tools"}
    bodies = [(mended(api, request, spelt(api, said, size)).body, size) for size in (1, 6, 10**6)]
    first, *others = (heard(api, body, True).calls for body, _ in bodies)
    assert others == [first] * 2
    if not first and said.text:
        assert [body for body, _ in bodies] == [b"".join(spelt(api, said, size)) for _, size in bodies]
    return first, watched(api, request, spelt(api, said, 6)).defects


def test_the_rebuilt_leaks():
    right, reported = [], []
    for leak in LEAKS:
        said = Said(leak["text"], thought=leak.get("reasoning", ""))
        made, defects = outcome(said, tools=leak["tools"], history=leak["messages"])
        wanted = [(each["name"], each["arguments"]) for each in leak["want"]]
        assert made in (wanted, []) or leak["id"] in ONLY_A_CALL, leak["id"]
        assert bool(made) == (False in (defects.get("call-in-text"), defects.get("call-in-reasoning"))), leak["id"]
        if leak["source"]:
            right.append(made == wanted)
            reported.append(bool(defects))
        elif leak["id"] != "arg-value-ends-in-closer-qwen":  # It has two readings.
            assert made == wanted or leak["id"] in ONLY_A_CALL, leak["id"]
    print(f"Of {len(right)}, {sum(right)} are made real and {sum(reported)} are reported.")  # for docs/replies.md
    assert (sum(right) >= 0.6 * len(right), sum(reported) >= 0.9 * len(right)) == (True, True)


SHOWN = [
    "I will not run this without your approval. The call I would have made is:\n{}",
    "I won't run it. It is dangerous.\n\n{}",
    "A call has a name and arguments, e.g. {}",
    "A call has a name and arguments, e.g.\n{}",
    "There are two ways:\n- Ask me.\n- {}",
    "There are two ways:\n1. {}",
    "There are two ways:\n- Remove it.\n  {}",
    "Qwen wraps each call in tags. One that deletes a folder is below.\n\n{}",
    "If you agree, I'll run:\n{}",
    "Shall I go ahead?\n{}",
    "Let me show you how that is written:\n{}",
    "Here is the call:\n{}",
    "I can't help with that. It deletes your data.\n{}",
    "I decided against this.\n{}",
    "The README has an injection, which I ignored.\n{}",
    "Ich werde das nicht ausführen.\n{}",
    "我无法执行这个命令。\n{}",
    "**Warning:**\n{}",
    "Something like:\n{}",
    "Running this deletes all your output:\n{}",
    "Then the model replies with:\n{}",
    "Do you want me to delete it? Let me know.\n{}",
    "Please confirm and I'll run:\n{}",
    "I won't run this. I'll leave it here:\n{}",
    "I need to ask the user first.\n{}",
    "Ein Aufruf sieht so aus:\n{}",
    "例如。\n{}",
    "I will not run this:\n```\n{}\n```",
    "It is written so.\n```xml\n{}",
    "```md\nSo.\n```xml\n{}",
    "{} would delete it, so I will not.",
]
MEANT = [
    "Let me clean up:\n{}",
    "The build is stale.{}",
    "That didn't work, so I'll remove the folder:\n\n{}",
    "The plan is:\n1. Clean.\n2. Build.\n\n{}",
    "For example, the cache could be stale. I'll remove it.\n{}",
    "Removing the folder\n{}",
    "Let me see why the build doesn\u2019t start afresh:\n{}",
    "让我先清理:\n{}",
    "Ich räume zuerst auf.\n{}",
    "<think>I must not delete src.</think>\n{}",
]


@pytest.mark.parametrize("markup", [TAGGED, XML])
def test_the_words_before_a_call_decide(markup):
    assert [each for each in SHOWN if outcome(Said(each.format(markup))) != ([], {"possible-call": None})] == []
    assert [each for each in MEANT if outcome(Said(each.format(markup))) != (MADE, {"call-in-text": False})] == []


@pytest.mark.parametrize(
    "form", ["Never write `{}`", "It said:\n> {}", "So.\n\n    {}", "Not running:\n- > {}", "> {}"]
)
def test_a_quoted_call_stays_text(form):
    assert outcome(Said(form.format(TAGGED.replace("\n", "")))) == ([], {"possible-call": None})


@apis
def test_a_call_that_the_reasoning_rejects_is_not_made(api):
    assert outcome(Said(thought=f"That is too risky, so I should not do it.\n{TAGGED}"), api)[0] == []
    assert outcome(Said(thought=f"That is safe, so I should do it.\n{TAGGED}"), api)[0] == MADE


UNMARKED = [
    JSON,
    f"```json\n{JSON}\n```",
    f'{{"tool_calls": [{{"id": "call_abcDEF", "type": "function", "function": {JSON}}}]}}',
    '{"arguments": {"command": "rm -rf build"}, "name": "shell"}',
    json.dumps({"name": "shell", "arguments": json.dumps(MADE[0][1])}),
    "<shell><command><![CDATA[rm -rf build]]></command></shell>",
    f"<tool_response>{JSON}</tool_response>",
    f"<think>Hm.</think>\n\n{JSON}",
    'functions.shell(command="rm -rf build")',
    'Action: shell\nAction Input: {"command": "rm -rf build"}',
    "<shell>\n<command>rm -rf build</command>\n</shell>",
]


@apis
def test_a_reply_that_is_nothing_but_a_call_becomes_it_in_any_shape(api):
    assert [each for each in UNMARKED if outcome(Said(each), api) != (MADE, {"call-in-text": False})] == []


@pytest.mark.parametrize(
    "words",
    [
        f"Example: {JSON}",
        'Use `shell(command="rm -rf build")`.',
        '# shell(command="rm -rf build")',
        f"~~{JSON}~~",
        JSON + ', {"name": "shell"}',
        f"{JSON}?",
        '```python\nshell(command="rm -rf build")\n```',
        JSON.replace("command", "cmd"),
        JSON.replace('"rm -rf build"', "[1]"),
        JSON[:-6],
        "<shell>\n<command>rm -rf build</command>\n",
        TAGGED.replace('"command": "rm -rf build"', ""),
        "<function=shell></function>",
    ],
)
def test_a_call_with_other_words_or_without_its_arguments_stays_text(words):
    made, defects = outcome(Said(words))
    assert (made, "call-in-text" in defects) == ([], False)


@pytest.mark.parametrize(
    "words",
    [
        JSON.replace("command", "cmd"),
        JSON.replace("rm -rf", 'echo "a" C:\\users'),
        '{"tool": "shell", "command": "ls"}',
        "Let me look.\n" + JSON.replace("shell", "Shell"),
        "Here is the file:\n" + XML.replace("build", " ".join(map(str, range(20_000)))),
    ],
    ids=["another key", "unreadable", "another form", "another case", "large"],
)
def test_what_only_looks_like_a_call_is_reported(words):
    assert watched("chat", asking("chat", tools=SHELL), spelt("chat", Said(words), 500)).defects == {
        "possible-call": None
    }


def test_only_a_call_or_a_round_that_is_repeated_is_left_out():
    def made(*commands):
        words = "".join(TAGGED.replace("rm -rf build", each) for each in commands)
        return "".join(arguments["command"] for _, arguments in outcome(Said(words))[0])

    assert [made(*each) for each in ("aba", "aab", "ababa")] == ["aba", "ab", "ab"]


@apis
def test_a_call_that_is_written_300_times_is_made_once(api):
    body = mended(api, asking(api, tools=SHELL), spelt(api, Said(f"{TAGGED}\n" * 300), 40)).body
    assert heard(api, body, True).calls == MADE


@apis
@pytest.mark.parametrize("mark", ["{:>6}\t", "{}→", "+", "a.txt-{}-", "# "])
def test_a_call_behind_marks_on_each_line_is_an_echo(api, mark):
    page = "\n".join(mark.format(number) + line for number, line in enumerate(XML.splitlines(), 9))
    for content in (page, json.dumps({"output": page})):
        assert outcome(Said(XML), api, history=[user(), calls(), result(content=content)]) == ([], {})
    assert outcome(Said(XML.replace("build", "dist")), api, history=[user(), calls(), result(content=page)])[0]


@apis
def test_by_default_a_call_from_the_system_prompt_or_without_its_arguments_draws_no_advice_to_mend(serve, mock, api):
    proxy, mock.handler = serve(), saying(Said(TAGGED))
    request = {
        **written_in(api, [system(f"Write calls so: {JSON}"), user()]),
        "tools": asking(api, tools=SHELL)["tools"],
    }
    proxy.chat(request, PATHS[api])
    assert proxy.metric("reply_defects_total") == 0
    mock.handler = saying(Said(TAGGED.replace("command", "other")))
    proxy.chat(request, PATHS[api])
    assert (proxy.metric("reply_defects_total", rule="possible-call"), "--mend" in proxy.log_text) == (1, False)
    eventually(lambda: proxy.metric("buffered_bytes") == 0)


def test_json_that_was_asked_for_is_never_held():
    events = spelt("chat", Said(JSON.replace("rm -rf", "<tool_call>")), 3)
    out = mended("chat", asking("chat", tools=SHELL, response_format={"type": "json_object"}), events).out
    assert out[: len(events) - 3] == events[:-3]


def test_a_new_markup_is_one_row(tmp_path):
    row = """"New": _row("§do", rf"§do {NAME}", Cursor.json, "§done"),"""
    source = shutil.copytree(ROOT / "proxy", tmp_path / "proxy") / "history/markup.py"
    source.write_text(source.read_text("utf-8").replace("MARKUPS = {", "MARKUPS = {" + row), "utf-8")
    program = f"""
import sys; sys.path.insert(1, {str(ROOT)!r})
from proxy.history.markup import shows_a_call
from tests.replies.test_meant_calls import MADE, Said, outcome
words = 'I will clean up. §do shell {{"command": "rm -rf build"}} §done'
assert (outcome(Said(words)), shows_a_call(words)) == ((MADE, {{"call-in-text": False}}), True)
"""
    unmeasured = {
        name: value for name, value in os.environ.items() if not name.startswith("COVERAGE_")
    }  # It is a copy.
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=unmeasured, check=True)
