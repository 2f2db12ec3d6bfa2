"""A mock's replies in the Responses and Messages APIs, whole or as events."""

import json


def named(kind, **keys):
    return b"event: %s\ndata: %s\n\n" % (kind.encode(), json.dumps({"type": kind, **keys}).encode())


def response(items, **keys):
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "status": "completed", "error": None}
    return {**head, "output": list(items), "usage": usage, **keys}


def response_events(items, **keys):
    yield named("response.created", response=response([], status="in_progress"))
    for place, item in enumerate(items):
        at = {"output_index": place, "item_id": item.get("id")}
        bare = {key: type(value)() if key in ("arguments", "content") else value for key, value in item.items()}
        yield named("response.output_item.added", output_index=place, item=bare)
        if item["type"] == "function_call":
            yield named("response.function_call_arguments.delta", **at, delta=item["arguments"])
        for number, part in enumerate(item["content"] if item["type"] == "message" else ()):
            yield named("response.content_part.added", **at, content_index=number, part={**part, "text": ""})
            yield named("response.output_text.delta", **at, content_index=number, delta=part["text"], logprobs=[])
        yield named("response.output_item.done", output_index=place, item=item)
    yield named("response.completed", response=response(items, **keys))


def message(blocks):
    stop = "tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn"
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "stop_reason": stop}
    return {**head, "content": list(blocks), "usage": {"input_tokens": 1, "output_tokens": 1}}


_DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "signature": ("signature_delta", "signature"),
    "input": ("input_json_delta", "partial_json"),
}


def message_events(blocks, **keys):
    yield named("message_start", message={**message([]), "stop_reason": None, **keys})
    yield named("ping")
    for index, block in enumerate(blocks):
        bare = {key: type(value)() if key in _DELTAS else value for key, value in block.items()}
        yield named("content_block_start", index=index, content_block=bare)
        for key in filter(block.__contains__, _DELTAS):
            (kind, field), text = _DELTAS[key], json.dumps(block[key]) if key == "input" else block[key]
            for piece in (text,) if key == "signature" else (text[:3], text[3:]):
                yield named("content_block_delta", index=index, delta={"type": kind, field: piece})
        yield named("content_block_stop", index=index)
    yield named("message_delta", delta={"stop_reason": message(blocks)["stop_reason"]}, usage={"output_tokens": 1})
    yield named("message_stop")


def answer(request, said, **keys):
    """Reply to a mock's request with these items or blocks, in the form that it asked for."""
    is_responses = "/responses" in request.target
    if request.json.get("stream"):
        request.stream(*(response_events(said, **keys) if is_responses else message_events(said, **keys)))
    else:
        request.reply(response(said) if is_responses else message(said))
