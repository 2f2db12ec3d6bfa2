"""What providers say only when they refuse a Messages history."""

from collections.abc import Mapping

from proxy.apis.api import DeadEnd, removing_key
from proxy.rules.rule import Cure, Overrides

# About the rules that all APIs share. The others list their own.
CURES = {
    "displaced-result": [Cure("Claude", "Did not find 1 «`tool_result` block(s) at the beginning» of this message.")],
    "invalid-arguments": [Cure("Claude, vLLM", "messages.N.content.N.tool_use.«input: Input should be a valid dictionary»")],
    "missing-call-id": [Cure("Ollama", "«tool_use block missing required 'id' field»")],
    "unsupported-item": [
        Cure("Claude", "«Invalid `encrypted_content` in» `search_result` block"),
        Cure("vLLM", "«Input should be 'text', 'image', »'tool_use', 'tool_result' or 'thinking'", also={"text-document": True, "unsupported-media": True}, vague=True),
    ],
    "image-in-result": [Cure("LM Studio", "«Only text tool_result blocks are supported»", also={"text-document": True, "unsupported-media": True})],
    "foreign-reasoning": [Cure("Claude", "messages.N.content.N.«thinking.signature: Field required»", {"refuses": "plain"})],
    "refused-signature": [
        Cure("Claude", "«each thinking block must contain thinking»"),
        Cure("Claude", "The block is «bound to a different conversation»."),
        Cure("Claude", "`thinking` or `redacted_thinking` «blocks in the latest assistant message cannot be modified»."),
    ],
    "reasoning-only": [Cure("Claude", "«The final block in an assistant message cannot be `thinking`».", {"action": "drop"})],
    "missing-reasoning": [Cure("DeepSeek", "The `content[].«thinking` in the thinking mode must be passed back» to the API.", {"fill": True})],
    "empty-content": [Cure("Claude", "«cache_control cannot be set for empty text blocks»")],
    "late-system": [
        Cure("Claude", "«role 'system' is not supported on this model»", {"leading_too": True}),
        Cure("Claude", 'messages: «Unexpected role "system"». The Messages API accepts a top-level `system` parameter', {"leading_too": True}),
        Cure("DeepSeek", "«unknown variant `system`», expected `user` or `assistant`", {"leading_too": True}),
        Cure("MiniMax", "«invalid message role: system» (2013)", {"leading_too": True}),
    ],
    "missing-user": [Cure("Gateways", 'messages: «first message must use the "user" role»')],
    "role-alternation": [Cure("Gateways", 'messages: «roles must alternate between» "user" and "assistant"', {"filler": ""})],
    "unsupported-field": [
        Cure("Copilot, Bedrock, Vertex", "«KEY: Extra inputs are not permitted»", {"remove": ["KEY"]}),
        Cure("Copilot", "«cache_control may not be specified within `tool_result.content`».", {"remove": ["nested.cache_control"]}),
    ],
}  # fmt: skip

DEAD_ENDS = (
    DeadEnd(
        "binding_errors",
        r"bound to a different conversation",
        "the history was edited before a thinking block, and the request asks to be told of that. Set "
        "thinking.block_binding.prefix_mismatch_behavior to drop_block in the agent, or leave it out",
    ),
    DeadEnd("", r"not supported in the count_tokens endpoint", "the history is sound, but this path cannot count it"),
)


def for_refused_key(steps: list[str], renames: Mapping[str, str]) -> Overrides:
    """The path is like messages.3.content.0.thinking.cache_control or system.1.cache_control.ephemeral.scope."""
    *parents, key = steps
    if len(parents) < 2 or parents[0] not in ("messages", "system", "tools"):
        return {}
    if "cache_control" in parents:
        return removing_key(f"cache_control.{key}")
    if parents[0] == "messages" and "content" not in parents:
        return removing_key(key)
    return removing_key(f"{parents[-1] if parents[0] == 'messages' and not parents[-1].isdigit() else 'part'}.{key}")
