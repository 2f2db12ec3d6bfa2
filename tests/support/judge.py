"""What each provider is reported to refuse, written from the reports and sharing no code with the rules."""

import json
import re

STRICT_PAIRS = {"openai", "deepseek", "kimi", "mistral", "claude", "gemini", "groq", "cerebras"}
NO_REASONING_ALONE = {"kimi", "mistral", "claude"}
ID_SHAPES = {
    "openai": r".{1,40}",
    "mistral": r"[A-Za-z0-9]{9}",
    "claude": r"[\w-]+",
    "kimi-k2": r"functions\..+:\d+",
}
MISTRAL_KEYS = {"assistant": {"tool_calls", "prefix"}, "tool": {"tool_call_id", "name"}}
THOUGHTS = ("reasoning_content", "reasoning", "reasoning_opaque")


def parts_of(message):
    content = message.get("content")
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content or []


def lost_results(before, after):
    """The numbers of results that are gone although their call is still there."""
    kept = json.dumps([m["content"] for m in after["messages"] if m["role"] == "tool"])
    return [number for number in re.findall(r"<R(\d+)>", json.dumps(before)) if f"<R{number}>" not in kept]


def says_something(message):
    return any(part["type"] != "text" or part["text"].strip() for part in parts_of(message))


def has(message, *keys):
    return any(str(message.get(key) or "").strip() for key in keys)


def is_silent(message):
    return not says_something(message) and not has(
        message, "tool_calls", "function_call", "refusal", "audio", *THOUGHTS
    )


def strict_object(text):
    def refuse(constant):
        raise ValueError(constant)

    try:
        value = json.loads(text, parse_constant=refuse)
        json.dumps(value, ensure_ascii=False).encode()
    except (TypeError, ValueError):
        return None
    return value if isinstance(value, dict) else None


def complaints(request, traits=()):
    """`traits` names the providers whose demands apply beyond those that all share."""
    traits = set(traits)
    found = [*_about_request(request, traits), *_about_pairing(request["messages"], traits)]
    for place, message in enumerate(request["messages"]):
        found += [f"{place}: {problem}" for problem in _about_message(request, place, traits)]
        for each in message.get("tool_calls") or []:
            found += [f"{place}: {problem}" for problem in _about_call(each, traits)]
    return found


def _about_request(request, traits):
    messages = request["messages"]
    try:
        json.dumps(request, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        yield "lone surrogate"
    if request.get("tools") == [] or ("tool_choice" in request and not request.get("tools")):
        yield "options without tools"
    if "copilot-claude" in traits and not request.get("tools") and any(m["role"] == "tool" for m in messages):
        yield "calls without tools"
    if messages and "no prefill" in traits and messages[-1]["role"] == "assistant" and not messages[-1].get("prefix"):
        yield "prefill"
    opener = next((m["role"] for m in messages if m["role"] not in ("system", "developer")), None)
    if messages and "gemini" in traits and opener != "user":
        yield "no opening user"


def calls_in_its_own_way(message):
    in_parts = any(part["type"] == "tool_use" or "<tool_call>" in part.get("text", "") for part in parts_of(message))
    return in_parts or "function_call" in message


def _about_pairing(messages, traits):
    waiting, seen, excused = [], set(), False
    for message in messages:
        if message["role"] == "tool":
            if message.get("tool_call_id") in waiting:
                waiting.remove(message["tool_call_id"])
            elif not excused:
                yield "result without a waiting call"
            continue
        if message["role"] == "assistant":  # a template just renders what it is given
            may_ask = says_something(message) and not any(m.get("tool_calls") for m in messages)
            excused = not traits & STRICT_PAIRS and (excused or calls_in_its_own_way(message) or may_ask)
        if waiting:
            yield "unanswered call"
        waiting = [each.get("id") for each in message.get("tool_calls") or []]
        if len(seen | set(waiting)) != len(seen) + len(waiting):
            yield "id used twice"
        seen |= set(waiting)
    if waiting:
        yield "unanswered call"


def _about_call(each, traits):
    if not each.get("id") or each.get("type") != "function" or not each["function"].get("name"):
        yield "incomplete call"
        return
    if strict_object(each["function"].get("arguments")) is None:
        yield "bad arguments"
    if any(not re.fullmatch(ID_SHAPES[trait], each["id"]) for trait in traits & set(ID_SHAPES)):
        yield "id format"
    if traits & {"openai", "mistral", "claude"} and not re.fullmatch(r"[\w-]{1,64}", each["function"]["name"]):
        yield "name format"


def _about_message(request, place, traits):
    messages = request["messages"]
    message, role = messages[place], messages[place]["role"]
    content = message.get("content")
    if "tool_calls" in message and not (isinstance(message["tool_calls"], list) and message["tool_calls"]):
        yield "tool_calls is no list of calls"
    if isinstance(content, list) and not (content and all(part.get("text") != "" for part in content)):
        yield "empty part"
    if traits & {"kimi", "claude"} and isinstance(content, list) and any(p.get("text", "").isspace() for p in content):
        yield "blank part"
    if role == "tool" and not isinstance(content, str | list):
        yield "result is not text"
    if role == "assistant":
        yield from _about_assistant(request, place, traits)
    elif role != "tool" and not says_something(message):
        signed = (p for p in range(place, len(messages)) if has(messages[p], "reasoning_opaque"))
        asked = messages[: next(signed, None)]  # the request that drew a signed reply must stay as it was
        others = [m for m in asked if m is not message and m["role"] not in ("system", "developer")]
        is_only_prompt = not others or (others[-1]["role"] == "assistant")
        if not is_only_prompt or traits & {"kimi", "claude"}:
            yield "empty message"
    if role == "developer" and traits & {"deepseek", "kimi", "mistral"}:
        yield "developer"
    if role == "tool" and traits & {"openai", "mistral"} and any(p["type"] == "image_url" for p in parts_of(message)):
        yield "image in a result"
    if "mistral" in traits:
        if set(message) - {"role", "content"} - MISTRAL_KEYS.get(role, set()):
            yield "extra key"
        if role == "system" and place:
            yield "system out of turn"


def _about_assistant(request, place, traits):
    messages = request["messages"]
    message = messages[place]
    last = place == len(messages) - 1
    marked = last and message.get("prefix")
    if is_silent(message) and not marked:
        yield "empty assistant"
    may_follow_one = has(message, "reasoning_opaque") and (marked or not last)
    if place and messages[place - 1]["role"] == "assistant" and not may_follow_one:
        yield "two assistants"
    if (
        not marked
        and not says_something(message)
        and not has(message, "tool_calls", "function_call", "refusal", "audio")
    ):
        if traits & NO_REASONING_ALONE or (last and "llama-server" in traits):
            yield "reasoning alone"
        if traits & {"deepseek", "llama-server"} and not isinstance(message.get("content"), str):
            yield "no content"
    uses_tools = request.get("tools") or any(m.get("tool_calls") for m in messages)
    if traits & {"deepseek", "kimi"} and uses_tools and not message.get("reasoning_content"):
        yield "no reasoning_content"
    if traits & {"groq", "cerebras"} and set(message) - {
        "role",
        "content",
        "name",
        "reasoning",
        "tool_calls",
        "prefix",
    }:
        yield "extra key"
    if traits & {"vllm", "ollama"} and has(message, "reasoning_content") and not has(message, "reasoning"):
        yield "reasoning under a key that is not read"
    if "signatures" in traits and message.get("tool_calls") and "extra_content" not in message["tool_calls"][0]:
        yield "no signature"
