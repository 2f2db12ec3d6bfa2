"""Builders for tests. Like the judge, they import nothing from the product."""

import base64
import json
import struct
from pathlib import Path

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "read_file",
            "description": "Read a file",
            "parameters": {"type": "object", "properties": {"path": {"type": "string"}}},
        },
    }
]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
FILE = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}}
CUT = '{"path": "/sr'
CASES = [json.loads(line) for line in (Path(__file__).parents[1] / "cases/samples.jsonl").read_text().splitlines()]


def png(width=1, height=1, padding=b""):
    """An image part with the start of a real PNG."""
    data = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + b"\x08\0\0\0\0" + bytes(4) + padding
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(data).decode()}"}}


def tool(name, **properties):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}


def say(role, content, **keys):
    return {"role": role, "content": content, **keys}


def system(content="be brief", **keys):
    return say("system", content, **keys)


def user(content="list the files", **keys):
    return say("user", content, **keys)


def assistant(content="ok", **keys):
    return say("assistant", content, **keys)


def empty():
    return assistant("", tool_calls=[])


def call(id="c1", arguments='{"path": "a"}', name="read_file"):
    made = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return {key: value for key, value in made.items() if value is not None}


def calls(*each, content=None, **keys):
    return assistant(content, tool_calls=list(each or [call()]), **keys)


def result(id="c1", content="a.txt", **keys):
    return say("tool", content, **({"tool_call_id": id} if id else {}), **keys)


def text(words, **keys):
    return {"type": "text", "text": words, **keys}


def chat(*messages, **keys):
    return {"model": "m", "messages": list(messages), "tools": TOOLS, **keys}


def roles(request):
    return "".join(message["role"][0] for message in request["messages"])


def cut_off(**keys):
    return chat(user(), calls(call(arguments=CUT)), result(), user("go on"), **keys)


def looping(count=12, **keys):
    return chat(user(), calls(), result(), *[empty() for _ in range(count)], **keys)
