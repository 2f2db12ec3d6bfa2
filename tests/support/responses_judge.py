"""What providers are reported to refuse in a Responses request, in their words. It imports nothing from the product.

An id tells it what a real server would look up: `fc_7_0` was the first item behind the reasoning `rs_7`, and
`fc_bare7` had no reasoning. Ciphertext is valid if it is `ours:` and its item's id.
"""

import json
import re

from tests.support.judge import strict_object

ANSWERS = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "shell_call": "shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "computer_call": "computer_call_output",
}
_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}


def kind(item):
    return item.get("type", "message")


def is_models(item):
    return item.get("role") == "assistant" or kind(item) == "reasoning" or kind(item).endswith("_call")


def is_opaque(item):
    return kind(item) == "reasoning" and bool(
        item.get("encrypted_content") or (item.get("id") and not item.get("content"))
    )


def complaints(request, traits=()):
    """Traits: `openai`, `as chat`, `deepseek`, `local`, and `stored`, which knows what ids and ciphertext stand for."""
    items = request["input"]
    found = [*_pairs(request, traits), *_shapes(items)]
    if re.search(r"[\ud800-\udfff]", json.dumps(request, ensure_ascii=False)):
        found.append("lone leading surrogate in hex escape")
    for trait, check in (("openai", _openai), ("stored", _stored), ("deepseek", _deepseek), ("local", _local)):
        found += check(request) if trait in traits else ()
    return found


def _pairs(request, traits):
    calls, answered, waiting = {}, set(), set()
    is_stored, before = request.get("previous_response_id"), {}
    for place, item in enumerate(request["input"]):
        call_id = item.get("call_id")
        is_output = kind(item) in ANSWERS.values()
        if "as chat" in traits and waiting and not is_output and not (is_models(item) and is_models(before)):
            yield f"No tool output found for tool call {min(waiting)}"
        if kind(item) in ANSWERS:
            if not call_id:
                yield f"Invalid 'input[{place}].call_id': empty string."
            if call_id in calls:
                yield f"Duplicate value for 'tool_call_id' {call_id}"
            calls[call_id] = item
            waiting |= set() if item.get("async") else {call_id or ""}
        elif is_output and not call_id and item.get("name"):
            yield from ["input: missing field `call_id`"] if "as chat" in traits else ()
        elif is_output:
            if call_id not in calls and not is_stored:
                yield f"No tool call found for function call output with call_id {call_id}."
            elif call_id in calls and ANSWERS[kind(calls[call_id])] != kind(item):
                yield f"No tool output found for custom tool call {call_id}."
            elif call_id in answered and not calls.get(call_id, {}).get("async"):
                is_progress = kind(item) == "custom_tool_call_output" and "as chat" not in traits
                yield from () if is_progress else [f"No tool call found for tool output with call_id {call_id}"]
            answered.add(call_id)
            waiting.discard(call_id)
        before = item
    for call_id in sorted(waiting):
        yield f"No tool output found for {kind(calls.get(call_id, {})).replace('_', ' ')} {call_id}."


def _shapes(items):
    for place, item in enumerate(items):
        before = items[place - 1] if place else {}
        parts = item.get("content") if kind(item) == "message" else item.get("output")
        if kind(item) == "function_call":
            if not isinstance(item.get("arguments"), str) or strict_object(item["arguments"]) is None:
                yield "Failed to parse tool call arguments as JSON"
            if not item.get("name"):
                yield f"Invalid 'input[{place}].name': empty string."
        elif kind(item) in ("function_call_output", "custom_tool_call_output"):
            if not isinstance(parts, str | list) or any(not isinstance(p, dict | str) for p in parts):
                yield "output must be a string or array"
                continue
        elif kind(item) == "message":
            listed = [{"text": parts}] if isinstance(parts, str) else parts
            is_empty = not any(part.get("text", "x").strip() for part in listed)
            if is_empty and item["role"] == "assistant" and not is_opaque(before):
                yield "an empty assistant message"
        wrong = {"text", "input_text" if item.get("role") == "assistant" else "output_text"}
        for part in parts if isinstance(parts, list) else ():
            if part.get("type") in wrong:
                yield f"Invalid value: '{part['type']}'. Supported values are: 'output_text' and 'refusal'."


def _openai(request):
    seen = set()
    top_level = {tool.get("name") for tool in request.get("tools", ())}
    in_namespaces = {each["name"] for tool in request.get("tools", ()) for each in tool.get("tools", ())}
    for place, item in enumerate(request["input"]):
        own, after = item.get("id"), (request["input"][place + 1 :] or [{}])[0]
        if is_opaque(item) and not (is_models(after) or kind(after) not in ("message", *ANSWERS.values())):
            yield f"Item '{own}' of type 'reasoning' was provided without its required following item."
        if len(item.get("call_id") or "") > 64:
            yield f"Invalid 'input[{place}].call_id': string too long."
        if kind(item) == "function_call" and item["name"] in in_namespaces - top_level and not item.get("namespace"):
            yield f"Missing namespace for function_call '{item['name']}'."
        if own and own in seen:
            yield f"Duplicate item found with id {own}."
        seen.add(own)
        if own and not own.startswith(prefix := _PREFIXES.get(kind(item), "")):
            yield f"Invalid 'input[{place}].id': '{own}'. Expected an ID that begins with '{prefix}'."
        if kind(item) == "reasoning" and item.get("content"):
            yield f"Invalid 'input[{place}].content': array too long. Expected an array with maximum length 0"
        elif kind(item) == "reasoning" and own and not item.get("encrypted_content") and request.get("store") is False:
            yield f"Item with id '{own}' not found. Items are not persisted when `store` is set to false."


def _stored(request):
    items = request["input"]
    ids = [item.get("id") for item in items]
    for place, item in enumerate(items):
        if item.get("encrypted_content") not in (None, "", f"ours:{ids[place]}"):
            yield "The encrypted content gAAA... could not be verified."
        if (tied := re.fullmatch(r"(?:msg|fc|ctc)_(\d+)(_\d+)?", ids[place] or "")) and f"rs_{tied[1]}" not in ids:
            yield f"Item '{tied[0]}' of type '{kind(item)}' was provided without its required 'reasoning' item: 'rs_1'."
        follower = (ids[place + 1 :] or [None])[0] or ""
        is_judged = is_opaque(item) and all(kind(each) != "novel" for each in items[place + 1 : place + 2])
        if is_judged and (own := ids[place]) and not re.search(f"{own[2:]}(_0)?$", follower):
            yield f"Item '{own}' of type 'reasoning' was provided without its required following item."


def _deepseek(request):
    has_thought = False
    for item in request["input"]:
        has_thought = is_models(item) and (has_thought or (kind(item) == "reasoning" and bool(item.get("content"))))
        if kind(item) in ANSWERS and not has_thought:
            yield "The `reasoning_text` in the thinking mode must be passed back to the API."


def _local(request):
    """llama-server with Qwen's template."""
    for place, item in enumerate(request["input"]):
        if kind(item) == "reasoning" and not item.get("content"):
            yield "item['content'] is not an array"
        if (item.get("role") == "assistant" and "type" not in item) or kind(item) in list(ANSWERS)[1:]:
            yield "Cannot determine type of 'item'"
        if item.get("role") in ("system", "developer") and (place or "instructions" in request):
            yield "System message must be at the beginning."
