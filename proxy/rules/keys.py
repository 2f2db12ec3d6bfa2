"""Optional keys that a provider refuses."""

from collections.abc import Mapping, Sequence
from typing import Any

from proxy.history.builders import assistant, user
from proxy.history.content import without_keys
from proxy.history.history import History
from proxy.history.pieces import first_of_each

from .rule import Cure, Guess, Options, Removal, option, rule


class UnsupportedFieldOptions(Options):
    remove: Sequence[str] = option(
        (), "Keys to remove: `KEY` on any message, or `ROLE.KEY`, `call.KEY` or `part.KEY` in that place."
    )
    rename: Mapping[str, Any] = option({}, "Message keys to rename, unless the new key already holds something.")
    allow: Mapping[str, Any] = option(
        {}, "For a role or `call`, the optional keys that may stay. All others are removed.", holds=(list,)
    )


@rule(
    "A message has a key that the provider refuses.",
    "message(s) were rid of keys that the provider refuses",
    [user(), assistant("Done.", reasoning_content="Hm.", metadata={"step": 1}), user("Thanks")],
    example_settings={"remove": ["metadata"], "rename": {"reasoning_content": "reasoning"}},
    stage="structure", everywhere=False, lossy=True, scope="options", on_the_wire=True,
    removal=Removal(r"extra|additional|unknown (field|name)|unrecogni[sz]ed|not permitted", weight=1, find=lambda history: first_of_each("unsupported-field", history.extra_keys())),
    cures=[
        Cure("Groq, Cerebras", "«property 'KEY' is unsupported»", {"remove": ["KEY"], "rename": {"reasoning_content": "reasoning"}}),
        Cure("Mistral, Fireworks", "«Extra inputs are not permitted, field: 'KEY'»", {"remove": ["KEY"]}),
        Cure("OpenCode Go", '«KEY: "name" is not supported» by this endpoint', {"remove": ["tool.name"]}),
        Cure("Groq", "messages[N].reasoning: «reasoning is not supported with this model»", {"remove": ["reasoning"]}),
        Cure("xAI", "«Only messages of role 'user' can have a name».", {"remove": ["system.name", "developer.name", "assistant.name", "tool.name"]}),
        Cure("Mistral", "«Assistant message with prefix True must be last» message"),
        Cure("Claude", "«Too many strict tools» (21).", {"remove": ["part.strict"]}),
        Cure("Claude", "«Schema is too complex for compilation».", {"remove": ["part.strict"]}),
        Cure("Claude", "«Schemas contains too many» optional parameters (25)", {"remove": ["part.strict"]}),
        Cure("Claude", "tools.N.custom: Invalid schema: «Circular reference detected» in schema definitions", {"remove": ["part.strict"]}),
    ],
)  # fmt: skip
def unsupported_field(history: History, _: UnsupportedFieldOptions) -> None:
    """The key is removed. Roles, content and calls never are."""


# These do not change the answer. Tools, `tool_choice`, limits and sampling do, and are never left out.
_FOR_THE_SERVER = ("context_management", "prompt_cache_key", "prompt_cache_retention", "cache_control")
# A provider's bans and budgets go by these, so no guess leaves one out.
IDENTITY = ("user", "safety_identifier", "metadata", "client_metadata")
HINTS = (*_FOR_THE_SERVER, *IDENTITY)


class RefusedHintOptions(Options):
    remove: Sequence[str] = option(HINTS, "The top-level keys to leave out.")


@rule(
    "The request has a top-level hint that the server refuses.",
    "hint(s) that the server refuses were left out",
    {"messages": [user()], "metadata": {"run": "7"}},
    stage="in place", everywhere=False, lossy=True, scope="model", local=True,
    guesses=[Guess({"remove": _FOR_THE_SERVER}, loses=True)],
)  # fmt: skip
def refused_hint(history: History, options: RefusedHintOptions) -> None:
    """It is left out. If an error names one of the default keys, only that one goes. A key that says who is asking, such
    as `user` or `metadata`, goes only if the error objects to that very key, and only for that value of it."""
    for _ in history.request.keys() & options.remove:
        history.report(None)
    history.request = without_keys(history.request, options.remove)
