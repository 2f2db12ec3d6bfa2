"""What the rest of chatmend knows of an API. Each API's folder has one subclass of `Api`."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from typing import Any, ClassVar

from proxy import codec
from proxy.codec import Json, label
from proxy.errors import ProxyError
from proxy.history.content import dig, is_image, listed, plain_text, strings_in, text_of, text_part, type_of
from proxy.history.history import History
from proxy.history.item import Item, unlink
from proxy.replies.answer import Asked
from proxy.replies.recall import Said
from proxy.replies.tools import Tools
from proxy.replies.wire import Wire
from proxy.rules import SHARED, in_rule_order, in_stages
from proxy.rules.rule import Cure, Overrides, Rule

LETTERS = {"system": "s", "developer": "s", "user": "u", "assistant": "a", "tool": "t", "function": "t"}
_MAX_TOOLS = 4096
MORE_TOOLS = "more tools"  # a feature: its entries declare some too
_ABOUT_THE_ANSWER = frozenset(
    ("tool_choice", "stop", "stop_sequences", "parallel_tool_calls", "response_format", "text", "output_config")
)
_ANSWER_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_MAX_OPENING = 65536
_OPTION = re.compile(
    r"think|reason|template|prefi(x|ll)|continue|generation_prompt|format|grammar|provider|extra_body|tool_choice"
)


@dataclass(slots=True)
class Summary:
    model: str
    conversation: str  # the client's own name for it, if any
    opening: str  # the start of the first thing that the user said
    roles: str  # a letter for each message
    trailing_empties: int
    options: str  # a digest of those that can change which histories a model takes
    features: frozenset[str] = frozenset()  # those that a DeadEnd asks about
    has_words_behind_results: bool = False  # of the user's, in the last message


@dataclass(frozen=True)
class DeadEnd:
    """A refusal that no repair can cure without harm."""

    feature: str  # what the request must have; blank for any request
    error: str  # a pattern
    advice: str  # for the log, so it quotes nothing
    is_certain: bool = True  # false: the same words can be about something that a rule cures


@dataclass(frozen=True)
class Sdk:
    """The variables that an API's official package reads, and with it most programs."""

    url_variables: tuple[str, ...]  # the others are changed only if they are set
    key_variables: tuple[str, ...]
    maker: str  # where its keys go if no base URL is set
    adds_version: bool = False  # it adds /v1 to a base URL, where others expect it to be there
    key_headers: tuple[str, ...] = ()  # beside Authorization, since servers differ in the one that they read

    def url_in(self, environment: Mapping[str, str]) -> str | None:
        return next(filter(None, (environment.get(name, "").strip() for name in self.url_variables)), None)


OPENAI_SDK = Sdk(("OPENAI_BASE_URL", "OPENAI_API_BASE"), ("OPENAI_API_KEY",), "https://api.openai.com")


class Api(ABC):
    name: ClassVar[str]
    title: ClassVar[str]
    path: ClassVar[str]  # its usual one
    sdk: ClassVar[Sdk] = OPENAI_SDK
    session_headers: ClassVar[tuple[bytes, ...]] = ()  # in which its agents name a conversation
    telling_keys: ClassVar[Set[str]] = frozenset()  # a stored request that has them all is in this API

    history: ClassVar[type[History]]
    own_rules: ClassVar[Mapping[str, Rule]]  # each is new, or stands in for the shared one of its name
    lacks: ClassVar[tuple[Rule, ...]] = ()  # shared rules whose defect it cannot have
    defaults: ClassVar[Overrides] = {}  # whoever serves it
    chains_signatures: ClassVar[bool] = False  # so that removing one from the middle breaks the later ones

    cures: ClassVar[Mapping[str, Sequence[Cure]]] = {}  # by a shared rule's name, those in this API's words
    implied: ClassVar[Mapping[str, Overrides]] = {}  # by a rule's name, what else an error about it means here
    dead_ends: ClassVar[Sequence[DeadEnd]] = ()

    wire: ClassVar[type[Wire]]
    has_error_codes: ClassVar[bool] = True

    def __init__(self) -> None:
        self.key = self.history.key
        shared = {name: each for name, each in SHARED.items() if not (each.on_the_wire or each in self.lacks)}
        self.rules = {each.name: each for each in in_rule_order({**shared, **self.own_rules}.values())}
        self.stages = in_stages(self.rules.values())

    @abstractmethod
    def serves(self, path: bytes) -> bool: ...

    def only_counts(self, path: bytes) -> bool:
        """Whether this path counts tokens. Its refusals need not be the model's, so nothing is guessed from them."""
        return False

    def as_template_gets(self, chat_request: Json, cures: Overrides) -> Json:
        """In the form that llama-server makes of this API's messages. A few templates cannot read a list of parts.

        Chat's rules have run on it. Of the `cures`, those that only this API has are still to be allowed for.
        """
        messages = [
            {**each, "content": [text_part(text)]}
            if (text := text_of(each.get("content"))) and self._reaches_template_in_parts(each)
            else each
            for each in chat_request["messages"]
        ]
        return {**chat_request, "messages": messages}

    def _reaches_template_in_parts(self, chat_message: Json) -> bool:
        return False

    def error_body(self, error: ProxyError) -> bytes:
        return error.body()

    def error_envelope(self, body: Json) -> Json:
        """Return the body of an error with whatever this API has around its `error`."""
        return body

    @staticmethod
    @abstractmethod
    def for_refused_key(steps: list[str], renames: Mapping[str, str]) -> Overrides:
        """The cure for an error that names the path to a key. Empty if that is not in the history."""

    @staticmethod
    @abstractmethod
    def is_shown_by(entry: Json) -> bool:
        """Whether this entry of a stored conversation can only be from this API."""

    @staticmethod
    def role_of(entry: Any) -> str | None:
        role = entry.get("role") if isinstance(entry, dict) else None
        return role if isinstance(role, str) and role in LETTERS else None

    def is_entry(self, value: Any) -> bool:
        """As opposed to metadata that a file keeps among the entries."""
        return bool(self.role_of(value)) or (isinstance(value, dict) and {"role", "content"} <= value.keys())

    def letters(self, entries: list[Any]) -> str:
        return "".join([LETTERS.get(role or "", "?") for role in map(self.role_of, entries)])

    def count_items(self, request: Json) -> int:
        """Its messages or its calls, whichever are more. It does no work that grows faster than they do."""
        return len(self.history.entries(request))

    def summarise(self, request: Json) -> Summary:
        entries = self.history.entries(request)
        letters = self.letters(entries)
        # Text alone: agents move cache markers from turn to turn.
        opening = plain_text(entries[letters.index("u")].get("content"))[:_MAX_OPENING] if "u" in letters else ""
        model, name = label(request.get("model")), label(request.get("prompt_cache_key"))
        return Summary(model, name, opening, letters, self.history.trailing_empties(request), _options_of(request))

    def has_image(self, request: Json) -> bool:
        parts = _parts_of(self.history.entries(request))
        return any(map(is_image, parts)) or any(map(is_image, _parts_of(parts)))

    def declares_tools(self, request: Json) -> bool:
        return bool(request.get("tools"))

    @abstractmethod
    def call_ids(self, request: Json) -> frozenset[str] | None:
        """None if the provider stores the conversation, and so would not know a call by a new id."""

    def tools_in(self, tools: Any) -> Iterator[tuple[tuple[str, str], Any]]:
        """Each one's namespace and name, with its schema, or with False if it is no function."""
        for each in listed(tools)[:_MAX_TOOLS]:
            own = dig(each, "function") or dig(each, "custom") or each
            yield ("", text_of(dig(own, "name"))), type_of(each) != "custom" and dig(own, "parameters")

    def asked(self, request: Json, in_full: bool = False) -> Asked:
        """Unless it is `in_full`, this holds no schema and no message, and reads no entry."""
        entries = self.history.entries(request)
        tools = Tools(self.tools_in(request.get("tools")))
        asked = Asked(tools if in_full else Tools(dict.fromkeys(tools)), ("", "") in tools or "prompt" in request)
        asked.may_be_cut = request.get("truncation") == "auto" or _edits_context(request.get("context_management"))
        asked.max_tokens = next((each for each in map(request.get, _ANSWER_LIMITS) if type(each) is int), None)
        asked.is_stored = self.history.is_stored(request)
        if not request.keys().isdisjoint(_ABOUT_THE_ANSWER):
            _note_options(asked, request)
        if in_full:
            tools.update(each for entry in entries for each in self.tools_in(dig(entry, "tools")))
            asked.heard = cache(partial(self._heard, request))
        return asked

    def _heard(self, request: Json) -> list[str]:
        entries = self.history.entries(request)
        items = [item for index, entry in enumerate(entries) for item in self.history.read_entry(entry, index)]
        texts = [text for item in items if item.role != "assistant" for text in strings_in(item.content)]
        unlink(items)
        return [*strings_in([request.get("system"), request.get("instructions")]), *texts]

    def turns_said(self, entries: list[Any]) -> Iterator[Said]:
        """For recalled reasoning. The store keeps digests of these, so what goes into them must never change."""
        items = [item for index, entry in enumerate(entries) for item in self.history.read_entry(entry, index)]
        for is_models, group in groupby(items, lambda item: item.role == "assistant"):
            run = list(group)
            yield from [_models_turn(run)] if is_models else (Said(0, item.content) for item in run)
        unlink(items)


def _note_options(asked: Asked, request: Json) -> None:
    choice = request.get("tool_choice")
    asked.has_stop_sequence = bool(request.get("stop") or request.get("stop_sequences"))
    asked.one_call = request.get("parallel_tool_calls") is False or bool(dig(choice, "disable_parallel_tool_use"))
    formats = request.get("response_format"), dig(request, "text", "format"), dig(request, "output_config", "format")
    asked.wants_json = any(type_of(each).startswith("json") for each in formats if each)
    if choice and (kind := text_of(choice) or type_of(choice)) != "auto":
        named = [choice, *listed(dig(choice, "tools") or dig(choice, "allowed_tools", "tools"))]
        names = frozenset(text_of(dig(each, "name") or dig(each, "function", "name")) for each in named) - {""}
        asked.allowed, asked.is_forced = None if kind in ("required", "any") else names, kind != "none"


def _edits_context(setting: Any) -> bool:
    """Return whether the provider is asked to clear or compact more than old thinking."""
    edits = listed(dig(setting, "edits") or setting) if setting else ()
    return any("thinking" not in type_of(each) for each in edits)


def text_length(entries: list[Any]) -> int:
    """Return the characters in the texts of these messages and results, without reasoning and calls."""
    length = 0
    for entry in entries:
        if type(entry) is dict and entry.get("type") != "reasoning":
            content = entry.get("content") or entry.get("output") or entry.get("text")
            length += len(content) if type(content) is str else text_length(content) if type(content) is list else 0
    return length


def removing_key(key: str) -> Overrides:
    return {"unsupported-field": {"remove": [key]}}


def _models_turn(items: list[Item]) -> Said:
    return Said(
        next((item for item in items if not item.is_blank_speech), items[0]).index or 0,
        "".join(plain_text(item.content) for item in items),
        [(item.call.id, item.call.name, item.call.arguments) for item in items if item.call],
        "\n\n".join(item.thought for item in items if item.kind == "reasoning" and item.thought),
    )


def _parts_of(holders: list[Any]) -> list[Any]:
    dicts = (each for each in holders if isinstance(each, dict))
    return [part for each in dicts for part in listed(each.get("content") or each.get("output"))]


def _options_of(request: Json) -> str:
    tools = "tools " if request.get("tools") else "none "
    if chosen := sorted(filter(_OPTION.search, request)):
        return tools + hashlib.sha256(codec.encode([(key, request[key]) for key in chosen])).hexdigest()[:16]
    return tools
