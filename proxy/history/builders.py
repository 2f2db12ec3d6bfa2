"""Short ways to write messages, for examples, probes and the demo."""

from typing import Any

from proxy.codec import Json


def system(content: Any = "Be brief.") -> Json:
    return {"role": "system", "content": content}


def user(content: Any = "Read a.txt") -> Json:
    return {"role": "user", "content": content}


def assistant(content: Any, **keys: Any) -> Json:
    return {"role": "assistant", "content": content, **keys}


def call(call_id: str = "c1", arguments: Any = '{"path":"a.txt"}', name: str = "read") -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*calls: Json, content: Any = None) -> Json:
    return assistant(content, tool_calls=list(calls or [call()]))


def result(call_id: str = "c1", content: Any = "hello") -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def tool(name: str = "read", description: str = "Read a file", **properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def tool_use(call_id: str = "c1") -> Json:
    return {"type": "tool_use", "id": call_id, "name": "read", "input": {"path": "a.txt"}}


def tool_result(call_id: str = "c1", content: Any = "hello") -> Json:
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}
