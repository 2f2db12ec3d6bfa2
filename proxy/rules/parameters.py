"""Parameters and beta features that a provider refuses, and whose replacement or bound its error names."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from proxy.codec import Json, to_text
from proxy.history.builders import user
from proxy.history.content import dig, listed, without_keys
from proxy.history.history import History

from .rule import Options, option, rule

ANSWER_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
BETA_HEADERS = (b"anthropic-beta", b"openai-beta")
BETA_LIST = "anthropic_beta"  # Bedrock and Vertex take the header's values in the body.
_LEAST_THINKING = 1024
_SCALARS = (str, int, float, bool)


def parameters_of(request: Json) -> Iterator[tuple[str, Any]]:
    """Yield each plain value at the top or one level down, with a name such as `reasoning.effort`."""
    for key, value in request.items():
        inner = {f"{key}.{name}": each for name, each in value.items()} if isinstance(value, dict) else {key: value}
        yield from ((name, each) for name, each in inner.items() if isinstance(each, _SCALARS))


def with_value(name: str, value: Any) -> str:
    """Return the key under which `instead` holds the replacement for this value."""
    return f"{name}={value if isinstance(value, str) else to_text(value)}"


def with_room_to_answer(request: Json) -> Json:
    """Return the request with its budget for thinking below its lowered limit on the answer, as Claude demands."""
    budget, limit = dig(request, "thinking", "budget_tokens"), request.get("max_tokens")
    if type(budget) is int and type(limit) is int and budget >= limit > _LEAST_THINKING:
        return _with(request, "thinking.budget_tokens", max(_LEAST_THINKING, limit // 2))
    return request


class RefusedParameterOptions(Options):
    rename: Mapping[str, Any] = option({}, "New names, such as `max_tokens: max_completion_tokens`.")
    at_most: Mapping[str, Any] = option({}, "Upper bounds, by a name such as `max_tokens`.", holds=(int, float))
    at_least: Mapping[str, Any] = option({}, "Lower bounds.", holds=(int, float))
    instead: Mapping[str, Any] = option({}, "New values, such as `reasoning.effort=minimal: low`.", holds=_SCALARS)


@rule(
    "A parameter has a name or a value that the provider refuses, and the error says what to use instead.",
    "parameter(s) were changed as the provider's error said",
    {"messages": [user()], "max_tokens": 1_000_000},
    example_settings={"rename": {"max_tokens": "max_completion_tokens"}, "at_most": {"max_completion_tokens": 16384}},
    stage="in place", everywhere=False, lossy=True, scope="options", local=True,
)  # fmt: skip
def refused_parameter(history: History, options: RefusedParameterOptions) -> None:
    """The parameter gets the name that the error gives, or the nearest value that the error allows. If the error names
    neither, the parameter stays. `model`, `stream` and `n` are never changed."""
    for name, given in list(parameters_of(history.request)):
        new_name = options.rename.get(name, name)
        value = _allowed(new_name, _allowed(name, given, options), options)
        if (new_name, value) == (name, given):
            continue
        request = history.request if new_name == name else _without(history.request, name)
        if new_name == name or dig(request, *new_name.split(".")) is None:  # The client may have sent both names.
            request = _with(request, new_name, value)
        if (name, value) == ("thinking.type", "adaptive"):  # That kind of thinking takes no budget.
            request = _without(request, "thinking.budget_tokens")
        history.request = with_room_to_answer(request) if name in ANSWER_LIMITS else request
        history.report(None)


def _allowed(name: str, value: Any, options: RefusedParameterOptions) -> Any:
    if type(value) in (int, float):
        return (
            max(options.at_least.get(name, value), value)
            if value <= options.at_most.get(name, value)
            else options.at_most[name]
        )
    return options.instead.get(with_value(name, value), value)


def _with(request: Json, name: str, value: Any) -> Json:
    key, _, inner = name.partition(".")
    holder = request[key] if isinstance(request.get(key), dict) else {}
    return {**request, key: {**holder, inner: value} if inner else value}


def _without(request: Json, name: str) -> Json:
    key, _, inner = name.partition(".")
    return {**request, key: without_keys(request[key], (inner,))} if inner else without_keys(request, (key,))


class RefusedBetaOptions(Options):
    remove: Sequence[str] = option((), "The beta features to leave out.")


@rule(
    "The request switches on a beta feature that the server does not know.",
    "beta feature(s) that the server refuses were left out",
    {"messages": [user()], BETA_LIST: ["old-2025-01-01", "new-2026-01-01"]},
    example_settings={"remove": ["new-2026-01-01"]},
    stage="in place", everywhere=False, lossy=True, scope="model", local=True,
)  # fmt: skip
def refused_beta(history: History, options: RefusedBetaOptions) -> None:
    """Each value that the error names is taken out of the `anthropic-beta` or `openai-beta` header, and out of the
    body's `anthropic_beta`. The others stay."""
    in_body = listed(history.request.get(BETA_LIST))
    for each in options.remove:
        if each in history.hints.betas or each in in_body:
            history.report(None)
    if (kept := [each for each in in_body if each not in options.remove]) != in_body:
        history.set(BETA_LIST, kept)
