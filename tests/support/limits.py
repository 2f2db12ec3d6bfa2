"""How servers say that a conversation is too long, and a mock with a context of limited size.

llama-server's wording was seen on the real server. The others follow their source code or public reports.
"""

# ruff: noqa: E501

import json


def _error(message, **fields):
    return {"error": {"message": message, "type": "invalid_request_error", **fields}}


# Each takes the prompt's tokens, the limit, and the room that is asked for the answer. These do not count that room.
PROMPT_ALONE = {
    "llama-server": lambda n, m, _: _error(f"request ({n} tokens) exceeds the available context size ({m} tokens), try increasing it", code=400, type="exceed_context_size_error", n_prompt_tokens=n, n_ctx=m),
    "Copilot": lambda n, m, _: _error(f"prompt token count of {n} exceeds the limit of {m}", code="model_max_prompt_tokens_exceeded"),
    "vLLM, Responses": lambda n, m, _: _error(f"The engine prompt length {n} exceeds the max_model_len {m}. Please reduce prompt."),
    "SGLang": lambda n, m, _: {"object": "error", "message": f"Input length ({n} tokens) exceeds the maximum allowed length ({m} tokens)."},
    "Mistral": lambda n, m, _: {"object": "error", "message": f"Prompt contains {n} tokens and 0 draft tokens, too large for model with {m} maximum context length"},
    "LM Studio, with numbers": lambda n, m, _: {"error": f"Cannot truncate prompt with n_keep ({n}) >= n_ctx ({m})"},
    "Gemini": lambda n, m, _: [_error(f"The input token count ({n}) exceeds the maximum number of tokens allowed ({m}).", code=400)],
    "xAI": lambda n, m, _: {"code": "x", "error": f"This model's maximum prompt length is {m} but the request contains {n} tokens."},
    "Claude": lambda n, m, _: {"type": "error", **_error(f"prompt is too long: {n} tokens > {m} maximum")},
    "with commas": lambda n, m, _: _error(f"Your input has {n:,} tokens, over the context limit of {m:,}."),
}  # fmt: skip
WITH_ANSWER = {
    "DeepSeek": lambda n, m, a: _error(f"This model's maximum context length is {m} tokens. However, you requested {n + a} tokens ({n} in the messages, {a} in the completion). Please reduce the length of the messages or completion.", code="invalid_request_error"),
    "Kimi": lambda n, m, a: _error(f"Invalid request: Your request exceeded model token limit: {m} (requested: {n + a})"),
    "OpenRouter": lambda n, m, a: _error(f"This endpoint's maximum context length is {m} tokens. However, you requested about {n + a} tokens ({n - 150} of text input, 150 of tool input, {a} in the output).", code=400),
    "Claude, with the answer": lambda n, m, a: _error(f"input length and `max_tokens` exceed context limit: {n} + {a} > {m}, decrease input length or `max_tokens` and try again"),
    "older vLLM": lambda n, m, a: _error(f"'max_tokens' or 'max_completion_tokens' is too large: {a}. This model's maximum context length is {m} tokens and your request has {n} input tokens ({a} > {m} - {n})."),
    "TGI": lambda n, m, a: {"error": f"Input validation error: `inputs` tokens + `max_new_tokens` must be <= {m}. Given: {n} `inputs` tokens and {a} `max_new_tokens`"},
    "vLLM": lambda n, m, a: _error(f"This model's maximum context length is {m} tokens. However, you requested {a} output tokens and your prompt contains at least {m - a + 1} input tokens, for a total of at least {m + 1} tokens."),
}  # fmt: skip
NO_NUMBERS = {
    "LM Studio": lambda *_: {"error": "The number of tokens to keep from the initial prompt is greater than the context length"},
    "Ollama": lambda *_: _error("the prompt is longer than the context length currently available to the model"),
    "a total length": lambda *_: _error("The total length of all messages is too long."),
    "too large": lambda *_: _error("The input is too large for this model."),
    "Chinese": lambda *_: _error("输入内容过长"),
    "Japanese": lambda *_: _error("入力が長すぎます"),
    "German": lambda *_: _error("Die Eingabe ist zu lang."),
}  # fmt: skip
WORDINGS = {**PROMPT_ALONE, **WITH_ANSWER, **NO_NUMBERS}


def tokens_in(value):
    """Four characters make a token, and an image makes 500."""
    if isinstance(value, str):
        return len(value) / 4
    if isinstance(value, dict) and value.get("type") in ("image_url", "image", "input_image"):
        return 500
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(tokens_in, inner))


def room_asked(request):
    return next(filter(None, map(request.get, ("max_tokens", "max_completion_tokens", "max_output_tokens"))), 0)


def verdict(request, wording, limit):
    """The error's body, or None if the request fits."""
    prompt, answer = int(tokens_in(request)), room_asked(request)
    return WORDINGS[wording](prompt, limit, answer) if prompt + answer * (wording in WITH_ANSWER) > limit else None


def limited_to(limit, wording="llama-server", otherwise=lambda request: request.reply()):
    """A mock's handler."""

    def handler(request):
        error = verdict(request.json, wording, limit)
        request.reply(json.dumps(error).encode(), 400) if error else otherwise(request)

    return handler
