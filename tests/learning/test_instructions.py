"""Errors that say what to do, in each API, against a mock. The wordings follow public reports and recordings."""

# ruff: noqa: E501

import pytest

from tests.support.marked import PATHS, written_in
from tests.support.messages import user

THINKING = {"type": "enabled", "budget_tokens": 20_000}
# The parameters as given, the error, and the parameters that are then accepted.
CASES = {
    "renamed": ({"max_tokens": 900}, "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.", {"max_completion_tokens": 900}),
    "renamed, beside the new name": ({"max_tokens": 900, "max_completion_tokens": 800}, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", {"max_completion_tokens": 800}),
    "moved": ({"reasoning_effort": "low", "reasoning": {"summary": "auto"}}, "Unsupported parameter: 'reasoning_effort'. In the Responses API, this parameter has moved to 'reasoning.effort'.", {"reasoning": {"summary": "auto", "effort": "low"}}),
    "a range": ({"max_tokens": 1_000_000}, "Error from provider (DeepSeek): Invalid max_tokens value, the valid range of max_tokens is [1, 393216]", {"max_tokens": 393216}),
    "a range in Chinese": ({"max_tokens": 200_000}, "max_tokens参数非法：限制数值范围[1,98304]", {"max_tokens": 98304}),  # noqa: RUF001
    "a range under another name": ({"max_completion_tokens": 99_999}, "Unable to submit request because it has a maxOutputTokens value of 99999 but the supported range is from 1 (inclusive) to 65537 (exclusive).", {"max_completion_tokens": 65536}),
    "at most": ({"max_tokens": 32000}, "max_tokens is too large: 32000. This model supports at most 16384 completion tokens, whereas you provided 32000.", {"max_tokens": 16384}),
    "over the maximum": ({"max_tokens": 128_000}, "max_tokens: 128000 > 64000, which is the maximum allowed number of output tokens for claude-x-4-5", {"max_tokens": 64000}),
    "beside a word about the context": ({"max_tokens": 32000}, "`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens` is less than the `context_window` for this model", {"max_tokens": 8192}),
    "a limit without the name": ({"max_tokens": 32000, "thinking": THINKING}, "The maximum tokens you requested exceeds the model limit of 8,192.", {"max_tokens": 8192, "thinking": {**THINKING, "budget_tokens": 4096}}),
    "the model's length": ({"max_tokens": 32000}, "max_tokens=32000 cannot be greater than max_model_len=8192. Please request fewer output tokens.", {"max_tokens": 8192}),
    "at least": ({"max_output_tokens": 1}, "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16, but got 1 instead.", {"max_output_tokens": 16}),
    "an inner bound": ({"thinking": {**THINKING, "budget_tokens": 500}}, "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024", {"thinking": {**THINKING, "budget_tokens": 1024}}),
    "a decimal": ({"temperature": 1.5, "top_p": 1}, "temperature: range: 0..1", {"temperature": 1, "top_p": 1}),
    "between": ({"temperature": 2.5}, "Validation: Temperature must be between 0 and 2, got 2.5", {"temperature": 2}),
    "only the default": ({"temperature": 0.2}, "Unsupported value: 'temperature' does not support 0.2 with this model. Only the default (1) value is supported.", {"temperature": 1}),
    "only one value": ({"top_p": 1}, "invalid top_p: only 0.95 is allowed for this model", {"top_p": 0.95}),
    "the nearest level": ({"reasoning": {"effort": "minimal"}}, "Unsupported value: 'minimal' is not supported with the 'gpt-x' model. Supported values are: 'none', 'low', 'medium', and 'high'.\nreasoning.effort", {"reasoning": {"effort": "low"}}),
    "a level by its last name": ({"output_config": {"effort": "xhigh"}}, "This model does not support effort level 'xhigh'. Supported levels: high, low, max, medium.", {"output_config": {"effort": "high"}}),
    "the only choice": ({"text": {"verbosity": "low"}}, "Unsupported value: 'text.verbosity' does not support 'low' with this model. Supported values are: 'medium'.", {"text": {"verbosity": "medium"}}),
    "another kind of thinking": ({"thinking": THINKING}, '"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive" and "output_config.effort" to control thinking behavior.', {"thinking": {"type": "adaptive"}}),
    "a switch": ({"store": True}, "Store must be set to false", {"store": False}),
}  # fmt: skip
BARE = ("model", "messages", "input", "tools")


def parameters(request):
    return {key: value for key, value in request.items() if key not in BARE}


def asking(api, model, given, words="Hello"):
    return {
        **{key: value for key, value in written_in(api, [user(words)]).items() if key in BARE},
        "model": model,
        **given,
    }


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("name", CASES)
def test_it_is_done_and_remembered_for_that_key(proxy, upstream, api, name):
    given, error, accepted = CASES[name]
    upstream.handler = lambda sent: sent.reply() if parameters(sent.json) == accepted else sent.refuse(error)
    for words, key in (("One", "a"), ("Two", "a"), ("One", "b")):
        reply = proxy.chat(asking(api, name, given, words), PATHS[api], headers={"authorization": key})
        assert (reply.status_code, reply.headers["x-chatmend-repairs"]) == (200, "refused-parameter=1")
    assert [parameters(each.json) for each in upstream.requests] == [given, accepted, accepted, given, accepted]


def test_a_new_name_and_then_a_bound_add_up_and_a_value_within_it_stays(proxy, upstream):
    def handler(sent):
        if "max_tokens" in sent.json:
            return sent.refuse(CASES["renamed"][1])
        return sent.refuse(CASES["at most"][1]) if sent.json["max_completion_tokens"] > 16384 else sent.reply()

    upstream.handler = handler
    for limit in (32000, 500):
        proxy.chat(asking("chat", "both", {"max_tokens": limit}))
    assert [each.json.get("max_completion_tokens") for each in upstream.requests] == [None, 32000, 16384, 500]


@pytest.mark.parametrize(
    ("given", "status", "error"),
    [
        ({"temperature": 0.2}, 400, "Unsupported parameter: 'temperature' is not supported with this model."),
        ({"max_completion_tokens": 9}, 400, "max_completion_tokens: Extra inputs are not permitted"),
        ({"reasoning_effort": "low"}, 400, "Function tools with reasoning_effort are not supported. Please use /v1/responses instead."),
        ({"service_tier": "flex"}, 400, "Invalid value for service_tier. Supported values are: 'auto', 'default', and 'priority'."),
        ({"stream": False}, 400, "Stream must be set to true"),
        ({"n": 3}, 400, "'n' must be at most 1"),
        ({"max_tokens": 9000}, 402, "This request requires more credits, or fewer max_tokens. You requested up to 9000 tokens, but can only afford 500."),
        ({"max_tokens": 9000}, 400, "max_tokens: 9000 would exceed your rate limit of 8000 tokens per minute"),
    ],
)  # fmt: skip
def test_a_parameter_stays_if_the_error_names_nothing_that_may_take_its_place(proxy, upstream, given, status, error):
    upstream.handler = lambda sent: sent.refuse(error, status)
    assert proxy.insist(asking("chat", error, given)).status_code == status
    assert [parameters(each.json) for each in upstream.requests] == [given] * 2


@pytest.mark.parametrize(
    ("header", "error", "kept"),
    [
        ("a-2025-05-14,b-2026-03-01", "Unexpected value(s) `b-2026-03-01` for the `anthropic-beta` header.", "a-2025-05-14"),
        ("a-2025-05-14, b-2026-03-01", "Unexpected value(s) `a-2025-05-14`, `b-2026-03-01` for the `anthropic-beta` header.", None),
        ("b-2026-03-01,a-2025-05-14", "unsupported beta header(s): b-2026-03-01", "a-2025-05-14"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("api", PATHS)
def test_a_beta_that_is_named_is_taken_out_of_its_header(proxy, upstream, api, header, error, kept):
    upstream.handler = lambda sent: sent.reply() if sent.header("anthropic-beta") == kept else sent.refuse(error)
    request = asking(api, error, {})
    for words in (header, header, kept or ""):
        assert proxy.chat(request, PATHS[api], headers={"anthropic-beta": words} if words else {}).status_code == 200
    assert [(each.header("anthropic-beta"), each.json) for each in upstream.requests] == [
        (header, request),
        *[(kept, request)] * 3,
    ]


def test_a_system_prompt_without_any_message_gets_one(proxy, upstream):
    error = "messages: at least one message is required"
    upstream.handler = lambda sent: sent.reply() if sent.json["messages"] else sent.refuse(error)
    reply = proxy.chat({"model": "m", "max_tokens": 9, "system": "Greet the user.", "messages": []}, PATHS["messages"])
    assert (reply.status_code, [each["role"] for each in upstream.last.json["messages"]]) == (200, ["user"])
