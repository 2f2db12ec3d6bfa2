"""The rules for replies that say nothing, and for a server that keeps quiet about what it has dropped."""

from proxy.history.content import dig
from proxy.replies.answer import Answer, Asked
from proxy.replies.written.finding import after_thought, starts_with_thought

from .rule import rule
from .streams import can_go_on

_MOST_TOKENS_OF_A_PROBE = 16  # Agents test a key or a quota with such a limit, and want no answer.
_PROMPT_TOKENS = ("prompt_tokens", "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_MOST_CHARACTERS_PER_TOKEN = 8  # Prose and code have three to five.
_LEAST_CUT_TEXT, _LEAST_CONTEXT = 8000, 200  # A server that reports fewer tokens than that does not count them.


def _says_nothing(answer: Answer, asked: Asked) -> bool:
    """Return whether the answer is empty or only a thought, and should not be. It may add nothing to a prefill."""
    said = [each for each in answer.parts if each.kind != "reasoning" and not each.is_blank]
    is_silent = not said or (len(said) == 1 and said[0].kind == "text" and is_only_a_thought(said[0].text))
    return is_silent and not (answer.is_looping or asked.has_prefill)


def _chose_to_say_nothing(answer: Answer, asked: Asked) -> bool:
    has_other_cause = _is_at_the_limit(answer, asked) or _may_be_at_a_stop_sequence(answer, asked)
    return answer.ended_normally and not has_other_cause and _says_nothing(answer, asked)


def _is_at_the_limit(answer: Answer, asked: Asked) -> bool:
    written = dig(answer.usage, "output_tokens") if answer.may_hide_limit else None
    return answer.finish == "length" or (type(written) is int and written >= (asked.max_tokens or written + 1))


def _may_be_at_a_stop_sequence(answer: Answer, asked: Asked) -> bool:
    return answer.finish == "sequence" or (asked.has_stop_sequence and answer.ended_normally)


@rule("The answer is empty, or is only reasoning.", asks_again=True)
def empty_answer(answer: Answer, asked: Asked) -> bool | None:
    """The same request is sent again, at most twice, and the client gets one reply. That is not done once signed
    reasoning has gone out, or in a conversation that the provider stores."""
    return not answer.has_output and _chose_to_say_nothing(answer, asked) and (can_go_on(answer, asked) or None)


@rule(
    "The model reached the token limit before it had said anything.",
    "Raise the limit on the answer's length, or lower the reasoning effort. On a local server, check its context too.",
)
def empty_at_limit(answer: Answer, asked: Asked) -> bool | None:
    """This is only reported, because the same request would end the same way."""
    is_probe = asked.max_tokens is not None and 0 <= asked.max_tokens <= _MOST_TOKENS_OF_A_PROBE
    return None if _says_nothing(answer, asked) and _is_at_the_limit(answer, asked) and not is_probe else False


@rule(
    "The answer is empty, and the request has a stop sequence.",
    "The sequence may have come up in the model's reasoning. Remove it in the agent, or turn reasoning off.",
)
def empty_at_stop_sequence(answer: Answer, asked: Asked) -> bool | None:
    """This is only reported, because the same request would end the same way."""
    return None if _says_nothing(answer, asked) and _may_be_at_a_stop_sequence(answer, asked) else False


@rule("The provider's content filter withheld the answer.", "Reword or remove what set it off.")
def filtered_answer(answer: Answer, _: Asked) -> bool | None:
    """This is only reported. chatmend never tries to get past a filter."""
    return None if answer.finish == "filter" and not answer.has_output else False


@rule(
    "The text is nothing but a thought in tags such as `<think>`.",
    "Tell the agent to go on. Turn on the server's parser for reasoning, so that a thought is not taken for an answer.",
)
def only_thinking(answer: Answer, asked: Asked) -> bool | None:
    """This is only reported, because the agent has already been given it as the answer."""
    return None if answer.has_output and _chose_to_say_nothing(answer, asked) else False


def is_only_a_thought(text: str) -> bool:
    return starts_with_thought(text) and not text[after_thought(text) or len(text) :].strip()


@rule(
    "The server read far less than it was sent, so it has dropped part of the conversation without an error.",
    "Give the server a larger context: OLLAMA_CONTEXT_LENGTH or num_ctx for Ollama, and the model's context length in "
    "LM Studio. For OpenRouter, turn its compression off.",
)
def silent_cut(answer: Answer, asked: Asked) -> bool | None:
    """This is only reported. It shows in the reply's usage, which a chat stream has only if the agent asks for it."""
    return None if was_cut_silently(answer, asked) else False


def was_cut_silently(answer: Answer, asked: Asked) -> bool:
    if asked.text_length < _LEAST_CUT_TEXT or asked.may_be_cut or not isinstance(usage := answer.usage, dict):
        return False
    cached = (dig(usage, f"{each}_tokens_details", "cached_tokens") for each in ("prompt", "input"))
    read = sum(each for each in map(usage.get, _PROMPT_TOKENS) if type(each) is int)
    read += sum(each for each in cached if type(each) is int and each > read)  # Some gateways count these apart.
    return _LEAST_CONTEXT <= read < asked.text_length / _MOST_CHARACTERS_PER_TOKEN
