"""pi. Its RPC mode tells its models. It adapts its requests to a provider's URL, so an extension reroutes them."""

import json
from pathlib import Path

from proxy.history.content import dig, listed

from ..command import Redirect
from .agent import NEW_PROVIDER, TOKEN_VARIABLE, Agent, Configured, Target, mapping, route, urls_among

_EXTENSION = Path(__file__).with_name("pi_extension.js")
_USUAL_CONTEXT = 128_000  # where none is configured
_APIS = {"chat": "openai-completions", "responses": "openai-responses", "messages": "anthropic-messages"}


class Pi(Agent):
    title = "pi"
    apis = ("chat", "responses", "messages")
    why_silent = "The model that it used may belong to another provider."

    def ask(self, wanted: str | None) -> Configured:
        # A session has its own model, and an extension can bring a provider.
        flags = ["--session", session] if (session := self.command.value_of("--session")) else []
        flags = flags or ["--no-session" if {"-c", "--continue"}.isdisjoint(self.command.arguments) else "--continue"]
        flags += [word for each in self.command.values_of("-e", "--extension") for word in ("--extension", each)]
        for flag in ("--provider", "--model", "--models"):
            flags += [flag, value] if (value := self.command.value_of(flag)) and NEW_PROVIDER not in value else []
        questions = ({"id": kind, "type": kind} for kind in ("get_state", "get_available_models"))
        answers = self.answers_to(["--mode", "rpc", *flags], *questions)  # with no model to use, it ends at once
        current = mapping(dig(answers, "get_state", "data", "model"))
        models = [*listed(dig(answers, "get_available_models", "data", "models"))[::-1], current]
        self._first = {each["provider"]: each for each in models if each.get("baseUrl")}
        apis = {theirs: ours for ours, theirs in _APIS.items()}
        return Configured(
            urls_among({name: each["baseUrl"] for name, each in self._first.items()}),
            current.get("provider"),
            current.get("id"),
            current.get("contextWindow", _USUAL_CONTEXT) != _USUAL_CONTEXT,
            {name: apis.get(each["api"], "chat") for name, each in self._first.items()},
        )

    def own_model(self) -> str | None:
        return (self.command.value_of("--model") or "").removeprefix(f"{NEW_PROVIDER}/") or None

    def redirect(self, configured: Configured, to: Target) -> Redirect:
        flags, variables = (
            ["--extension", str(_EXTENSION)],
            route(configured.urls[to.provider] if to.provider else to.url, to),
        )
        limits = {"contextWindow": to.context, "maxTokens": to.max_output} if to.context else {}
        setup: dict[str, object] = {"name": to.provider or NEW_PROVIDER, "limits": limits}
        if to.provider is None:
            free = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
            model = {"id": to.model, "name": to.model, "reasoning": False, "input": ["text", "image"], "cost": free}
            setup["provider"] = {
                "baseUrl": to.url if to.api.sdk.adds_version else to.base,
                "api": _APIS[to.api.name],
                "models": [{**model, "contextWindow": _USUAL_CONTEXT, "maxTokens": to.max_output, **limits}],
            }
            variables[TOKEN_VARIABLE] = to.token or ""
        if to.model or to.provider != configured.chosen:
            model_id = to.model or self.own_model() or self._first[to.provider]["id"]
            flags += ["--provider", to.provider or NEW_PROVIDER, "--model", model_id]
        return Redirect(flags, {**variables, "VIA_CHATMEND_SETUP": json.dumps(setup)}, behind=("--provider", "--model"))
