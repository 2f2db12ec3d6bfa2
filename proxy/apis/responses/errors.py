"""What providers say only when they refuse a Responses history."""

from collections.abc import Mapping

from proxy.apis.api import DeadEnd, removing_key
from proxy.rules.rule import Cure, Overrides

_AS_CHAT: Overrides = {"displaced-result": {"strict": True}, "standalone-output": True}
_KNOWN_ITEMS: Overrides = {
    "custom-call": True,
    "additional-tools": True,
    "incomplete-item": True,
    "standalone-output": True,
}

_UNKNOWN_ITEM = r"Cannot determine type of .?item|(unknown|unsupported) input (item )?type|item missing required .type"
_COMPACTION = (
    "the history holds a compaction item that only the provider and account which made it can read, and it is the only "
    "copy of the early turns. Go back to that provider, or start a new conversation from a summary in plain text"
)
_REFERENCE = (
    "the history refers to stored items (item_reference) that this server does not have. Set store: false in the agent "
    "so that it sends whole items, or have it use chat completions, as openai.chat(MODEL) does in the Vercel AI SDK"
)

# What else an error about a rule means here. A server that gives one of these pairs calls and outputs as chat does.
IMPLIED = {
    **dict.fromkeys(("displaced-result", "missing-call-id"), _AS_CHAT),
    "missing-result": {**_AS_CHAT, "text-behind-call": True},
    "orphan-result": {**_AS_CHAT, "foreign-call": True},
}

# About the rules that all APIs share. The others list their own.
CURES = {
    "missing-result": [Cure("OpenAI, DeepSeek", "«No tool output found for» function call X.")],
    "orphan-result": [
        Cure("OpenAI, Copilot, DeepSeek", "«No tool call found for» function call output with call_id X."),
        Cure("vLLM", "«No call message found for» X"),
    ],
    "missing-call-id": [Cure("OpenAI", "Invalid 'input[N].«call_id': empty string».")],
    "call-id-format": [Cure("OpenAI", "Invalid 'input[N].«call_id': string too long». Expected a string with maximum length 64", {"format": "max-length", "max_length": 64})],
    "invalid-arguments": [Cure("Ollama", "«failed to parse function call arguments»")],
    "oversized-arguments": [
        Cure("OpenAI", "«Invalid property name in 'input[N].arguments'»"),
    ],
    "malformed-call": [
        Cure("OpenAI", "Invalid 'input[N«].name': empty string»."),
        Cure("OpenAI, Copilot", "«Missing namespace for function_call» 'X'."),
    ],
    "tool-name-format": [Cure("OpenAI", "Invalid '«input[N].name': string does not match pattern».")],
    "result-content": [Cure("Ollama", "«output must be a string or array»")],
    "hollow-reasoning": [Cure("OpenAI, Azure", "Item with id 'rs_X' not found. «Items are not persisted when» `store` is set to false.", also={"refused-item-id": True})],
    "refused-signature": [
        Cure("OpenAI, Azure", "The encrypted content X «could not be verified». (invalid_encrypted_content)"),
        Cure("OpenAI", "«Encrypted content item_id did not match» the target item id."),
        Cure("xAI", "«Could not decode the compaction blob»."),
        Cure("xAI", "«Could not decrypt the provided encrypted_content»"),
    ],
    "foreign-reasoning": [
        Cure("OpenAI", "Invalid 'input[N].«content': array too long. Expected an array with maximum length 0»", {"refuses": "plain"}),
        Cure("llama-server", "«item['content'] is» not an array", {"refuses": "opaque"}),
        Cure("vLLM", "«Encrypted content is not supported.»", {"refuses": "encrypted"}),
    ],
    "missing-reasoning": [Cure("DeepSeek", "The «`reasoning_text` in the thinking mode must be passed back» to the API.", {"fill": True})],
    "unsupported-field": [Cure("OpenAI", "«Unknown parameter: 'KEY'».", {"remove": ["KEY"]})],
    "unsupported-item": [
        Cure("llama-server", "«Cannot determine type of 'item'»", also=_KNOWN_ITEMS),
        Cure("Ollama", "«unknown input item type»", also=_KNOWN_ITEMS),
        Cure("vLLM", "«Unsupported input item type»", also=_KNOWN_ITEMS),
        Cure("vLLM", "«Unknown input type»", also=_KNOWN_ITEMS),
    ],
    "image-in-result": [Cure("llama-server", "«Output of tool call should be 'Input text'»", also={"unsupported-media": True})],
    "unsupported-media": [
        Cure("llama-server", "«'input_file' is not supported» by llamacpp at this moment"),
        Cure("llama-server", "«'type' must be one of '»input_text', 'input_image', or 'input_file'"),
        Cure("OpenAI", "The image data you provided «does not represent a valid image»."),
    ],
}  # fmt: skip

DEAD_ENDS = (
    DeadEnd(
        "previous_response_id",
        r"previous.response",
        "the server does not have the response that previous_response_id names. Have the agent send its whole history: "
        "turn its use of previous_response_id off, or set store: false",
    ),
    DeadEnd("compaction", _UNKNOWN_ITEM, _COMPACTION),
    DeadEnd("compaction", r"encrypted.content|compaction|could not be verified", _COMPACTION, is_certain=False),
    DeadEnd("item_reference", _UNKNOWN_ITEM, _REFERENCE),
    DeadEnd("item_reference", r"item with id|item.reference", _REFERENCE, is_certain=False),
)


def for_refused_key(steps: list[str], renames: Mapping[str, str]) -> Overrides:
    """The path is like input[3].status or input[3].content[0].logprobs."""
    if steps[0] != "input" or len(steps) < 3:
        return {}
    return removing_key(f"{'item' if len(steps) == 3 else 'part'}.{steps[-1]}")
