"""What providers say only when they refuse a Responses or a Messages history. This file is data."""

from proxy.repair.plan import Switches

from .cure import Cure

_LLAMA = "llama-server"
_REMOVE = {"remove": ["KEY"]}
_ANY_SYSTEM = {"leading_too": True}
_ITEM_IDS: Switches = {"refused-item-id": True}
_AS_CHAT: Switches = {"displaced-result": {"strict": True}, "standalone-output": True}
_KNOWN_ITEMS: Switches = {
    "custom-call": True,
    "additional-tools": True,
    "incomplete-item": True,
    "standalone-output": True,
}

# What else an error about this rule means in an API. A server that gives it pairs calls and outputs as chat does.
IMPLIED: dict[str, dict[str, Switches]] = {
    "responses": dict.fromkeys(("missing-result", "displaced-result", "orphan-result", "missing-call-id"), _AS_CHAT),
}

# fmt: off
RESPONSES_CURES = (
    Cure("missing-result", "OpenAI, DeepSeek", "«No tool output found for» function call X."),
    Cure("orphan-result", "OpenAI, Copilot, DeepSeek", "«No tool call found for» function call output with call_id X."),
    Cure("orphan-result", "vLLM", "«No call message found for» X"),
    Cure("standalone-output", "DeepSeek", "input: «missing field `call_id`»"),
    Cure("standalone-output", "Azure", "Missing required parameter: 'input[N«].call_id'»."),
    Cure("standalone-output", "Kimi", "«tool_call_id  is not found»"),
    Cure("missing-call-id", "OpenAI", "Invalid 'input[N].«call_id': empty string»."),
    Cure("call-id-format", "OpenAI", "Invalid 'input[N].«call_id': string too long». Expected a string with maximum length 64", {"format": "max-length", "max_length": 64}),
    Cure("invalid-arguments", "Ollama", "«failed to parse function call arguments»"),
    Cure("oversized-arguments", "OpenAI", "Invalid 'input[N].«arguments': string too long». Expected a string with maximum length 1048576"),
    Cure("oversized-arguments", "OpenAI", "«Invalid property name in 'input[N].arguments'»"),
    Cure("malformed-call", "OpenAI", "Invalid 'input[N«].name': empty string»."),
    Cure("malformed-call", "OpenAI, Copilot", "«Missing namespace for function_call» 'X'."),
    Cure("tool-name-format", "OpenAI", "Invalid 'input[N«].name': string does not match pattern»."),
    Cure("result-content", "Ollama", "«output must be a string or array»"),

    Cure("unbound-item", "OpenAI", "Item 'rs_X' of type 'reasoning' was «provided without its required following item».", also={"reasoning-only": {"action": "drop"}, **_ITEM_IDS}),
    Cure("unbound-item", "OpenAI", "Item 'fc_X' of type 'function_call' was «provided without its required 'reasoning' item»: 'rs_X'.", also=_ITEM_IDS),
    Cure("hollow-reasoning", "OpenAI, Azure", "Item with id 'rs_X' not found. «Items are not persisted when» `store` is set to false.", also=_ITEM_IDS),
    Cure("refused-signature", "OpenAI, Azure", "The encrypted content X «could not be verified». (invalid_encrypted_content)"),
    Cure("refused-signature", "OpenAI", "«Encrypted content item_id did not match» the target item id."),
    Cure("refused-signature", "xAI", "«Could not decode the compaction blob»."),
    Cure("refused-signature", "xAI", "«Could not decrypt the provided encrypted_content»"),
    Cure("foreign-reasoning", "OpenAI", "Invalid 'input[N].«content': array too long. Expected an array with maximum length 0»", {"refuses": "plain"}),
    Cure("foreign-reasoning", _LLAMA, "«item['content'] is» not an array", {"refuses": "opaque"}),
    Cure("foreign-reasoning", "vLLM", "«Encrypted content is not supported.»", {"refuses": "encrypted"}),
    Cure("missing-reasoning", "DeepSeek", "The «`reasoning_text` in the thinking mode must be passed back» to the API.", {"fill": True}),
    Cure("item-id-format", "OpenAI", "Invalid 'input[N].id': 'X'. «Expected an ID that begins with» 'rs'.", also=_ITEM_IDS),
    Cure("item-id-format", "OpenAI", "Invalid '«input[N].id': string too long»."),
    Cure("duplicate-item-id", "OpenAI", "«Duplicate item found with id» X. Remove duplicate items from your input and try again.", also=_ITEM_IDS),
    Cure("refused-item-id", "Copilot", "401 «input item ID does not belong to this connection»"),
    Cure("refused-item-id", "OpenAI", "404 «Item with id 'KEY' not found»."),
    Cure("refused-item-id", "Azure", "The requested «item was created under a different» Azure OpenAI resource."),

    Cure("part-type", "OpenAI", "Invalid value: 'input_text'. «Supported values are: 'output_text' and 'refusal'»."),
    Cure("part-type", "Ollama", "«unknown content type:» text", {"refusal": True}, vague=True),
    Cure("part-type", _LLAMA, "«unsupported content[].type»", {"refusal": True}, vague=True),
    Cure("unsupported-field", "OpenAI", "«Unknown parameter: 'KEY'».", _REMOVE),
    Cure("incomplete-item", "xAI", "422 data did not match any variant of «untagged enum ModelInput»", {"drop_null": True}, vague=True),
    Cure("incomplete-item", "OpenRouter", "«Invalid Responses API request»", {"drop_null": True}, vague=True),
    Cure("unsupported-item", _LLAMA, "«Cannot determine type of 'item'»", also=_KNOWN_ITEMS),
    Cure("unsupported-item", "Ollama", "«unknown input item type»", also=_KNOWN_ITEMS),
    Cure("unsupported-item", "vLLM", "«Unsupported input item type»", also=_KNOWN_ITEMS),

    Cure("image-in-result", _LLAMA, "«Output of tool call should be 'Input text'»", also={"unsupported-media": True}),
    Cure("unsupported-media", _LLAMA, "«'input_file' is not supported» by llamacpp at this moment"),
    Cure("unsupported-media", _LLAMA, "«'type' must be one of '»input_text', 'input_image', or 'input_file'"),
    Cure("unsupported-media", "OpenAI", "The image data you provided «does not represent a valid image»."),
)

MESSAGES_CURES = (
    Cure("displaced-result", "Claude", "Did not find 1 «`tool_result` block(s) at the beginning» of this message."),
    Cure("invalid-arguments", "Claude, vLLM", "messages.N.content.N.tool_use.«input: Input should be a valid dictionary»"),
    Cure("missing-call-id", "Ollama", "«tool_use block missing required 'id' field»"),
    Cure("media-in-error", "Claude", "«all content must be type `text` if» `is_error` is true"),
    Cure("broken-server-call", "Claude", "`web_search` tool use with id X «was found without a corresponding» `web_search_tool_result` block"),
    Cure("broken-server-call", "Claude", "messages.N.content.N.«server_tool_use.id: String should match pattern» '^srvtoolu_[a-zA-Z0-9_]+$'", {"foreign": True}),
    Cure("unsupported-item", "Claude", "«Invalid `encrypted_content` in» `search_result` block"),
    Cure("unsupported-item", "vLLM", "«Input should be 'text', 'image', »'tool_use', 'tool_result' or 'thinking'", also={"text-document": True}, vague=True),
    Cure("image-in-result", "LM Studio", "«Only text tool_result blocks are supported»", also={"text-document": True, "unsupported-media": True}),
    Cure("missing-tool", "Claude", "Tool reference 'X' «not found in available tools»"),

    Cure("foreign-reasoning", "Claude", "messages.N.content.N.«thinking.signature: Field required»", {"refuses": "plain"}),
    Cure("refused-signature", "Claude", "«each thinking block must contain thinking»"),
    Cure("refused-signature", "Claude", "The block is «bound to a different conversation»."),
    Cure("refused-signature", "Claude", "`thinking` or `redacted_thinking` «blocks in the latest assistant message cannot be modified»."),
    Cure("thinking-mid-turn", "Claude", "When `thinking` is enabled, «a final `assistant` message must start with a thinking block»"),
    Cure("reasoning-only", "Claude", "«The final block in an assistant message cannot be `thinking`».", {"action": "drop"}),
    Cure("missing-reasoning", "DeepSeek", "The `content[].«thinking` in the thinking mode must be passed back» to the API.", {"fill": True}),

    Cure("empty-content", "Claude", "«cache_control cannot be set for empty text blocks»"),
    Cure("late-system", "Claude", "«role 'system' is not supported on this model»", _ANY_SYSTEM),
    Cure("late-system", "Claude", 'messages: «Unexpected role "system"». The Messages API accepts a top-level `system` parameter', _ANY_SYSTEM),
    Cure("late-system", "DeepSeek", "«unknown variant `system`», expected `user` or `assistant`", _ANY_SYSTEM),
    Cure("late-system", "MiniMax", "«invalid message role: system» (2013)", _ANY_SYSTEM),
    Cure("misplaced-system", "Claude", "«role 'system' must» follow a 'user' message", _ANY_SYSTEM),
    Cure("missing-user", "Gateways", 'messages: «first message must use the "user" role»'),
    Cure("role-alternation", "Gateways", 'messages: «roles must alternate between» "user" and "assistant"', {"filler": ""}),
    Cure("cache-markers", "Claude", "«A maximum of N blocks with cache_control» may be provided."),
    Cure("cache-markers", "Claude", "a ttl='1h' «cache_control block must not come after» a ttl='5m' cache_control block"),
    Cure("unsupported-field", "Copilot, Bedrock, Vertex", "«KEY: Extra inputs are not permitted»", _REMOVE),
    Cure("unsupported-field", "Copilot", "«cache_control may not be specified within `tool_result.content`».", {"remove": ["nested.cache_control"]}),
)
# fmt: on
