"""A mock upstream that refuses what providers are reported to. It does not use the rules."""

import json
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

app = FastAPI(openapi_url=None)

_Entries = list[dict[str, Any]]
_ANSWER = "Carrying on."
_CALL_AS_TEXT = "<tool_call><function=read><parameter=path>a.txt</parameter></function></tool_call>"


@app.post("/v1/chat/completions")
async def _complete(request: Request) -> JSONResponse:
    words = _CALL_AS_TEXT if b'"tools"' in await request.body() else _ANSWER
    choice = {"index": 0, "message": {"role": "assistant", "content": words}, "finish_reason": "stop"}
    return await _judged(request, "messages", _chat_problem, {"object": "chat.completion", "choices": [choice]})


@app.post("/v1/responses")
async def _respond(request: Request) -> JSONResponse:
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": _ANSWER}]}
    return await _judged(request, "input", _responses_problem, {"object": "response", "output": [item]})


@app.post("/v1/messages")
async def _message(request: Request) -> JSONResponse:
    reply = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": _ANSWER}]}
    return await _judged(request, "messages", _messages_problem, reply)


async def _judged(
    request: Request, key: str, first_problem: Callable[[_Entries], str | None], reply: dict[str, Any]
) -> JSONResponse:
    try:
        problem = first_problem((await request.json())[key])
    except (ValueError, LookupError, TypeError, AttributeError):
        problem = "The body is not a request of this API"
    if problem:
        return JSONResponse({"error": {"message": problem, "type": "invalid_request_error"}}, status_code=400)
    return JSONResponse({**reply, "model": "mock"})


def _responses_problem(items: _Entries) -> str | None:
    answered = {item["call_id"] for item in items if item.get("type") == "function_call_output"}
    waiting = [each for each in items if each.get("type") == "function_call" and each["call_id"] not in answered]
    return f"No tool output found for function call {waiting[0]['call_id']}." if waiting else None


def _messages_problem(messages: _Entries) -> str | None:
    contents = [message["content"] if isinstance(message["content"], list) else [] for message in messages]
    for blocks, following in pairwise([*contents, []]):
        asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if {block.get("tool_use_id") for block in following[: len(asked)]} != set(asked):
            return f"Did not find {len(asked)} `tool_result` block(s) at the beginning of this message."
    return None


def _chat_problem(messages: _Entries) -> str | None:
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
