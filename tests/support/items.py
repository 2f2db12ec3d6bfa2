"""Builders for Responses and Messages requests. They import nothing from the product."""

import json
from pathlib import Path

from tests.support.messages import png

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
PATHS = {"responses": RESPONSES, "messages": MESSAGES}
KEYS = {"responses": "input", "messages": "messages"}
API_CASES = [json.loads(line) for line in (Path(__file__).parents[1] / "cases/apis.jsonl").read_text().splitlines()]
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
FUNCTION = {"type": "function", "name": "read_file", "description": "Read a file", "parameters": _SCHEMA}
TOOL = {"name": "read_file", "description": "Read a file", "input_schema": _SCHEMA}


def responses(*items, **keys):
    return {"model": "m", "input": list(items), "tools": [FUNCTION], "store": False, **keys}


def said(role, words="ok", **keys):
    part = {"type": "output_text" if role == "assistant" else "input_text", "text": words}
    return {"type": "message", "role": role, "content": [part] if isinstance(words, str) else words, **keys}


def function_call(call_id="c1", arguments='{"path": "a"}', name="read_file", **keys):
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments, **keys}


def output(call_id="c1", content="a.txt", **keys):
    return {"type": "function_call_output", "call_id": call_id, "output": content, **keys}


def plain_reasoning(words="hm", **keys):
    return {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": words}], **keys}


def encrypted(number=1, account="ours"):
    return {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": f"{account}:rs_{number}"}


def input_image(*size):
    return {"type": "input_image", "image_url": png(*size)["image_url"]["url"]}


def messages(*each, **keys):
    return {"model": "m", "max_tokens": 1, "messages": list(each), "tools": [TOOL], **keys}


def turn(role, *blocks, **keys):
    return {"role": role, "content": [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks], **keys}


def tool_use(call_id="c1", given=None, name="read_file"):
    return {"type": "tool_use", "id": call_id, "name": name, "input": {"path": "a"} if given is None else given}


def tool_result(call_id="c1", content="a.txt", **keys):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **keys}


def thinking(words="hm", signature="sig"):
    return {"type": "thinking", "thinking": words, "signature": signature}


def image_block(*size, declared="image/png"):
    data = png(*size)["image_url"]["url"].partition(",")[2]
    return {"type": "image", "source": {"type": "base64", "media_type": declared, "data": data}}


def server_call(call_id="srvtoolu_1"):
    return {"type": "server_tool_use", "id": call_id, "name": "web_search", "input": {"query": "q"}}


def server_result(call_id="srvtoolu_1", *found):
    return {"type": "web_search_tool_result", "tool_use_id": call_id, "content": list(found)}


def blocks_of(message):
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


_LETTERS = {"tool_use": "c", "tool_result": "r", "thinking": "k", "text": "t", "image": "i", "reasoning": "k"}


def outline(request):
    """Such as "u k c o" for Responses, and "u:t a:kc u:rt" for Messages."""
    if "messages" in request:
        kinds = ((m["role"], "".join(_LETTERS.get(b["type"], "?") for b in blocks_of(m))) for m in request["messages"])
        return " ".join(f"{role[0]}:{letters}" for role, letters in kinds)

    def letter(kind):
        return "o" if kind.endswith("_output") else "c" if kind.endswith("_call") else _LETTERS.get(kind, "?")

    return " ".join(item["role"][0] if "role" in item else letter(item.get("type", "")) for item in request["input"])
