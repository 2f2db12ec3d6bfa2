"""Greedy answers from a small chat model on the processor."""

import json

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from .tasks import TOOLS

NAME = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
OPEN, CLOSE = "<tool_call>", "</tool_call>"
SYSTEM = (
    f"You do what the user asks by calling these tools: {json.dumps([tool['function'] for tool in TOOLS])}\n"
    f'Write a call as {OPEN}[{{"name": "NAME", "arguments": {{"KEY": "VALUE"}}}}]{CLOSE}'
)
MAX_STRAY_TOKENS = 24


def call_text(name, arguments):
    return f'{OPEN}[{{"name": "{name}", "arguments": {arguments}}}]{CLOSE}'


def prompt_for(messages):
    """ChatML. The model's own template knows no tools, so results are user turns."""
    turns = [("system", SYSTEM)]
    for message in messages:
        calls = [call_text(**each["function"]) for each in message.get("tool_calls") or ()]
        role = "user" if message["role"] == "tool" else message["role"]
        turns.append((role, (message["content"] or "") + "".join(calls)))
    return "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns) + "<|im_start|>assistant\n"


class Model:
    def __init__(self):
        self._tokenizer = AutoTokenizer.from_pretrained(NAME)
        self._model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
        self._cache, self._cached = DynamicCache(), []

    def answer(self, prompt, expected):
        """One pass over the expected answer shows how far greedy decoding follows it. Decoding goes on from there."""
        start, draft = self._tokenizer.encode(prompt), self._tokenizer.encode(expected)
        predicted = self._predict(start + draft[:-1], len(draft))
        tokens = predicted[: _common_length(predicted, draft) + 1]
        for _ in range(MAX_STRAY_TOKENS):
            text = self._tokenizer.decode(tokens)
            if tokens[-1] == self._tokenizer.eos_token_id or "}]" in text or not text.startswith(OPEN[: len(text)]):
                break
            tokens += self._predict(start + tokens, 1)
        return self._tokenizer.decode(tokens, skip_special_tokens=True)

    @torch.inference_mode()
    def _predict(self, tokens, count):
        """The likeliest token after each of the last `count`."""
        kept = min(_common_length(tokens, self._cached), len(tokens) - count)
        if kept < len(self._cached):
            self._cache.crop(kept - len(self._cached))
        self._cached = tokens
        output = self._model(torch.tensor([tokens[kept:]]), past_key_values=self._cache, logits_to_keep=count)
        return output.logits[0].argmax(-1).tolist()


def _common_length(first, second):
    pairs = list(zip(first, second, strict=False))
    return next((place for place, (a, b) in enumerate(pairs) if a != b), len(pairs))
