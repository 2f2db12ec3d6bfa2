"""Unmodified Codex and Claude Code. The answers are scripted, and the real llama-server judges each request."""

import json

import pytest

from tests.support import wire
from tests.support.agents import claude_code, codex, script
from tests.support.items import blocks_of, function_call, plain_reasoning, said, thinking, tool_use
from tests.support.llama import TEMPLATES, llama_server
from tests.support.messages import text

_NAMES = {"Qwen 3.5": "Qwen3.5-4B", "Ministral 3": "mistralai-Ministral-3-14B-Reasoning-2512"}


@pytest.fixture(scope="module", params=_NAMES)
def judge(request, tool):
    tool("llama-server")
    # The prompts are far over this size, so it stops once it has rendered one.
    with llama_server(TEMPLATES / f"llama.cpp/{_NAMES[request.param]}.jinja", "-c", "512") as url:
        yield url


def statuses_for_the_agent(proxy):
    cards = proxy.client.get("/_chatmend/status.json").json()["conversations"]
    return {card["trouble"]["status"] if card["trouble"] else 200 for card in cards}


def shell(arguments):
    return [plain_reasoning(id="rs_1"), function_call(arguments=arguments, name="exec_command", id="fc_1")]


def test_codex_starts_and_finishes_a_tool_turn(judge, serve, mock, tmp_path):
    mock.handler = script(judge, shell('{"cmd": "echo $((6*7))"}'), [said("assistant", "All done.")])
    assert "All done." not in codex(mock.port, tmp_path, "Say it")
    assert len(mock.requests) == 1

    proxy = serve()
    assert "All done." in codex(proxy.port, tmp_path, "Say it")
    assert "\n42\n" in mock.last.json["input"][-1]["output"]
    assert statuses_for_the_agent(proxy) == {200}


def test_codex_resumes_after_a_cut_call(judge, serve, mock, tmp_path):
    mock.handler = script(judge, shell('{"cmd": "echo un'), [said("assistant", "Carrying on.")])
    only_roles = serve(rules={"invalid-arguments": False}, guess=False)
    for resume in (False, True):
        assert "Carrying on." not in codex(only_roles.port, tmp_path, "Say it", resume)
    assert "echo un" in next(item["arguments"] for item in mock.last.json["input"] if "arguments" in item)

    proxy = serve()
    assert "Carrying on." in codex(proxy.port, tmp_path, "Go on", resume=True)
    assert statuses_for_the_agent(proxy) == {200}


def bash(words, call_id="call_0"):
    return [thinking(signature=""), tool_use(call_id, {"command": f"echo {words}"}, "Bash")]


def results(request):
    return [b["content"] for m in request["messages"] for b in blocks_of(m) if b["type"] == "tool_result"]


def test_claude_code_starts_and_finishes_a_tool_turn(judge, serve, mock, tmp_path):
    mock.handler = script(judge, bash("one"), [text("All done.")])
    proxy = serve()
    assert "All done." in claude_code(proxy.port, tmp_path, "Say it")
    assert results(mock.last.json) == ["one"]
    assert statuses_for_the_agent(proxy) == {200}
    assert proxy.metric("refusals_total", result="cured") >= 1


@pytest.mark.parametrize("unique", [False, True])
def test_claude_code_keeps_all_its_results_only_with_unique_ids(judge, serve, mock, tmp_path, unique):
    words = ["one", "two", "three"]
    mock.handler = script(judge, *map(bash, words), [text("All done.")])
    assert "All done." in claude_code(serve(unique_call_ids=unique).port, tmp_path, "Say them")
    assert (results(mock.last.json) == words) == unique, json.dumps(results(mock.last.json))


@pytest.mark.parametrize("agent", [codex, claude_code])
def test_their_requests_resume_from_checkpoints(serve, mock, tmp_path, agent):
    def reply(number):
        if agent is codex:
            return [function_call(f"c{number}", '{"cmd": "echo hi"}', "exec_command")]
        return bash(f"hi {number}", f"c{number}")

    replies = [*map(reply, range(20)), [said("assistant", "All done.") if agent is codex else text("All done.")]]
    mock.handler = lambda request: wire.answer(request, replies.pop(0), id=f"msg_{len(replies)}")
    proxy = serve(profile="deepseek")
    assert "All done." in agent(proxy.port, tmp_path, "Say it")
    hits, misses = (proxy.metric("checkpoint_lookups_total", result=each) for each in ("hit", "miss"))
    assert (hits + misses, hits > 12) == (21, True)
