"""What providers say when they refuse a history. This file is data.

These were reported for chat. They hold in every API that has the rule, because servers and gateways translate.
"""

from proxy.repair.plan import Switches

from .cure import Cure

_LLAMA = "llama-server"
_NO_PREFILL = {"refuses_prefill": True}
_FILL = {"fill": "Continue.", "whitespace": True}
_REMOVE = {"remove": ["KEY"]}
_DROP_REASONING: Switches = {"reasoning-only": {"action": "drop"}}
_KEEP_REASONING: Switches = {"reasoning-only": {"action": "keep"}}
_NULL_BESIDE_CALLS: Switches = {"call-content": {"value": None}}
_LET_REASONING_STAY: Switches = {"unsupported-field": False}
_ALWAYS = {"always": True, "fill": True}
_FOREIGN_CALL: Switches = {"foreign-call": True}
_STRICT_ROLES: Switches = {"late-system": True, "missing-user": True}

# fmt: off
CURES = (
    Cure("invalid-unicode", "DeepSeek", "messages[N].content: «unexpected end of hex escape»"),
    Cure("invalid-unicode", "DeepSeek, Cerebras", "Invalid JSON: «lone leading surrogate» in hex escape"),
    Cure("invalid-unicode", "Claude", "The request body is not valid JSON: «no low surrogate in string»"),
    Cure("invalid-unicode", _LLAMA, "[json.exception.parse_error.101] ... «invalid string: surrogate»"),

    Cure("empty-tool-calls", "DeepSeek", "Invalid 'messages[N].«tool_calls': empty array». Expected an array with minimum length 1, but got an empty array instead."),
    Cure("empty-arguments", "Ollama", "«invalid tool call arguments»"),
    Cure("misencoded-arguments", "OpenAI", "Invalid type for 'messages[N].tool_calls[0].function.«arguments': expected a string», but got an object instead."),
    Cure("misencoded-arguments", "Qwen templates", "«Can only get item pairs from a mapping»."),
    Cure("misencoded-arguments", "vLLM", "«Extra data: line» 1 column N"),
    Cure("invalid-arguments", "Copilot", "«Invalid JSON format in tool call arguments» (invalid_tool_call_format)"),
    Cure("invalid-arguments", _LLAMA, "«Failed to parse tool call arguments as JSON»"),
    Cure("invalid-arguments", "DashScope", 'The «"function.arguments" parameter of the code model must be in JSON» format.'),
    Cure("invalid-arguments", "MiniMax", "invalid params, «invalid function arguments json string», tool_call_id: X (2013)"),
    Cure("invalid-arguments", "vLLM", "«Unterminated string starting at»: line 1 column N"),
    Cure("invalid-arguments", "Gateways", "«arguments must be a valid JSON object» string"),

    Cure("malformed-call", "OpenAI", "Missing required parameter: 'messages[N].«tool_calls[N].type'»"),
    Cure("malformed-call", "OpenAI", "Invalid 'messages[N].tool_calls[0].«function.name': empty string». Expected a string with minimum length 1"),
    Cure("malformed-call", _LLAMA, "«Failed to parse messages»: Missing tool call type", vague=True),
    Cure("missing-call-id", "DeepSeek", "messages[N]: «missing field `tool_call_id`»"),
    Cure("missing-call-id", "DeepSeek", "messages[N]: «missing field `id`»"),
    Cure("missing-call-id", "Mistral", "«Tool call id has to be defined» in serving mode."),
    Cure("duplicate-call-id", "DeepSeek", "«Duplicate value for 'tool_call_id'»"),
    Cure("duplicate-call-id", "Claude", "«`tool_use` ids must be unique»"),
    Cure("duplicate-call-id", "Mistral", "«Duplicate tool call id» X in assistant message"),

    Cure("call-id-format", "OpenAI, Copilot", "Invalid 'messages[N].tool_calls[0].«id': string too long. Expected a string with maximum length N», but got a string with length 46 instead.", {"max_length": "N"}),
    Cure("call-id-format", "Claude", "messages.N.content.0.tool_use.«id: String should match pattern» '^[a-zA-Z0-9_-]+$'", {"format": "word"}),
    Cure("call-id-format", "Mistral", "Tool call id was X but «must be a-z, A-Z, 0-9, with a length of 9».", {"format": "nine"}),
    Cure("call-id-format", _LLAMA, "«Tool call IDs should be alphanumeric strings with length 9»!", {"format": "nine"}),
    Cure("tool-name-format", "Bedrock", "«Member must satisfy regular expression pattern: [a-zA-Z0-9_-]+»", also={"call-id-format": True}),
    Cure("tool-name-format", "Mistral", "Function name was X but «must be a-z, A-Z, 0-9, or contain underscores and dashes», with a maximum length of 64."),

    Cure("missing-result", "OpenAI, Kimi, Copilot, DeepSeek", "An assistant message with «'tool_calls' must be followed by tool messages» responding to each 'tool_call_id'."),
    Cure("missing-result", "Claude", "«`tool_use` ids were found without `tool_result`» blocks immediately after"),
    Cure("missing-result", "Gemini", "Please ensure that the «number of function response parts is equal» to the number of function call parts of the function call turn."),
    Cure("missing-result", "Mistral", "«Not the same number of function calls and responses»"),
    Cure("missing-result", _LLAMA, "«Cannot continue an assistant message that contains tool calls»."),
    Cure("displaced-result", "MiniMax", "«tool call result does not follow tool call» (2013)"),
    Cure("displaced-result", "DeepSeek", "«insufficient tool messages following tool_calls» message"),
    Cure("orphan-result", "DeepSeek", "Messages with «role 'tool' must be a response to a» preceding message with 'tool_calls'", also=_FOREIGN_CALL),
    Cure("orphan-result", "Claude", "«unexpected `tool_use_id` found» in `tool_result` blocks", also=_FOREIGN_CALL),
    Cure("orphan-result", "MiniMax", "«tool result's tool id»(X) not found (2013)", also=_FOREIGN_CALL),
    Cure("orphan-result", "Mistral", "«Unexpected role 'tool' after» role 'user'", also=_FOREIGN_CALL),
    Cure("orphan-result", "Mistral", "«Unexpected tool call id» X in tool results", also=_FOREIGN_CALL),
    Cure("orphan-result", "Gemini", "«function_response.name: Name cannot be empty».", also=_FOREIGN_CALL),
    Cure("orphan-result", _LLAMA, "«Message has tool role, but there was no previous assistant» message with a tool call!", also=_FOREIGN_CALL),
    Cure("duplicate-result", "Claude", "«each tool_use must have a single result». Found multiple tool_result blocks with id: X"),

    Cure("empty-assistant", "Kimi", "Invalid request: the message at position N with «role 'assistant' must not be empty»", {"keep_unknown": False}, _DROP_REASONING),
    Cure("empty-assistant", "Mistral", "«Assistant message must have either content or tool_calls», but not none.", {"keep_unknown": False}, _DROP_REASONING),
    Cure("empty-assistant", "Claude", "«all messages must have non-empty content» except for the optional final assistant message", {"keep_unknown": False}, {**_DROP_REASONING, "empty-content": _FILL}),
    Cure("empty-assistant", "xAI", "An empty message was provided. «Every message needs at least one non-empty content» element.", {"keep_unknown": False}, {**_DROP_REASONING, "empty-content": _FILL}),
    Cure("empty-assistant", "xAI", "Invalid request content: «Each message must have at least one content element».", also=_DROP_REASONING),
    Cure("reasoning-only", "DeepSeek", "Invalid assistant message: «content or tool_calls must be set»", {"action": "keep"}, {"empty-assistant": {"keep_unknown": False}}),
    Cure("reasoning-only", _LLAMA, "«Assistant message must contain either 'content' or 'tool_calls'»!", {"action": "drop-last"}, {"empty-assistant": {"keep_unknown": False}}),
    Cure("call-content", "OpenAI", "Invalid value for «'content': expected a string, got null».", {"value": ""}, _KEEP_REASONING),
    Cure("call-content", "Ollama", "«invalid message content type: <nil>»", {"value": ""}, _KEEP_REASONING),
    Cure("empty-content", "Kimi, GLM", "«text content is empty»", _FILL, _NULL_BESIDE_CALLS),
    Cure("empty-content", "Claude", "messages: «text content blocks must be non-empty»", _FILL, {**_NULL_BESIDE_CALLS, "result-content": {"fill_blank": True}}),
    Cure("empty-content", "Claude", "messages: «text content blocks must contain non-whitespace text»", _FILL, {"result-content": {"fill_blank": True}}),
    Cure("empty-content", "Kimi", "the message at position N with «role 'user' must not be empty»", _FILL),
    Cure("empty-content", _LLAMA, "«All non-assistant messages must contain 'content'»"),
    Cure("result-content", "Claude", "«content cannot be empty if» is_error is true", {"fill_blank": True}),
    Cure("result-content", "OpenAI", "Missing required parameter: 'messages[N].«content[N].type'»"),
    Cure("result-content", _LLAMA, "«Expected 'content' to be a string or an array»"),
    Cure("image-in-result", "OpenAI", "«Image URLs are only allowed for messages with role 'user'», but this message with role 'tool' contains an image URL."),

    Cure("missing-reasoning", "DeepSeek", "The «`reasoning_content` in the thinking mode must be passed back» to the API.", _ALWAYS, _LET_REASONING_STAY),
    Cure("missing-reasoning", "DeepSeek", "«Missing `reasoning_content` field» in the assistant message at message index N.", _ALWAYS, _LET_REASONING_STAY),
    Cure("missing-reasoning", "Kimi", "thinking is enabled but «reasoning_content is missing» in assistant tool call message at index N", _ALWAYS, _LET_REASONING_STAY),
    Cure("missing-reasoning", "Kimi", "preserved thinking (thinking.keep=all) «requires reasoning_content on every assistant» message", _ALWAYS, _LET_REASONING_STAY),
    Cure("missing-signature", "Gemini", "Function call is «missing a thought_signature» in functionCall parts."),
    Cure("missing-signature", "Gemini", "Function call `X` in the `N.` content block is «missing a `thought_signature`»."),
    Cure("unsupported-field", "Groq, Cerebras", "«property 'KEY' is unsupported»", {**_REMOVE, "rename": {"reasoning_content": "reasoning"}}),
    Cure("unsupported-field", "Mistral, Fireworks", "«Extra inputs are not permitted, field: 'KEY'»", _REMOVE),
    Cure("unsupported-field", "OpenCode Go", '«KEY: "name" is not supported» by this endpoint', {"remove": ["tool.name"]}),
    Cure("unsupported-field", "Groq", "messages[N].reasoning: «reasoning is not supported with this model»", {"remove": ["reasoning"]}),
    Cure("unsupported-field", "xAI", "«Only messages of role 'user' can have a name».", {"remove": ["system.name", "developer.name", "assistant.name", "tool.name"]}),
    Cure("unsupported-field", "Mistral", "«Assistant message with prefix True must be last» message"),

    Cure("trailing-assistant", "Claude", "This model «does not support assistant message prefill». The conversation must end with a user message.", _NO_PREFILL),
    Cure("trailing-assistant", _LLAMA, "«Assistant response prefill is incompatible» with enable_thinking.", _NO_PREFILL),
    Cure("trailing-assistant", "Mistral", "«Expected last role User or Tool» (or Assistant with prefix True) for serving but got assistant", _NO_PREFILL),
    Cure("trailing-assistant", "Gemini", "«Requests ending with a model turn» are not supported.", _NO_PREFILL),
    Cure("trailing-assistant", "DeepSeek", "The last message of deepseek-reasoner «must be a user message, or an assistant message with prefix» mode on", _NO_PREFILL),
    Cure("trailing-assistant", "DeepSeek", "«Function call should not be used with prefix»", _NO_PREFILL, {"unsupported-field": True}),
    Cure("trailing-assistant", "Claude", "«final assistant content cannot end with trailing whitespace»", {"trim": True}),
    Cure("consecutive-assistant", _LLAMA, "«Cannot have 2 or more assistant messages at the end» of the list."),
    Cure("role-alternation", "llama-server, vLLM", "After the optional system message, «conversation roles must alternate» user and assistant roles", {"filler": "OK."}, _STRICT_ROLES),
    Cure("role-alternation", "DeepSeek", "deepseek-reasoner «does not support successive user or assistant» messages", {"filler": ""}),
    Cure("role-alternation", "Mistral", "«Unexpected role 'user' after role 'tool'»", {"filler": "OK."}),
    Cure("late-system", "Qwen templates", "«System message must be at the beginning»."),
    Cure("late-system", _LLAMA, "Only user, assistant and tool «roles are supported, got system»."),
    Cure("late-system", "MiniMax", "invalid params, chat content has «invalid message role: system» (2013)"),
    Cure("late-system", "Mistral", "«Unexpected role 'system' after» role 'assistant'"),
    Cure("developer-role", "DeepSeek", "«unknown variant `developer`», expected one of `system`, `user`, `assistant`, `tool`"),
    Cure("developer-role", "DashScope", "«developer is not one of» ['system', 'assistant', 'user', 'tool', 'function']"),
    Cure("developer-role", "OpenAI", "'messages[N].«role' does not support 'developer'» with this model."),
    Cure("developer-role", "vLLM", "«Unexpected message role»."),
    Cure("missing-user", "Gemini", "Please ensure that «function call turn comes immediately after a user turn» or after a function response turn."),
    Cure("missing-user", "GLM", "«The messages parameter is illegal». Please check the documentation.", vague=True),
    Cure("missing-user", "Qwen templates", "«No user query found in messages»."),
    Cure("parallel-calls", _LLAMA, "This model «only supports single tool-calls at once»!"),

    Cure("empty-tools", "DeepSeek", "«Invalid 'tools': empty array». Expected an array with minimum length 1"),
    Cure("empty-tools", "vLLM", "«`tools` must not be an empty array». Either provide at least one tool or omit the field entirely."),
    Cure("empty-tools", "Copilot", "«tools are required when tool choice is specified»"),
    Cure("history-without-tools", "Bedrock", "The «toolConfig field must be defined» when using toolUse and toolResult content blocks."),

    Cure("incomplete-schema", "OpenAI, Copilot", "Invalid schema for function 'X': In context=(), «object schema missing properties»."),
    Cure("incomplete-schema", "OpenAI, Copilot", "Invalid schema for function 'X': In context=('properties', 'X'), «array schema missing items»."),
    Cure("incomplete-schema", "DeepSeek", "Invalid schema for function 'X': «schema must be a JSON Schema of 'type»: \"object\"', got 'type: null'."),
    Cure("incomplete-schema", _LLAMA, "«Failed to parse tools»: [json.exception.type_error.302] type must be string, but is null", vague=True),
    Cure("unsupported-schema", _LLAMA, "«JSON schema conversion failed»: Pattern must start with '^' and end with '$'"),
    Cure("unsupported-schema", "Kimi", "tools.function.parameters is «not a valid moonshot flavored json schema», details: <At path 'X': conflicting keywords found after $ref expansion: description>", also={"incomplete-schema": True}),

    Cure("unsupported-media", _LLAMA, "«image input is not supported» - hint: if this is unexpected, you may need to provide the mmproj"),
    Cure("unsupported-media", _LLAMA, "«audio input is not supported» - hint: if this is unexpected, you may need to provide the mmproj"),
    Cure("unsupported-media", _LLAMA, "«unsupported content[].type»", also={"thinking-part": True, "foreign-call": True}, vague=True),
    Cure("unsupported-media", "DeepSeek", "messages[N]: «unknown variant `image_url`», expected `text`"),
    Cure("unsupported-media", "Ollama", "this model is «missing data required for image input»"),
    Cure("unsupported-media", "OpenRouter", "«No endpoints found that support image input»"),
    Cure("unsupported-media", "Claude", "At least one of the «image dimensions exceed max allowed size» for many-image requests: 2000 pixels"),
    Cure("unsupported-media", "Claude", "«image exceeds N MB maximum»"),
    Cure("unsupported-media", "Claude", "«Could not process image»", also={"media-type": True}),
    Cure("unsupported-media", "Claude", "«too many images and documents»"),
    Cure("unsupported-media", "DeepSeek", "«You have uploaded an unsupported image». Please make sure your image is valid", also={"image-in-result": True, "media-type": True}),
    Cure("unsupported-media", "Copilot", "413 «Request Entity Too Large»"),
    Cure("unsupported-media", "DeepSeek", "messages[N]: «unknown variant `input_audio`», expected `text`"),
    Cure("unsupported-media", "OpenAI", "This model «does not support image_url content»."),
    Cure("unsupported-media", "OpenAI", "«Content blocks are expected to be either text or image_url» type."),
    Cure("unsupported-media", "OpenAI", "«Expected a base64-encoded data URL» with an image MIME type", also={"media-type": True}),
    Cure("unsupported-media", "OpenAI", "«Invalid base64 image_url»."),
    Cure("unsupported-media", "OpenAI", "«You uploaded an unsupported image».", also={"media-type": True}),
    Cure("unsupported-media", "OpenAI", "The «file type you uploaded is not supported»."),
    Cure("unsupported-media", "Azure", "«Invalid image (base64) data»."),
    Cure("unsupported-media", "Mistral", "Image «input is not enabled for this model»"),
    Cure("unsupported-media", "Bedrock", "Model «does not support image modality»"),
    Cure("unsupported-media", "Baseten", "This model «does not support multimodal» (image/video/audio) inputs."),
    Cure("unsupported-media", "Baseten", "«image_url is not supported»"),
    Cure("unsupported-media", "vLLM", "X «is not a multimodal model»"),
    Cure("unsupported-media", "Hugging Face", "«model features vision not support»"),
    Cure("unsupported-media", "Ollama", "«invalid image input»"),
    Cure("media-type", "Claude", "«Image does not match the provided media type» image/jpeg"),
    Cure("media-type", "Claude", "«The image was specified using the» image/jpeg media type"),

    Cure("text-parts", "DeepSeek", "messages[N]: «invalid type: sequence, expected a string»", vague=True),
    Cure("thinking-part", "DeepSeek", "messages[N]: «unknown variant `thinking`», expected `text`"),
    Cure("text-and-reasoning", "gpt-oss templates", "«Cannot pass both content and thinking» in an assistant message with tool calls!"),
    Cure("special-token", _LLAMA, "«Failed to tokenize prompt»", vague=True),
    Cure("channel-tags", "gpt-oss templates", "You have passed a message containing «<|channel|> tags in the» content field.", vague=True),

    Cure("hollow-reasoning", "Vercel", "Invalid input: expected string, received undefined; messages.N.«reasoning_details.N.data»"),
    Cure("refused-signature", "Gemini", "«Corrupted thought signature»."),
    Cure("refused-signature", "Claude", "«Invalid `signature` in `thinking` block»"),
    Cure("refused-signature", "Claude", "«Invalid `data` in `redacted_thinking` block»"),
)
# fmt: on
