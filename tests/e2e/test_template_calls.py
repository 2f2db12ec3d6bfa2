"""Each family's call, as the real llama-server renders it with that model's own template, becomes that call again."""

import json

import httpx
import pytest

from tests.replies.test_markup import quickly
from tests.support.llama import TEMPLATES, llama_server
from tests.support.messages import call, calls, result, tool, user

FAMILIES = [
    *("Qwen-Qwen2.5-7B-Instruct", "Qwen-Qwen3-0.6B", "Qwen3-Coder", "Qwen3.5-4B", "ByteDance-Seed-OSS", "GLM-4.6"),
    *("GLM-4.7-Flash", "deepseek-ai-DeepSeek-V3.1", "deepseek-ai-DeepSeek-V4", "Kimi-K2-Instruct", "Kimi-K3"),
    *("MiniMax-M2", "MiniMax-M3", "mistralai-Mistral-Nemo-Instruct-2407", "mistralai-Ministral-3-14B-Reasoning-2512"),
    *("Mistral-Small-3.2-24B-Instruct-2506", "meta-llama-Llama-3.3-70B-Instruct", "google-gemma-4-31B-it"),
    *("openai-gpt-oss-120b", "LFM2.5-8B-A1B", "Apertus-8B-Instruct", "Cohere2MoE", "muse-glimmer"),
    *("upstage-Solar-Open-100B", "NVIDIA-Nemotron-Nano-v2", "Apriel-1.6-15b-Thinker-fixed", "MiniMax-M1"),
    "meetkai-functionary-medium-v3.1",
]
ARGUMENTS = {"text": 'One <b>\n  "two" é', "digits": "3", "count": 3, "on": True, "names": ["a", "b"]}
TYPES = {"text": "string", "digits": "string", "count": "integer", "on": "boolean", "names": "array"}


@pytest.mark.parametrize("name", FAMILIES)
def test_its_call_is_read_exactly(request, name):
    request.getfixturevalue("tool")("llama-server")
    declared = tool("write", **{key: {"type": kind, "description": "d"} for key, kind in TYPES.items()})
    declared["function"] |= {"description": "d"}
    declared["function"]["parameters"]["properties"]["names"]["items"] = {"type": "string"}
    asked, made = user("Write it"), calls(call("abcDEF123", json.dumps(ARGUMENTS), "write"), content="")
    with llama_server(TEMPLATES / f"llama.cpp/{name}.jinja") as url:
        before, after = (
            httpx.post(f"{url}/apply-template", json={"messages": each, "tools": [declared]}, trust_env=False).json()
            for each in ([asked], [asked, made, result("abcDEF123", "RESULT")])
        )
    pairs = enumerate(zip(before["prompt"], after["prompt"], strict=False))
    start = next((n for n, (a, b) in pairs if a != b), len(before["prompt"]))
    start -= after["prompt"][start - 1] == "<"  # The prompt and the turn can begin different tags.
    turn = after["prompt"][start:].partition("RESULT")[0]
    # The turn's end and the result's head are the template's, and no model writes them.
    tools = {"write": declared["function"]["parameters"]}
    found = (quickly(turn[:end], tools, 5) for end in range(len(turn), 0, -1))
    assert next(filter(None, found), turn) == [("write", ARGUMENTS)]
