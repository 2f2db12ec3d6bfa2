"""`check` and `repair` on Responses and Messages histories."""

import json

import pytest
from click.testing import CliRunner

from proxy.cli import main
from tests.support.items import KEYS, function_call, messages, outline, responses, said, tool_result, tool_use, turn
from tests.support.messages import calls, result, user
from tests.support.running import ROOT

HISTORIES = {
    "responses": ([said("user", "café"), function_call(), said("user"), said("assistant")], "u c o u a"),
    "messages": ([user("café"), turn("assistant", tool_use()), turn("user", "a", tool_result())], "u:t a:c u:rt"),
}
FORMS = {
    "request": lambda api, entries: json.dumps((responses if api == "responses" else messages)(*entries), indent=2),
    "array": lambda _, entries: json.dumps(entries, indent="\t"),
    "lines": lambda _, entries: "".join(json.dumps(each) + "\r\n" for each in [{"v": 1}, *entries]),
}


def run(*arguments, data=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=data, catch_exceptions=False)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("api", HISTORIES)
def test_the_api_is_told_from_the_content_and_the_form_is_kept(api, form):
    entries, shape = HISTORIES[api]
    data = FORMS[form](api, entries)
    assert run("check", "-", data=data).exit_code == 1
    mended = run("repair", "-", data=data).stdout_bytes.decode()
    value = [json.loads(line) for line in mended.splitlines()[1:]] if form == "lines" else json.loads(mended)
    assert outline(value if form == "request" else {KEYS[api]: value}) == shape
    assert mended[: data.index("caf") + 12] == data[: data.index("caf") + 12]
    assert run("check", "-", data=mended).exit_code == 0
    assert "@@" in run("repair", "-", "--diff", data=data).stdout


def test_a_defect_is_named_down_to_its_block():
    data = json.dumps(HISTORIES["messages"][0])
    assert run("check", "-", data=data).stdout.startswith("-: messages[2].content[1]: displaced-result")
    (defect,) = json.loads(run("check", "-", "--format", "json", data=data).stdout)["defects"]
    assert (defect["api"], defect["index"], defect["block"]) == ("messages", 2, 1)


def test_a_mixture_is_refused_until_the_api_is_named():
    data = json.dumps([user(), turn("assistant", tool_use()), result(), calls(), result()])
    assert "mixes the chat and messages APIs" in run("check", "-", data=data).stderr
    assert run("check", "-", "--api", "chat", "--profile", "openai", data=data).exit_code == 1


def test_plain_text_is_chat_unless_the_api_is_named():
    data = json.dumps([user(), turn("assistant", "a"), turn("assistant", "b")])
    assert [
        run("check", "-", "--profile", "generic", *flags, data=data).exit_code for flags in ([], ["--api", "messages"])
    ] == [1, 0]


def test_a_request_whose_input_is_text():
    assert run("check", "-", data='{"model": "m", "input": "hi"}').exit_code == 0
    assert run("repair", "-", data='{"model": "m", "input": "\\ud800"}').stdout == '{"model": "m", "input": "\ufffd"}'


def test_a_capture_in_format_2_opens_with_its_api_profile_and_cures():
    found = json.loads(run("check", ROOT / "tests/cases/capture-v2.json", "--format", "json").stdout)["defects"]
    assert [(each["api"], each["rule"]) for each in found] == [
        ("messages", "refused-signature"),
        ("messages", "missing-result"),
        ("messages", "call-id-format"),
    ]
