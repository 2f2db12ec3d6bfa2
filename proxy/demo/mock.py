"""A mock upstream that refuses what Copilot, DeepSeek and Kimi are reported to. It does not use the rules."""

import json
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

app = FastAPI(openapi_url=None)


@app.post("/v1/chat/completions")
async def _complete(request: Request) -> JSONResponse:
    try:
        problem = _first_problem((await request.json())["messages"])
    except (ValueError, LookupError, TypeError, AttributeError):
        problem = "The body is not a chat request"
    if problem:
        return JSONResponse({"error": {"message": problem, "type": "invalid_request_error"}}, status_code=400)
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": "Carrying on."},
        "finish_reason": "stop",
    }
    return JSONResponse({"object": "chat.completion", "model": "mock", "choices": [choice]})


def _first_problem(messages: list[dict[str, Any]]) -> str | None:
    for index, message in enumerate(messages):
        calls = message.get("tool_calls")
        if message["role"] == "assistant" and not calls and not message.get("content"):
            return f"Invalid request: the message at position {index} with role 'assistant' must not be empty"
        if calls == []:
            return f"Invalid 'messages[{index}].tool_calls': empty array. Expected an array with minimum length 1"
        if message["role"] == "tool" and not message.get("tool_call_id"):
            return f"messages[{index}]: missing field `tool_call_id`"
        try:
            for call in calls or ():
                json.loads(call["function"]["arguments"])
        except ValueError:
            return "Invalid JSON format in tool call arguments"
    return None
