"""What providers are reported to refuse in a Messages request, in their words. It imports nothing from the product."""

import base64
import hashlib
import json
import re
from itertools import groupby, takewhile

from tests.support.items import blocks_of

_SERVER_BLOCKS = ("server_tool_use", "web_search_tool_result")
_THINKING = ("thinking", "redacted_thinking")


def joined(request):
    """Roles and blocks as Claude reads them: neighbours of one role as one, without messages that only set options."""
    spoken = [m for m in request["messages"] if m["content"] or "output_config" not in m]
    return [(role, [b for m in run for b in blocks_of(m)]) for role, run in groupby(spoken, lambda m: m["role"])]


def complaints(request, traits=()):
    """Traits: `claude`, `no prefill`, `bound`, `deepseek` and `local`."""
    turns = joined(request)
    found = [*_pairs(request, turns), *_blocks(request)]
    if re.search(r"[\ud800-\udfff]", json.dumps(request, ensure_ascii=False)):
        found.append("no low surrogate in string")
    if not turns:
        found.append("messages: at least one message is required")
    checks = {"claude": _claude, "no prefill": _no_prefill, "bound": _bound, "deepseek": _deepseek, "local": _local}
    return found + [each for trait in traits if turns for each in checks[trait](request, turns)]


def _pairs(request, turns):
    seen, running, asked = set(), set(), []
    for role, blocks in [*turns, ("end", [])]:
        results = [b.get("tool_use_id") for b in blocks if b["type"] == "tool_result"]
        first = [b.get("tool_use_id") for b in takewhile(lambda b: b["type"] == "tool_result", blocks)]
        if asked and (role != "user" or set(asked) - set(results)):
            yield "`tool_use` ids were found without `tool_result` blocks immediately after"
        elif set(asked) - set(first):
            yield "Did not find 1 `tool_result` block(s) at the beginning of this message."
        for call_id in results:
            if call_id not in (*asked, *running) and not (request.get("thread") and call_id not in seen):
                yield "unexpected `tool_use_id` found in `tool_result` blocks"
            elif results.count(call_id) > 1 and call_id not in running:
                yield "each tool_use must have a single result."
            running |= {b["tool_use_id"] for b in blocks if b.get("status") == "running"}
        asked = [b.get("id") for b in blocks if b["type"] == "tool_use"]
        if not all(asked):
            yield "tool_use block missing required 'id' field"
        if len(seen | set(asked)) < len(seen) + len(asked):
            yield "`tool_use` ids must be unique"
        seen |= set(asked)


def _server_pairs(turns):
    pending = set()
    for role, block in ((role, block) for role, blocks in turns for block in blocks):
        if block["type"] == "server_tool_use":
            pending.add(block["id"])
        elif block["type"] == "web_search_tool_result":
            if block["tool_use_id"] not in pending:
                yield "unexpected `tool_use_id` found in `web_search_tool_result` blocks"
            pending.discard(block["tool_use_id"])
        elif role == "user" and block["type"] != "tool_result" and pending:
            yield "`web_search` tool use was found without a corresponding `web_search_tool_result` block"


def _every_block(request):
    for block in (block for message in request["messages"] for block in blocks_of(message)):
        inner = block.get("content") if block["type"] == "tool_result" else None
        yield from (each for each in inner if isinstance(each, dict)) if isinstance(inner, list) else ()
        yield block


def _blocks(request):
    for message in request["messages"]:
        if message["role"] == "assistant" and not any(b.get("text", "x").strip() for b in blocks_of(message)):
            yield "all messages must have non-empty content"
        elif len(blocks_of(message)) > 1 and not all(b.get("text", "x") for b in blocks_of(message)):
            yield "text content blocks must be non-empty: cache_control cannot be set for empty text blocks"
    for block in _every_block(request):
        kind, content = block.get("type"), block.get("content", "")
        if kind == "tool_use" and not (isinstance(block.get("input"), dict) and block.get("name")):
            yield "tool_use.input: Input should be a valid dictionary"
        elif kind == "tool_result":
            if not isinstance(content, str | list) or any(not isinstance(each, dict | str) for each in content):
                yield "tool_result.content: Input should be a valid list"
            elif block.get("is_error") and not content:
                yield "content cannot be empty if `is_error` is true"
        elif kind == "image" and block["source"]["media_type"][6:].upper().encode() not in _bytes_of(block):
            yield "Image does not match the provided media type"


def _bytes_of(image):
    return base64.b64decode(image["source"]["data"])


def _system(turns):
    roles = [role for role, _ in turns]
    for place in range(1, len(roles)):
        behind_server_tool = any(b["type"] in _SERVER_BLOCKS for b in turns[place - 1][1][-1:])
        if roles[place] == "system" and roles[place - 1] != "user" and not behind_server_tool:
            yield "role 'system' must follow a 'user' message"
        elif roles[place] == "system" and roles[place + 1 : place + 2] == ["user"]:
            yield "role 'system' must precede an 'assistant' message or end the array"


def _markers(request):
    system = request.get("system")
    holders = [*request.get("tools", ()), *(system if isinstance(system, list) else ()), *_every_block(request)]
    lives = [each["cache_control"].get("ttl", "5m") for each in holders if "cache_control" in each]
    if len(lives) > 4:
        yield f"A maximum of 4 blocks with cache_control may be provided. Found {len(lives)}."
    if lives != sorted(lives):
        yield "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block"


def _claude(request, turns):
    yield from (*_server_pairs(turns), *_system(turns), *_markers(request))
    declared = {tool["name"] for tool in request.get("tools", ())}
    for block in _every_block(request):
        content = block.get("content")
        if block.get("is_error") and isinstance(content, list) and any(b["type"] != "text" for b in content):
            yield "all content must be type `text` if `is_error` is true"
        elif block.get("type") == "tool_reference" and block["tool_name"] not in declared and not request.get("thread"):
            yield f"Tool reference '{block['tool_name']}' not found in available tools"
        elif block.get("text", "").isspace():
            yield "text content blocks must contain non-whitespace text"
    for message in request["messages"]:
        if not any(b.get("text", "x").strip() for b in blocks_of(message)) and "output_config" not in message:
            yield "all messages must have non-empty content"
    for block in _every_block(request):
        if block.get("type") == "tool_use" and not re.fullmatch(r"[a-zA-Z0-9_-]+", block.get("id") or ""):
            yield "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
        elif block.get("type") == "server_tool_use" and not block["id"].startswith("srvtoolu_"):
            yield "server_tool_use.id: String should match pattern '^srvtoolu_[a-zA-Z0-9_]+$'"
        elif block.get("type") == "thinking" and not block.get("signature"):
            yield "Invalid `signature` in `thinking` block"
    role, blocks = turns[-1]
    if role == "assistant" and blocks and blocks[-1]["type"] in _THINKING:
        yield "The final block in an assistant message cannot be `thinking`."
    elif role == "assistant" and blocks and blocks[-1].get("text", "")[-1:].isspace():
        yield "final assistant content cannot end with trailing whitespace"
    is_tool_turn = role == "user" and len(turns) > 1 and any(b["type"] == "tool_result" for b in blocks)
    if is_tool_turn and request.get("thinking", {}).get("type") == "enabled":
        start = len(turns) - 2
        while start > 1 and any(b["type"] == "tool_result" for b in turns[start - 1][1]):
            start -= 2
        if turns[start][1][0]["type"] not in _THINKING:
            yield "When `thinking` is enabled, a final `assistant` message must start with a thinking block"


def _no_prefill(_, turns):
    role, blocks = turns[-1]
    calls, results = (
        [b for b in blocks if b["type"] == kind] for kind in ("server_tool_use", "web_search_tool_result")
    )
    if role == "assistant" and blocks and blocks[-1]["type"] == "text" and len(calls) <= len(results):
        yield "This model does not support assistant message prefill."


def _deepseek(_, turns):
    for _, blocks in turns:
        if any(b["type"] == "tool_use" for b in blocks) and not any(b.get("thinking") for b in blocks):
            yield "The `content[].thinking` in the thinking mode must be passed back to the API."


def _local(request, _):
    """llama-server with Qwen's template."""
    roles = [m["role"] for m in request["messages"] if m["content"] != []]
    if "system" in roles[0 if "system" in request else 1 :]:
        yield "System message must be at the beginning."
    if roles[-2:] == ["assistant"] * 2:
        yield "Cannot have 2 or more assistant messages at the end of the list."


def _read_in_order(request):
    """Each block with its role, without what the provider does not count as an edit."""
    for role, blocks in joined(request):
        for block in blocks:
            if block.get("text", "x").strip():
                yield role, _unmarked(block)


def _unmarked(block):
    plain = {key: value.strip() if key == "text" else value for key, value in block.items() if key != "cache_control"}
    if block.get("type") == "tool_result" and isinstance(block.get("content"), str | list):
        plain["content"] = [_unmarked(each) for each in blocks_of(block)]
    return plain


def _signature(request, before, account):
    """It covers the prompt, the tools and all earlier blocks, and names the thinking block before it."""
    said = [(role, block) for role, block in before if block["type"] not in _THINKING]
    tools = sorted(json.dumps(_unmarked(tool), sort_keys=True) for tool in request.get("tools", ()))
    prompt = [_unmarked(block) for block in blocks_of({"content": request.get("system")})]
    digest = hashlib.sha256(json.dumps([prompt, tools, said], sort_keys=True).encode()).hexdigest()[:16]
    earlier = [block.get("signature", "::").split(":")[1:2] for _, block in before if block["type"] in _THINKING]
    return f"{account}:{digest}:{''.join(earlier[-1]) if earlier else ''}"


def sign(request, account="ours"):
    """The signature for thinking that opens the reply to this request."""
    return _signature(request, list(_read_in_order(request)), account)


def _bound(request, _):
    read = list(_read_in_order(request))
    for place, (_, block) in enumerate(read):
        if block["type"] in _THINKING:
            given, right = block.get("signature", ""), _signature(request, read[:place], "ours")
            if not given.startswith("ours:"):
                yield "Invalid `signature` in `thinking` block"
            elif not given.startswith(right) or (given != right and not right.endswith(":")):
                yield "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
