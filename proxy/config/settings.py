"""Every setting, with its default. config.example.yaml explains them."""

import re
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ByteSize, ConfigDict, Field, model_validator

from proxy.apis import APIS
from proxy.codec import MAX_DEPTH
from proxy.errors import unknown
from proxy.repair.profiles import PROFILES
from proxy.rules.rule import Overrides

from .values import (
    ANY_CASE,
    MAY_BE_OFF,
    WARN_IS_WARNING,
    Apis,
    Count,
    Delay,
    HeaderName,
    HeaderValue,
    Hosts,
    Name,
    OptionalPath,
    Port,
    Rules,
    Seconds,
    Size,
    StorePlace,
    Switch,
    Threshold,
    UrlOrName,
    threshold,
)

MIB = 1024 * 1024
# The first segments of paths that chatmend keeps, or that agents and servers use.
RESERVED_NAMES = {
    *("v1", "api", "metrics", "healthz", "readyz", "health", "version", "props", "slots", "apply-template"),
    *("chat", "completions", "embeddings", "models", "responses", "messages", "tokenize", "detokenize"),
}


class ConfigError(Exception):
    """Its message is one line, and holds no secret."""


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)


class Shared(_Strict):
    """At the top level these apply to every upstream, and an upstream can set its own."""

    mode: Annotated[Literal["repair", "observe"], ANY_CASE] = "repair"
    apis: Apis = tuple(APIS)
    rules: Rules = {}
    learn: Switch = True
    guess: Switch = True
    watch_replies: Switch = True
    mend_replies: Switch = False
    unique_call_ids: Switch = False
    connect_timeout: Seconds = 10
    read_timeout: Seconds | None = None  # by default 600 for hosted providers, else 1800
    stall_timeout: Seconds = 240
    ca_file: OptionalPath = None


class Private(_Strict):
    """At the top level these apply to the default upstream alone, so that no credential spreads."""

    profile: Name = "auto"
    headers: dict[HeaderName, HeaderValue] = Field(default={}, repr=False)
    api_key_env: Annotated[str | None, MAY_BE_OFF] = None
    api_key_file: OptionalPath = None
    api_key_header: HeaderName = "authorization"


class UpstreamSettings(Shared, Private):
    url: UrlOrName


class ProfileSettings(_Strict):
    extends: Name = "generic"
    rules: Rules = {}


class Settings(Shared, Private):
    upstream: UrlOrName | None = None
    upstreams: dict[str, UpstreamSettings] = {}
    profiles: dict[str, ProfileSettings] = {}

    host: Name = "127.0.0.1"
    port: Port = 8484
    admin_host: Annotated[str | None, MAY_BE_OFF] = None
    admin_port: Annotated[Port | None, MAY_BE_OFF] = None
    client_token: Annotated[HeaderValue, Field(pattern=r"\S")] | None = Field(default=None, repr=False)
    allowed_hosts: Hosts = ()
    shutdown_delay: Delay = 0
    shutdown_timeout: Seconds = 120

    log_level: Annotated[Literal["debug", "info", "warning", "error"], WARN_IS_WARNING] = "info"
    log_format: Annotated[Literal["auto", "json", "text"], ANY_CASE] = "auto"
    log_previews: Switch = False
    log_requests: Switch = False
    status_page: Switch = True
    capture: OptionalPath = None
    capture_max_bytes: Size = ByteSize(256 * MIB)

    store: StorePlace = Field(default=None, repr=False)
    recall_reasoning: Switch = True
    recall_max_bytes: Size = ByteSize(32 * MIB)
    recall_max_age: Seconds = 6 * 3600
    loop_warn: Annotated[Threshold, threshold(3)] = 3
    loop_nudge: Annotated[Threshold, threshold(3)] = 0
    loop_reject: Annotated[Threshold, threshold(25)] = 25
    loop_nudge_text: Annotated[str, Field(pattern=r"\S")] = (
        "Your last replies were empty. Take a different next step, or say what is in the way."
    )

    checkpoints: Switch = True
    checkpoint_max_bytes: Size = ByteSize(16 * MIB)

    max_body_bytes: Size = ByteSize(64 * MIB)
    max_buffered_bytes: Size = ByteSize(256 * MIB)
    max_depth: Annotated[int, Field(ge=8, le=MAX_DEPTH)] = MAX_DEPTH
    max_messages: Count = 100_000
    max_in_flight: Count = 1024
    upload_timeout: Seconds = 60
    reader_timeout: Seconds = 600

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for name in self.upstreams:
            if name.lower() in RESERVED_NAMES:
                raise ValueError(f"upstreams: the name {name!r} would shadow the path /{name}; choose another")
            if not re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9_.-]*", name):
                raise ValueError(f"upstreams: the name {name!r} must be letters, digits, '-', '_' and '.'")
        for name in self.profiles:
            if name in PROFILES or name == "auto":
                raise ValueError(f"profiles: {name!r} is built in; choose another name and extend it")
        for name in (self.profile, *self.profiles, *(each.profile for each in self.upstreams.values())):
            self.resolve_profile(name)
        return self

    @property
    def reasoning_max_age(self) -> float:
        """A store is for conversations that go on the next morning."""
        return 24 * 3600 if self.store and "recall_max_age" not in self.model_fields_set else self.recall_max_age

    def resolve_profile(self, name: str) -> tuple[str, list[Overrides]]:
        """The built-in profile underneath, and the user's layers over it."""
        chain: list[str] = []
        while name in self.profiles:
            if name in chain:
                raise ValueError(f"profiles: {name!r} extends itself")
            chain.append(name)
            name = self.profiles[name].extends
        if name.lower() not in ("auto", *PROFILES):
            raise ValueError(unknown("profile", name, ["auto", *PROFILES, *self.profiles]))
        return name.lower(), [self.profiles[each].rules for each in reversed(chain)]
